"""A loop over microbatches, which is how a training step accumulates gradients and how a pipeline is fed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import (
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    FuncStructInfo,
    GlobalVar,
    Placement,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ops.backend import Backend
from workbench.ops.collectives import group_size, partial_dtype
from workbench.ops.declaration import SHARDED_ALREADY, operator
from workbench.ops.flops import free, opaque
from workbench.ops.numerics import widened
from workbench.ops.parameters import Array, Count, Ints, Operand, Value, as_tuple, itself, one_of
from workbench.ops.placement import Mesh

SCHEDULES = ("1f1b", "gpipe")
INDEX = TensorStructInfo((), "int32")
"""The type of a microbatch's number."""

Schedule: TypeAlias = Annotated[str, one_of(*SCHEDULES)]
_Arguments: TypeAlias = Annotated[tuple[Any, ...], Operand("a tuple of values", itself, as_tuple)]


@dataclass(frozen=True, slots=True)
class Microbatches:
    """Asks the executor to run a function for each microbatch, and to combine the results."""

    function: Any
    args: tuple[Any, ...]
    count: int
    stacked: Sequence[int]
    schedule: str


def _combined(func: Expr, args: Expr, *, microbatches: int, stacked: Sequence[int]) -> StructInfo:
    signature = func.struct_info
    if not isinstance(func, GlobalVar) or not isinstance(signature, FuncStructInfo) or not signature.purity:
        raise WorkbenchError("the first argument must be a pure function of the module")
    if not isinstance(args, Tuple):
        raise WorkbenchError("the function's arguments must be written out, as in `(x, weight)`")
    results = Call(func, (Var("index", INDEX), *args.fields)).struct_info
    if not isinstance(results, TupleStructInfo):
        raise WorkbenchError(f"`{func.name}` must return a tuple of tensors, not {results}")
    if not set(stacked) <= set(range(len(results.fields))):
        raise WorkbenchError(f"`stacked` is {list(stacked)}, but there are {len(results.fields)} results")
    return TupleStructInfo(
        _over_microbatches(result, microbatches if position in stacked else None)
        for position, result in enumerate(results.fields)
    )


def _over_microbatches(result: StructInfo, stacked: int | None) -> StructInfo:
    """The type of a stack of this many results, or else of their sum."""
    if (tensor := tensor_of(result)) is None or tensor.dims is None or tensor.dtype is None:
        raise WorkbenchError(f"each result must be a tensor with a shape and a dtype, and one is {result}")
    if stacked is not None:
        return stack_type(result, stacked)
    if tensor.dtype == "bool":
        raise WorkbenchError("a bool result has no sum, so it must be `stacked`")
    total = TensorStructInfo(tensor.shape, partial_dtype(tensor.dtype, "sum"), tensor.vdevice)
    if isinstance(result, DTensorStructInfo):
        return DTensorStructInfo(total, result.device_mesh, result.placement)
    return total


def stack_type(element: StructInfo, count: int, mesh_axes: Sequence[int] = ()) -> StructInfo:
    """The type of `count` tensors along a new first dimension, which `mesh_axes` split."""
    tensor = tensor_of(element)
    assert tensor is not None and tensor.dims is not None
    stack = TensorStructInfo((count, *tensor.dims), tensor.dtype, tensor.vdevice)
    if not isinstance(element, DTensorStructInfo):
        return stack
    shifted = (None if dim is None else dim + 1 for dim in element.placement)
    dims = (0 if axis in mesh_axes else dim for axis, dim in enumerate(shifted))
    return DTensorStructInfo(stack, element.device_mesh, Placement(dims))


@operator("call_microbatched", infer=_combined, flops=opaque)
def call_microbatched(
    xp: Backend,
    func: Value,
    args: _Arguments,
    microbatches: Count,
    stacked: Ints = (),
    schedule: Schedule = "1f1b",
) -> Any:
    """Call `func(index, *args)` for each microbatch, and add up each result, narrow floats in float32.

    The results at the positions in `stacked` are stacked along a new first axis instead. If the function is a
    pipeline, `schedule` orders the work of each stage. It changes no value.
    """
    return Microbatches(func, args, microbatches, stacked, schedule)


def direct_callee(expr: Expr) -> GlobalVar | None:
    """The function of the module that `expr` calls by name, once or for each microbatch."""
    if not isinstance(expr, Call):
        return None
    callee = expr.args[0] if expr.op is call_microbatched else expr.op
    return callee if isinstance(callee, GlobalVar) else None


def _addends_result(value: Expr, *, device_mesh: DeviceMesh, mesh_axes: Sequence[int]) -> StructInfo:
    if getattr(tensor_of(value.struct_info), "dims", None) is None:
        raise WorkbenchError("the operand must be a tensor with a shape")
    return stack_type(value.struct_info, group_size(device_mesh, mesh_axes), mesh_axes)


@operator("dist.addends", infer=_addends_result, flops=free)
def addends(xp: Backend, value: Value, device_mesh: Mesh, mesh_axes: Ints) -> Array:
    """A stack of tensors that add up to `value`, one for each device along `mesh_axes`.

    A partial sum is such a stack already, so it needs no all-reduce.
    """
    return xp.stack([value, *[xp.zeros_like(value)] * (group_size(device_mesh, mesh_axes) - 1)])


def _total_result(stack: Expr) -> StructInfo:
    stated, tensor = stack.struct_info, tensor_of(stack.struct_info)
    if tensor is None or not tensor.dims:
        raise WorkbenchError("the operand must be a tensor with a shape, and at least one dimension")
    total = TensorStructInfo(tensor.dims[1:], tensor.dtype, tensor.vdevice)
    if not isinstance(stated, DTensorStructInfo):
        return total
    placement = Placement(dim - 1 if dim else None for dim in stated.placement)
    return DTensorStructInfo(total, stated.device_mesh, placement)


@operator("dist.sum_addends", infer=_total_result, flops=free)
def sum_addends(xp: Backend, stack: Value) -> Array:
    """The sum of a stack from `R.dist.addends`. Each device's own addend is a partial sum as it is."""
    return xp.sum(widened(stack), axis=0).astype(stack.dtype)


call_microbatched.not_differentiable(
    "it keeps no residuals. Take the gradient of the function that it calls."
)
addends.not_differentiable(SHARDED_ALREADY)
sum_addends.not_differentiable(SHARDED_ALREADY)
