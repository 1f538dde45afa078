"""Device inference for lowered programs, whose struct info has often lost its vdevices."""

from collections.abc import Collection
from typing import NamedTuple

from workbench.analysis import uses
from workbench.analysis.kernel_calls import is_lowered_kernel_call
from workbench.ir import (
    Binding,
    Call,
    Expr,
    ExternFunc,
    FuncStructInfo,
    IRModule,
    ObjectStructInfo,
    PrimValue,
    StructInfo,
    Var,
    VDevice,
    leaves,
)
from workbench.ops import Operator
from workbench.ops.placement import DEVICE_TYPES
from workbench.runtime.builtins import builtin_called
from workbench.runtime.builtins.tensors import TO_DEVICE
from workbench.runtime.device_spec import DeviceSpec, device_of
from workbench.symbolic import Imm

_DEVICE_INDICES = ("runtime_device_index", "virtual_device_index")
_TARGET_OF_TYPE = {number: "llvm" if kind == "cpu" else kind for kind, number in DEVICE_TYPES.items()}


def is_opaque(struct_info: StructInfo) -> bool:
    """Whether a value of this type may hold something that JAX cannot trace."""
    return any(isinstance(leaf, ObjectStructInfo | FuncStructInfo) for leaf in leaves(struct_info))


class AssignedStep(NamedTuple):
    device: DeviceSpec
    work: int
    """How many operators the step counts as."""


class DeviceInference:
    """Propagates devices forward from allocations. Give `note` each binding in order."""

    def __init__(self, module: IRModule, declared: Collection[DeviceSpec]) -> None:
        self._module = module
        self._vdevices: dict[int | None, DeviceSpec] = dict(enumerate(module.global_infos.get("vdevice", ())))
        if self._vdevices.get(0) not in declared:  # index 0 is also what a tensor with no vdevice gets
            self._vdevices.pop(0, None)
        self._devices: dict[Var, DeviceSpec] = {}

    def __contains__(self, var: Var) -> bool:
        return var in self._devices

    def note(self, binding: Binding) -> AssignedStep | None:
        """The device of an allocation, a view, a lowered kernel call or a traceable builtin, else None."""
        value, device = binding.value, device_of(binding.var.struct_info)
        if isinstance(value, Var) and value in self:
            self._devices[binding.var] = device or self._devices[value]
        if not isinstance(value, Call):
            return None
        if is_lowered_kernel_call(self._module.functions, value):
            return AssignedStep(self._from_operands(value), 1)
        builtin = builtin_called(value)
        match value.op:
            case Operator(memory="allocates") as op:
                indices = (arg for param, arg in op.by_parameter(value.args) if param.name in _DEVICE_INDICES)
                indexed = self._vdevices.get(_integer(next(indices, None)))
                device = device or indexed or self._from_operands(value)
            case Operator(memory="view") if value.args[0] in self._devices:
                device = device or self._from_operands(value)
            case ExternFunc() if builtin and builtin.name == TO_DEVICE:
                kind, number = _TARGET_OF_TYPE.get(_integer(value.args[1]) or 0), _integer(value.args[2])
                device = device or (VDevice(kind, number or 0) if kind else None)
            case ExternFunc() if builtin and builtin.is_traceable and not self.uses_object(binding):
                device = device or self._from_operands(value)
            case _:
                return None
        self._devices[binding.var] = device
        return AssignedStep(device, int(builtin is not None and builtin.has_destinations))

    def uses_object(self, binding: Binding) -> bool:
        """Whether an operand may hold something that JAX cannot trace. It can trace a storage."""
        return any(isinstance(use, Var) and self.is_object(use) for use in uses(binding))

    def is_object(self, var: Var) -> bool:
        return var not in self and is_opaque(var.struct_info)

    def _from_operands(self, call: Call) -> DeviceSpec:
        """The device of the last operand that has one. A kernel's outputs come last."""
        operands = [use for use in uses(call) if isinstance(use, Var)]
        specs = (device_of(var.struct_info) or self._devices.get(var) for var in reversed(operands))
        return next(filter(None, specs), None)


def _integer(expr: Expr | None) -> int | None:
    return int(expr.value.value) if isinstance(expr, PrimValue) and isinstance(expr.value, Imm) else None
