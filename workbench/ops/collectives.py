"""Collectives: what the devices of a mesh do together, in an SPMD function that each runs on its blocks.

Each operator acts within the groups of devices that differ only along `mesh_axes`, of which the first is
the major one. A dimension that does not split evenly is padded with copies of its last element, so every
device has a block of one size and no operator ever sees a value that the global tensor lacks.
A plan prices a collective as communication, so its arithmetic counts as free.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from operator import index
from typing import Annotated, Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, DeviceMesh, Expr, StructInfo, tensor_of
from workbench.ir.dtypes import numpy_dtype, widened_dtype
from workbench.ir.placement import block_size
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import REDUCTIONS, pointwise
from workbench.ops.flops import elementwise, free
from workbench.ops.gradients import (
    Gradients,
    R,
    cast_like,
    dims_of,
    extended,
    masked,
    product_of_others,
    self_adjoint,
    widen,
    zeros_of,
)
from workbench.ops.numerics import (
    along,
    countable,
    extremes,
    holds_floats,
    positions,
    quotient,
    widened,
)
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Attribute, Int, IntPrim, Ints, Tensor, one_of
from workbench.ops.placement import Mesh
from workbench.ops.rules import with_size
from workbench.symbolic import Dim, at_most

Reduction: TypeAlias = Annotated[str, one_of(*REDUCTIONS)]
REDUCE_DTYPES = ("float32", "bfloat16", "float16")
ReduceDType: TypeAlias = Annotated[str | None, one_of(None, *REDUCE_DTYPES)]
IDENTITIES: dict[str, int | str] = {"sum": 0, "avg": 0, "prod": 1, "max": "lowest", "min": "highest"}
"""What `fill_padding` is given before each reduction."""
_EXTREMES = ("lowest", "highest")
Filler: TypeAlias = Annotated[
    int | str,
    Attribute('an integer, "lowest" or "highest"', lambda x: x if x in _EXTREMES else index(x)),
]


def _listed(xp: Backend, group: Sequence[Array]) -> Sequence[Array]:
    return group


def _concatenated(xp: Backend, group: Sequence[Array], axis: int) -> Array:
    return xp.concatenate(group, axis)


@dataclass(frozen=True, slots=True)
class Exchange:
    """How a simulated device asks for the arrays of its group. It goes on with `finish` of their combination.

    `combine(xp, arrays, *options)` is computed once for the whole group, with a backend of no device.
    """

    array: Array
    mesh_axes: Sequence[int]
    finish: Callable[[Any], Any]
    combine: Callable[..., Any] = _listed
    options: tuple[Hashable, ...] = ()

    def then(self, step: Callable[[Any], Any]) -> "Exchange":
        return replace(self, finish=lambda combined: step(self.finish(combined)))


def partial_dtype(dtype: str | None, op_type: str) -> str | None:
    """The dtype in which parts of a reduction travel. In a narrow float, a part can overflow by itself."""
    return widened_dtype(dtype) if dtype and op_type not in ("min", "max") else dtype


def sent_dtype(call: Call) -> str | None:
    """The dtype in which the operand of a collective travels."""
    dtype = getattr(tensor_of(call.args[0].struct_info), "dtype", None)
    if getattr(call.op, "collective", None) not in ("all_reduce", "reduce_scatter"):
        return dtype
    return call.attrs.get("reduce_dtype") or partial_dtype(dtype, call.attrs.get("op_type", "sum"))


def axis_names(mesh_axes: Sequence[int]) -> tuple[str, ...]:
    """What JAX calls them."""
    return tuple(f"axis{axis}" for axis in mesh_axes)


def group_size(mesh: DeviceMesh, mesh_axes: Sequence[int]) -> int:
    if len(set(mesh_axes)) != len(mesh_axes) or not set(mesh_axes) <= set(range(len(mesh.shape))):
        raise WorkbenchError(f"{list(mesh_axes)} are not distinct axes of a {mesh.shape} mesh")
    return mesh.count_along(mesh_axes)


def _resized(x: TensorArg, parts: int, split: int | None = None, join: tuple[int, Dim] | None = None) -> Any:
    """`x` with one dimension cut into blocks, and one put together from blocks to a given size."""
    if x.dims is None:
        raise WorkbenchError(f"the rank of {x.name} must be known")
    dims = list(x.dims)
    if split is not None:
        dims[x.axis(split)] = block_size(dims[x.axis(split)], parts)
    if join is not None:
        axis, size = x.axis(join[0]), join[1]
        if at_most(size, dims[axis] * parts) is False:
            raise WorkbenchError(f"{parts} blocks of {dims[axis]} cannot make a dimension of {size}")
        dims[axis] = size
    return tensor(dims, x.dtype)


def _same(x: TensorArg, *_: object, device_mesh: DeviceMesh, mesh_axes: Sequence[int]) -> StructInfo:
    group_size(device_mesh, mesh_axes)
    return x.struct_info


def _cut(x: TensorArg, *, axis: int, device_mesh: DeviceMesh, mesh_axes: Sequence[int]) -> Any:
    return _resized(x, group_size(device_mesh, mesh_axes), split=axis)


def _joined(x: TensorArg, size: Dim, *, axis: int, device_mesh: DeviceMesh, mesh_axes: Sequence[int]) -> Any:
    return _resized(x, group_size(device_mesh, mesh_axes), join=(axis, size))


def _transposed(
    x: TensorArg, size: Dim, *, split_axis: int, concat_axis: int, device_mesh: DeviceMesh, mesh_axes: Ints
) -> Any:
    if x.dims is not None and x.axis(split_axis) == x.axis(concat_axis):
        raise WorkbenchError("split_axis and concat_axis must differ")
    return _resized(x, group_size(device_mesh, mesh_axes), split_axis, (concat_axis, size))


def _permuted(x: TensorArg, *, device_mesh: DeviceMesh, mesh_axes: Ints, target_axes: Ints) -> StructInfo:
    if sorted(mesh_axes) != sorted(target_axes):
        raise WorkbenchError("target_axes must be mesh_axes in another order")
    return _same(x, device_mesh=device_mesh, mesh_axes=mesh_axes)


def padded(xp: Backend, x: Array, axis: int, parts: int) -> Array:
    """`x` with its last element along `axis` repeated, until that dimension splits evenly."""
    widths = [(0, -size % parts if at == axis % x.ndim else 0) for at, size in enumerate(x.shape)]
    if not any(after for _, after in widths):
        return x
    extended = xp.pad(x, widths, mode="edge" if x.size else "constant")
    if xp.lax is None:
        return extended
    # No result depends on the copies, but an infinite derivative times their zero gradient would be NaN.
    copies = along(extended, axis, slice(x.shape[axis], None))
    return xp.concatenate([x, xp.lax.stop_gradient(copies)], axis)


def _first(x: Array, axis: int, size: int) -> Array:
    return along(x, axis, slice(size))


def block_of(x: Array, axis: int, size: int, number: int) -> Array:
    """One block of a NumPy array that is `padded` to blocks of `size`. The other blocks are not made."""
    start, stop = number * size, (number + 1) * size
    if stop <= x.shape[axis]:
        return along(x, axis, slice(start, stop))
    if not x.shape[axis]:
        return x
    return np.ascontiguousarray(along(x, axis, np.minimum(np.arange(start, stop), x.shape[axis] - 1)))


def _block(xp: Backend, x: Array, axis: int, parts: int, number: Array) -> Array:
    size = -(-x.shape[axis] // parts)
    if xp.lax is None:
        return block_of(x, axis, size, number).copy()
    return xp.lax.dynamic_slice_in_dim(padded(xp, x, axis, parts), number * size, size, axis % x.ndim)


def _reduced(xp: Backend, stacked: Array, op_type: str) -> Array:
    """Over the first axis, which has one entry for each device."""
    wide = widened(stacked)
    if op_type == "avg":
        return _averaged(xp, xp.sum(wide, 0), len(stacked)).astype(stacked.dtype)
    return xp.asarray(getattr(xp, op_type)(wide, 0)).astype(stacked.dtype)


def _reduced_group(xp: Backend, group: Sequence[Array], op_type: str) -> Array:
    return _reduced(xp, xp.stack(group), op_type)


def _as_sent(x: Array, reduce_dtype: str | None) -> Array:
    """The parts of a sum, or their total, in the dtype that travels."""
    if reduce_dtype and not holds_floats(x):
        raise WorkbenchError(f"only floats can be sent as {reduce_dtype}, and this is {x.dtype}")
    return x.astype(numpy_dtype(reduce_dtype)) if reduce_dtype else widened(x)


def filler(x: Array, value: int | str) -> Any:
    """The number that pads `x`. "lowest" and "highest" are the infinities, if the dtype has them."""
    return extremes(x.dtype)[_EXTREMES.index(value)] if isinstance(value, str) else value


def _averaged(xp: Backend, total: Array, count: int) -> Array:
    return quotient(xp, total, xp.asarray(count, total.dtype))


@operator("dist.local_slice", infer=_cut, flops=free, per_device=True)
def local_slice(xp: Backend, x: Tensor, axis: Int, device_mesh: Mesh, mesh_axes: Ints) -> Array:
    """Each device keeps its own block of a dimension that all of them hold. Nothing is sent."""
    return _block(xp, x, axis, group_size(device_mesh, mesh_axes), xp.index_along(mesh_axes))


@operator("dist.fill_padding", infer=_same, flops=free, per_device=True)
def fill_padding(
    xp: Backend, x: Tensor, size: IntPrim, axis: Int, value: Filler, device_mesh: Mesh, mesh_axes: Ints
) -> Array:
    """Put `value` where a device's block reaches past the `size` of the global dimension. Nothing is sent."""
    is_real = positions(xp, x.shape, axis) + xp.index_along(mesh_axes) * x.shape[axis] < size
    return xp.where(is_real, x, xp.asarray(filler(x, value), x.dtype))


