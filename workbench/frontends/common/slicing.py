"""Cutting ranges out of a tensor, with bounds that may be symbolic."""

from collections.abc import Sequence
from itertools import accumulate

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_equal
from workbench.frontends.common.values import axis_of, dims_of
from workbench.ir import Expr
from workbench.ops.rules import larger, smaller
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, same_size, simplify

NO_END = 2**63 - 1
"""The end of a slice that has none."""


def sliced(
    x: Expr, axes: Sequence[int], starts: Sequence[Dim], ends: Sequence[Dim], steps: Sequence[int]
) -> Expr:
    """As Python slices: a negative bound counts from the end, and one beyond the axis is clamped."""
    strides, bounds = None if set(steps) == {1} else list(steps), [*starts, *ends]
    if (
        min(steps) < 0
        or all(isinstance(at, int) for at in bounds)
        or not all(at_most(0, at) for at in bounds)
    ):
        return R.strided_slice(x, axes, starts, ends, strides)
    # The operator allows for symbols that are negative, which these are not. Its sizes would be obscure.
    ranges = [_inside(dims_of(x)[axis], *pair) for axis, *pair in zip(axes, starts, ends, strict=True)]
    begins, stops = zip(*ranges, strict=True)
    return R.strided_slice(x, axes, begins, stops, strides, assume_inbound=True)


def _inside(size: Dim, start: Dim, end: Dim) -> tuple[Dim, Dim]:
    return smaller(start, size), size if end == NO_END else smaller(larger(start, end), size)


def parts_of(x: Expr, lengths: Sequence[Dim], axis: int) -> list[Expr]:
    """Consecutive parts of these lengths, which must make up the axis."""
    count, size = len(lengths), dims_of(x)[axis_of(x, axis)]
    ends = [simplify(end) for end in accumulate(lengths)]
    if same_size(ends[-1], size) is False or any(at_most(length, -1) for length in lengths):
        raise WorkbenchError(f"parts of {lengths} do not make up an axis of size {size}")
    require_equal(size, ends[-1], "the parts make up the axis")
    require_at_most(0, lengths[-1], "no size is negative")
    if count > 1 and all(isinstance(end, int) for end in (*ends, size)):
        parts = R.split(x, ends[:-1], axis)
        return [parts[at] for at in range(count)]
    return [part(x, axis, start, end) for start, end in zip([0, *ends], ends, strict=False)]


def part(x: Expr, axis: int, start: Dim, end: Dim, step: int = 1) -> Expr:
    """A range of one axis that is known to lie inside it."""
    strides = None if step == 1 else [step]
    return R.strided_slice(x, [axis], [simplify(start)], [simplify(end)], strides, assume_inbound=True)
