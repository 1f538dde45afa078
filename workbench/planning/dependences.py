"""Which steps each step waits for, and how early a device issues each collective.

If the hardware can send while it computes, a collective is issued as soon as its operand is made, and runs
behind whatever does not need its result. Computations keep the program's order, except that the light work on
a reduction's result, such as a cast, is put off until it is needed. Two collectives are issued differently.
The result of an all-gather is large, so like a weight in FSDP, it is fetched only one use ahead. A send to
another mesh stays in its place, because the sender's program has to end before it hands over its results.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.planning.memory import Allocation
from workbench.planning.steps import Collective, Computation, Step

_REDUCTIONS = ("all_reduce", "reduce_scatter")
_PRODUCTS_AHEAD = 4
"""A prefetch passes no more products than lie between two weights' uses in a layer, as around attention."""


class Access(NamedTuple):
    """The memory that one step uses."""

    reads: tuple[Allocation, ...]
    writes: tuple[Allocation, ...]


def producers(accesses: Sequence[Access]) -> list[tuple[int, ...]]:
    """For each step, the steps that last wrote its operands."""
    writer: dict[Allocation, int] = {}
    needs = []
    for at, (reads, writes) in enumerate(accesses):
        needs.append(tuple(writer[each] for each in reads if each in writer))
        writer.update(dict.fromkeys(writes, at))
    return needs


def issue_points(
    steps: Sequence[Step], needs: Sequence[Sequence[int]], stretches: Sequence[range]
) -> list[int]:
    """For each step, the step at which it is issued. Those that share one are issued in their own order."""
    points: list[int] = []
    for stretch in stretches:
        postponed = _postponed(steps, needs, stretch)
        for at, prefetch in zip(stretch, _prefetch_points(steps, stretch), strict=True):
            step, made = steps[at], max((points[need] for need in needs[at]), default=-1)
            if isinstance(step, Computation) or step.target_mesh:
                points.append(postponed.get(at, at))
            elif step.kind == "all_gather":
                points.append(max(made, prefetch))
            else:
                points.append(made if made >= 0 else at)
    return points


def _postponed(steps: Sequence[Step], needs: Sequence[Sequence[int]], stretch: range) -> dict[int, int]:
    """The computations between a reduction and the next product, each with the step that first needs it."""
    reduced, light = set[int](), dict[int, int]()
    for at in stretch:
        if isinstance(step := steps[at], Collective):
            reduced.update([at] * (step.kind in _REDUCTIONS))
        elif not step.arithmetic.product and not reduced.isdisjoint(needs[at]):
            reduced.add(at)
            light[at] = stretch.stop
    for at in reversed(stretch):
        for need in filter(light.__contains__, needs[at]):
            light[need] = min(light[need], light.get(at, at))
    return light


def _prefetch_points(steps: Sequence[Step], stretch: range) -> Iterator[int]:
    """For each step, the place just before the latest product that had to wait for an all-gather."""
    products: deque[int] = deque(maxlen=_PRODUCTS_AHEAD)
    waited, is_gathering = -1, False
    for at in stretch:
        yield max(waited, products[0]) - 1 if products else at
        if isinstance(step := steps[at], Collective):
            is_gathering |= step.kind == "all_gather"
        elif step.arithmetic.product:
            products.append(at)
            waited, is_gathering = at if is_gathering else waited, False


def hold_prefetched(steps: Sequence[Step], accesses: Sequence[Access], points: Sequence[int]) -> None:
    """The result of an all-gather takes memory from when it is issued."""
    for step, access, point in zip(steps, accesses, points, strict=True):
        if isinstance(step, Collective) and step.kind == "all_gather":
            for allocation in access.writes:
                allocation.first = min(allocation.first, point + 1)
