"""Operators that combine tensors and numbers element by element."""

import math
from collections.abc import Callable

from workbench.frontends.common.formulas import remainder
from workbench.frontends.common.values import dtype_of, in_dtype, scalar
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import (
    Operand,
    all_of,
    as_operand,
    in_one_step,
    in_opmath,
    is_number,
    promoted_dtype,
)
from workbench.frontends.torch.families.unary import sign_bit
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R

Binary = Callable[[Expr, Expr], Expr]


def _overloads(name: str) -> tuple[str, str]:
    return f"{name}.Tensor", f"{name}.Scalar"


def _declare(names: tuple[str, ...], operator: Binary, of_booleans: Binary | None = None) -> None:
    @converts(*names)
    def convert(a: Operand, b: Operand, *, out: Result) -> Expr:
        chosen = of_booleans if of_booleans and out.dtype == "bool" else operator
        return chosen(as_operand(a, out.dtype), as_operand(b, out.dtype))


def _without_nan(a: Expr, b: Expr) -> list[Expr]:
    return [R.where(R.equal(a, a), a, b), R.where(R.equal(b, b), b, a)]


def _declare_comparison(name: str, operator: Binary) -> None:
    @converts(*_overloads(name))
    def convert(a: Operand, b: Operand) -> Expr:
        dtype = promoted_dtype(a, b)
        return operator(as_operand(a, dtype), as_operand(b, dtype))


_declare(("maximum",), R.maximum, R.logical_or)
_declare(("minimum",), R.minimum, R.logical_and)
_declare(("fmax",), lambda a, b: R.maximum(*_without_nan(a, b)))
_declare(("fmin",), lambda a, b: R.minimum(*_without_nan(a, b)))
_declare(_overloads("copysign"), lambda a, b: R.where(sign_bit(b), -R.abs(a), R.abs(a)))
_declare(("atan2",), R.atan2)
_declare(("logaddexp",), R.log_add_exp)
_declare(_overloads("fmod"), R.mod)
_declare((*_overloads("remainder"), "remainder.Scalar_Tensor"), remainder)
for _name in ("and", "or", "xor"):
    _logical, _bitwise = getattr(R, f"logical_{_name}"), getattr(R, f"bitwise_{_name}")
    _declare((f"logical_{_name}",), _logical)
    _declare((*_overloads(f"bitwise_{_name}"), f"bitwise_{_name}.Scalar_Tensor"), _bitwise, _logical)
for _name, _python_name in (("left_shift", "__lshift__"), ("right_shift", "__rshift__")):
    _shifts = (f"bitwise_{_name}.{overload}" for overload in ("Tensor", "Tensor_Scalar", "Scalar_Tensor"))
    _declare((*_shifts, *_overloads(_python_name)), getattr(R, _name))

_declare_comparison("eq", R.equal)
_declare_comparison("ne", R.not_equal)
_declare_comparison("lt", R.less)
_declare_comparison("le", R.less_equal)
_declare_comparison("gt", R.greater)
_declare_comparison("ge", R.greater_equal)


def _with_alpha(operator: Binary, a: Operand, b: Operand, alpha: Operand, dtype: str) -> Expr:
    if is_number(alpha, 1):
        return in_one_step(operator, dtype, a, b)
    return in_opmath(lambda a, b, alpha: operator(a, _product(b, alpha)), dtype, a, b, alpha)


def _product(a: Expr, b: Expr) -> Expr:
    return R.logical_and(a, b) if dtype_of(a) == "bool" else a * b


@converts(*_overloads("add"))
def add(a: Operand, b: Operand, alpha: Operand, *, out: Result) -> Expr:
    return _with_alpha(R.logical_or if out.dtype == "bool" else R.add, a, b, alpha, out.dtype)


@converts(*_overloads("sub"))
def subtract(a: Operand, b: Operand, alpha: Operand, *, out: Result) -> Expr:
    return _with_alpha(R.subtract, a, b, alpha, out.dtype)


