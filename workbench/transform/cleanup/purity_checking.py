"""Turning off the check of purity, which lowered code would fail: kernels write to their destinations."""

from dataclasses import replace

from workbench.analysis.liveness import operands_to_copy
from workbench.analysis.purity import FORCE_PURE, must_be_pure
from workbench.builder import Rewriter
from workbench.builder.function import Header
from workbench.ir import Binding, Call, Expr, Function, IRModule
from workbench.ops.calls import call_inplace_packed, call_pure_packed, invoke_closure, invoke_pure_closure
from workbench.transform.passes import Pass


def RemovePurityChecking() -> Pass:
    """Mark pure functions `relax.force_pure`, and unwrap the calls that only vouch for a callee's purity."""
    return Pass("RemovePurityChecking", lambda module, _: _Unwrapper(module).rewrite_module())


class _Unwrapper(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        # The wrapper is what gives the function a copy.
        self._stay_wrapped = {binding for binding, _ in operands_to_copy(module)}

    def rewrite_header(self, function: Function) -> Header:
        marked = function.with_attr(FORCE_PURE, True) if must_be_pure(function) else function
        return super().rewrite_header(marked)

    def rewrite_binding(self, binding: Binding) -> Expr:
        return binding.value if binding in self._stay_wrapped else _unwrapped(binding.value) or binding.value

    def stays_in_dataflow(self, binding: Binding, was: bool) -> bool:
        return was and self.rewrite_binding(binding) is binding.value


def _unwrapped(value: Expr) -> Call | None:
    if not isinstance(value, Call):
        return None
    if value.op is invoke_pure_closure:
        return replace(value, op=invoke_closure)
    if value.op in (call_pure_packed, call_inplace_packed):
        # The attributes stay: `inplace_indices` says which arguments the function is allowed to overwrite.
        return replace(value, op=value.args[0], args=value.args[1:])
    return None
