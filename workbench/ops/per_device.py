"""The boundary between global tensors and the SPMD code that each device runs on its shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import (
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    FuncStructInfo,
    StructInfo,
    TupleStructInfo,
    leaves,
)
from workbench.ir.relations import block_type, contradiction
from workbench.ops.backend import Backend
from workbench.ops.calls import Outputs
from workbench.ops.declaration import SHARDED_ALREADY, operator
from workbench.ops.flops import free, opaque
from workbench.ops.parameters import Array, Operand, Value, as_tuple, itself
from workbench.ops.placement import Mesh, Sharding, placed_like_operand, redistribute


@dataclass(frozen=True, slots=True)
class Launch:
    """Asks the executor to run a function on every device of a mesh."""

    function: Any
    mesh: DeviceMesh
    args: tuple[Any, ...]
    arg_types: StructInfo
    result_type: StructInfo


_TYPED = Operand("a tuple of values", itself, as_tuple, receive=lambda value, expr: (value, expr.struct_info))
TypedArguments: TypeAlias = Annotated[tuple[tuple[Any, ...], StructInfo], _TYPED]


def _launched(func: Expr, args: Expr, *, out_ty: Sequence[StructInfo], device_mesh: DeviceMesh) -> StructInfo:
    signature = func.struct_info
    if not isinstance(signature, FuncStructInfo) or not signature.purity:
        raise WorkbenchError("the first argument must be a pure function")
    for leaf in leaves(TupleStructInfo([args.struct_info, *out_ty])):
        if isinstance(leaf, DTensorStructInfo) and leaf.mesh != device_mesh:
            raise WorkbenchError("a tensor is on another mesh. Move it with R.dist.send.")
    if any(
        isinstance(leaf, DTensorStructInfo) and leaf.tensor_sinfo.dims is None for leaf in leaves(out_ty[0])
    ):
        raise WorkbenchError("each DTensor in out_ty needs a shape, to tell its elements from padding")
    if signature.params is not None and (
        reason := contradiction(TupleStructInfo(signature.params), block_type(args.struct_info))
    ):
        raise WorkbenchError(f"one device's blocks of the arguments do not fit the function: {reason}")
    return out_ty[0]


@operator("dist.call_per_device", infer=_launched, flops=opaque)
def call_per_device(
    xp: Backend, func: Value, args: TypedArguments, out_ty: Outputs, device_mesh: Mesh
) -> Any:
    """Run a function on each device, with its shards of the DTensors, and join its results by `out_ty`.

    A plain tensor is replicated on each device. A plain result is that of the mesh's first device.
    """
    return Launch(func, device_mesh, *args, out_ty[0])


@operator("dist.send", infer=redistribute.infer_rule, flops=free, fusion="opaque")
def send(xp: Backend, value: Value, device_mesh: Mesh, placement: Sharding) -> Array:
    """Move a tensor to another mesh: shard by shard if the placements match, or else from replicas."""
    return value


send.differentiated_by(placed_like_operand)
call_per_device.not_differentiable(SHARDED_ALREADY)
