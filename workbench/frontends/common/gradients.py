"""Where a foreign model stops its gradients, which matters once it is differentiated here."""

from workbench.analysis import nested_bindings
from workbench.builder import Rewriter
from workbench.ir import Binding, Call, Constant, Expr, Function, IRModule
from workbench.ops.gradients import can_have_gradient
from workbench.ops.marks import no_grad
from workbench.transform.autodiff.activity import Activity, leaves_of, paths_among


def without_gradient(x: Expr) -> Expr:
    return no_grad(x) if can_have_gradient(x) and not isinstance(x, Constant) else x


def without_idle_marks(module: IRModule) -> IRModule:
    """Keep only the marks that a gradient could reach, as none does in a table of positions."""
    has_marks = any(getattr(each.value, "op", None) is no_grad for each in nested_bindings(module))
    return _IdleMarkRemover(module).rewrite_module() if has_marks else module


class _IdleMarkRemover(Rewriter):
    def prepare(self, function: Function) -> None:
        inputs = {leaf for param in function.params for leaf in leaves_of(param)}
        self._varied = Activity(self.original).varied(function.body.bindings, inputs)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        match binding.value:
            case Call(op=op, args=[operand]) if op is no_grad and not paths_among(operand, self._varied):
                self.replace_uses(binding.var, operand)
                return None
        return binding.value
