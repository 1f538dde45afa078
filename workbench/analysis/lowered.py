"""Recognising the steps of a program whose memory is explicit."""

from workbench.analysis.kernel_calls import kernel_call
from workbench.analysis.usage import nested_bindings
from workbench.ir import Binding, Call, Expr, Function, IRModule, PrimFunc, Var
from workbench.ops import Operator


def allocates(expr: Expr) -> bool:
    return isinstance(expr, Call) and isinstance(expr.op, Operator) and expr.op.memory == "allocates"


def kernel_called(module: IRModule, expr: Expr) -> PrimFunc | None:
    """The kernel that `expr` calls with its outputs among the arguments, under any of TVM's spellings."""
    return call.kernel if (call := kernel_call(module.functions, expr)) and call.is_lowered else None


def victim_of(binding: Binding) -> Var | None:
    """The variable that a binding kills."""
    match binding.value:
        case Call(op=Operator(memory="kills"), args=(Var() as victim,)):
            return victim
    return None


def has_explicit_memory(module: IRModule, function: Function) -> bool:
    calls = (binding.value for binding in nested_bindings(function) if isinstance(binding.value, Call))
    return any(
        getattr(call.op, "memory", None) in ("allocates", "kills") or kernel_called(module, call)
        for call in calls
    )
