"""Operators that depend on the order of values. Sorts are stable, and NaN is the greatest value."""

import math
from collections.abc import Hashable, Sequence
from typing import Annotated, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo, Tuple, TupleStructInfo
from workbench.ir.dtypes import is_float, is_integer, numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.collectives import all_gather
from workbench.ops.declaration import operator
from workbench.ops.domains import Domain
from workbench.ops.factors import Factors, labels_except, whole_along_axis
from workbench.ops.flops import per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    cast,
    dims_of,
    dtype_of,
    fields_of,
    inverse_order,
    permuted,
    rank_of,
    reshape_like,
    reshaped,
    zero_gradient,
    zeros_of,
)
from workbench.ops.numerics import along, widened
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, DType, Flag, Int, MaybeInts, Tensor, one_of
from workbench.ops.partitioning import Partition
from workbench.ops.reductions import kept_shape, reduced, reduced_factors
from workbench.ops.rules import (
    if_listed,
    like_input_along_axis,
    require_positions_held,
    shaped_like,
    with_size,
)
from workbench.ops.te.nests import from_front, picked
from workbench.symbolic import Dim, product

Returned: TypeAlias = Annotated[str, one_of("both", "values", "indices")]


def _order(xp: Backend, x: Array, axis: int, descending: bool = False) -> Array:
    if descending:  # reversing before as well as after leaves equal values in their first order
        return x.shape[axis] - 1 - xp.flip(_order(xp, xp.flip(x, axis), axis), axis)
    return xp.argsort(widened(x), axis=axis, stable=True)


def _sort_flops(x: TensorArg, *, axis: int) -> "Dim | None":
    """A merge sort's ceil(log2(n)) comparisons for each element. A symbolic length has no logarithm."""
    length = x.of_rank(x.ndim)[axis]
    return x.size * (length - 1).bit_length() if isinstance(length, int) else None


@operator("sort", infer=like_input_along_axis, factors=whole_along_axis, flops=_sort_flops)
def sort(xp: Backend, x: Tensor, axis: Int = -1, descending: Flag = False) -> Array:
    """The values in order along an axis."""
    ascending = xp.sort(widened(x), axis=axis, stable=True).astype(x.dtype)
    return xp.flip(ascending, axis) if descending else ascending


def _returned(grad: Expr, places: Expr, x: Expr, axis: int) -> Expr:
    """The gradient of picking distinct elements of `x` along an axis."""
    return R.scatter_elements(zeros_of(x), places, grad, axis, "add")


@sort.differentiated_by
def _sort_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (x,), axis = call.args, call.attrs.axis
    ascending = R.flip(result_grad, axis) if call.attrs.descending else result_grad
    return [_returned(ascending, argsort(x, axis, dtype="int64"), x, axis)]


def _argsort_result(data: TensorArg, *, axis: int, dtype: str) -> StructInfo:
    axis = data.axis(axis)
    if data.dims is not None:
        require_positions_held(data.dims[axis], dtype)
    return shaped_like(data, dtype)


@operator("argsort", infer=_argsort_result, factors=whole_along_axis, flops=_sort_flops)
def argsort(
    xp: Backend, data: Tensor, axis: Int = -1, descending: Flag = False, dtype: DType = "int32"
) -> Array:
    """The positions that would put the values in order along an axis."""
    return _order(xp, data, axis, descending).astype(numpy_dtype(dtype))


def _topk_result(data: TensorArg, *, k: int, axis: int, ret_type: str, dtype: str) -> StructInfo:
    dims: Sequence[Dim] | None = data.dims
    if dims is not None:
        size = dims[data.axis(axis)]
        if ret_type != "values":
            require_positions_held(size, dtype)
        kept = size if k < 1 else min(k, size) if isinstance(size, int) else k
        dims = if_listed(with_size(dims, axis, kept), data)
    results = {"values": tensor(dims, data.dtype), "indices": tensor(dims, dtype)}
    return results.get(ret_type) or TupleStructInfo(results.values())


def _topk_factors(data: TensorArg, *, axis: int, largest: bool, out: Shapes) -> Factors:
    axis, dims = data.axis(axis), data.dims or ()
    # No padding comes after NaN, so it could be taken for one of the least values.
    sizes: dict[Hashable, Dim] = {axis: dims[axis]} if not largest and is_float(data.dtype or "") else {}
    results = [labels_except(data.ndim, [axis])] * len(out)
    return Factors([range(data.ndim)], results, sizes, needs_rule=[axis])


@operator("topk", infer=_topk_result, factors=_topk_factors, flops=per_input_element(1))
def topk(
    xp: Backend,
    data: Tensor,
    k: Int = 1,
    axis: Int = -1,
    ret_type: Returned = "both",
    largest: Flag = True,
    dtype: DType = "int32",
) -> Array:
    """The `k` greatest or least values along an axis, and their positions. A `k` below 1 takes them all."""
    order = along(_order(xp, data, axis, largest), axis, slice(k if k > 0 else None))
    results = {"values": xp.take_along_axis(data, order, axis), "indices": order.astype(numpy_dtype(dtype))}
    return results.get(ret_type, tuple(results.values()))


