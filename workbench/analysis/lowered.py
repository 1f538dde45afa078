"""Recognising the steps of a program whose memory is explicit."""

from workbench.analysis.usage import nested_bindings
from workbench.ir import Binding, Call, Expr, ExternFunc, Function, GlobalVar, IRModule, PrimFunc, Var
from workbench.ops import Operator


def allocates(expr: Expr) -> bool:
    return isinstance(expr, Call) and isinstance(expr.op, Operator) and expr.op.memory == "allocates"


def kernel_called(module: IRModule, expr: Expr) -> PrimFunc | None:
    """The kernel that `expr` calls with its outputs among the arguments, under any of TVM's spellings."""
    match expr:
        case Call(op=GlobalVar(name=name)):
            pass
        case Call(op=Operator(memory="writes"), args=(GlobalVar(name=name), *_)):
            pass
        case Call(op=ExternFunc(global_symbol="vm.builtin.call_tir_dyn"), args=(GlobalVar(name=name), *_)):
            pass
        case Call(op=ExternFunc(global_symbol=name)) if name in module and not module[name].is_private:
            pass
        case _:
            return None
    return kernel if isinstance(kernel := module.functions.get(name), PrimFunc) else None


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