@operator("dist.discount_padding", infer=lambda x, *_: x.struct_info, flops=elementwise)
def discount_padding(xp: Backend, mean: Tensor, size: IntPrim, padded_size: IntPrim) -> Array:
    """Turn a mean over `padded_size` elements, of which all but `size` are zero, into one over `size`."""
    return (widened(mean) * (padded_size / size)).astype(mean.dtype) if size else mean


@operator("dist.all_reduce", infer=_same, factors=pointwise, flops=free, collective="all_reduce")
def all_reduce(
    xp: Backend,
    x: Tensor,
    op_type: Reduction,
    device_mesh: Mesh,
    mesh_axes: Ints,
    reduce_dtype: ReduceDType = None,
) -> Any:
    """Combine the group's tensors, and give each device the result. `reduce_dtype` is what travels."""
    sent = _as_sent(x, reduce_dtype)
    return Exchange(sent, mesh_axes, lambda total: total.astype(x.dtype), _reduced_group, (op_type,))


@all_reduce.on_jax
def _all_reduce(
    xp: Backend,
    x: Array,
    op_type: str,
    device_mesh: DeviceMesh,
    mesh_axes: Ints,
    reduce_dtype: str | None = None,
) -> Array:
    names, sent = axis_names(mesh_axes), _as_sent(x, reduce_dtype)
    if not x.size:
        return x
    if op_type == "prod":  # JAX has no such collective
        return _reduced(xp, xp.lax.all_gather(sent, names), op_type).astype(x.dtype)
    if op_type in ("min", "max"):
        return xp.extreme_across(sent if reduce_dtype else x, op_type, names).astype(x.dtype)
    if op_type == "sum":
        return xp.lax.psum(sent, names).astype(x.dtype)
    count = group_size(device_mesh, mesh_axes)
    if holds_floats(x):  # dividing first, because the total may not fit where the mean does
        return xp.lax.psum(sent / count, names).astype(x.dtype)
    return _averaged(xp, xp.lax.psum(x.astype(int), names), count).astype(x.dtype)


