"""Which device each step of a lowered program runs on. Its struct info has often lost the vdevices."""

from collections.abc import Collection
from typing import NamedTuple

from workbench.analysis import uses
from workbench.analysis.lowered import kernel_called
from workbench.ir import Binding, Call, Expr, ExternFunc, IRModule, PrimValue, Var, VDevice
from workbench.ops import Operator
from workbench.ops.placement import DEVICE_TYPES
from workbench.runtime.builtins import BUILTINS, TO_DEVICE
from workbench.runtime.device_spec import DeviceSpec, device_of
from workbench.symbolic import Imm

_DEVICE_INDICES = ("runtime_device_index", "virtual_device_index")
_TARGET_OF_TYPE = {number: "llvm" if kind == "cpu" else kind for kind, number in DEVICE_TYPES.items()}


class AssignedStep(NamedTuple):
    place: DeviceSpec
    work: int
    """How many operators the step counts as."""


class DeviceInference:
    def __init__(self, module: IRModule, stated: Collection[DeviceSpec]) -> None:
        self._module = module
        self._vdevices: dict[int | None, DeviceSpec] = dict(enumerate(module.global_infos.get("vdevice", ())))
        if self._vdevices.get(0) not in stated:  # index 0 is also what a tensor with no vdevice gets
            self._vdevices.pop(0, None)
        self._places: dict[Var, DeviceSpec] = {}

    def __contains__(self, var: Var) -> bool:
        return var in self._places

    def note(self, binding: Binding) -> AssignedStep | None:
        """Where a binding runs, if it is an allocation, a direct call of a kernel or a traceable builtin."""
        value, place = binding.value, device_of(binding.var.struct_info)
        if isinstance(value, Var) and value in self:
            self._places[binding.var] = place or self._places[value]
        if not isinstance(value, Call):
            return None
        if kernel_called(self._module, value):
            return AssignedStep(self._following(value), 1)
        match value.op:
            case Operator(memory="allocates") as op:
                indices = (arg for param, arg in op.by_parameter(value.args) if param.name in _DEVICE_INDICES)
                place = place or self._vdevices.get(_integer(next(indices, None))) or self._following(value)
            case Operator(memory="view") if value.args[0] in self._places:
                place = place or self._following(value)
            case ExternFunc(global_symbol=name) if name == TO_DEVICE:
                kind, number = _TARGET_OF_TYPE.get(_integer(value.args[1]) or 0), _integer(value.args[2])
                place = place or (VDevice(kind, number or 0) if kind else None)
            case ExternFunc(global_symbol=name) if name in BUILTINS and BUILTINS[name].is_traceable:
                place = place or self._following(value)
            case _:
                return None
        self._places[binding.var] = place
        return AssignedStep(place, 0)

    def _following(self, call: Call) -> DeviceSpec:
        """The place of the last operand that has one. A kernel's outputs come last."""
        operands = [use for use in uses(call) if isinstance(use, Var)]
        places = (device_of(var.struct_info) or self._places.get(var) for var in reversed(operands))
        return next(filter(None, places), None)


def _integer(expr: Expr | None) -> int | None:
    return int(expr.value.value) if isinstance(expr, PrimValue) and isinstance(expr.value, Imm) else None
