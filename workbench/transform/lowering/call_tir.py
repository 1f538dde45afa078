"""Lowering calls to destination-passing style, in which the caller allocates a kernel's outputs.

y = R.call_tir(cls.exp, (x,), out_ty)    becomes    alloc = R.builtin.alloc_tensor(...)
                                                    cls.exp(x, alloc)
                                                    y = alloc
"""

from collections.abc import Set
from itertools import repeat

from workbench.analysis.liveness import operands_to_copy
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    IRModule,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    VDevice,
    leaves,
)
from workbench.ir.expr import nested_like
from workbench.ir.global_info import listed_at
from workbench.ops.calls import call_dps_packed
from workbench.ops.casts import astype
from workbench.ops.kernel_calls import call_tir, call_tir_inplace, call_tir_with_grad
from workbench.ops.memory import builtin_alloc_tensor, call_tir_dyn
from workbench.ops.vm import fields_of
from workbench.symbolic import cast
from workbench.transform.lowering.lowerer import Lowerer, is_distributed
from workbench.transform.passes import Pass, PassContext

_DESTINATION_PASSING = (call_tir, call_tir_inplace, call_tir_with_grad, call_dps_packed)


def CallTIRRewrite() -> Pass:
    """Allocate the outputs of `call_tir`, its variants and `call_dps_packed`, and call the callee itself."""

    def rewrite(module: IRModule, context: PassContext) -> IRModule:
        return _DestinationPasser(module, operands_to_copy(module)).rewrite_module()

    return Pass("CallTIRRewrite", rewrite)


def without_protective_copies(module: IRModule) -> IRModule:
    """The module as TVM runs it: an in-place call overwrites its operand, even one that is still live."""
    return _DestinationPasser(module, set()).rewrite_module()


class _DestinationPasser(Lowerer):
    def __init__(self, module: IRModule, to_copy: Set[tuple[Binding, Expr]]) -> None:
        super().__init__(module)
        self._to_copy = to_copy
        self._allocations: dict[StructInfo, Call] = {}
        """Layers repeat, so the call for each type of tensor is only worked out once."""

    def gains_effects(self, binding: Binding) -> bool:
        call = binding.value
        return isinstance(call, Call) and call.op in _DESTINATION_PASSING and not is_distributed(call)

    def rewrite_binding(self, binding: Binding) -> Expr:
        if not isinstance(call := binding.value, Call) or not self.gains_effects(binding):
            return call
        callee, inputs, *tir_vars = call.args
        args, outputs = [self.builder.atom(field) for field in fields_of(inputs)], []
        indices = call.attrs.get("inplace_indices", repeat(-1))
        for tensor, index in zip(leaves(call.struct_info), indices, strict=False):
            if index == -1:
                args.append(self._allocate(tensor))
            elif (binding, inputs.fields[index] if isinstance(inputs, Tuple) else inputs) in self._to_copy:
                args[index] = self.builder.emit(
                    astype.call(args[index], getattr(tensor, "dtype", None)), "copy"
                )
            outputs.append(args[index])
        if tir_vars:
            self.builder.emit(call_tir_dyn.call(callee, (*args, *tir_vars)), "call")
        else:
            self.builder.emit(Call(callee, _fitted(args, callee.struct_info)), "call")
        return nested_like(call.struct_info, iter(outputs))

    def _allocate(self, tensor: StructInfo) -> Expr:
        if (call := self._allocations.get(tensor)) is None:
            call = self._allocations[tensor] = self._allocation(tensor)
        return self.builder.emit(call.known_to_give(call.struct_info), "alloc", tensor)

    def _allocation(self, tensor: StructInfo) -> Call:
        assert isinstance(tensor, TensorStructInfo)
        assert tensor.dims is not None
        if tensor.dtype is None:
            raise WorkbenchError("an output has no dtype, so it cannot be allocated. State one in out_ty.")
        index, scope = 0, "global"
        if isinstance(vdevice := tensor.vdevice, VDevice):
            listed = self.original.global_infos.get("vdevice", ())
            index, scope = listed_at(vdevice, listed) or 0, vdevice.memory_scope
        return builtin_alloc_tensor.call(ShapeExpr(tensor.dims), tensor.dtype, index, scope)


def _fitted(args: list[Expr], signature: StructInfo) -> tuple[Expr, ...]:
    """`call_tir` passes an integer whatever its width, but a direct call must give the parameter's own."""
    if not isinstance(signature, FuncStructInfo) or signature.params is None:
        return tuple(args)
    return tuple(
        PrimValue(cast(param.dtype, arg.value))
        if isinstance(arg, PrimValue) and isinstance(param, PrimStructInfo) and param.dtype != arg.value.dtype
        else arg
        for arg, param in zip(args, signature.params, strict=True)
    )
