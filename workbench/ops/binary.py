"""Operators that combine two tensors element by element, with broadcasting."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Constant, Expr, PrimStructInfo, PrimValue, StructInfo
from workbench.ir.dtypes import dtype_name, is_float, numpy_dtype
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import pointwise
from workbench.ops.flops import elementwise
from workbench.ops.gradients import (
    GradientRule,
    Gradients,
    R,
    masked,
    pointwise_gradient,
    scalar,
    zero_gradient,
)
from workbench.ops.numerics import (
    EXACT_EXPONENTS,
    constant,
    converted,
    countable,
    floor_quotient,
    floor_remainder,
    has_bits,
    holds_floats,
    quotient,
    remainder,
    require_bits,
    whole_from,
    widened,
)
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, TensorOrPrim
from workbench.ops.rules import broadcast_result, common_dtype
from workbench.ops.te.nests import as_condition, elementwise_nest, intrinsic, log_add_exp, wide
from workbench.symbolic import Imm, PrimExpr, evaluate, literal, select

Formulas: TypeAlias = tuple[Callable[[Backend, Array, Array], Array], Callable[..., PrimExpr]]
"""One for the implementation, on arrays, and one for the loop nest, on scalars."""


def _check_scalars(x1: TensorArg, x2: TensorArg) -> None:
    """A scalar may stand in for a tensor, if it has the other operand's dtype."""
    for prim, other in ((x1, x2), (x2, x1)):
        if not isinstance(prim.struct_info, PrimStructInfo):
            continue
        if other.dtype not in (None, prim.dtype):
            is_scalar = isinstance(other.struct_info, PrimStructInfo)
            written = f"T.{other.dtype}(number)" if is_scalar else f'R.const(number, "{other.dtype}")'
            raise WorkbenchError(
                f"{other.name} is {other.dtype}, but {prim.name} is a scalar of {prim.dtype}. "
                f"Write a number as {written}."
            )


def _widen_literals(call: Call) -> Call:
    """TVM prints an int64 scalar bare, although it reads a bare integer as an int32."""
    if not any(isinstance(arg, PrimValue) for arg in call.args):
        return call
    is_wide = any(getattr(arg.struct_info, "dtype", None) == "int64" for arg in call.args)
    args = tuple(
        PrimValue(Imm(arg.value.value))
        if is_wide
        and isinstance(arg, PrimValue)
        and isinstance(arg.value, Imm)
        and arg.value.dtype == "int32"
        else arg
        for arg in call.args
    )
    return call if args == call.args else replace(call, args=args)


def _result(x1: TensorArg, x2: TensorArg, dtype: str | None) -> StructInfo:
    if dtype and all(isinstance(x.struct_info, PrimStructInfo) for x in (x1, x2)):
        return PrimStructInfo(dtype)
    return broadcast_result([x1, x2], dtype)


def _arithmetic_result(x1: TensorArg, x2: TensorArg) -> StructInfo:
    _check_scalars(x1, x2)
    return _result(x1, x2, common_dtype(x1, x2))


def _comparison_result(x1: TensorArg, x2: TensorArg) -> StructInfo:
    _check_scalars(x1, x2)
    return _result(x1, x2, "bool")


def _precedence(dtype: np.dtype[Any]) -> tuple[bool, int, str]:
    """Only a comparison mixes dtypes. As in TVM, a float wins over an integer, and then the wider dtype."""
    return is_float(dtype_name(dtype)), dtype.itemsize, dtype.kind


def _in_one_dtype(xp: Backend, *operands: Array) -> list[Array]:
    arrays = [x for x in operands if hasattr(x, "dtype")]
    dtype = max((x.dtype for x in arrays), key=_precedence)
    return [x.astype(dtype) if hasattr(x, "dtype") else constant(xp, x, dtype) for x in operands]


def _as_dtype(xp: Backend, result: Array, dtype: np.dtype[Any]) -> Array:
    return result.astype(dtype) if holds_floats(result) else converted(xp, result, dtype)


def _declare(
    name: str,
    doc: str,
    formulas: Formulas,
    gradient: GradientRule,
    infer: Callable[..., StructInfo] = _arithmetic_result,
    accepts: Callable[[str], bool] | None = None,
    **more: Any,
) -> None:
    on_arrays, on_scalars = formulas

    @operator(
        name, infer=infer, factors=pointwise, flops=elementwise, settle=_widen_literals, doc=doc, **more
    )
    def declared(xp: Backend, x1: TensorOrPrim, x2: TensorOrPrim) -> Array:
        if not hasattr(x1, "dtype") and not hasattr(x2, "dtype"):
            return evaluate(on_scalars(literal(x1), literal(x2)), {})
        x1, x2 = _in_one_dtype(xp, x1, x2)
        result = on_arrays(xp, countable(x1), countable(x2))
        return result if infer is _comparison_result else _as_dtype(xp, result, x1.dtype)

    declared.as_loop_nest(elementwise_nest(name, on_scalars, accepts))
    declared.differentiated_by(gradient)


