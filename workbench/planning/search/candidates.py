"""The results of a search: candidate shardings with their annotations, or the error that nothing fits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh, IRModule
from workbench.planning.memory import Lifetime
from workbench.planning.plans import Plan
from workbench.planning.search.annotations import Annotations
from workbench.planning.sizes import numbers
from workbench.planning.text import in_bytes, in_seconds, table, without_numbers

_GROUPS_NAMED = 8


@dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    """One sharding in a `ShardingSearch`: its mesh, its DTensor module, and the plan of that module."""

    label: str
    mesh: DeviceMesh | None
    """None only for a module of the user's that is not sharded."""
    module: IRModule
    plan: Plan
    gap: float | None = None
    """The optimality gap: the fraction of its time that a better plan might save. None for the user's own."""
    timed_out: bool = False
    _annotate: Callable[[], Annotations] | None = None

    @property
    def is_found(self) -> bool:
        """False for a module of the user's, which is only there to be compared with."""
        return self._annotate is not None

    @cached_property
    def annotations(self) -> Annotations | None:
        """None for a module of the user's. Finding them propagates a few dozen times."""
        return self._annotate() if self._annotate else None

    def __repr__(self) -> str:
        return f"<{self.label}: {cost_text(self)}>"


def cost_text(candidate: Candidate) -> str:
    seconds, peak = in_seconds(candidate.plan.seconds), in_bytes(candidate.plan.peak_bytes)
    return f"{seconds} predicted, {peak} a device, on {mesh_text(candidate.mesh)}"


def mesh_text(mesh: DeviceMesh | None) -> str:
    return "one device" if mesh is None else f"a mesh of {shape_text(mesh)}"


def shape_text(mesh: DeviceMesh | None) -> str:
    return "-" if mesh is None else " x ".join(map(str, mesh.shape))


class DoesNotFitError(WorkbenchError):
    """No sharding was found within the limit of memory."""

    least_bytes: int
    """The smallest limit within which a sharding was found."""
    tensors: Sequence[Lifetime]
    """The tensors that a device then holds at its peak, largest first."""


def does_not_fit(leanest: Candidate, *, is_annotated: bool) -> DoesNotFitError:
    plan = leanest.plan
    fullest = max(plan.devices, key=lambda group: group.peak_bytes)
    limit, least = in_bytes(plan.hardware.memory), f"{in_bytes(plan.peak_bytes)} ({plan.peak_bytes:,} bytes)"
    subject = f"sharding of `{plan.function}`" + " that keeps its annotations" * is_annotated
    verdict = (
        f"the time ran out before a {subject} was found that fits in {limit} a device; a longer `time_limit` "
        f"may find one. The least so far is {least}"
        if leanest.timed_out
        else f"no {subject} fits in {limit} a device. The least that would is {least}"
    )
    at = f" at `{plan.steps[fullest.peak_step].binding}`" if plan.steps else ""
    heading = f"{verdict}, on {mesh_text(leanest.mesh)}. A device then holds{at}:"
    error = DoesNotFitError("\n  ".join([heading, *_largest_tensors(fullest.live_at_peak)]))
    error.least_bytes, error.tensors = plan.peak_bytes, fullest.live_at_peak
    return error


def _largest_tensors(tensors: Sequence[Lifetime]) -> list[str]:
    """A table, in which the tensors of repeated layers share a row."""
    alike = defaultdict(list)
    for tensor in tensors:
        alike[without_numbers(tensor.name), tensor.role, tensor.bytes].append(tensor)
    sized = [(sum(numbers("", *(x.bytes for x in group))), group) for group in alike.values()]
    groups = sorted(sized, key=lambda each: -each[0])
    rows = [
        (in_bytes(nbytes), first.role, first.name + f" and {len(others)} like it" * bool(others))
        for nbytes, (first, *others) in groups[:_GROUPS_NAMED]
    ]
    if rest := groups[_GROUPS_NAMED:]:
        count = sum(len(group) for _, group in rest)
        rows.append((in_bytes(sum(nbytes for nbytes, _ in rest)), "", f"{count} more"))
    return table(rows, "size", "role", "tensor")