@operator("dist.reduce_scatter", infer=_cut, flops=free, collective="reduce_scatter")
def reduce_scatter(
    xp: Backend, x: Tensor, axis: Int, device_mesh: Mesh, mesh_axes: Ints, reduce_dtype: ReduceDType = None
) -> Any:
    """Add up the group's tensors, and give each device its own block of the sum."""

    def finish(total: Array) -> Array:
        return local_slice.run(xp, total, axis, device_mesh, mesh_axes).astype(x.dtype)

    return Exchange(_as_sent(x, reduce_dtype), mesh_axes, finish, _reduced_group, ("sum",))


@reduce_scatter.on_jax
def _reduce_scatter(
    xp: Backend, x: Array, axis: int, device_mesh: DeviceMesh, mesh_axes: Ints, reduce_dtype: str | None
) -> Array:
    parts = group_size(device_mesh, mesh_axes)
    if not x.size:
        return _block(xp, x, axis, parts, 0)
    summable = padded(xp, _as_sent(countable(x), reduce_dtype), axis, parts)
    total = xp.lax.psum_scatter(summable, axis_names(mesh_axes), scatter_dimension=axis % x.ndim, tiled=True)
    return total.astype(x.dtype)


@operator("dist.all_gather", infer=_joined, flops=free, collective="all_gather")
def all_gather(xp: Backend, x: Tensor, size: IntPrim, axis: Int, device_mesh: Mesh, mesh_axes: Ints) -> Any:
    """Join the group's blocks into a dimension of `size`, without its padding, on each device."""
    return Exchange(x, mesh_axes, lambda whole: _first(whole, axis, size), _concatenated, (axis,))


