"""The operators that TVM's distributed lowering leaves. Their group is every device of the mesh."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, DeviceMesh, DTensorStructInfo, Expr, Placement, StructInfo
from workbench.ops.backend import Backend
from workbench.ops.calls import Arguments, Outputs, allocatable
from workbench.ops.collectives import (
    Exchange,
    Reduction,
    all_gather,
    all_reduce,
    all_reduce_gradient,
    local_slice,
)
from workbench.ops.declaration import operator
from workbench.ops.flops import free, opaque
from workbench.ops.gradients import Gradients, R, dims_of, zeros_of
from workbench.ops.kernel_calls import Sizes, call_tir
from workbench.ops.numerics import holds_floats
from workbench.ops.operands import Operands, TensorArg, tensor
from workbench.ops.parameters import Array, Flag, Int, Tensor, Value
from workbench.ops.placement import placed_like_operand
from workbench.ops.rules import like_input


def _require_workers(num_workers: int) -> None:
    if num_workers < 1:
        raise WorkbenchError(f"there must be at least one worker, not {num_workers}")


def _gathered(x: TensorArg, *, num_workers: int) -> StructInfo:
    _require_workers(num_workers)
    if x.dims is None:
        return tensor(None, x.dtype)
    return tensor([x.dims[x.axis(0)] * num_workers, *x.dims[1:]], x.dtype)


def _scattered(x: TensorArg, *, num_workers: int, axis: int) -> StructInfo:
    _require_workers(num_workers)
    if x.dims is None:
        raise WorkbenchError(f"the shape of {x.name} must be known")
    dims, axis = list(x.dims), x.axis(axis)
    if isinstance(size := dims[axis], int) and size % num_workers:
        raise WorkbenchError(
            f"dimension {axis} of {x.name} is {size}, which {num_workers} workers cannot share evenly"
        )
    dims[axis] //= num_workers
    return tensor(dims, x.dtype)


def _replica_to_shard(value: Expr, *, num_workers: int, axis: int) -> StructInfo:
    operands = Operands()
    x = operands.tensor(value, "the input")
    local, given = _scattered(x, num_workers=num_workers, axis=axis), value.struct_info
    if not isinstance(given, DTensorStructInfo):
        return operands.complete(local)
    if given.placement.dims != (None,):
        raise WorkbenchError("the input must be replicated on a mesh of one axis")
    return DTensorStructInfo(given.tensor_sinfo, given.mesh, Placement([x.axis(axis)]))


def _all_workers(xp: Backend, num_workers: int | None = None) -> tuple[DeviceMesh, tuple[int, ...]]:
    assert xp.mesh is not None
    if num_workers not in (None, count := len(xp.mesh.device_ids)):
        raise WorkbenchError(f"this call is for {num_workers} workers, but {count} run it")
    return xp.mesh, tuple(range(len(xp.mesh.shape)))


def _from_first(xp: Backend, x: Array, then: Callable[[Array], Array]) -> Any:
    _, axes = _all_workers(xp)
    if xp.lax is None:
        return Exchange(x, axes, lambda group: then(group[0]))
    # JAX has no broadcast. Adding zeros to the bits, and not to the numbers, keeps -0.0 and NaN.
    bits = x.astype(np.uint8) if x.dtype == np.bool_ else x.view(f"uint{x.dtype.itemsize * 8}")

    def sent(value: Array) -> Array:
        return all_reduce.run(xp, xp.where(xp.index_along(axes) == 0, value, 0), "sum", *_all_workers(xp))

    total = sent(bits).astype(x.dtype) if x.dtype == np.bool_ else sent(bits).view(x.dtype)
    return then(xp.with_tangent_of(total, sent(x)) if holds_floats(x) else total)


@operator("ccl.allreduce", infer=like_input, flops=free, collective="all_reduce")
def allreduce(xp: Backend, x: Tensor, op_type: Reduction = "sum", in_group: Flag = True) -> Any:
    """Combine the workers' tensors, and give each the result."""
    return all_reduce.run(xp, x, op_type, *_all_workers(xp))


@operator("ccl.allgather", infer=_gathered, flops=free, collective="all_gather")
def allgather(xp: Backend, x: Tensor, num_workers: Int, in_group: Flag = True) -> Any:
    """Join the workers' tensors along the first axis, and give each the result."""
    return all_gather.run(xp, x, len(x) * num_workers, 0, *_all_workers(xp, num_workers))


@operator("ccl.broadcast_from_worker0", infer=like_input, flops=free, collective="broadcast")
def broadcast_from_worker0(xp: Backend, x: Tensor) -> Any:
    """Give every worker the first one's tensor."""
    return _from_first(xp, x, lambda sent: sent)


@operator("ccl.reduce_to_worker0", infer=like_input, flops=free, collective="all_reduce")
def reduce_to_worker0(xp: Backend, x: Tensor) -> Any:
    """Give the first worker the sum of all tensors, and the others zeros: the gradient of a broadcast."""
    total = allreduce.run(xp, x)

    def on_first(value: Array) -> Array:
        return xp.where(xp.index_along(_all_workers(xp)[1]) == 0, value, xp.zeros_like(value))

    return total.then(on_first) if isinstance(total, Exchange) else on_first(total)


@operator("ccl.scatter_from_worker0", infer=_scattered, flops=free, collective="scatter")
def scatter_from_worker0(xp: Backend, x: Tensor, num_workers: Int, axis: Int = 0) -> Any:
    """Give every worker its part of the first one's tensor."""
    return _from_first(xp, x, lambda sent: local_slice.run(xp, sent, axis, *_all_workers(xp, num_workers)))


@operator("dist.redistribute_replica_to_shard", infer=_replica_to_shard, flops=free, per_device=True)
def redistribute_replica_to_shard(xp: Backend, input: Value, num_workers: Int, axis: Int) -> Array:
    """Have every worker keep its own part of a tensor that all of them hold."""
    return local_slice.run(xp, input, axis, *_all_workers(xp, num_workers))


@operator("dist.call_tir_local_view", infer=allocatable, flops=opaque, per_device=True)
def call_tir_local_view(
    xp: Backend, gvar: Value, args: Arguments, out_ty: Outputs, tir_vars: Sizes = None
) -> Any:
    """Call a kernel that is written for one worker's parts of the DTensors. `tir_vars` follow the outputs."""
    return call_tir.run(xp, gvar, args, out_ty, tir_vars)


@allreduce.differentiated_by
def _allreduce_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    combined = partial(allreduce, in_group=call.attrs.in_group)
    return [all_reduce_gradient(call.attrs.op_type, call.args[0], result, result_grad, combined)]


@allgather.differentiated_by
def _allgather_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    total = allreduce(result_grad, "sum", call.attrs.in_group)
    return [redistribute_replica_to_shard(total, call.attrs.num_workers, 0)]


@redistribute_replica_to_shard.differentiated_by
def _replica_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (x,), axis = call.args, call.attrs.axis
    if isinstance(x.struct_info, DTensorStructInfo):
        return placed_like_operand(call, result, result_grad)
    own = redistribute_replica_to_shard(R.arange(dims_of(x)[axis]), call.attrs.num_workers, 0)
    return [R.grad.take_backward(result_grad, zeros_of(x), own, axis)]


@scatter_from_worker0.differentiated_by
def _scatter_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [reduce_to_worker0(own) for own in _replica_gradient(call, result, result_grad)]


broadcast_from_worker0.differentiated_by(lambda call, result, result_grad: [reduce_to_worker0(result_grad)])
reduce_to_worker0.differentiated_by(lambda call, result, result_grad: [broadcast_from_worker0(result_grad)])
