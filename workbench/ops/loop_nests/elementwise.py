"""Operators that map and combine elements, with broadcasting."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops import te
from workbench.ops.loop_nests.common import Index, broadcast_index, fill, log_add_exp, loop_nest, wide
from workbench.ops.numerics import whole_from
from workbench.ops.te import Tensor
from workbench.ops.ternary import held_bound
from workbench.symbolic import Imm, PrimExpr, literal, select


def declare(
    name: str,
    formula: Callable[..., Any],
    *,
    kernel: str | None = None,
    accepts: Callable[[str], bool] = lambda dtype: True,
) -> None:
    """`formula` takes one element of each operand. The rule declines a dtype unless it `accepts` it."""

    @loop_nest(name, kernel=kernel)
    def rule(*operands: Tensor | PrimExpr, out: Tensor) -> Tensor | None:
        def element(at: Index) -> Any:
            return formula(
                *(x[broadcast_index(x.shape, at)] if isinstance(x, Tensor) else x for x in operands)
            )

        return fill(out, f"T_{name.rpartition('.')[2]}", element) if accepts(operands[0].dtype) else None


def _countable(x: PrimExpr) -> PrimExpr:
    return wide(x) if x.dtype == "bool" else x


def _operation(name: str) -> Callable[..., PrimExpr]:
    return lambda *operands: te.intrinsic(name, *map(_countable, operands))


def _has_bits(dtype: str) -> bool:
    return not is_float(dtype)


def _is_set(x: PrimExpr) -> Any:
    return x if x.dtype == "bool" else x != literal(0, x.dtype)


# One operand


def _negative(x: PrimExpr) -> PrimExpr:
    return -x if is_float(x.dtype) else literal(0, wide(x).dtype) - wide(x)


def _is_unsigned(x: PrimExpr) -> bool:
    return numpy_dtype(x.dtype).kind in "ub"


def _abs(x: PrimExpr) -> PrimExpr:
    if is_float(x.dtype):
        return te.intrinsic("fabs", x)
    return x if _is_unsigned(x) else te.max(x, _negative(x))


def _sign(x: PrimExpr) -> PrimExpr:
    constant = partial(literal, dtype=x.dtype)
    if _is_unsigned(x):
        return _is_set(x).astype(x.dtype)  # type: ignore[no-any-return]
    return te.if_then_else(
        x > constant(0), constant(1), te.if_then_else(x < constant(0), constant(-1), _abs(x))
    )


def _rounding(name: str) -> Callable[[PrimExpr], PrimExpr]:
    return lambda x: te.intrinsic(name, x) if is_float(x.dtype) else x


def _float_test(test: Callable[[PrimExpr], Any], otherwise: bool) -> Callable[[PrimExpr], Any]:
    return lambda x: test(wide(x)) if is_float(x.dtype) else otherwise


_UNARY: dict[str, Callable[..., Any]] = {
    **{
        name: _operation(name)
        for name in ("exp", "log", "sqrt", "rsqrt", "sigmoid", "erf", "sin", "cos", "tan", "sinh", "cosh")
    },
    **{name: _operation(name) for name in ("tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: _rounding(name) for name in ("ceil", "floor", "trunc")},
    "round": _rounding("nearbyint"),
    "abs": _abs,
    "negative": _negative,
    "sign": _sign,
    "square": lambda x: _countable(x) * _countable(x),
    "isnan": _float_test(partial(te.intrinsic, "isnan"), False),
    "isinf": _float_test(lambda x: _abs(x) == math.inf, False),
    "isfinite": _float_test(lambda x: _abs(x) < math.inf, True),
    "logical_not": lambda x: te.intrinsic("not", _is_set(x)),
}
for _name, _formula in _UNARY.items():
    declare(_name, _formula, kernel=f"tir_{_name}")

declare(
    "bitwise_not",
    lambda x: te.intrinsic("not", x) if x.dtype == "bool" else ~x,
    kernel="tir_bitwise_not",
    accepts=_has_bits,
)
for _name in ("astype", "wrap_param"):
    declare(_name, lambda x: x, kernel="cast")


# Two operands


def _floor_divide(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    return te.intrinsic("floor", wide(a) / wide(b)) if is_float(a.dtype) else wide(a) // wide(b)


def _floor_mod(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """TVM's text has no `%` of floats, so this spells out what `floor_remainder` computes."""
    a, b = wide(a), wide(b)
    if not is_float(a.dtype):
        return a % b
    rest, ratio = te.intrinsic("mod", a, b), a / b
    size = select(te.all(rest != 0, (rest < 0) != (b < 0)), _abs(rest + b), _abs(rest))
    is_whole = te.all(ratio == te.intrinsic("floor", ratio), _abs(ratio) < whole_from(numpy_dtype(a.dtype)))
    return te.intrinsic(
        "copysign", select(te.all(is_whole, size > _abs(b) / 2), literal(0, a.dtype), size), b
    )