@topk.partitioned_by
def _topk_shard(call: Call, split: Partition) -> Expr | None:
    """Each device offers its own best `k`. They are gathered in order, so the first of equals still wins."""
    (data,), k, largest = call.args, call.attrs.k, call.attrs.largest
    axis = call.attrs.axis % rank_of(data)
    if not isinstance(block := split.block(axis), int) or not 0 < k < block:
        return None
    offset = split.offset(axis)
    data = split.masked(data, axis, axis, "lowest" if largest else "highest")
    values, places = topk(data, k, axis, "both", largest, dtype_of(offset))
    values, places = (
        all_gather(x, k * split.parts(axis), axis, split.mesh, split.axes(axis))
        for x in (values, places + offset)
    )
    best, chosen = topk(values, k, axis, "both", largest)
    results = {"values": best, "indices": cast(R.gather_elements(places, chosen, axis), call.attrs.dtype)}
    return results.get(call.attrs.ret_type) or Tuple(tuple(results.values()))


@topk.differentiated_by
def _topk_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data,), attrs = call.args, call.attrs
    if attrs.ret_type == "indices":  # which may be asked for as floats
        return [None]
    if attrs.ret_type == "both" and is_integer(attrs.dtype):
        places = fields_of(result)[1]
    else:
        places = topk(data, attrs.k, attrs.axis, "indices", attrs.largest, "int64")
    return [_returned(fields_of(result_grad)[0], places, data, attrs.axis)]


def _median_result(x: TensorArg, *, axis: Sequence[int] | None, keepdims: bool) -> StructInfo:
    values = reduced(x, axis=axis, keepdims=keepdims)
    return TupleStructInfo([values, tensor(values.dims, "int64")]) if len(axis or ()) == 1 else values


@operator("median", infer=_median_result, factors=reduced_factors(None), flops=per_input_element(1))
def median(xp: Backend, x: Tensor, axis: MaybeInts = None, keepdims: Flag = False) -> Array:
    """The middle value, or the lower of the middle two. Along exactly one axis, also its position."""
    axes = from_front(axis, x.ndim)
    count = math.prod(x.shape[at] for at in axes)
    if count == 0:
        raise WorkbenchError("an empty axis has no median")
    others = tuple(size for at, size in enumerate(x.shape) if at not in axes)
    rows = xp.moveaxis(x, axes, range(len(others), x.ndim)).reshape(*others, count)
    middle = _order(xp, rows, -1)[..., (count - 1) // 2, None]
    shape = kept_shape(x, axes) if keepdims else others
    values = xp.take_along_axis(rows, middle, -1).reshape(shape)
    return (values, middle.astype(np.int64).reshape(shape)) if len(axis or ()) == 1 else values


@median.differentiated_by
def _median_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (x,), dims = call.args, dims_of(call.args[0])
    axes = from_front(call.attrs.axis, len(dims))
    others = [axis for axis in range(len(dims)) if axis not in axes]
    moved = permuted(x, [*others, *axes])
    rows = reshaped(moved, [*picked(dims, others), product(picked(dims, axes))])
    places = fields_of(median(rows, -1, keepdims=True))[1]
    grad = _returned(reshape_like(fields_of(result_grad)[0], places), places, rows, -1)
    return [permuted(reshape_like(grad, moved), inverse_order([*others, *axes]))]


def _bucketize_result(input_tensor: TensorArg, boundaries: TensorArg, *, out_int32: bool) -> StructInfo:
    boundaries.of_rank(1)
    return tensor(if_listed(input_tensor.dims, input_tensor), "int32" if out_int32 else "int64")


def _bucketize_factors(input_tensor: TensorArg, boundaries: TensorArg) -> Factors:
    return Factors([range(input_tensor.ndim), [None]], [range(input_tensor.ndim)])


def _bucketize_flops(input_tensor: TensorArg, boundaries: TensorArg) -> "Dim | None":
    """The comparisons of a binary search, for each element."""
    return input_tensor.size * count.bit_length() if isinstance(count := boundaries.size, int) else None


@operator("bucketize", infer=_bucketize_result, factors=_bucketize_factors, flops=_bucketize_flops)
def bucketize(
    xp: Backend, input_tensor: Tensor, boundaries: Tensor, out_int32: Flag = False, right: Flag = False
) -> Array:
    """How many of the sorted boundaries are below each value. With `right`, equal ones count too."""
    found = xp.searchsorted(
        widened(boundaries), widened(input_tensor).ravel(), side="right" if right else "left"
    )
    return found.reshape(input_tensor.shape).astype(np.int32 if out_int32 else np.int64)


@bucketize.takes_values_in
def _bucketize_domains(*_: TensorArg) -> dict[str, Domain]:
    return {"boundaries": Domain.having("ascending")}


argsort.differentiated_by(zero_gradient)
bucketize.differentiated_by(zero_gradient)
