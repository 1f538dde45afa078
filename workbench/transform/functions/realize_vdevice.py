"""Turning hints about devices into struct info and copies.

Only `R.to_vdevice` and a hint move a tensor, so the variables that any other binding connects belong on one
device. The parameters of each such region are given its device, and inference carries that to the rest.
"""

from collections import defaultdict
from dataclasses import replace
from typing import cast

from workbench.analysis import uses
from workbench.builder import ModuleBuilder, Rewriter
from workbench.builder.blame import blaming
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    If,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VDevice,
    leaves,
)
from workbench.ops.placement import hint_on_device, to_vdevice
from workbench.transform.passes import Pass


def RealizeVDevice() -> Pass:
    """Place parameters where hints and annotations imply, and make each hint a copy or nothing."""
    return Pass("RealizeVDevice", lambda module, _: _Realizer(module).rewrite_module())


class _Realizer(Rewriter):
    _devices: dict[Var, VDevice]

    def prepare(self, function: Function) -> None:
        self._devices = _Regions(self.module, function).devices()

    def rewrite_param(self, param: Var) -> StructInfo:
        tensor = param.struct_info
        if isinstance(tensor, TensorStructInfo) and param in self._devices:
            return TensorStructInfo(tensor.shape, tensor.dtype, self._devices[param], tensor.ndim)
        return tensor

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        call = binding.value
        if not isinstance(call, Call):
            return call
        if call.op is hint_on_device:
            data, wanted = call.args[0], _hinted_vdevice(self.module, call)
            return data if self._vdevice_of(data) == wanted else to_vdevice.call(data, wanted)
        signature = self.builder.normalize(call.op).struct_info if isinstance(call.op, Expr) else None
        if isinstance(signature, FuncStructInfo) and signature.params:
            # Caller and callee are placed separately, so they may disagree.
            args = tuple(map(self._moved, call.args, signature.params))
            return call if args == call.args else replace(call, args=args)
        return call

    def _moved(self, arg: Expr, param: StructInfo) -> Expr:
        found, wanted = self._vdevice_of(arg), getattr(param, "vdevice", None)
        return to_vdevice.call(arg, wanted) if found and wanted and found != wanted else arg

    def _vdevice_of(self, expr: Expr) -> VDevice | None:
        return getattr(self.builder.normalize(expr).struct_info, "vdevice", None)


def _hinted_vdevice(module: ModuleBuilder, hint: Call) -> VDevice:
    device, scope = hint.attrs.dst_vdevice, hint.attrs.memory_scope
    for vdevice in module.global_infos.get("vdevice", ()):
        is_device = (vdevice.target.device_type, vdevice.vdevice_id) == (device.device_type, device.index)
        if is_device and vdevice.memory_scope == scope:
            return cast(VDevice, vdevice)
    raise WorkbenchError(
        f'a hint names {device.spell()} with the scope "{scope}", but the module has no such vdevice. '
        'List one in I.module_global_infos({"vdevice": [...]}).'
    )


def _vdevices_in(struct_info: StructInfo) -> set[VDevice]:
    return {found for leaf in leaves(struct_info) if (found := getattr(leaf, "vdevice", None))}


class _Regions:
    """Which variables of a function are connected, and what is said about their devices."""

    def __init__(self, module: ModuleBuilder, function: Function) -> None:
        self._module = module
        self._neighbours: defaultdict[Var, list[Var]] = defaultdict(list)
        self._fixed: dict[Var, set[VDevice]] = {}
        self._preferred: dict[Var, VDevice] = {}
        """The operand of a hint needs no copy if it is on the device already."""
        self._function(function, None)

    def devices(self) -> dict[Var, VDevice]:
        """A region that borders on two devices is left as it is, because either choice would be an error."""
        placed: dict[Var, VDevice] = {}
        seen = set(self._fixed)
        bordering = [neighbour for var in self._fixed for neighbour in self._neighbours[var]]
        for start in (*bordering, *reversed(self._preferred)):
            if start not in seen:
                region, borders = self._flood(start, seen)
                borders = borders or {self._preferred[start]}
                if len(borders) == 1:
                    placed |= dict.fromkeys(region, borders.pop())
        return placed

    def _flood(self, start: Var, seen: set[Var]) -> tuple[list[Var], set[VDevice]]:
        region, borders = [start], set[VDevice]()
        seen.add(start)
        for var in region:
            for neighbour in self._neighbours[var]:
                borders.update(self._fixed.get(neighbour, ()))
                if neighbour not in seen:
                    seen.add(neighbour)
                    region.append(neighbour)
        return region, borders

    def _function(self, function: Function, bound_to: Var | None) -> None:
        for param in function.params:
            self._fix(param, _vdevices_in(param.struct_info))
        self._scope(function.body, bound_to)
        result = function.body.body
        if isinstance(result, Var) and result not in self._fixed:
            # The signature is one more annotation of the result.
            self._binding(Var(result.name, function.ret_struct_info), result)

    def _scope(self, scope: SeqExpr, bound_to: Var | None) -> None:
        for binding in scope.bindings:
            with blaming("RealizeVDevice", binding):
                self._binding(binding.var, binding.value)
        if bound_to is not None:
            self._connect(bound_to, scope.body)

    def _binding(self, var: Var, value: Expr) -> None:
        match value:
            case Function():
                self._function(value, var)
            case If():
                self._connect(var, value.cond)
                self._scope(value.true_branch, var)
                self._scope(value.false_branch, var)
            case Call(args=[data]) if value.op is hint_on_device:
                self._fix(var, {vdevice := _hinted_vdevice(self._module, value)})
                if isinstance(data, Var):
                    self._preferred[data] = vdevice
            case Call() if value.op is to_vdevice:
                self._fix(var, _vdevices_in(var.struct_info))
            case _:
                self._connect(var, value)
                self._fix(var, self._own_vdevices(var, value))

    def _own_vdevices(self, var: Var, value: Expr) -> set[VDevice]:
        """Not those that were inferred from operands, which a hint may be about to move."""
        if isinstance(value, Call) and isinstance(value.op, GlobalVar):
            signature = self._module.global_var(value.op.name).struct_info
            if isinstance(signature, FuncStructInfo):
                return _vdevices_in(signature.ret) or _vdevices_in(var.struct_info)
        if isinstance(value, TupleGetItem):  # the other fields, which may be thousands, have no say
            return _vdevices_in(var.struct_info) - _vdevices_in(value.struct_info)
        operands = TupleStructInfo(use.struct_info for use in uses(value) if isinstance(use, Var))
        return _vdevices_in(var.struct_info) - _vdevices_in(operands)

    def _fix(self, var: Var, vdevices: set[VDevice]) -> None:
        if vdevices:
            self._fixed[var] = vdevices

    def _connect(self, var: Var, value: Expr) -> None:
        for use in uses(value):
            if isinstance(use, Var):
                self._neighbours[var].append(use)
                self._neighbours[use].append(var)
