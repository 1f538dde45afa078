"""Operators that read a tensor at positions given by other tensors.

A negative index counts from the end, and one that is out of range fails the run. In a loop nest that
is an access out of bounds.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import is_float
from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, Labels, aligned, labels_except
from workbench.ops.flops import free
from workbench.ops.gradients import (
    Gradients,
    R,
    as_tensor,
    cast,
    dims_of,
    dtype_of,
    expanded,
    fields_of,
    masked,
    positions_along,
    rank_of,
    scalar,
    size_as_scalar,
    zeros_of,
)
from workbench.ops.local_indices import TakeMode, inside_indices, localized, where_own
from workbench.ops.numerics import along, as_indices, checked_indices, positions
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, Int, MaybeInt, Tensor, TensorOrPrim, Tensors
from workbench.ops.partitioning import Partition
from workbench.ops.rules import (
    broadcast,
    clash,
    common_rank,
    if_listed,
    require_dtype,
    require_indices,
    require_same_size,
    require_some,
    with_size,
)
from workbench.ops.te.nests import Index, broadcast_index, fill, provably_equal
from workbench.symbolic import Dim, PrimExpr, at_most, literal, same_size, select


def indexed_labels(count: int) -> list[Hashable]:
    """Labels for the axes of the data that indices address."""
    return [("indexed", number) for number in range(count)]


def _gathering(operands: Sequence[Labels], result: Labels, indexed: Sequence[Hashable]) -> Factors:
    """Where an indexed axis is split, each device reads what it has, and the parts add up."""
    return Factors(operands, [result], reduction="sum", needs_rule=indexed, disjoint=True)


def _take_result(x: TensorArg, indices: TensorArg, *, axis: int | None, mode: str) -> StructInfo:
    require_indices(indices)
    if mode == "nan":
        require_dtype(x, is_float, "of a float dtype to hold NaN")
    if axis is None and x.ndim != 1:
        raise WorkbenchError(f"name an axis, since {x.name} is not known to be a vector")
    if x.dims is None or indices.dims is None:
        return tensor(None, x.dtype)
    axis = x.axis(axis or 0)
    return tensor(if_listed([*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]], x, indices), x.dtype)


def _take_factors(
    x: TensorArg, indices: TensorArg, *, axis: int | None, tensors: Sequence[TensorArg]
) -> Factors:
    axis = x.axis(axis or 0)
    data, picks = range(x.ndim), range(x.ndim, x.ndim + indices.ndim)
    return _gathering([data, picks][: len(tensors)], [*data[:axis], *picks, *data[axis + 1 :]], [axis])


@operator("take", infer=_take_result, factors=_take_factors, flops=free, linear="first", fusion="gather")
def take(
    xp: Backend, x: Tensor, indices: TensorOrPrim, axis: MaybeInt = None, mode: TakeMode = "fast"
) -> Array:
    """The slices of one axis that `indices` names. `mode` says what an index outside the axis reads."""
    axis, indices = (axis or 0) % x.ndim, xp.asarray(indices)
    inside = inside_indices(xp, indices, x.shape[axis], mode)
    taken = along(x, axis, inside)
    if mode == "nan":
        found = (inside == as_indices(xp, indices)).reshape(indices.shape + (1,) * (x.ndim - 1 - axis))
        return xp.where(found, taken, xp.asarray(np.nan, x.dtype))
    return taken


@take.partitioned_by
def _take_shard(call: Call, split: Partition) -> Expr:
    x, indices = call.args
    axis = (call.attrs.axis or 0) % rank_of(x)
    local = localized(split, indices, axis, call.attrs.mode)
    return where_own(replace(call, args=(x, local)), [local], rank_of(x) - 1 - axis)


def _position(index: PrimExpr, size: Dim) -> PrimExpr:
    position = kernel_scalar(index, "int64")
    return position if index.dtype.startswith("u") else select(position < 0, position + size, position)


@take.as_loop_nest
def _take_nest(
    x: te.Tensor, indices: te.Tensor | PrimExpr, *, axis: int | None, mode: str, out: te.Tensor
) -> te.Tensor:
    along = (axis or 0) % x.ndim
    size, picks = x.shape[along], slice(along, along + out.ndim - x.ndim + 1)

    def element(at: Index) -> PrimExpr:
        def read(position: PrimExpr) -> PrimExpr:
            return x[*at[:along], position, *at[picks.stop :]]

        index = indices[at[picks]] if isinstance(indices, te.Tensor) else indices
        if mode == "fast" or size == 0:
            return read(_position(index, size))
        position = kernel_scalar(index, "int64")
        if mode == "wrap":
            return read(position % size)
        if mode == "clip":
            return read(te.max(te.min(position, size - 1), 0))
        is_inside = te.all(position >= 0, position < size)
        return te.if_then_else(is_inside, read(position), literal(math.nan, x.dtype))

    return fill(out, "T_take", element)


@take.differentiated_by
def _take_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    x, indices, mode = call.args[0], as_tensor(call.args[1]), call.attrs.mode
    axis = (call.attrs.axis or 0) % rank_of(x)
    if mode != "fast":
        given = cast(indices, "uint64" if dtype_of(indices) == "uint64" else "int64")
        size = size_as_scalar(dims_of(x)[axis], given)
        clipped = R.maximum(R.minimum(given, size - scalar(1, given)), scalar(0, given))
        indices = R.floor_mod(given, size) if mode == "wrap" else clipped
        if mode == "nan":
            is_inside = expanded(R.equal(given, clipped), range(axis + 1 - rank_of(x), 0))
            result_grad = masked(is_inside, result_grad)
    return [R.grad.take_backward(result_grad, x, indices, axis), None]


def check_element_indices(data: TensorArg, indices: TensorArg, axis: int) -> None:
    """Off `axis`, an index reads its own position in `data`, so `data` must reach that far."""
    require_indices(indices)
    common_rank([data, indices])
    axis = data.axis(axis)
    for at, (size, reach) in enumerate(zip(data.dims or (), indices.dims or (), strict=False)):
        if at != axis and at_most(reach, size) is False:
            raise WorkbenchError(clash(data, at, indices, at))


def element_labels(tensors: Sequence[TensorArg], axis: int) -> list[int | None]:
    """Off `axis`, positions only line up after a split where every tensor has the same size."""
    columns = enumerate(zip(*(x.dims or () for x in tensors), strict=True))
    uneven = [at for at, sizes in columns if not all(same_size(sizes[0], size) for size in sizes)]
    return labels_except(tensors[0].ndim, [axis, *uneven])


def element_index(xp: Backend, data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The position in `data` of each element of `indices`: its own, but for the index along `axis`."""
    index = [positions(xp, indices.shape, at) for at in range(data.ndim)]
    index[axis] = checked_indices(xp, indices, data.shape[axis])
    return tuple(index)