@all_gather.on_jax
def _all_gather(xp: Backend, x: Array, size: int, axis: int, device_mesh: DeviceMesh, mesh_axes: Ints) -> Any:
    if not x.size:
        return _first(xp.concatenate([x] * group_size(device_mesh, mesh_axes), axis), axis, size)
    return _first(xp.lax.all_gather(x, axis_names(mesh_axes), axis=axis % x.ndim, tiled=True), axis, size)


def _realigned(
    x: TensorArg, size: Dim, block: Dim, *, axis: int, device_mesh: DeviceMesh, mesh_axes: Ints
) -> Any:
    parts = group_size(device_mesh, mesh_axes)
    whole = _resized(x, parts, join=(axis, size))
    if at_most(size, block * parts) is False:
        raise WorkbenchError(f"{parts} blocks of {block} cannot make a dimension of {size}")
    return tensor(with_size(whole.dims, axis, block), x.dtype)


@operator("dist.realign", infer=_realigned, flops=free, collective="all_gather")
def realign(
    xp: Backend, x: Tensor, size: IntPrim, block: IntPrim, axis: Int, device_mesh: Mesh, mesh_axes: Ints
) -> Any:
    """Cut a split dimension of `size` anew, into blocks of `block`. If it is so already, nothing is sent."""

    def finish(whole: Array) -> Array:
        if x.shape[axis] == block:
            return x
        return block_of(_first(whole, axis, size), axis, block, xp.index_along(mesh_axes)).copy()

    return Exchange(x, mesh_axes, finish, _concatenated, (axis,))


@realign.on_jax
def _realign(
    xp: Backend, x: Array, size: int, block: int, axis: int, device_mesh: DeviceMesh, mesh_axes: Ints
) -> Array:
    if x.shape[axis] == block:
        return x
    whole, parts = _all_gather(xp, x, size, axis, device_mesh, mesh_axes), group_size(device_mesh, mesh_axes)
    return _block(xp, padded(xp, whole, axis, max(block, 1) * parts), axis, parts, xp.index_along(mesh_axes))


@operator("dist.all_to_all", infer=_transposed, flops=free, collective="all_to_all")
def all_to_all(
    xp: Backend,
    x: Tensor,
    size: IntPrim,
    split_axis: Int,
    concat_axis: Int,
    device_mesh: Mesh,
    mesh_axes: Ints,
) -> Any:
    """Move the group's split from `concat_axis`, which then has `size`, to `split_axis`."""

    def finish(whole: Array) -> Array:
        return local_slice.run(xp, _first(whole, concat_axis, size), split_axis, device_mesh, mesh_axes)

    return Exchange(x, mesh_axes, finish, _concatenated, (concat_axis,))


@all_to_all.on_jax
def _all_to_all(
    xp: Backend,
    x: Array,
    size: int,
    split_axis: int,
    concat_axis: int,
    device_mesh: DeviceMesh,
    mesh_axes: Ints,
) -> Array:
    parts = group_size(device_mesh, mesh_axes)
    if not x.size:
        return _all_gather(xp, _block(xp, x, split_axis, parts, 0), size, concat_axis, device_mesh, mesh_axes)
    even, names = padded(xp, x, split_axis, parts), axis_names(mesh_axes)
    exchanged = xp.lax.all_to_all(even, names, split_axis % x.ndim, concat_axis % x.ndim, tiled=True)
    return _first(exchanged, concat_axis, size)


@operator("dist.permute", infer=_permuted, flops=free, collective="permute")
def permute(xp: Backend, x: Tensor, device_mesh: Mesh, mesh_axes: Ints, target_axes: Ints) -> Any:
    """The i-th device, counting along `mesh_axes`, sends its tensor to the i-th along `target_axes`."""
    return Exchange(x, mesh_axes, lambda group: group[xp.index_along(target_axes)])


