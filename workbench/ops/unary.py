"""Operators that map each element of one tensor."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from workbench.ir import Expr, StructInfo
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import Operator, operator
from workbench.ops.factors import pointwise
from workbench.ops.flops import elementwise
from workbench.ops.gradients import R, pointwise_gradient, scalar, zero_gradient
from workbench.ops.numerics import (
    converted,
    countable,
    from_zero,
    has_bits,
    holds_floats,
    require_bits,
    widened,
)
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Tensor
from workbench.ops.rules import like_input, require_dtype, shaped_like
from workbench.ops.te.nests import as_condition, as_number, elementwise_nest, intrinsic, wide
from workbench.symbolic import PrimExpr, literal

ArrayFormula: TypeAlias = Callable[[Backend, Array], Array]


def _float_result(x: TensorArg) -> StructInfo:
    require_dtype(x, is_float, "of a float dtype")
    return like_input(x)


def _bool_result(x: TensorArg) -> StructInfo:
    return shaped_like(x, "bool")


def _declare(
    name: str,
    doc: str,
    on_arrays: ArrayFormula | None = None,
    on_scalars: Callable[[PrimExpr], Any] | None = None,
    infer: Callable[..., StructInfo] = like_input,
    accepts: Callable[[str], bool] | None = None,
    *,
    gradient: Callable[[Expr, Expr, Expr], Expr] | None,
    **more: Any,
) -> Operator:
    """The formulas of the implementation and the loop nest default to NumPy's and TIR's `name`.

    `gradient` takes the gradient of the result `y`, the operand `x`, and `y`. It is None if that is zero.
    """
    formula = on_arrays or _library(name)

    @operator(
        name, infer=infer, factors=pointwise, flops=elementwise, kernel_name=f"tir_{name}", doc=doc, **more
    )
    def declared(xp: Backend, x: Tensor) -> Array:
        return converted(xp, formula(xp, x), np.dtype(bool) if infer is _bool_result else x.dtype)

    declared.as_loop_nest(elementwise_nest(name, on_scalars or intrinsic(name), accepts))
    declared.differentiated_by(pointwise_gradient(gradient) if gradient else zero_gradient)
    return declared


def _library(function: str) -> ArrayFormula:
    return lambda xp, x: getattr(xp, function)(widened(countable(x)))


def _scalar_negative(x: PrimExpr) -> PrimExpr:
    return -x if is_float(x.dtype) else literal(0, wide(x).dtype) - wide(x)


def _is_unsigned(x: PrimExpr) -> bool:
    return numpy_dtype(x.dtype).kind in "ub"


def _scalar_abs(x: PrimExpr) -> PrimExpr:
    if is_float(x.dtype):
        return te.intrinsic("fabs", x)
    return x if _is_unsigned(x) else te.max(x, _scalar_negative(x))


def _sign(xp: Backend, x: Array) -> Array:
    return from_zero(xp, _library("sign")(xp, x))


def _scalar_sign(x: PrimExpr) -> Any:
    if _is_unsigned(x):
        return as_condition(x).astype(x.dtype)
    below, zero, above = (literal(value, x.dtype) for value in (-1, 0, 1))
    return te.if_then_else(x > zero, above, te.if_then_else(x < zero, below, _scalar_abs(x)))


def _abs_gradient(grad: Expr, x: Expr, y: Expr) -> Expr:
    return R.where(x >= scalar(0, x), grad, -grad)


_declare("abs", "The absolute value.", on_scalars=_scalar_abs, gradient=_abs_gradient)
_declare(
    "negative",
    "The value with its sign reversed.",
    on_scalars=_scalar_negative,
    gradient=lambda g, x, y: -g,
    linear="jointly",
)
_declare("sign", "-1, 0 or 1, by the sign of the value.", _sign, _scalar_sign, gradient=None)
_declare(
    "square",
    "The value times itself.",
    on_scalars=lambda x: as_number(x) * as_number(x),
    gradient=lambda g, x, y: g * (x + x),
)


def _declare_rounding(name: str, doc: str, in_numpy: str, in_tir: str) -> None:
    # A trip through floats would lose the low bits of a large integer.
    _declare(
        name,
        doc,
        lambda xp, x: _library(in_numpy)(xp, x) if holds_floats(x) else x,
        lambda x: te.intrinsic(in_tir, x) if is_float(x.dtype) else x,
        gradient=None,
    )


_declare_rounding("ceil", "Round up to a whole number.", "ceil", "ceil")
_declare_rounding("floor", "Round down to a whole number.", "floor", "floor")
_declare_rounding("round", "Round to the nearest whole number, ties to even.", "rint", "nearbyint")
_declare_rounding("trunc", "Round toward zero.", "trunc", "trunc")


def _sigmoid(xp: Backend, x: Array) -> Array:
    # Only negative numbers are exponentiated, so that neither the value nor its gradient overflows.
    x = widened(x)
    decay = xp.exp(xp.where(x < 0, x, -x))
    return xp.where(x < 0, decay, 1) / (1 + decay)


def _one_plus_square(x: Expr) -> Expr:
    return scalar(1, x) + x * x


def _one_minus_square(x: Expr) -> Expr:
    """As a product, which does not cancel near 1."""
    return (scalar(1, x) - x) * (scalar(1, x) + x)


_declare_real = partial(_declare, infer=_float_result)
_declare_real("exp", "e raised to the value.", gradient=lambda g, x, y: g * y)
_declare_real("log", "The natural logarithm.", gradient=lambda g, x, y: g / x)
sqrt = _declare_real("sqrt", "The square root.", gradient=lambda g, x, y: g / (y + y))
_declare_real(
    "rsqrt",
    "One over the square root.",
    lambda xp, x: 1 / xp.sqrt(widened(x)),
    gradient=lambda g, x, y: g * scalar(-0.5, y) * y * y * y,
)
_declare_real(
    "sigmoid",
    "The logistic function, 1 / (1 + exp(-x)).",
    _sigmoid,
    gradient=lambda g, x, y: g * y * (scalar(1, y) - y),
)
_declare_real(
    "erf",
    "The Gauss error function.",
    lambda xp, x: xp.erf(widened(x)),
    gradient=lambda g, x, y: g * scalar(2 / math.sqrt(math.pi), x) * R.exp(-x * x),
)
_declare_real("sin", "The sine of an angle in radians.", gradient=lambda g, x, y: g * R.cos(x))
_declare_real("cos", "The cosine of an angle in radians.", gradient=lambda g, x, y: -g * R.sin(x))
_declare_real("tan", "The tangent of an angle in radians.", gradient=lambda g, x, y: g * _one_plus_square(y))
_declare_real(
    "asin", "The inverse sine, in radians.", gradient=lambda g, x, y: g * R.rsqrt(_one_minus_square(x))
)
_declare_real(
    "acos", "The inverse cosine, in radians.", gradient=lambda g, x, y: -g * R.rsqrt(_one_minus_square(x))
)
_declare_real("atan", "The inverse tangent, in radians.", gradient=lambda g, x, y: g / _one_plus_square(x))
_declare_real("sinh", "The hyperbolic sine.", gradient=lambda g, x, y: g * R.cosh(x))
_declare_real("cosh", "The hyperbolic cosine.", gradient=lambda g, x, y: g * R.sinh(x))
_declare_real("tanh", "The hyperbolic tangent.", gradient=lambda g, x, y: g * _one_minus_square(y))
_declare_real(
    "asinh", "The inverse hyperbolic sine.", gradient=lambda g, x, y: g * R.rsqrt(_one_plus_square(x))
)
_declare_real(
    "acosh",
    "The inverse hyperbolic cosine.",
    gradient=lambda g, x, y: g * R.rsqrt((x - scalar(1, x)) * (x + scalar(1, x))),
)
_declare_real("atanh", "The inverse hyperbolic tangent.", gradient=lambda g, x, y: g / _one_minus_square(x))


def _declare_test(name: str, what: str, test: Callable[[PrimExpr], Any], of_integers: bool = False) -> None:
    def on_scalars(x: PrimExpr) -> Any:
        return test(wide(x)) if is_float(x.dtype) else of_integers

    _declare(name, f"Whether the value is {what}.", on_scalars=on_scalars, infer=_bool_result, gradient=None)


_declare_test("isfinite", "neither infinite nor NaN", lambda x: _scalar_abs(x) < math.inf, of_integers=True)
_declare_test("isinf", "infinite", lambda x: _scalar_abs(x) == math.inf)
_declare_test("isnan", "NaN", intrinsic("isnan"))


def _scalar_not(x: PrimExpr) -> PrimExpr:
    return te.intrinsic("not", as_condition(x))


def _invert(xp: Backend, x: Array) -> Array:
    require_bits(x)
    return xp.invert(x)


def _scalar_invert(x: PrimExpr) -> PrimExpr:
    return _scalar_not(x) if x.dtype == "bool" else ~x


_declare(
    "logical_not", "Whether the value is zero, in the operand's dtype.", on_scalars=_scalar_not, gradient=None
)
_declare(
    "bitwise_not",
    "The value with every bit flipped.",
    _invert,
    _scalar_invert,
    accepts=has_bits,
    gradient=None,
)