def _library(function: str, on_scalars: Callable[..., PrimExpr]) -> Formulas:
    return lambda xp, x1, x2: getattr(xp, function)(x1, x2), on_scalars


_exact_gradient = partial(pointwise_gradient, widens=False)


def share_of_extreme(grad: Expr, own: Expr, other: Expr, wins: Callable[[Expr, Expr], Expr]) -> Expr:
    """The gradient of a maximum or a minimum goes to the operand that wins, and half to each in a tie."""
    return R.where(R.equal(own, other), grad * scalar(0.5, grad), masked(wins(own, other), grad))


def _extreme_gradient(wins: Callable[[Expr, Expr], Expr]) -> GradientRule:
    return _exact_gradient(
        lambda g, a, b, y: share_of_extreme(g, a, b, wins), lambda g, a, b, y: share_of_extreme(g, b, a, wins)
    )


_declare(
    "add",
    "The sum.",
    _library("add", intrinsic("add")),
    _exact_gradient(lambda g, *_: g, lambda g, *_: g),
    linear="jointly",
)
_declare(
    "subtract",
    "The difference.",
    _library("subtract", intrinsic("sub")),
    _exact_gradient(lambda g, *_: g, lambda g, *_: -g),
    linear="jointly",
)
_declare(
    "multiply",
    "The product.",
    _library("multiply", intrinsic("mul")),
    _exact_gradient(lambda g, a, b, y: g * b, lambda g, a, b, y: g * a),
    linear="separately",
)
_declare(
    "maximum",
    "The greater of the two values.",
    _library("maximum", intrinsic("max")),
    _extreme_gradient(R.greater),
)
_declare(
    "minimum",
    "The lesser of the two values.",
    _library("minimum", intrinsic("min")),
    _extreme_gradient(R.less),
)


