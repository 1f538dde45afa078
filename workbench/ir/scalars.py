"""The typing of scalars in kernels: bare numbers are 32 bits wide, and mixed dtypes are cast."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import element_dtype, is_float, is_integer, lanes, vector_dtype
from workbench.ir.kernel_exprs import Broadcast, Intrinsic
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
CONVERSIONS = ("cast", "reinterpret")
HINTS = ("likely", "tvm_thread_invariant")
"""These tell a compiler something about their operand, and have its value."""
ARITHMETIC = ("add", "sub", "mul", "div", "mod", "floordiv", "floormod", "min", "max")
PREDICATES = frozenset((*COMPARISONS, *LOGICAL, "isnan"))
OPERATIONS = {
    **dict.fromkeys((*BINARY_MATH, *BITWISE, *ARITHMETIC, *PREDICATES), 2),
    **dict.fromkeys((*UNARY_MATH, "bitwise_not", "popcount", "not", "isnan", *CONVERSIONS, *HINTS), 1),
    **dict.fromkeys(CHOICES, 3),
}
"""Each operation of a kernel, and how many operands it takes."""


def kernel_scalar(value: Any, dtype: str | None = None) -> PrimExpr:
    """A number or an expression as a kernel holds it, cast to `dtype` if one is given."""
    expr = _typed(value) if isinstance(value, PrimExpr) else _bare(value, dtype and element_dtype(dtype))
    return expr if dtype is None else _as_dtype(expr, dtype)


def kernel_condition(value: Any) -> PrimExpr:
    return _condition(kernel_scalar(value), 1)


def _condition(condition: PrimExpr, most_lanes: int) -> PrimExpr:
    if _is_untyped(condition):
        return _as_dtype(condition, "bool")
    if condition.dtype not in ("bool", vector_dtype("bool", most_lanes)):
        raise WorkbenchError(f"a condition must be a bool, and `{condition}` is {condition.dtype}")
    return condition


def in_common_dtype(left: PrimExpr, right: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    dtype = combine("add", left, right).dtype
    if "handle" in (left.dtype, right.dtype) and left.dtype != right.dtype:
        raise WorkbenchError(f"only one of `{left}` and `{right}` is a pointer")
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
    if isinstance(expr, Intrinsic) and _is_untyped(expr):
        return replace(expr, dtype=dtype)
    if lanes(expr.dtype) != lanes(dtype):
        if lanes(expr.dtype) != 1:
            raise WorkbenchError(f"`{expr}` is {expr.dtype}, and cannot stand for a {dtype}")
        return Broadcast(_as_dtype(expr, element_dtype(dtype)), lanes(dtype))
    if isinstance(expr, Imm) and is_integer(expr.dtype):
        return literal(expr.value, dtype)
    for outcome in _constant_outcomes(expr):
        require_number_fits(outcome.value, element_dtype(dtype))
    return cast(dtype, expr)


def _is_untyped(expr: PrimExpr) -> bool:
    """Text does not say what an unknown intrinsic returns, so it is taken to return what its use needs."""
    return isinstance(expr, Intrinsic) and expr.dtype == "void"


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
    return typed_operation(expr.op, tuple(map(_typed, expr.args)), expr.dtype, expr.is_unfolded)


def typed_operation(op: str, args: tuple[PrimExpr, ...], cast_to: str, is_unfolded: bool = False) -> PrimExpr:
    """An operation on scalars that are typed already, with the casts and the dtype that a kernel needs."""
    if op in CONVERSIONS:
        return Apply(op, args, cast_to)
    if op in LOGICAL:
        args = tuple(_condition(arg, lanes(arg.dtype)) for arg in args)
    if op in CHOICES:
        sides = in_common_dtype(*args[1:])
        return Apply(op, (_condition(args[0], lanes(sides[0].dtype)), *sides), sides[0].dtype)
    if len(args) == 2:
        args = in_common_dtype(*args)
    if op in BITWISE and is_float(args[0].dtype):
        raise WorkbenchError(f"T.{op} works on integers, and `{args[0]}` is {args[0].dtype}")
    typed = Apply(op, args, result_dtype(op, args[0].dtype), is_unfolded)
    # Printed bare, two integers would be combined by Python as the text is read.
    if (op in ARITHMETIC or op in COMPARISONS) and not is_unfolded and all(map(_is_plain_integer, args)):
        value = evaluate(typed, {})
        return literal(value, typed.dtype) if fits(value, typed.dtype) else typed
    return typed


def result_dtype(op: str, operand_dtype: str) -> str:
    return vector_dtype("bool", lanes(operand_dtype)) if op in PREDICATES else operand_dtype


def _is_plain_integer(expr: PrimExpr) -> bool:
    return isinstance(expr, Imm) and expr.dtype in ("int32", "int64")
