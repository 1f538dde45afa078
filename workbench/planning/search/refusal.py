"""Saying that nothing fits: how much memory would do, and what takes it."""

from collections import defaultdict
from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.planning.memory import Lifetime
from workbench.planning.search.candidates import Candidate, mesh_text
from workbench.planning.sizes import numbers
from workbench.planning.text import in_bytes, table, without_numbers

_GROUPS_NAMED = 8


class DoesNotFitError(WorkbenchError):
    """No sharding was found within the limit of memory."""

    least_bytes: int
    """The least limit with which one was."""
    tensors: Sequence[Lifetime]
    """What a device then holds at its peak, largest first."""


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
    lines = [
        f"{verdict}, on {mesh_text(leanest.mesh)}. A device then holds{at}:",
        *_blamed(fullest.live_at_peak),
    ]
    error = DoesNotFitError("\n  ".join(lines))
    error.least_bytes, error.tensors = plan.peak_bytes, fullest.live_at_peak
    return error


def _blamed(tensors: Sequence[Lifetime]) -> list[str]:
    """The tensors of repeated layers share a row."""
    alike = defaultdict(list)
    for tensor in tensors:
        alike[without_numbers(tensor.name), tensor.role, tensor.bytes].append(tensor)
    groups = sorted(
        ((sum(numbers("", *(x.bytes for x in group))), group) for group in alike.values()), key=_size
    )
    rows = [
        (
            in_bytes(nbytes),
            group[0].role,
            group[0].name + f" and {len(group) - 1} like it" * (len(group) > 1),
        )
        for nbytes, group in groups[:_GROUPS_NAMED]
    ]
    if rest := groups[_GROUPS_NAMED:]:
        count = sum(len(group) for _, group in rest)
        rows.append((in_bytes(sum(nbytes for nbytes, _ in rest)), "", f"{count} more"))
    return table(rows, "size", "role", "tensor")


def _size(sized_group: tuple[int, object]) -> int:
    return -sized_group[0]