def _scalar_mod(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    return intrinsic("fmod" if is_float(a.dtype) else "mod")(a, b)


def _scalar_floor_divide(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    return te.intrinsic("floor", wide(a) / wide(b)) if is_float(a.dtype) else wide(a) // wide(b)


def _scalar_floor_mod(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """TVM's text has no `%` of floats, so this spells out what `floor_remainder` computes."""
    a, b = wide(a), wide(b)
    if not is_float(a.dtype):
        return a % b
    fabs = intrinsic("fabs")
    rest, ratio = te.intrinsic("mod", a, b), a / b
    size = select(te.all(rest != 0, (rest < 0) != (b < 0)), fabs(rest + b), fabs(rest))
    is_whole = te.all(ratio == te.intrinsic("floor", ratio), fabs(ratio) < whole_from(numpy_dtype(a.dtype)))
    return te.intrinsic(
        "copysign", select(te.all(is_whole, size > fabs(b) / 2), literal(0, a.dtype), size), b
    )


# Taking the remainder away first gives the very quotient that it belongs to, whichever way `a / b` rounds.
_remainder_gradient = pointwise_gradient(lambda g, *_: g, lambda g, a, b, y: g * R.round((y - a) / b))

_declare(
    "divide",
    "The quotient. Integers stay integers, and round toward zero.",
    (quotient, intrinsic("div")),
    pointwise_gradient(lambda g, a, b, y: g / b, lambda g, a, b, y: -g * (a / b / b)),
    linear="first",
)
_declare(
    "mod",
    "The remainder of `divide`, which has the sign of the dividend.",
    (remainder, _scalar_mod),
    _remainder_gradient,
)
_declare("floor_divide", "The quotient, rounded down.", (floor_quotient, _scalar_floor_divide), zero_gradient)
_declare(
    "floor_mod",
    "The remainder of `floor_divide`, which has the sign of the divisor.",
    (floor_remainder, _scalar_floor_mod),
    _remainder_gradient,
)


def _power(xp: Backend, x1: Array, x2: Array) -> Array:
    if holds_floats(x1):
        return xp.power(widened(x1), widened(x2))
    xp.require(x2 >= 0, "an integer cannot be raised to a negative power")
    # Square and multiply. `jax.numpy.power` reads only the six lowest bits of an integer exponent.
    result = xp.ones_like(x1)
    for bit in range(np.iinfo(x2.dtype).max.bit_length()):
        result, x1 = xp.where((x2 >> bit) & 1, result * x1, result), x1 * x1
    return result


def _square_or_cube(call: Call) -> list[Constant]:
    if isinstance(exponent := call.args[1], Constant) and exponent.data.size == 1:
        return [exponent] if exponent.data.item() in EXACT_EXPONENTS else []
    return []


def _base_gradient(grad: Expr, base: Expr, exponent: Expr, _: Expr) -> Expr:
    return grad * exponent * base ** (exponent - scalar(1, exponent))


def _exponent_gradient(grad: Expr, base: Expr, _: Expr, power: Expr) -> Expr:
    return grad * power * R.log(R.where(R.equal(base, scalar(0, base)), scalar(1, base), base))


def _power_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """A square or a cube is a product, and so is its gradient."""
    if not (exponents := _square_or_cube(call)):
        return pointwise_gradient(_base_gradient, _exponent_gradient)(call, result, result_grad)
    is_cube = exponents[0].data.item() == 3
    rule = pointwise_gradient(lambda g, a, b, y: g * b * (a * a if is_cube else a), _exponent_gradient)
    return rule(call, result, result_grad)


# `T.pow` goes through floats, which would lose the low bits of an integer.
_declare(
    "power",
    "`x1` raised to `x2`.",
    (_power, intrinsic("pow")),
    _power_gradient,
    accepts=is_float,
    literals=_square_or_cube,
)


def _on_floats(function: str, formula: Callable[..., PrimExpr]) -> Formulas:
    """Integers are computed in float64."""

    def on_arrays(xp: Backend, *operands: Array) -> Array:
        if holds_floats(operands[0]):
            return getattr(xp, function)(*map(widened, operands))
        with xp.with_64_bits():
            return getattr(xp, function)(*(x.astype(np.float64) for x in operands)).astype(operands[0].dtype)

    return on_arrays, lambda *xs: formula(
        *(wide(x) if is_float(x.dtype) else x.astype("float64") for x in xs)
    )


_declare(
    "atan2",
    "The angle of the point (x2, x1), in radians.",
    _on_floats("atan2", intrinsic("atan2")),
    pointwise_gradient(
        lambda g, a, b, y: g * b / (a * a + b * b), lambda g, a, b, y: -g * a / (a * a + b * b)
    ),
)
_declare(
    "log_add_exp",
    "log(exp(x1) + exp(x2)), without overflow.",
    _on_floats("logaddexp", log_add_exp),
    pointwise_gradient(lambda g, a, b, y: g * R.sigmoid(a - b), lambda g, a, b, y: g * R.sigmoid(b - a)),
)


def _declare_comparison(name: str, symbol: str, relation: str) -> None:
    def on_scalars(*operands: PrimExpr) -> PrimExpr:
        dtype = max((x.dtype for x in operands), key=lambda each: _precedence(numpy_dtype(each)))
        return intrinsic(relation)(*(x.astype(dtype) for x in operands))

    _declare(
        name, f"Whether `x1 {symbol} x2`.", _library(name, on_scalars), zero_gradient, _comparison_result
    )


_declare_comparison("equal", "==", "eq")
_declare_comparison("not_equal", "!=", "ne")
_declare_comparison("less", "<", "lt")
_declare_comparison("less_equal", "<=", "le")
_declare_comparison("greater", ">", "gt")
_declare_comparison("greater_equal", ">=", "ge")


def _declare_bitwise(name: str, doc: str, in_tir: str | None = None) -> None:
    def on_arrays(xp: Backend, x1: Array, x2: Array) -> Array:
        require_bits(x1)
        return getattr(xp, name)(x1, x2)

    _declare(name, doc, (on_arrays, intrinsic(in_tir or name)), zero_gradient, accepts=has_bits)


def _declare_connective(name: str, meaning: str, connective: Callable[..., PrimExpr]) -> None:
    formulas = _library(f"logical_{name}", lambda a, b: connective(as_condition(a), as_condition(b)))
    _declare(f"logical_{name}", f"True where {meaning} of the operands would be.", formulas, zero_gradient)
    _declare_bitwise(f"bitwise_{name}", f"The bits that are set in {meaning} of the operands.")


_declare_connective("and", "both", te.all)
_declare_connective("or", "either", te.any)
_declare_connective("xor", "exactly one", lambda a, b: a ^ b)
_declare_bitwise("left_shift", "`x1` shifted left by `x2` bits.", "shift_left")
_declare_bitwise("right_shift", "`x1` shifted right by `x2` bits, keeping its sign.", "shift_right")