def _gather_elements_result(data: TensorArg, indices: TensorArg, *, axis: int) -> StructInfo:
    check_element_indices(data, indices, axis)
    return tensor(None if data.dims is None else indices.dims, data.dtype)


def _gather_elements_factors(data: TensorArg, indices: TensorArg, *, axis: int) -> Factors:
    axis = data.axis(axis)
    shared = element_labels([data, indices], axis)
    picks = [axis if at == axis else label for at, label in enumerate(shared)]
    indexed = indexed_labels(1)
    return _gathering([[*shared[:axis], *indexed, *shared[axis + 1 :]], picks], picks, indexed)


@operator(
    "gather_elements",
    infer=_gather_elements_result,
    factors=_gather_elements_factors,
    flops=free,
    fusion="gather",
    kernel_name="gather",
)
def gather_elements(xp: Backend, data: Tensor, indices: Tensor, axis: Int = 0) -> Array:
    """One element for each index, which replaces that element's own position along `axis`."""
    return data[element_index(xp, data, indices, axis)]


@gather_elements.partitioned_by
def _gather_elements_shard(call: Call, split: Partition) -> Expr:
    local = localized(split, call.args[1], indexed_labels(1)[0])
    return where_own(replace(call, args=(call.args[0], local)), [local])


@gather_elements.as_loop_nest
def _gather_elements_nest(data: te.Tensor, indices: te.Tensor, *, axis: int, out: te.Tensor) -> te.Tensor:
    return fill(
        out, "T_gather", lambda at: data[with_size(at, axis, _position(indices[at], data.shape[axis]))]
    )


