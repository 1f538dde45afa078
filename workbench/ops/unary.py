"""Operators that map each element of one tensor."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from workbench.ir import StructInfo
from workbench.ir.dtypes import is_float
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import pointwise
from workbench.ops.numerics import converted, countable, from_zero, holds_floats, require_bits, widened
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Tensor
from workbench.ops.rules import like_input, require_dtype, shaped_like

Formula: TypeAlias = Callable[[Backend, Array], Array]


def _float_result(x: TensorArg) -> StructInfo:
    require_dtype(x, is_float, "of a float dtype")
    return like_input(x)


def _bool_result(x: TensorArg) -> StructInfo:
    return shaped_like(x, "bool")


def _declare(
    name: str, summary: str, formula: Formula, infer: Callable[..., StructInfo] = like_input
) -> None:
    def implementation(xp: Backend, x: Tensor) -> Array:
        return converted(xp, formula(xp, x), np.dtype(bool) if infer is _bool_result else x.dtype)

    implementation.__doc__ = summary
    operator(name, infer=infer, factors=pointwise)(implementation)


def _library(function: str) -> Formula:
    return lambda xp, x: getattr(xp, function)(widened(countable(x)))


def _rounding(function: str) -> Formula:
    # A trip through floats would lose the low bits of a large integer.
    return lambda xp, x: _library(function)(xp, x) if holds_floats(x) else x


def _sigmoid(xp: Backend, x: Array) -> Array:
    # Only negative numbers are exponentiated, so that neither the value nor its gradient overflows.
    x = widened(x)
    decay = xp.exp(xp.where(x < 0, x, -x))
    return xp.where(x < 0, decay, 1) / (1 + decay)


def _bitwise_not(xp: Backend, x: Array) -> Array:
    require_bits(x)
    return xp.invert(x)


_declare("abs", "The absolute value.", _library("abs"))
_declare("negative", "The value with its sign reversed.", _library("negative"))
_declare(
    "sign", "-1, 0 or 1, by the sign of the value.", lambda xp, x: from_zero(xp, _library("sign")(xp, x))
)
_declare("square", "The value times itself.", _library("square"))

_declare("ceil", "Round up to a whole number.", _rounding("ceil"))
_declare("floor", "Round down to a whole number.", _rounding("floor"))
_declare("round", "Round to the nearest whole number, with ties going to the even one.", _rounding("rint"))
_declare("trunc", "Round toward zero.", _rounding("trunc"))

_declare("exp", "e raised to the value.", _library("exp"), _float_result)
_declare("log", "The natural logarithm.", _library("log"), _float_result)
_declare("sqrt", "The square root.", _library("sqrt"), _float_result)
_declare("rsqrt", "One over the square root.", lambda xp, x: 1 / xp.sqrt(widened(x)), _float_result)
_declare("sigmoid", "The logistic function, 1 / (1 + exp(-x)).", _sigmoid, _float_result)
_declare("erf", "The Gauss error function.", lambda xp, x: xp.erf(widened(x)), _float_result)

for _name, _meaning in {"sin": "sine", "cos": "cosine", "tan": "tangent"}.items():
    _declare(_name, f"The {_meaning} of an angle in radians.", _library(_name), _float_result)
    _declare(f"a{_name}", f"The inverse {_meaning}, in radians.", _library(f"a{_name}"), _float_result)
    _declare(f"{_name}h", f"The hyperbolic {_meaning}.", _library(f"{_name}h"), _float_result)
    _declare(f"a{_name}h", f"The inverse hyperbolic {_meaning}.", _library(f"a{_name}h"), _float_result)

_declare("isfinite", "Whether the value is neither infinite nor NaN.", _library("isfinite"), _bool_result)
_declare("isinf", "Whether the value is infinite.", _library("isinf"), _bool_result)
_declare("isnan", "Whether the value is NaN.", _library("isnan"), _bool_result)

_declare("logical_not", "Whether the value is zero, in the operand's dtype.", _library("logical_not"))
_declare("bitwise_not", "The value with every bit flipped.", _bitwise_not)
