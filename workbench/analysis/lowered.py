"""Recognising the allocations and kills of a lowered program, whose memory is explicit."""

from workbench.analysis.kernel_calls import is_lowered_kernel_call
from workbench.analysis.usage import nested_bindings
from workbench.ir import Binding, Call, Expr, Function, IRModule, Var
from workbench.ops import Operator


def allocates(expr: Expr) -> bool:
    return isinstance(expr, Call) and isinstance(expr.op, Operator) and expr.op.memory == "allocates"


def killed_variable(binding: Binding) -> Var | None:
    """The variable that a binding kills."""
    match binding.value:
        case Call(op=Operator(memory="kills"), args=(Var() as killed,)):
            return killed
    return None


def has_explicit_memory(module: IRModule, function: Function) -> bool:
    calls = (binding.value for binding in nested_bindings(function) if isinstance(binding.value, Call))
    return any(
        getattr(call.op, "memory", None) in ("allocates", "kills")
        or is_lowered_kernel_call(module.functions, call)
        for call in calls
    )
