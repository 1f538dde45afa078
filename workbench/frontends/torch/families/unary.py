"""Functions of each element of one tensor."""

import math
from collections.abc import Callable

from workbench.frontends.common.formulas import expm1, log1p
from workbench.frontends.common.special import erf_inv, erfc, log2, log_gamma, polygamma
from workbench.frontends.common.values import dtype_of, in_dtype, scalar
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import filled, in_opmath
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R


def declare_operator(name: str, operator: Callable[[Expr], Expr]) -> None:
    @converts(name)
    def convert(x: Expr, *, out: Result) -> Expr:
        return operator(in_dtype(x, out.dtype))


def declare_formula(name: str, formula: Callable[[Expr], Expr]) -> None:
    @converts(name)
    def convert(x: Expr, *, out: Result) -> Expr:
        return in_opmath(formula, out.dtype, x)


def _declare_rounding(name: str) -> None:
    declare_operator(name, lambda x: getattr(R, name)(x) if is_float(dtype_of(x)) else x)


def _declare_test(name: str, of_integers: bool) -> None:
    @converts(name)
    def convert(x: Expr, *, out: Result) -> Expr:
        return getattr(R, name)(x) if is_float(dtype_of(x)) else filled(out.dims, of_integers, "bool")


for _name in (
    *("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt"),
    *("cos", "sin", "tan", "acos", "asin", "atan"),
    *("cosh", "sinh", "tanh", "acosh", "asinh", "atanh"),
):
    declare_operator(_name, getattr(R, _name))
for _name in ("ceil", "floor", "round", "trunc"):
    _declare_rounding(_name)
for _name in ("isfinite", "isinf", "isnan"):
    _declare_test(_name, of_integers=_name == "isfinite")

declare_operator("neg", R.negative)
declare_operator("_neg_view", R.negative)
declare_operator("reciprocal", lambda x: scalar(1, x) / x)
declare_operator("logical_not", R.logical_not)
declare_operator("bitwise_not", lambda x: R.logical_not(x) if dtype_of(x) == "bool" else R.bitwise_not(x))
declare_formula("expm1", expm1)
declare_formula("log1p", log1p)
declare_formula("exp2", lambda x: R.power(scalar(2, x), x))


def _log10(x: Expr) -> Expr:
    """Exact at the powers of ten, where a quotient of logarithms can fall just short of an integer."""
    quotient = R.log(x) / scalar(math.log(10), x)
    whole = R.round(quotient)
    return R.where(R.equal(R.power(scalar(10, x), whole), x), whole, quotient)


def _digamma(x: Expr) -> Expr:
    """PyTorch's digamma of a zero is the infinity of the other sign."""
    return R.where(R.equal(x, scalar(0, x)), scalar(-1, x) / x, polygamma(0, x))


declare_formula("log2", log2)
declare_formula("log10", _log10)
declare_formula("erfc", erfc)
declare_formula("erfinv", erf_inv)
declare_formula("lgamma", log_gamma)
declare_formula("digamma", _digamma)


@converts("sign", "sgn")
def sign(x: Expr) -> Expr:
    """PyTorch's sign of NaN is zero."""
    if is_float(dtype_of(x)):
        return R.where(R.isnan(x), scalar(0, x), R.sign(x))
    return x if dtype_of(x) == "bool" else R.sign(x)


@converts("round.decimals")
def round_to_decimals(x: Expr, *, decimals: int) -> Expr:
    def formula(x: Expr, power: Expr) -> Expr:
        return R.round(x * power) / power if decimals >= 0 else R.round(x / power) * power

    return in_opmath(formula, dtype_of(x), x, 10.0 ** abs(decimals))


@converts("signbit")
def sign_bit(x: Expr) -> Expr:
    """The reciprocal tells the two zeros apart. NaN counts as positive."""
    zero = scalar(0, x)
    return R.logical_or(x < zero, scalar(1, x) / x < zero) if is_float(dtype_of(x)) else x < zero
