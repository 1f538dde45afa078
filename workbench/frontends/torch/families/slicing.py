"""Reading and replacing evenly spaced parts of a tensor."""

from collections.abc import Sequence
from typing import TypeAlias

from workbench.frontends.common.shapes import positions
from workbench.frontends.common.slicing import NO_END, parts_of, sliced
from workbench.frontends.common.values import axis_of, dims_of, dtype_of, in_dtype, size_tensor
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import has_dims, permuted
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most

Bound: TypeAlias = "Dim | None"


def _is_whole(x: Expr, axis: int, start: Bound, end: Bound, step: Dim) -> bool:
    reaches_end = end is None or end == NO_END or at_most(dims_of(x)[axis], end)
    return start in (None, 0) and step == 1 and bool(reaches_end)


def _bounds(start: Bound, end: Bound) -> tuple[Dim, Dim]:
    return 0 if start is None else start, NO_END if end is None else end


@converts("slice.Tensor")
def slice_of(x: Expr, axis: int, start: Bound, end: Bound, step: Dim) -> Expr:
    if _is_whole(x, axis, start, end, step):
        return x
    start, end = _bounds(start, end)
    if isinstance(step, int):
        return sliced(x, [axis_of(x, axis)], [start], [end], [step])
    span = slice_of(x, axis, start, end, 1)
    count = (dims_of(span)[axis] + step - 1) // step
    return R.take(span, positions(count) * size_tensor(step), axis)


@converts("slice_scatter")
def slice_scatter(x: Expr, source: Expr, axis: int, start: Bound, end: Bound, step: Dim) -> Expr:
    source = in_dtype(source, dtype_of(x))
    if has_dims(source, dims_of(x)):
        return source
    return R.slice_scatter(x, source, *_bounds(start, end), step, axis_of(x, axis))


@converts("select.int")
def select(x: Expr, axis: int, index: Dim) -> Expr:
    return R.take(x, size_tensor(index), axis)


@converts("split_with_sizes")
def split(x: Expr, lengths: Sequence[Dim], axis: int) -> list[Expr]:
    return parts_of(x, lengths, axis) if len(lengths) > 1 else [x] * len(lengths)


@converts("diagonal")
def diagonal(x: Expr, offset: int, first: int, second: int, *, out: Result) -> Expr:
    pair = [axis_of(x, first), axis_of(x, second)]
    others = [axis for axis in range(len(dims_of(x))) if axis not in pair]
    indices = [positions(out.dims[-1]) + size_tensor(max(shift, 0)) for shift in (-offset, offset)]
    return permuted(R.index_tensor(permuted(x, pair + others), indices), [*range(1, len(others) + 1), 0])


@converts("unfold")
def unfold(x: Expr, axis: int, size: int, step: int, *, out: Result) -> Expr:
    if not dims_of(x):
        return R.take(R.flatten(x), positions(size), 0)
    axis, rank = axis_of(x, axis), len(out.dims)
    windows = R.take(x, positions(out.dims[axis], 0, 2) * size_tensor(step) + positions(size), axis)
    return permuted(windows, [*range(axis + 1), *range(axis + 2, rank), axis + 1])
