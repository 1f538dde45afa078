"""Replacing operators by the builtins of TVM's virtual machine."""

from collections.abc import Callable

from workbench.analysis import impure_call, nested_bindings, uses
from workbench.analysis.usage import Use
from workbench.builder.blame import blaming
from workbench.ir import OBJECT, Binding, Call, Expr, ExternFunc, If, IRModule, MatchCast, StructInfo
from workbench.ops import Operator
from workbench.transform.lowering.lowerer import Lowerer, is_distributed
from workbench.transform.passes import Pass


def LowerRuntimeBuiltin() -> Pass:
    """Replace each call of an operator that has a rule, given with `@op.as_builtin`, by what that makes."""
    return Pass("LowerRuntimeBuiltin", lambda module, _: _BuiltinLowerer(module).rewrite_module())


class _BuiltinLowerer(Lowerer):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._typed: set[Use] = set()
        """The variables whose struct info a later binding needs, directly or as the result of an `If`."""
        for binding in reversed(list(nested_bindings(module))):
            if _reads_types(value := binding.value):
                self._typed.update(uses(binding))
            if isinstance(value, If) and binding.var in self._typed:
                self._typed.update(uses(value.true_branch.body), uses(value.false_branch.body))

    def gains_effects(self, binding: Binding) -> bool:
        if not isinstance(call := binding.value, Call) or not (rule := _rule_for(call)):
            return False
        with blaming(self.pass_name, binding):
            return impure_call(rule(call)) is not None

    def rewrite_binding(self, binding: Binding) -> Expr:
        if not isinstance(call := binding.value, Call) or not (rule := _rule_for(call)):
            return call
        current = self.builder.normalize(call)
        assert isinstance(current, Call)
        return rule(current)

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        if isinstance(value, Call) and _rule_for(binding.value) and not isinstance(binding, MatchCast):
            if isinstance(value.op, Operator) and value.op.memory == "allocates":
                return None  # its device index says where it is
            # A builtin that says it returns any object is believed only if nothing needs to know more.
            if value.struct_info == OBJECT and (binding.var in self._typed or not value.sinfo_args):
                return binding.var.struct_info
        return super().rewrite_annotation(binding, value)


def _rule_for(value: Expr) -> Callable[[Call], Expr] | None:
    match value:
        case Call(op=Operator() as op) if op.builtin_rule and not is_distributed(value):
            return op.builtin
    return None


def _reads_types(value: Expr) -> bool:
    """Whether inferring `value` can depend on the struct info of its operands."""
    match value:
        case Call(op=ExternFunc()):
            return False
        case Call(op=Operator(pure=False)):
            return _rule_for(value) is None
    return True
