"""Finding the sharding that `wb.plan` predicts to be fastest, and those that trade time for memory."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import IRModule, as_module
from workbench.ir.node import Displayable
from workbench.planning.hardware import Hardware
from workbench.planning.search.candidates import Candidate, mesh_text, shape_text
from workbench.planning.search.refusal import does_not_fit
from workbench.planning.search.request import Meshes, Request, positive
from workbench.planning.search.solving import MeshSearch
from workbench.planning.search.tour import Tour, share_until
from workbench.planning.text import in_bytes, in_seconds, table
from workbench.progress import tracked

_LIMITS_BETWEEN = 3


@dataclass(frozen=True, eq=False, repr=False)
class ShardingSearch(Displayable):
    candidates: tuple[Candidate, ...]
    """What the search found, fastest first, and then the user's own."""
    best: Candidate | None
    """What `auto_shard` returns. None if nothing fits."""
    memory_limit: float

    @property
    def frontier(self) -> list[Candidate]:
        """Those that no other beats in time without needing more memory, from the leanest to the fastest."""
        kept: list[Candidate] = []
        for each in sorted(self.candidates, key=lambda each: (each.plan.peak_bytes, each.plan.seconds)):
            if not kept or each.plan.seconds < kept[-1].plan.seconds:
                kept.append(each)
        return kept

    @property
    def summary(self) -> str:
        limit = in_bytes(self.memory_limit)
        if self.best is None:
            least = min(each.plan.peak_bytes for each in self.candidates)
            return f"Nothing fits in {limit} a device; the least is {in_bytes(least)}"
        cost = (
            f"{in_seconds(self.best.plan.seconds)} predicted, {in_bytes(self.best.plan.peak_bytes)} a device"
        )
        return f"Fastest within {limit}: {cost}, on {mesh_text(self.best.mesh)}"

    def __repr__(self) -> str:
        rows = [
            (
                each.label,
                shape_text(each.mesh),
                in_seconds(each.plan.seconds),
                in_bytes(each.plan.peak_bytes),
                "yes" if each.plan.fits else "no",
                f"{each.gap:.2%}" if each.gap else "",
            )
            for each in self.candidates
        ]
        return "\n".join([self.summary, "", *table(rows, "plan", "mesh", "time", "memory", "fits", "gap")])


@bulk_work()
def auto_shard(
    mod: IRModule,
    mesh: Meshes,
    memory_limit: float | None = None,
    *,
    hardware: Hardware | None = None,
    sizes: Mapping[str, int] | None = None,
    function: str = "main",
    time_limit: float = 60,
) -> IRModule:
    """The module as DTensors, laid out for the least predicted time within `memory_limit` bytes a device.

    The module's annotations are kept. `mesh` may also be a list of meshes, or a number of devices, whose
    shapes are compared. The limit defaults to the hardware's memory, and `sizes` is as for `wb.plan`.
    After `time_limit` seconds the best so far comes back, with a warning that gives its optimality gap.
    """
    deadline = time.monotonic() + positive("time_limit", "seconds", time_limit)
    request = Request.checked(mod, function, hardware, memory_limit, sizes)
    tour = Tour(request, mesh, deadline)
    if not tour.best.plan.fits:
        raise does_not_fit(tour.best, is_annotated=bool(request.own_meshes))
    tour.warn_if_unfinished(time_limit)
    return tour.best.module


@bulk_work()
def search_shardings(
    mod: IRModule,
    mesh: Meshes,
    memory_limit: float | None = None,
    *,
    hardware: Hardware | None = None,
    sizes: Mapping[str, int] | None = None,
    function: str = "main",
    time_limit: float = 60,
    beside: Mapping[str, IRModule] | None = None,
) -> ShardingSearch:
    """What `auto_shard` would choose, beside the best plan on each other mesh and for other limits of memory.

    `beside` names sharded or annotated modules of your own to compare with. The other limits take up to
    another `time_limit`.
    """
    seconds = positive("time_limit", "seconds", time_limit)
    deadline = time.monotonic() + seconds
    request = Request.checked(mod, function, hardware, memory_limit, sizes)
    own = _users_own(request, {} if beside is None else beside)
    tour = Tour(request, mesh, deadline)
    tour.warn_if_unfinished(time_limit)
    first = replace(tour.best, label="best" if tour.best.plan.fits else "leanest")
    rivals = (
        replace(x, label=f"{'best' if x.plan.fits else 'leanest'} on {shape_text(x.mesh)}")
        for x in tour.rivals
    )
    distinct: dict[object, Candidate] = {}
    for each in (first, *rivals, *_trade_offs(tour.winner, time.monotonic() + seconds)):
        distinct.setdefault((each.mesh, f"{each.plan.seconds:.6g}", each.plan.peak_bytes), each)
    found = sorted(distinct.values(), key=lambda each: each.plan.seconds)
    return ShardingSearch((*found, *own), first if first.plan.fits else None, request.hardware.memory)


def _trade_offs(search: MeshSearch, deadline: float) -> Iterator[Candidate]:
    """The fastest plan of all, the leanest, and some between them at even steps of a logarithmic scale."""
    pieces = _LIMITS_BETWEEN + 3
    yield (fastest := replace(search.fastest(math.inf, share_until(deadline, pieces)), label="fastest"))
    least, most = search.leanest(share_until(deadline, pieces - 1)).plan.peak_bytes, fastest.plan.peak_bytes
    shares = [step / (_LIMITS_BETWEEN + 1) for step in range(1, _LIMITS_BETWEEN + 1)]
    between = (_rounded(least ** (1 - share) * most**share) for share in shares)
    limits = sorted({least, *(limit for limit in between if least < limit < most)})
    for done, limit in enumerate(tracked("Trading time for memory", limits, in_bytes)):
        found = search.fastest(limit, share_until(deadline, len(limits) - done))
        yield replace(found, label=f"best within {in_bytes(limit)}" if done else "leanest")


def _rounded(nbytes: float) -> int:
    """To two digits, in the unit that it is shown in."""
    unit: int = 1024 ** int(math.log(max(nbytes, 1), 1024))
    return round(float(f"{nbytes / unit:.2g}") * unit)


def _users_own(request: Request, beside: Mapping[str, IRModule]) -> list[Candidate]:
    if not isinstance(beside, Mapping) or not all(isinstance(label, str) for label in beside):
        raise WorkbenchError('`beside` gives each module a name, as in {"Megatron": module}')
    requests = {label: replace(request, module=as_module(module)) for label, module in beside.items()}
    if request.own_meshes:
        requests = {"as annotated": request, **requests}
    return [
        Candidate(label, next(iter(each.own_meshes), None), each.own_plan.module, each.own_plan)
        for label, each in requests.items()
    ]
