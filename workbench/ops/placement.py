"""Operators that place a tensor on a device or a mesh. The executor moves it, by the result's struct info."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import (
    Attrs,
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    InfoRef,
    Node,
    Placement,
    StructInfo,
    TensorStructInfo,
    VDevice,
    tensor_of,
)
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import pointwise
from workbench.ops.flops import free
from workbench.ops.gradients import Gradients, self_adjoint
from workbench.ops.parameters import Array, Attribute, Tensor, Text, Value
from workbench.ops.rules import like_input
from workbench.ops.vm import builtin_call

DEVICE_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10, "webgpu": 15}
"""DLPack's numbers."""


@dataclass(frozen=True, slots=True, repr=False)
class Device(Node):
    """A physical device, as `R.hint_on_device` names one."""

    device_type: int
    index: int

    def spell(self) -> str:
        return f"R.device(device_type={self.device_type}, index={self.index})"


def device(device_type: str | int, index: int | None = None) -> Device:
    """A physical device, from text such as "cuda:1", or from DLPack's number and an index."""
    if isinstance(device_type, str):
        kind, _, number = device_type.partition(":")
        if kind not in DEVICE_TYPES and kind != "llvm":
            raise WorkbenchError(f"the device {device_type!r} is not one of {', '.join(DEVICE_TYPES)}")
        return Device(DEVICE_TYPES.get(kind, 1), int(number or index or 0))
    return Device(int(device_type), int(index or 0))


def _instance_of(kind: type, describes: str) -> Attribute:
    def convert(value: Any) -> Any:
        if isinstance(value, str):
            return device(value) if kind is Device else InfoRef(value)
        if not isinstance(value, kind):
            raise TypeError(value)
        return value

    return Attribute(describes, convert)


Mesh: TypeAlias = Annotated[DeviceMesh, _instance_of(DeviceMesh, 'a mesh, or text such as "mesh[0]"')]
Virtual: TypeAlias = Annotated[VDevice, _instance_of(VDevice, 'a vdevice, or text such as "cuda:0"')]
Physical: TypeAlias = Annotated[Device, _instance_of(Device, "a device such as R.cpu(0)")]
Sharding: TypeAlias = Annotated[Placement, Attribute("a placement", Placement)]


def _tensor_type(value: Expr) -> TensorStructInfo:
    if (tensor := tensor_of(value.struct_info)) is None:
        raise WorkbenchError("only a tensor can be placed")
    return tensor


def _redistributed(value: Expr, *, device_mesh: DeviceMesh, placement: Placement) -> StructInfo:
    return DTensorStructInfo(_tensor_type(value), device_mesh, placement)


def _annotated(value: Expr, *, device_mesh: DeviceMesh, placement: Placement) -> StructInfo:
    placed = _redistributed(value, device_mesh=device_mesh, placement=placement)
    return placed if isinstance(value.struct_info, DTensorStructInfo) else value.struct_info


@operator("dist.annotate_sharding", infer=_annotated, flops=free, memory="view")
def annotate_sharding(xp: Backend, value: Value, device_mesh: Mesh, placement: Sharding) -> Array:
    """Ask for this placement of a tensor on a mesh. `PropagateSharding` works out the other tensors."""
    return value


@operator("dist.redistribute", infer=_redistributed, flops=free, fusion="opaque")
def redistribute(xp: Backend, value: Value, device_mesh: Mesh, placement: Sharding) -> Array:
    """Move a tensor to another placement or another mesh."""
    return value


def _on_vdevice(data: Expr, *, dst_vdevice: VDevice) -> StructInfo:
    tensor = _tensor_type(data)
    return TensorStructInfo(tensor.shape, tensor.dtype, dst_vdevice, tensor.ndim)


@operator("to_vdevice", infer=_on_vdevice, flops=free, fusion="opaque")
def to_vdevice(xp: Backend, data: Value, dst_vdevice: Virtual) -> Array:
    """Copy a tensor to a virtual device."""
    return data


@to_vdevice.as_builtin
def _to_vdevice_builtin(call: Call) -> Expr:
    vdevice = call.attrs["dst_vdevice"]
    where = vdevice.target.device_type, vdevice.vdevice_id, vdevice.memory_scope
    attrs = Attrs({"attrs_type_key": "relax.attrs.ToVDeviceAttrs", **call.attrs})
    return builtin_call("to_device", *call.args, *where, returns=call.struct_info, attrs=attrs)


@operator("hint_on_device", infer=like_input, factors=pointwise, flops=free, memory="view")
def hint_on_device(xp: Backend, data: Tensor, dst_vdevice: Physical, memory_scope: Text = "global") -> Array:
    """Record on which device a tensor should be. It moves nothing."""
    return data


@operator("builtin.stop_lift_params", infer=like_input, factors=pointwise, flops=free, memory="view")
def stop_lift_params(xp: Backend, x: Tensor) -> Array:
    """Mark where TVM must stop moving work on the weights ahead of time. It changes nothing."""
    return x


def placed_like_operand(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The gradient of a move: the move back."""
    source = call.args[0].struct_info
    if isinstance(source, DTensorStructInfo):
        return [redistribute(result_grad, source.mesh, source.placement)]
    vdevice = _tensor_type(call.args[0]).vdevice
    return [result_grad if vdevice is None else to_vdevice(result_grad, vdevice)]


annotate_sharding.differentiated_by(self_adjoint)
hint_on_device.differentiated_by(self_adjoint)
stop_lift_params.differentiated_by(lambda call, result, result_grad: [result_grad])
redistribute.differentiated_by(placed_like_operand)
to_vdevice.differentiated_by(placed_like_operand)
