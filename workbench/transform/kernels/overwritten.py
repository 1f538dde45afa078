"""Which variables of a module may not keep the value that they were bound to."""

from workbench.analysis import children, impure_call, subexpressions, uses
from workbench.ir import Call, Expr, FuncStructInfo, Function, GlobalVar, IRModule, ObjectStructInfo, SeqExpr
from workbench.ops import Operator


def overwritten_variables(module: IRModule) -> set[Expr]:
    """Those whose memory may be written to or freed, under their own name or another.

    Calls are not followed. If the module writes anywhere, all that passes between functions counts.
    """
    parts = [part for function in module.relax_functions().values() for part in subexpressions(function)]
    found: set[Expr] = set()
    if not any(isinstance(part, Call) and _writes(part) for part in parts):
        return found

    def sweep(expr: Expr, is_written: bool) -> None:
        match expr:
            case SeqExpr():
                sweep(expr.body, is_written)
                for binding in reversed(expr.bindings):
                    sweep(binding.value, binding.var in found)
            case Function():
                sweep(expr.body, True)
            case Call(op=op):
                is_view = isinstance(op, Operator) and op.memory == "view"
                if _writes(expr) or _hands_on_operands(expr) or (is_view and is_written):
                    found.update(use for use in uses(expr) if isinstance(use, Expr))
            case _:
                if is_written:
                    found.add(expr)
                for child in children(expr):
                    sweep(child, is_written)

    called = {part.name for part in parts if isinstance(part, GlobalVar)}
    for name, function in module.relax_functions().items():
        sweep(function.body, name in called)
    return found


def _writes(call: Call) -> bool:
    if isinstance(call.op, Operator):
        return "inplace_indices" in call.attrs or call.op.memory in ("writes", "kills")
    return impure_call(call) is not None


def _hands_on_operands(call: Call) -> bool:
    """Whether they reach a function or a closure, which may write to them or return them."""
    if not isinstance(call.op, Operator):
        return True
    callables = FuncStructInfo | ObjectStructInfo
    return call.op.on_host and any(isinstance(arg.struct_info, callables) for arg in call.args[:1])
