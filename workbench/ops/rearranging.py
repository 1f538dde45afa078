"""Operators that reorder or repeat the elements of one tensor."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Constant, Expr, StructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, labels_except, pointwise, whole_along_axis
from workbench.ops.flops import free
from workbench.ops.gradients import (
    Gradients,
    R,
    dims_of,
    inverse_order,
    reshape_like,
    reshaped,
    self_adjoint,
    sum_like,
    summed,
)
from workbench.ops.numerics import positions
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Int, Ints, MaybeInt, MaybeInts, ShapeValue, Tensor
from workbench.ops.partitioning import Partition, index_dtype
from workbench.ops.rules import like_input, like_input_along_axis, require_dtype, require_same_size, with_size
from workbench.ops.te.nests import Index, broadcast_index, broadcasts_to, fill, from_front, unraveled
from workbench.symbolic import Dim, PrimExpr, product, same_size


def _order(x: TensorArg, axes: Sequence[int] | None) -> tuple[int, ...]:
    if axes is not None and len(axes) != x.ndim:
        rank = "an unknown rank" if x.dims is None else f"rank {x.ndim}"
        raise WorkbenchError(f"the axes {list(axes)} must name every axis of {x.name}, which has {rank}")
    return x.axes(axes)[:: -1 if axes is None else 1]


def _permute_result(x: TensorArg, *, axes: Sequence[int] | None) -> StructInfo:
    order = _order(x, axes)
    return tensor(None if x.dims is None else [x.dims[axis] for axis in order], x.dtype)


def _permute_factors(x: TensorArg, *, axes: Sequence[int] | None) -> Factors:
    return Factors([range(x.ndim)], [_order(x, axes)])


@operator(
    "permute_dims",
    infer=_permute_result,
    factors=_permute_factors,
    flops=free,
    kernel_name="transpose",
    linear="jointly",
)
def permute_dims(xp: Backend, x: Tensor, axes: MaybeInts = None) -> Array:
    """The tensor with its axes in another order, reversed by default."""
    return xp.transpose(x, axes)


@permute_dims.as_loop_nest
def _permute_dims_nest(x: te.Tensor, *, axes: Sequence[int] | None, out: te.Tensor) -> te.Tensor:
    order = from_front(axes, x.ndim)[:: -1 if axes is None else 1]
    return fill(out, "T_transpose", lambda at: x[[at[order.index(axis)] for axis in range(x.ndim)]])


@permute_dims.differentiated_by
def _permute_dims_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    if (axes := call.attrs.axes) is None:
        return [permute_dims(result_grad)]
    return [permute_dims(result_grad, inverse_order(from_front(axes, len(axes))))]


@operator("flip", infer=like_input_along_axis, factors=whole_along_axis, flops=free)
def flip(xp: Backend, data: Tensor, axis: Int) -> Array:
    """The elements in reverse order along an axis."""
    return xp.flip(data, axis)


@flip.as_loop_nest
def _flip_nest(data: te.Tensor, *, axis: int) -> te.Tensor:
    return fill(data, "T_flip", lambda at: data[with_size(at, axis, data.shape[axis] - 1 - at[axis])])


flip.differentiated_by(self_adjoint)


def _reverse_result(data: TensorArg, seq_lengths: TensorArg, *, seq_axis: int, batch_axis: int) -> StructInfo:
    require_dtype(seq_lengths, lambda dtype: dtype in ("int32", "int64"), "int32 or int64")
    seq_lengths.of_rank(1)
    data.axes([seq_axis, batch_axis])
    require_same_size(data, batch_axis, seq_lengths, 0)
    return like_input(data)


def _reverse_factors(data: TensorArg, seq_lengths: TensorArg, *, seq_axis: int, batch_axis: int) -> Factors:
    labels = labels_except(data.ndim, [data.axis(seq_axis)])
    return Factors([labels, [data.axis(batch_axis)]], [labels])


@operator("reverse_sequence", infer=_reverse_result, factors=_reverse_factors, flops=free)
def reverse_sequence(
    xp: Backend, data: Tensor, seq_lengths: Tensor, seq_axis: Int = 1, batch_axis: Int = 0
) -> Array:
    """Each sequence of a batch with its first `seq_lengths[i]` elements reversed."""
    lengths = xp.minimum(seq_lengths.astype(int), data.shape[seq_axis])[positions(xp, data.shape, batch_axis)]
    steps = positions(xp, data.shape, seq_axis)
    return xp.take_along_axis(data, xp.where(steps < lengths, lengths - 1 - steps, steps), seq_axis)


reverse_sequence.differentiated_by(self_adjoint)


def _broadcast_result(x: TensorArg, shape: Sequence[Dim] | None) -> StructInfo:
    if x.dims is not None and shape is not None:
        if x.ndim > len(shape):
            raise WorkbenchError(
                f"{x.name} has rank {x.ndim}, so it cannot be broadcast to rank {len(shape)}"
            )
        for axis, (size, target) in enumerate(zip(x.dims, shape[len(shape) - x.ndim :], strict=True)):
            if isinstance(size, int) and size != 1 and same_size(size, target) is False:
                raise WorkbenchError(
                    f"dimension {axis} of {x.name} is {size}, which does not broadcast to {target}"
                )
    return tensor(shape, x.dtype)


@operator("broadcast_to", infer=_broadcast_result, factors=pointwise, flops=free, result_shape="shape")
def broadcast_to(xp: Backend, x: Tensor, shape: ShapeValue) -> Array:
    """The tensor stretched to a shape, by NumPy's rules."""
    return xp.broadcast_to(x, shape)