@converts(*_overloads("mul"))
def multiply(a: Operand, b: Operand, *, out: Result) -> Expr:
    return in_one_step(_product, out.dtype, a, b)


@converts(*_overloads("div"), "div.Tensor_mode", "div.Scalar_mode")
def divide(a: Operand, b: Operand, *, rounding_mode: str | None = None, out: Result) -> Expr:
    if rounding_mode == "floor":
        return floor_divide(a, b, out=out)
    quotient = in_one_step(R.divide, out.dtype, a, b)
    return R.trunc(quotient) if rounding_mode == "trunc" and is_float(out.dtype) else quotient


@converts("floor_divide", "floor_divide.Scalar")
def floor_divide(a: Operand, b: Operand, *, out: Result) -> Expr:
    return in_opmath(_floor_quotient if is_float(out.dtype) else R.floor_divide, out.dtype, a, b)


def _floor_quotient(a: Expr, b: Expr) -> Expr:
    """As Python's `//`, for which `1.0 // 0.1` is 9. `R.floor_divide` rounds the quotient to 10 first."""
    rest, zero = R.mod(a, b), scalar(0, a)
    wraps = all_of(R.not_equal(rest, zero), R.not_equal(rest < zero, b < zero))
    return R.where(R.equal(b, zero), a / b, R.round((a - rest) / b) - in_dtype(wraps, dtype_of(a)))


_SPECIAL_POWERS: dict[float, Callable[[Expr], Expr]] = {
    1: lambda x: x,
    2: R.square,
    0.5: R.sqrt,
    -0.5: R.rsqrt,
}
"""PyTorch's own special cases. The roots differ from a power at minus infinity."""


@converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(base: Operand, exponent: Operand, *, out: Result) -> Expr:
    if out.dtype == "bool":
        return R.logical_or(as_operand(base, "bool"), R.logical_not(as_operand(exponent, "bool")))
    if isinstance(exponent, int | float) and exponent in _SPECIAL_POWERS:
        return _SPECIAL_POWERS[exponent](as_operand(base, out.dtype))
    may_be_negative = out.dtype.startswith("int") and not isinstance(exponent, int)
    return in_one_step(_integer_power if may_be_negative else R.power, out.dtype, base, exponent)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """A negative power is rounded toward zero, so only those of 1 and -1 are not zero."""
    zero, is_negative = scalar(0, base), exponent < scalar(0, base)
    raised = R.power(base, R.where(is_negative, R.floor_mod(exponent, scalar(2, base)), exponent))
    return R.where(all_of(is_negative, R.not_equal(R.abs(base), scalar(1, base))), zero, raised)


@converts("clamp", "clamp.Tensor", "hardtanh")
def clamp(x: Expr, low: Operand | None, high: Operand | None, *, out: Result) -> Expr:
    x = in_dtype(x, out.dtype)
    x = x if low is None else R.maximum(x, as_operand(low, out.dtype))
    return x if high is None else R.minimum(x, as_operand(high, out.dtype))


@converts("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther")
def where(condition: Expr, a: Operand, b: Operand, *, out: Result) -> Expr:
    return R.where(in_dtype(condition, "bool"), as_operand(a, out.dtype), as_operand(b, out.dtype))


@converts(*_overloads("masked_fill"))
def masked_fill(x: Expr, mask: Expr, value: Operand, *, out: Result) -> Expr:
    return where(mask, value, x, out=out)


@converts("hypot")
def hypotenuse(a: Expr, b: Expr, *, out: Result) -> Expr:
    def formula(a: Expr, b: Expr) -> Expr:
        """Scaled by the longer side, so that no square overflows."""
        longer, shorter = R.maximum(R.abs(a), R.abs(b)), R.minimum(R.abs(a), R.abs(b))
        ratio = shorter / R.where(longer > scalar(0, a), longer, scalar(1, a))
        length = longer * R.sqrt(scalar(1, a) + R.square(ratio))
        return R.where(R.logical_or(R.isinf(a), R.isinf(b)), scalar(math.inf, a), length)

    return in_opmath(formula, out.dtype, a, b)