@permute.on_jax
def _permute(xp: Backend, x: Array, device_mesh: DeviceMesh, mesh_axes: Ints, target_axes: Ints) -> Array:
    axes = sorted(mesh_axes)
    grid = np.arange(group_size(device_mesh, axes)).reshape([device_mesh.shape[axis] for axis in axes])
    senders, receivers = (
        grid.transpose([axes.index(axis) for axis in order]).ravel().tolist()
        for order in (mesh_axes, target_axes)
    )
    return xp.lax.ppermute(x, axis_names(axes), list(zip(senders, receivers, strict=True))) if x.size else x


@operator("dist.mirror", infer=_same, flops=free, collective="permute")
def mirror(xp: Backend, x: Tensor, device_mesh: Mesh, mesh_axes: Ints) -> Any:
    """The group's first device exchanges its tensor with the last, the second with the last but one, etc."""
    return Exchange(x, mesh_axes, lambda group: group[-1 - xp.index_along(mesh_axes)])


@mirror.on_jax
def _mirror(xp: Backend, x: Array, device_mesh: DeviceMesh, mesh_axes: Ints) -> Array:
    pairs = enumerate(reversed(range(group_size(device_mesh, mesh_axes))))
    return xp.lax.ppermute(x, axis_names(mesh_axes), list(pairs)) if x.size else x


# The gradients are those of the sum of all devices' results, so that each collective has its transpose.


def _group(call: Call) -> tuple[DeviceMesh, Ints]:
    return call.attrs.device_mesh, call.attrs.mesh_axes


def _in_whole_blocks(grad: Expr, axis: int, call: Call) -> Expr:
    """The gradient of a joined dimension, with zeros for the padding that the join dropped."""
    return extended(grad, axis, dims_of(call.args[0])[axis] * group_size(*_group(call)))


def all_reduce_gradient(
    op_type: str, x: Expr, result: Expr, grad: Expr, combined: Callable[[Expr, str], Expr]
) -> Expr:
    """`combined(x, op_type)` is an all-reduce over the same devices. Those that tie share equally."""
    if op_type in ("sum", "avg"):
        return combined(grad, op_type)
    total = combined(widen(grad), "sum")
    if op_type != "prod":
        wins = R.equal(x, result)
        return cast_like(masked(wins, total / combined(cast_like(wins, total), "sum")), x)
    return cast_like(total * product_of_others(widen(x), combined), x)


@all_reduce.differentiated_by
def _all_reduce_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    def combined(x: Expr, op_type: str) -> Expr:
        return all_reduce(x, op_type, *_group(call))

    return [all_reduce_gradient(call.attrs.op_type, call.args[0], result, result_grad, combined)]


@reduce_scatter.differentiated_by
def _reduce_scatter_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    axis = call.attrs.axis
    return [all_gather(result_grad, dims_of(call.args[0])[axis], axis, *_group(call))]


@all_gather.differentiated_by
def _all_gather_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    axis = call.attrs.axis
    return [reduce_scatter(_in_whole_blocks(result_grad, axis, call), axis, *_group(call)), None]


@all_to_all.differentiated_by
def _all_to_all_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    split, joined = call.attrs.split_axis, call.attrs.concat_axis
    grad, size = _in_whole_blocks(result_grad, joined, call), dims_of(call.args[0])[split]
    return [all_to_all(grad, size, joined, split, *_group(call)), None]


@permute.differentiated_by
def _permute_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [permute(result_grad, call.attrs.device_mesh, call.attrs.target_axes, call.attrs.mesh_axes)]


@local_slice.differentiated_by
def _local_slice_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (x,), axis = call.args, call.attrs.axis
    size = dims_of(x)[axis]
    grad = fill_padding(result_grad, size, axis, 0, *_group(call))
    return [R.grad.take_backward(grad, zeros_of(x), R.dist.shard_positions(size, *_group(call)), axis)]


@fill_padding.differentiated_by
def _fill_padding_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [fill_padding(result_grad, call.args[1], call.attrs.axis, 0, *_group(call)), None]


discount_padding.differentiated_by(self_adjoint)
mirror.differentiated_by(self_adjoint)
