"""The typing of scalars in kernels: bare numbers are 32 bits wide, and mixed dtypes are cast."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import is_float, is_integer
from workbench.symbolic import Apply, Imm, PrimExpr, cast, combine, evaluate, literal
from workbench.symbolic.expr import COMPARISONS
from workbench.symbolic.fitting import fits, require_number_fits

UNARY_MATH = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf", "exp", "exp2"),
    *("exp10", "fabs", "floor", "log", "log1p", "log2", "log10", "nearbyint", "round", "rsqrt", "sigmoid"),
    *("sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
)
BINARY_MATH = ("atan2", "copysign", "fmod", "hypot", "nextafter", "pow")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "shift_left", "shift_right", "popcount")
LOGICAL = ("and", "or", "not")
CHOICES = ("select", "if_then_else")
ARITHMETIC = ("add", "sub", "mul", "div", "mod", "floordiv", "floormod", "min", "max")
PREDICATES = frozenset((*COMPARISONS, *LOGICAL, "isnan"))
OPERATIONS = {
    **dict.fromkeys((*BINARY_MATH, *BITWISE, *ARITHMETIC, *PREDICATES), 2),
    **dict.fromkeys((*UNARY_MATH, "bitwise_not", "popcount", "not", "isnan", "cast"), 1),
    **dict.fromkeys(CHOICES, 3),
}
"""Each operation of a kernel, and how many operands it takes."""


def kernel_scalar(value: Any, dtype: str | None = None) -> PrimExpr:
    """A number or an expression as a kernel holds it, cast to `dtype` if one is given."""
    expr = _typed(value) if isinstance(value, PrimExpr) else _bare(value, dtype)
    return expr if dtype is None else _as_dtype(expr, dtype)


def kernel_condition(value: Any) -> PrimExpr:
    if (condition := kernel_scalar(value)).dtype != "bool":
        raise WorkbenchError(f"a condition must be a bool, and `{condition}` is {condition.dtype}")
    return condition


def in_common_dtype(left: PrimExpr, right: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    dtype = combine("add", left, right).dtype
    return _as_dtype(left, dtype), _as_dtype(right, dtype)


def _bare(value: Any, dtype: str | None) -> Imm:
    if not isinstance(value, Real | np.bool_):
        raise WorkbenchError(f"expected a scalar, not a {type(value).__name__}")
    if isinstance(value, bool | np.bool_):
        return literal(value)
    if isinstance(value, Integral):
        widths = ("int32", "int64", dtype or "int64")
        return literal(value, next((each for each in widths if fits(int(value), each)), widths[-1]))
    return literal(value, dtype or "float32")


def _as_dtype(expr: PrimExpr, dtype: str) -> PrimExpr:
    """A cast that nobody wrote, which therefore may not change a constant."""
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, Imm) and is_integer(expr.dtype):
        return literal(expr.value, dtype)
    for outcome in _constant_outcomes(expr):
        require_number_fits(outcome.value, dtype)
    return cast(dtype, expr)


def _constant_outcomes(expr: PrimExpr) -> Iterator[Imm]:
    """The literals that `expr` may come to as they stand."""
    if isinstance(expr, Imm):
        yield expr
    elif isinstance(expr, Apply) and expr.op in CHOICES:
        for side in expr.args[1:]:
            yield from _constant_outcomes(side)


def _typed(expr: PrimExpr) -> PrimExpr:
    if not isinstance(expr, Apply):
        return expr
    return typed_operation(expr.op, tuple(map(_typed, expr.args)), expr.dtype)


def typed_operation(op: str, args: tuple[PrimExpr, ...], cast_to: str) -> PrimExpr:
    """An operation on scalars that are typed already, with the casts and the dtype that a kernel needs."""
    if op == "cast":
        return Apply(op, args, cast_to)
    if op in LOGICAL:
        return Apply(op, tuple(map(kernel_condition, args)), "bool")
    if op in CHOICES:
        sides = in_common_dtype(*args[1:])
        return Apply(op, (kernel_condition(args[0]), *sides), sides[0].dtype)
    if len(args) == 2:
        args = in_common_dtype(*args)
    if op in BITWISE and is_float(args[0].dtype):
        raise WorkbenchError(f"T.{op} works on integers, and `{args[0]}` is {args[0].dtype}")
    typed = Apply(op, args, "bool" if op in PREDICATES else args[0].dtype)
    # Printed bare, two integers would be combined by Python as the text is read.
    if (op in ARITHMETIC or op in COMPARISONS) and all(_is_plain_integer(arg) for arg in args):
        value = evaluate(typed, {})
        return literal(value, typed.dtype) if fits(value, typed.dtype) else typed
    return typed


def _is_plain_integer(expr: PrimExpr) -> bool:
    return isinstance(expr, Imm) and expr.dtype in ("int32", "int64")