@gather_elements.differentiated_by
def _gather_elements_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    data, indices = call.args
    return [R.scatter_elements(zeros_of(data), indices, result_grad, call.attrs.axis, "add"), None]


def coordinate_count(data: TensorArg, indices: TensorArg, batch_dims: int = 0) -> int | None:
    """How many axes of `data` the last dimension of `indices` addresses, if that is known."""
    if indices.ndim == 0:
        raise WorkbenchError(f"{indices.name} needs a last dimension, to hold the coordinates")
    if data.dims is None or indices.dims is None or not isinstance(count := indices.dims[-1], int):
        return None
    if batch_dims + count > data.ndim:
        raise WorkbenchError(
            f"the last dimension of {indices.name} is {count}, so {data.name} needs a rank of at least "
            f"{batch_dims + count}, not {data.ndim}"
        )
    return count


def coordinates(xp: Backend, indices: Array, sizes: Sequence[int]) -> list[Array]:
    """The last dimension of `indices`, as one checked index for each of the axes that it addresses."""
    return [checked_indices(xp, indices[..., at], sizes[at]) for at in range(indices.shape[-1])]


def localized_each(split: Partition, indices: Sequence[Expr]) -> list[Expr]:
    """The local indices for each of the `indexed_labels`."""
    return [localized(split, *each) for each in zip(indices, indexed_labels(len(indices)), strict=True)]


def coordinate_columns(indices: Expr) -> list[Expr]:
    """The last dimension of `indices`, as one tensor for each of the axes that it addresses."""
    return [R.take(indices, number, -1) for number in range(int(dims_of(indices)[-1]))]


def _gather_nd_result(data: TensorArg, indices: TensorArg, *, batch_dims: int) -> StructInfo:
    require_dtype(indices, lambda dtype: dtype == "int64", "int64")
    if batch_dims < 0 or 0 < indices.ndim <= batch_dims:
        raise WorkbenchError(
            f"batch_dims is {batch_dims}, but it counts dimensions of {indices.name} before the last"
        )
    count = coordinate_count(data, indices, batch_dims)
    if count is None or data.dims is None or indices.dims is None:
        return tensor(None, data.dtype)
    for axis in range(batch_dims):
        require_same_size(data, axis, indices, axis)
    return tensor([*indices.dims[:-1], *data.dims[batch_dims + count :]], data.dtype)


def _gather_nd_factors(data: TensorArg, indices: TensorArg, *, batch_dims: int, out: Shapes) -> Factors:
    picks, rest = range(indices.ndim - 1), range(indices.ndim - 1, len(out[0]))
    indexed = indexed_labels(data.ndim - batch_dims - len(rest))
    return _gathering([[*picks[:batch_dims], *indexed, *rest], [*picks, None]], [*picks, *rest], indexed)


@operator("gather_nd", infer=_gather_nd_result, factors=_gather_nd_factors, flops=free, fusion="gather")
def gather_nd(xp: Backend, data: Tensor, indices: Tensor, batch_dims: Int = 0) -> Array:
    """The slices at the coordinates that the last dimension of `indices` holds."""
    picks = indices.shape[:-1]
    batch = [positions(xp, picks, axis) for axis in range(batch_dims)]
    index = (*batch, *coordinates(xp, indices, data.shape[batch_dims:]))
    # With no coordinates at all, each pick is the whole of what follows the batch.
    return data[None][(xp.zeros(picks, int), *index)]


@gather_nd.partitioned_by
def _gather_nd_shard(call: Call, split: Partition) -> Expr:
    data, local = call.args[0], localized_each(split, coordinate_columns(call.args[1]))
    trailing = rank_of(data) - call.attrs.batch_dims - len(local)
    return where_own(replace(call, args=(data, cast(R.stack(local, -1), "int64"))), local, trailing)


