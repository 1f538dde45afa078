"""Reading and replacing evenly spaced parts of a tensor."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from torch.fx.experimental.symbolic_shapes import statically_known_true

from workbench.errors import UnsupportedError
from workbench.frontends.common.shapes import permuted, positions
from workbench.frontends.common.slicing import NO_END, parts_of, sliced
from workbench.frontends.common.values import axis_of, dims_of, dtype_of, in_dtype, size_tensor
from workbench.frontends.torch.converters import Context, Result, converts
from workbench.frontends.torch.families.operands import has_dims, with_dims
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, product, simplify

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


@converts("diagonal_scatter")
def diagonal_scatter(x: Expr, source: Expr, offset: int, first: int, second: int) -> Expr:
    at = diagonal(_numbered(x), offset, first, second, out=Result(dims_of(source), "int64"))
    return _written(x, at, source)


def _numbered(x: Expr) -> Expr:
    return with_dims(positions(product(dims_of(x))), dims_of(x))


def _written(x: Expr, at: Expr, source: Expr) -> Expr:
    """`x` with `source` at these positions among all of its elements."""
    flat = R.scatter_elements(R.flatten(x), R.flatten(at), R.flatten(in_dtype(source, dtype_of(x))))
    return with_dims(flat, dims_of(x))


def _storage_order(example: Any) -> list[int]:
    """The axes from the slowest to the fastest, of a tensor that fills its storage from the start."""
    if example is not None and statically_known_true(example.storage_offset() == 0):
        order = list(example.dim_order())
        if example.permute(order).is_contiguous():
            return order
    raise UnsupportedError("it reads storage that its operand does not fill. Call `.clone()` on that first")


def _strided_positions(dims: Sequence[Dim], strides: Sequence[Dim], offset: Bound) -> Expr:
    steps = (positions(size, axis, len(dims)) * size_tensor(strides[axis]) for axis, size in enumerate(dims))
    return sum(steps, size_tensor(0 if offset is None else offset))


@converts("as_strided", "as_strided_copy")
def as_strided(
    x: Expr, dims: Sequence[Dim], strides: Sequence[Dim], offset: Bound, *, context: Context
) -> Expr:
    storage = R.flatten(permuted(x, _storage_order(context.source)))
    return R.take(storage, _strided_positions(dims, strides, offset), 0)


@converts("as_strided_scatter")
def as_strided_scatter(
    x: Expr, source: Expr, dims: Sequence[Dim], strides: Sequence[Dim], offset: Bound, *, context: Context
) -> Expr:
    order = _storage_order(context.source)
    written = _written(permuted(x, order), _strided_positions(dims, strides, offset), source)
    return permuted(written, [order.index(axis) for axis in range(len(order))])


@converts("select_scatter")
def select_scatter(x: Expr, source: Expr, axis: int, index: Dim) -> Expr:
    axis = axis_of(x, axis)
    start = simplify(index if at_most(0, index) else index % dims_of(x)[axis])
    return slice_scatter(x, R.expand_dims(source, axis), axis, start, simplify(start + 1), 1)
