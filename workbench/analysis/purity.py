"""Purity: whether computing an expression has side effects."""

from workbench.ir import Call, Expr, FuncStructInfo, Function, If, SeqExpr
from workbench.ops import Operator

FORCE_PURE = "relax.force_pure"
"""The function attribute with which TVM declares a function pure whatever it calls."""


def impure_call(expr: Expr) -> Call | None:
    """The first call with side effects in a normalised expression. Defining a function has none."""
    if isinstance(expr, Call):
        if isinstance(expr.op, Operator):
            return None if expr.op.pure else expr
        callee = expr.op.struct_info if isinstance(expr.op, Expr) else None
        return expr if isinstance(callee, FuncStructInfo) and not callee.purity else None
    match expr:
        case If():
            return impure_call(expr.true_branch) or impure_call(expr.false_branch)
        case SeqExpr():
            return next(filter(None, (impure_call(binding.value) for binding in expr.bindings)), None)
    return None


def must_be_pure(function: Function) -> bool:
    return function.is_pure and not function.attrs.get(FORCE_PURE)