@gather_nd.as_loop_nest
def _gather_nd_nest(
    data: te.Tensor, indices: te.Tensor, *, batch_dims: int, out: te.Tensor
) -> te.Tensor | None:
    if not provably_equal(data.shape[:batch_dims], indices.shape[:batch_dims]):
        return None
    sizes = data.shape[batch_dims:][: int(indices.shape[-1])]

    def element(at: Index) -> PrimExpr:
        pick, rest = at[: indices.ndim - 1], at[indices.ndim - 1 :]
        coordinates = (_position(indices[*pick, n], size) for n, size in enumerate(sizes))
        return data[*at[:batch_dims], *coordinates, *rest]

    return fill(out, "T_gather_nd", element)


@gather_nd.differentiated_by
def _gather_nd_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    data, indices = call.args
    column = [*dims_of(indices)[:-1], 1]
    batch = [R.broadcast_to(positions_along(column, axis), column) for axis in range(call.attrs.batch_dims)]
    places = R.concat([*batch, indices], -1) if batch else indices
    return [R.scatter_nd(zeros_of(data), places, result_grad, "add"), None]


def _index_tensor_result(data: TensorArg, indices: Sequence[TensorArg]) -> StructInfo:
    require_some(indices)
    for index in indices:
        require_indices(index)
    if 0 <= data.ndim < len(indices):
        raise WorkbenchError(
            f"{data.name} has rank {data.ndim}, but the tuple of indices has length {len(indices)}"
        )
    picks = broadcast(indices)
    if picks is None or data.dims is None or not all(index.lists_sizes for index in indices):
        return tensor(None, data.dtype)
    return tensor(if_listed([*picks, *data.dims[len(indices) :]], data), data.dtype)


def _index_tensor_factors(data: TensorArg, indices: Sequence[TensorArg], *, out: Shapes) -> Factors:
    picks = out[0][: len(out[0]) - data.ndim + len(indices)]
    indexed = indexed_labels(len(indices))
    source = [*indexed, *range(len(picks), len(out[0]))]
    return _gathering([source, *(aligned(x.dims or (), picks) for x in indices)], range(len(out[0])), indexed)


def checked_index_tensors(xp: Backend, data: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(checked_indices(xp, index, size) for index, size in zip(indices, data.shape, strict=False))


@operator(
    "index_tensor", infer=_index_tensor_result, factors=_index_tensor_factors, flops=free, fusion="gather"
)
def index_tensor(xp: Backend, data: Tensor, indices: Tensors) -> Array:
    """`data[i, j, ...]`, for index tensors that broadcast together."""
    return data[checked_index_tensors(xp, data, indices)]


@index_tensor.partitioned_by
def _index_tensor_shard(call: Call, split: Partition) -> Expr:
    data, local = call.args[0], localized_each(split, fields_of(call.args[1]))
    return where_own(index_tensor(data, local), local, rank_of(data) - len(local))


@index_tensor.as_loop_nest
def _index_tensor_nest(data: te.Tensor, indices: Sequence[te.Tensor], *, out: te.Tensor) -> te.Tensor:
    rank = out.ndim - data.ndim + len(indices)

    def element(at: Index) -> PrimExpr:
        chosen = (each[broadcast_index(each.shape, at[:rank])] for each in indices)
        return data[*map(_position, chosen, data.shape), *at[rank:]]

    return fill(out, "T_index_tensor", element)


def stacked_coordinates(indices: Sequence[Expr], like: Expr) -> Expr:
    """Index tensors as `gather_nd` takes them. They broadcast to the first axes of `like`."""
    picks = dims_of(like)[: max(map(rank_of, indices))]
    return R.stack([R.broadcast_to(cast(index, "int64"), picks) for index in indices], -1)


@index_tensor.differentiated_by
def _index_tensor_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    data, indices = call.args
    if len(fields_of(indices)) == 1:  # a lookup, whose gradient is a sum over a batch that may be split
        return [R.grad.take_backward(result_grad, data, fields_of(indices)[0], 0), None]
    places = stacked_coordinates(fields_of(indices), result)
    return [R.scatter_nd(zeros_of(data), places, result_grad, "add"), None]
