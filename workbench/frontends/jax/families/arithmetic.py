"""Arithmetic, comparisons, selection and conversions, element by element."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from workbench.frontends.common.values import as_real, dtype_of, in_dtype, scalar
from workbench.frontends.jax.converters import Result, elementwise
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import is_float, is_integer
from workbench.script import relax as R

_SAME: dict[str, Callable[..., Expr]] = {
    "abs": R.abs,
    "add": R.add,
    "add_any": R.add,
    "ceil": R.ceil,
    "eq": R.equal,
    "floor": R.floor,
    "ge": R.greater_equal,
    "gt": R.greater,
    "is_finite": R.isfinite,
    "le": R.less_equal,
    "lt": R.less,
    "max": R.maximum,
    "min": R.minimum,
    "ne": R.not_equal,
    "neg": R.negative,
    "sign": R.sign,
    "square": R.square,
    "sub": R.subtract,
}
for _name, _operator in _SAME.items():
    elementwise(_name)(_operator)


@elementwise("mul", ignores="out_dtype")
def multiply(x: Expr, y: Expr, *, out: Result) -> Expr:
    return in_dtype(x, out.dtype) * in_dtype(y, out.dtype)


@elementwise("fmuladd")
def multiply_add(x: Expr, y: Expr, z: Expr) -> Expr:
    return x * y + z


@elementwise("div")
def divide(x: Expr, y: Expr) -> Expr:
    """An integer over zero has all of its bits set."""
    if not _may_divide_by_zero(y):
        return x / y
    is_zero = R.equal(y, scalar(0, y))
    return R.where(is_zero, scalar(-1, x), x / R.where(is_zero, scalar(1, y), y))


@elementwise("rem")
def remainder(x: Expr, y: Expr) -> Expr:
    if not _may_divide_by_zero(y):
        return R.mod(x, y)
    is_zero = R.equal(y, scalar(0, y))
    return R.where(is_zero, x, R.mod(x, R.where(is_zero, scalar(1, y), y)))


def _may_divide_by_zero(divisor: Expr) -> bool:
    return is_integer(dtype_of(divisor)) and not (isinstance(divisor, Constant) and divisor.data.all())


@elementwise("integer_pow")
def integer_power(x: Expr, *, y: int) -> Expr:
    """By squaring, which rounds as JAX does."""
    squares = [x]
    while len(squares) < abs(y).bit_length():
        squares.append(squares[-1] * squares[-1])
    factors = [square for bit, square in enumerate(squares) if abs(y) >> bit & 1]
    power = reduce(R.multiply, factors) if factors else scalar(1, x)
    return divide(scalar(1, x), power) if y < 0 else power


@elementwise("polynomial", ignores="unroll")
def polynomial(x: Expr, *coefficients: Expr) -> Expr:
    return reduce(lambda higher, coefficient: higher * x + coefficient, reversed(coefficients))


@elementwise("one_minus_square")
def one_minus_square(x: Expr) -> Expr:
    return (scalar(1, x) + x) * (scalar(1, x) - x)


@elementwise("round")
def round_(x: Expr, *, rounding_method: int) -> Expr:
    if rounding_method:  # to the nearest even number
        return R.round(x)
    whole = R.trunc(x)
    return R.where(R.abs(x - whole) >= scalar(0.5, x), whole + R.sign(x), whole)


@elementwise("clamp")
def clamp(low: Expr, x: Expr, high: Expr) -> Expr:
    return R.minimum(R.maximum(x, low), high)


@elementwise("select_n")
def select(which: Expr, first: Expr, *others: Expr) -> Expr:
    for number, case in enumerate(others, 1):
        first = R.where(which if dtype_of(which) == "bool" else which >= scalar(number, which), case, first)
    return first


@elementwise("convert_element_type", ignores="new_dtype")
def convert(x: Expr, *, out: Result) -> Expr:
    """A float that an integer dtype cannot hold saturates, and NaN becomes zero."""
    if not is_float(dtype_of(x)) or not is_integer(out.dtype):
        return in_dtype(x, out.dtype)
    x, limits = as_real(x), np.iinfo(out.dtype)
    # As a float, the highest integer may round up to one that is out of range.
    overflows = x >= scalar(float(limits.max), x)
    bounded = R.maximum(x, scalar(float(limits.min), x))
    inside = in_dtype(R.where(R.logical_or(overflows, R.isnan(x)), scalar(0, x), bounded), out.dtype)
    return R.where(overflows, scalar(limits.max, inside), inside)
