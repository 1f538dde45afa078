"""The operators of per-worker programs, which TVM's distributed lowering leaves."""

from typing import Annotated

from workbench.errors import WorkbenchError
from workbench.ir import DTensorStructInfo, Expr, Placement, StructInfo
from workbench.ops.backend import Backend
from workbench.ops.calls import Arguments, Outputs, allocatable
from workbench.ops.declaration import operator
from workbench.ops.operands import Operands, TensorArg, tensor
from workbench.ops.parameters import Flag, Int, Tensor, Value, one_of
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


@operator("ccl.allreduce", infer=like_input, runs=False)
def allreduce(
    xp: Backend,
    x: Tensor,
    op_type: Annotated[str, one_of("sum", "prod", "min", "max", "avg")] = "sum",
    in_group: Flag = True,
) -> None:
    """Combine the workers' tensors, and give each the result."""


@operator("ccl.allgather", infer=_gathered, runs=False)
def allgather(xp: Backend, x: Tensor, num_workers: Int, in_group: Flag = True) -> None:
    """Join the workers' tensors along the first axis, and give each the result."""


@operator("ccl.broadcast_from_worker0", infer=like_input, runs=False)
def broadcast_from_worker0(xp: Backend, x: Tensor) -> None:
    """Give every worker the first one's tensor."""


@operator("ccl.scatter_from_worker0", infer=_scattered, runs=False)
def scatter_from_worker0(xp: Backend, x: Tensor, num_workers: Int, axis: Int = 0) -> None:
    """Give every worker its part of the first one's tensor."""


@operator("dist.redistribute_replica_to_shard", infer=_replica_to_shard, runs=False)
def redistribute_replica_to_shard(xp: Backend, input: Value, num_workers: Int, axis: Int) -> None:
    """Have every worker keep its own part of a tensor that all of them hold."""


@operator("dist.call_tir_local_view", infer=allocatable, runs=False)
def call_tir_local_view(xp: Backend, gvar: Value, args: Arguments, out_ty: Outputs) -> None:
    """Call a kernel that is written for one worker's parts of the DTensors."""
