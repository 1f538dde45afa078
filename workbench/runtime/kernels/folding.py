"""Folding the constants of a kernel's scalars, with the executor's own arithmetic."""

from workbench.ir.scalars import CHOICES, in_common_dtype, kernel_scalar
from workbench.runtime.kernels.arithmetic import apply, constant
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, combine


def folded(op: str, left: PrimExpr, right: Dim) -> PrimExpr:
    """Integer arithmetic that leaves no `+ 0` or `* 1` to hide an expression from its known bounds."""
    neutral = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(op)
    if isinstance(right, int) and right == neutral and left.dtype in ("int32", "int64"):
        return left
    if not isinstance(right, PrimExpr) or right.dtype != left.dtype:
        left, right = in_common_dtype(left, kernel_scalar(right))
    if isinstance(right, Imm) and right.value == neutral:
        return left
    if op == "add" and isinstance(left, Imm) and left.value == 0:
        return right
    return fold(combine(op, left, right))


def in_dtype(expr: PrimExpr, dtype: str) -> PrimExpr:
    """For an expression of a kernel, whose operands need no casts."""
    return expr if expr.dtype == dtype else kernel_scalar(expr, dtype)


def fold(expr: PrimExpr) -> PrimExpr:
    """`expr`, whose operands are folded already."""
    if not isinstance(expr, Apply):
        return expr
    if expr.op in CHOICES:
        return expr.args[1 if expr.args[0] else 2] if isinstance(expr.args[0], Imm) else expr
    operands = [constant(arg) for arg in expr.args if isinstance(arg, Imm)]
    if len(operands) < len(expr.args):
        return expr
    return Imm(apply(NumpyBackend(), expr.op, operands, expr.dtype).item(), expr.dtype)