@broadcast_to.as_loop_nest
def _broadcast_to_nest(x: te.Tensor, shape: Sequence[Dim], *, out: te.Tensor) -> te.Tensor | None:
    if not broadcasts_to(x.shape, shape):
        return None
    return fill(out, "T_broadcast_to", lambda at: x[broadcast_index(x.shape, at)])


@broadcast_to.differentiated_by
def _broadcast_to_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [sum_like(result_grad, call.args[0]), None]


def _require_counts(*repeats: int) -> None:
    if any(count < 0 for count in repeats):
        raise WorkbenchError(f"cannot repeat anything {min(repeats)} times")


def _repeat_result(data: TensorArg, *, repeats: int, axis: int | None) -> StructInfo:
    _require_counts(repeats)
    if data.dims is None:
        return tensor(None, data.dtype, ndim=1 if axis is None else -1)
    if axis is None:
        return tensor([product([*data.dims, repeats])], data.dtype)
    return tensor(with_size(data.dims, axis, data.dims[data.axis(axis)] * repeats), data.dtype)


def _repeat_factors(data: TensorArg, *, axis: int | None) -> Factors:
    # Copies stay next to their original, so the operand's dimension is the major part of the result's.
    dims = data.dims or ()
    if axis is None:
        return Factors(
            [labels_except(data.ndim, range(1, data.ndim))],
            [[0 if dims else None]],
            dict(enumerate(dims[:1])),
        )
    labels, at = range(data.ndim), data.axis(axis)
    if not isinstance(dims[at], int):
        return Factors([labels], [labels], {at: dims[at]})
    originals = ["originals" if label == at else label for label in labels]
    return Factors([originals], [labels], {"originals": dims[at]}, major_of={"originals": at})


@operator("repeat", infer=_repeat_result, factors=_repeat_factors, flops=free)
def repeat(xp: Backend, data: Tensor, repeats: Int, axis: MaybeInt = None) -> Array:
    """Each element several times in a row, along an axis or in the flattened tensor."""
    return xp.repeat(data, repeats, axis)


@repeat.partitioned_by
def _repeat_shard(call: Call, split: Partition) -> Expr | None:
    """With more devices than originals, as of KV heads, each device picks those of its own copies."""
    (data,), repeats = call.args, call.attrs.repeats
    if not repeats:
        return None
    axis = call.attrs.axis % len(dims_of(data))
    dtype = index_dtype(split.size(axis))
    originals = R.floor_divide(split.positions(axis), Constant.of(np.asarray(repeats, dtype)))
    return R.take(data, originals - R.astype(split.offset("originals"), dtype), axis)


@repeat.as_loop_nest
def _repeat_nest(data: te.Tensor, *, repeats: int, axis: int | None, out: te.Tensor) -> te.Tensor:
    def element(at: Index) -> PrimExpr:
        source = at[axis or 0] // max(repeats, 1)
        return data[unraveled(source, data.shape) if axis is None else with_size(at, axis, source)]

    return fill(out, "T_repeat", element)


@repeat.differentiated_by
def _repeat_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    dims, axis = list(dims_of(call.args[0])), call.attrs.axis
    copies = len(dims) if axis is None else axis % len(dims) + 1
    dims.insert(copies, call.attrs.repeats)
    return [R.sum(reshaped(result_grad, dims), copies)]


def _tile_result(data: TensorArg, *, repeats: Sequence[int]) -> StructInfo:
    _require_counts(*repeats)
    if data.dims is None:
        return tensor(None, data.dtype)
    pairs = zip_longest(data.dims[::-1], repeats[::-1], fillvalue=1)
    return tensor([size * count for size, count in pairs][::-1], data.dtype)


def _tile_factors(data: TensorArg, *, repeats: Sequence[int]) -> Factors:
    rank = max(data.ndim, len(repeats))
    tiled = [axis for axis, count in enumerate(repeats, rank - len(repeats)) if count != 1]
    labels = labels_except(rank, [*tiled, *range(rank - data.ndim)])
    return Factors([labels[rank - data.ndim :]], [labels])


@operator("tile", infer=_tile_result, factors=_tile_factors, flops=free)
def tile(xp: Backend, data: Tensor, repeats: Ints) -> Array:
    """Copies of the whole tensor side by side. `repeats` counts them along the last axes."""
    return xp.tile(data, repeats)


@tile.as_loop_nest
def _tile_nest(data: te.Tensor, *, out: te.Tensor) -> te.Tensor:
    def element(at: Index) -> PrimExpr:
        own = slice(out.ndim - data.ndim, None)
        axes = zip(at[own], data.shape, out.shape[own], strict=True)
        return data[[i if same_size(size, tiled) else i % size for i, size, tiled in axes]]

    return fill(out, "T_tile", element)


@tile.differentiated_by
def _tile_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data,) = call.args
    pairs = [*zip_longest(call.attrs.repeats[::-1], dims_of(data)[::-1], fillvalue=1)][::-1]
    copies = reshaped(result_grad, (size for pair in pairs for size in pair))
    return [reshape_like(summed(copies, range(0, 2 * len(pairs), 2)), data)]