def _on_floats(formula: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    return lambda *operands: formula(
        *(wide(x) if is_float(x.dtype) else x.astype("float64") for x in operands)
    )


def _comparison(relation: str) -> Callable[..., PrimExpr]:
    def formula(*operands: PrimExpr) -> PrimExpr:
        def precedence(dtype: str) -> tuple[bool, int, str]:
            return is_float(dtype), numpy_dtype(dtype).itemsize, numpy_dtype(dtype).kind

        dtype = max((x.dtype for x in operands), key=precedence)
        return _operation(relation)(*(x.astype(dtype) for x in operands))

    return formula


def _logical(connective: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    return lambda a, b: connective(_is_set(a), _is_set(b))


_BINARY: dict[str, Callable[..., Any]] = {
    "add": _operation("add"),
    "subtract": _operation("sub"),
    "multiply": _operation("mul"),
    "divide": _operation("div"),
    "maximum": _operation("max"),
    "minimum": _operation("min"),
    "mod": lambda a, b: _operation("fmod" if is_float(a.dtype) else "mod")(a, b),
    "floor_divide": _floor_divide,
    "floor_mod": _floor_mod,
    "atan2": _on_floats(_operation("atan2")),
    "log_add_exp": _on_floats(log_add_exp),
    "equal": _comparison("eq"),
    "not_equal": _comparison("ne"),
    "less": _comparison("lt"),
    "less_equal": _comparison("le"),
    "greater": _comparison("gt"),
    "greater_equal": _comparison("ge"),
    "logical_and": _logical(te.all),
    "logical_or": _logical(te.any),
    "logical_xor": _logical(operator.xor),
}
for _name, _formula in _BINARY.items():
    declare(_name, _formula)

# `T.pow` goes through floats, which would lose the low bits of an integer.
declare("power", _operation("pow"), accepts=is_float)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    declare(_name, _operation(_name), accepts=_has_bits)
for _side in ("left", "right"):
    declare(f"{_side}_shift", _operation(f"shift_{_side}"), accepts=_has_bits)


# Three operands

declare("where", select)
declare("ewise_fma", lambda a, b, c: wide(a) * wide(b) + wide(c))


def _bound(value: PrimExpr, dtype: str, *, is_upper: bool) -> PrimExpr | None:
    """None for a symbol that an integer dtype may not hold, which only the operator checks."""
    if isinstance(value, Imm):
        return literal(held_bound(value.value, dtype, is_upper=is_upper), dtype)
    return value.astype(dtype) if is_float(dtype) or value.dtype == dtype else None


@loop_nest("clip", kernel="tir_clip")
def _clip(x: Tensor, low: PrimExpr, high: PrimExpr, *, out: Tensor) -> Tensor | None:
    floor, ceiling = _bound(low, x.dtype, is_upper=False), _bound(high, x.dtype, is_upper=True)
    if floor is None or ceiling is None:
        return None
    return fill(out, "T_clip", lambda at: te.max(te.min(_countable(x[at]), ceiling), floor))
