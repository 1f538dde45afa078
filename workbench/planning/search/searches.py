"""The entry points: the fastest sharding by `wb.plan`'s prediction, and those that trade time for memory."""

import math
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.donation import Donate
from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import IRModule, as_module
from workbench.ir.node import Displayable
from workbench.planning.hardware import Hardware
from workbench.planning.search.candidates import Candidate, cost_text, does_not_fit, mesh_text, shape_text
from workbench.planning.search.comparison import MeshComparison, next_deadline
from workbench.planning.search.mesh_search import rank
from workbench.planning.search.request import Meshes, Request, positive
from workbench.planning.text import in_bytes, in_seconds, table
from workbench.progress import tracked

_LIMITS_BETWEEN = 3


@dataclass(frozen=True, eq=False, repr=False)
class ShardingSearch(Displayable):
    """The result of `wb.search_shardings`: candidate shardings that trade time for memory."""

    candidates: tuple[Candidate, ...]
    """What the search found, fastest first, and then the user's own."""
    best: Candidate | None
    """What `auto_shard` returns. None if nothing fits."""
    memory_limit: float

    @property
    def frontier(self) -> list[Candidate]:
        """The Pareto frontier of time and memory, from the leanest candidate to the fastest."""
        return _frontier(self.candidates)

    @property
    def summary(self) -> str:
        limit = in_bytes(self.memory_limit)
        if self.best is None:
            least = min(each.plan.peak_bytes for each in self.candidates)
            return f"Nothing fits in {limit} a device; the least is {in_bytes(least)}"
        return f"Fastest within {limit}: {cost_text(self.best)}"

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
    donate: Donate = None,
    time_limit: float = 60,
) -> IRModule:
    """The module as DTensors, sharded for the least predicted time within `memory_limit` bytes a device.

    The module's annotations are kept. `mesh` may also be a list of meshes, or a number of devices, whose
    shapes are compared. The limit defaults to the hardware's memory, and `sizes` and `donate` are as for
    `wb.plan`. After `time_limit` seconds the best so far comes back, with a warning that gives its gap.
    """
    deadline = time.monotonic() + positive("time_limit", "seconds", time_limit)
    request = Request.checked(mod, function, hardware, memory_limit, sizes, donate)
    meshes = MeshComparison(request, request.meshes(mesh), deadline)
    if not meshes.best.plan.fits:
        raise does_not_fit(meshes.best, is_annotated=bool(request.own_meshes))
    _warn_if_unfinished(meshes, time_limit)
    return meshes.best.module


@bulk_work()
def search_shardings(
    mod: IRModule,
    mesh: Meshes,
    memory_limit: float | None = None,
    *,
    hardware: Hardware | None = None,
    sizes: Mapping[str, int] | None = None,
    function: str = "main",
    donate: Donate = None,
    time_limit: float = 60,
    beside: Mapping[str, IRModule] | None = None,
) -> ShardingSearch:
    """What `auto_shard` would choose, beside the best plan on each other mesh and for other limits of memory.

    `beside` names sharded or annotated modules of your own to compare with. The other limits take up to
    another `time_limit`.
    """
    seconds = positive("time_limit", "seconds", time_limit)
    deadline = time.monotonic() + seconds
    request = Request.checked(mod, function, hardware, memory_limit, sizes, donate)
    own = _users_own(request, {} if beside is None else beside)
    meshes = MeshComparison(request, request.meshes(mesh), deadline)
    _warn_if_unfinished(meshes, time_limit)
    others = [
        replace(x, label=f"{'best' if x.plan.fits else 'leanest'} on {shape_text(x.mesh)}")
        for x in meshes.runners_up
    ]
    deadline, limit = time.monotonic() + seconds, request.hardware.memory
    optima = [meshes.best, *_trade_offs(meshes, deadline)]
    rivals = [each for each in _frontier([*optima, *others, *own]) if each not in optima]
    optima += _beating(meshes, rivals, deadline)
    # Where the integer program's costs are off, the search for one limit may beat the search for another.
    best = min(optima, key=lambda each: rank(each, limit))
    best = replace(best, label="best" if best.plan.fits else "leanest")
    distinct: dict[object, Candidate] = {}
    for each in (best, *_frontier([best, *optima]), *others):
        distinct.setdefault((each.mesh, _cost(each)), each)
    by_time = sorted(distinct.values(), key=lambda each: each.plan.seconds)
    return ShardingSearch((*by_time, *own), best if best.plan.fits else None, limit)


def _beating(meshes: MeshComparison, rivals: Sequence[Candidate], deadline: float) -> Iterator[Candidate]:
    """A runner-up or a plan of the user's may be on the frontier only because its limit was not tried."""
    for done, rival in enumerate(reversed(rivals)):
        found = meshes.fastest(limit := rival.plan.peak_bytes, next_deadline(deadline, len(rivals) - done))
        if found.plan.peak_bytes <= limit and _cost(found) < _cost(rival):
            yield replace(found, label=f"best within {in_bytes(limit)}")


def _cost(candidate: Candidate) -> tuple[float, int]:
    return float(f"{candidate.plan.seconds:.6g}"), candidate.plan.peak_bytes


def _frontier(candidates: Iterable[Candidate]) -> list[Candidate]:
    kept: list[Candidate] = []
    for each in sorted(candidates, key=lambda each: (each.plan.peak_bytes, each.plan.seconds)):
        if not kept or each.plan.seconds < kept[-1].plan.seconds:
            kept.append(each)
    return kept


def _trade_offs(meshes: MeshComparison, deadline: float) -> Iterator[Candidate]:
    """The fastest plan of all, the leanest, and some between them at even steps of a logarithmic scale."""
    pieces = _LIMITS_BETWEEN + 4
    yield (fastest := replace(meshes.fastest(math.inf, next_deadline(deadline, pieces)), label="fastest"))
    least, most = meshes.least_bytes(next_deadline(deadline, pieces - 1)), fastest.plan.peak_bytes
    shares = [step / (_LIMITS_BETWEEN + 1) for step in range(1, _LIMITS_BETWEEN + 1)]
    between = (_rounded(least ** (1 - share) * most**share) for share in shares)
    limits = sorted({least, *(limit for limit in between if least < limit < most)}, reverse=True)
    found = []
    for done, limit in enumerate(tracked("Trading time for memory", limits, in_bytes)):
        best = meshes.fastest(limit, next_deadline(deadline, len(limits) - done + 1))
        found.append(replace(best, label="leanest" if limit == least else f"best within {in_bytes(limit)}"))
    yield from reversed(found)  # a plan that is best within several limits is named for the lowest


def _rounded(nbytes: float) -> int:
    """Round to two digits, in the unit in which the size is shown."""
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


def _warn_if_unfinished(meshes: MeshComparison, time_limit: float) -> None:
    """The warning points at the caller of `auto_shard` or `search_shardings`."""
    best = meshes.best
    if best.timed_out and best.plan.fits:
        skipped = f" It did not get to {meshes.skipped} of the meshes." * bool(meshes.skipped)
        warnings.warn(
            f"the search stopped at its time limit of {time_limit:g} s. The best plan so far is "
            f"predicted to take {in_seconds(best.plan.seconds)} on {mesh_text(best.mesh)}, with an "
            f"optimality gap of {best.gap:.2%}.{skipped}",
            stacklevel=4,
        )
