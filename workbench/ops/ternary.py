"""Operators that combine three values element by element."""

import math
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.binary import share_of_extreme
from workbench.ops.declaration import operator
from workbench.ops.factors import pointwise
from workbench.ops.flops import elementwise, per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    as_tensor,
    cast_like,
    of_first,
    pointwise_gradient,
    scalar,
    sum_like,
)
from workbench.ops.numerics import constant, limits, widened
from workbench.ops.operands import TensorArg, is_known, tensor
from workbench.ops.parameters import Array, Prim, Tensor
from workbench.ops.rules import (
    broadcast,
    broadcast_result,
    clash,
    common_dtype,
    common_rank,
    like_input,
    require_dtype,
    require_held,
)
from workbench.ops.te.nests import as_number, elementwise_nest, fill, wide
from workbench.symbolic import Imm, PrimExpr, literal, same_size, select
from workbench.symbolic.fitting import fits


def _where_result(condition: TensorArg, x1: TensorArg, x2: TensorArg) -> StructInfo:
    require_dtype(condition, lambda dtype: dtype == "bool", "bool")
    return broadcast_result([condition, x1, x2], common_dtype(x1, x2))


@operator("where", infer=_where_result, factors=pointwise, flops=elementwise)
def where(xp: Backend, condition: Tensor, x1: Tensor, x2: Tensor) -> Array:
    """`x1` where the condition holds and `x2` elsewhere, with broadcasting."""
    return xp.where(condition, x1, x2)


where.as_loop_nest(elementwise_nest("where", select))


@where.differentiated_by
def _where_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (condition, x1, x2), zero = call.args, scalar(0, result_grad)
    chosen, rest = R.where(condition, result_grad, zero), R.where(condition, zero, result_grad)
    return [None, sum_like(chosen, x1), sum_like(rest, x2)]


def _fma_result(x1: TensorArg, x2: TensorArg, x3: TensorArg) -> StructInfo:
    rank, dtype = common_rank([x1, x2, x3]), common_dtype(x1, x2, x3)
    for other in (x2, x3):
        for axis, sizes in enumerate(zip(x1.dims or (), other.dims or (), strict=False)):
            if not same_size(*sizes) and all(map(is_known, sizes)):
                raise WorkbenchError(clash(x1, axis, other, axis) + ", and this operator does not broadcast")
    return tensor(broadcast([x1, x2, x3]), dtype, rank)


@operator("ewise_fma", infer=_fma_result, factors=pointwise, flops=per_input_element(2))
def ewise_fma(xp: Backend, x1: Tensor, x2: Tensor, x3: Tensor) -> Array:
    """`x1 * x2 + x3`, for three tensors of one shape."""
    return (widened(x1) * widened(x2) + widened(x3)).astype(x1.dtype)


ewise_fma.as_loop_nest(elementwise_nest("ewise_fma", lambda a, b, c: wide(a) * wide(b) + wide(c)))
ewise_fma.differentiated_by(
    pointwise_gradient(lambda g, a, b, *_: g * b, lambda g, a, *_: g * a, lambda g, *_: g, widens=False)
)


def _held_bound(value: float, dtype: str, *, is_upper: bool) -> float:
    """A bound that `dtype` can hold. One that lies past all of its values clips none of them."""
    lowest, highest = (np.asarray(limit).item() for limit in limits(numpy_dtype(dtype)))
    if not fits(value, dtype) and (value > highest if is_upper else value < lowest):
        end = highest if is_upper else lowest
        return math.copysign(math.inf, end) if is_float(dtype) and fits(math.inf, dtype) else end
    require_held(value, dtype, "the upper bound" if is_upper else "the lower bound")
    return value


def _clip_result(x: TensorArg, low: Any, high: Any) -> StructInfo:
    for value, is_upper in ((low, False), (high, True)):
        if x.dtype is not None and not isinstance(value, PrimExpr):
            _held_bound(value, x.dtype, is_upper=is_upper)
    return like_input(x)


@operator("clip", infer=_clip_result, factors=pointwise, flops=elementwise, kernel_name="tir_clip")
def clip(xp: Backend, x: Tensor, min: Prim, max: Prim) -> Array:
    """The value, kept between two scalars."""
    low, high = (
        constant(xp, _held_bound(value, x.dtype.name, is_upper=is_upper), x.dtype)
        for value, is_upper in ((min, False), (max, True))
    )
    return xp.maximum(xp.minimum(x, high), low)


def _scalar_bound(value: PrimExpr, dtype: str, *, is_upper: bool) -> PrimExpr | None:
    """None for a symbol that an integer dtype may not hold, which only the operator checks."""
    if isinstance(value, Imm):
        return literal(_held_bound(value.value, dtype, is_upper=is_upper), dtype)
    return value.astype(dtype) if is_float(dtype) or value.dtype == dtype else None


@clip.as_loop_nest
def _clip_nest(x: te.Tensor, low: PrimExpr, high: PrimExpr, *, out: te.Tensor) -> te.Tensor | None:
    floor, ceiling = _scalar_bound(low, x.dtype, is_upper=False), _scalar_bound(high, x.dtype, is_upper=True)
    if floor is None or ceiling is None:
        return None
    return fill(out, "T_clip", lambda at: te.max(te.min(as_number(x[at]), ceiling), floor))


@clip.differentiated_by
def _clip_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """That of a minimum and then a maximum, each of which passes half of the gradient in a tie."""
    x, low, high = call.args
    floor, ceiling = (cast_like(as_tensor(bound), x) for bound in (low, high))
    return of_first(
        call,
        share_of_extreme(
            share_of_extreme(result_grad, R.minimum(x, ceiling), floor, R.greater), x, ceiling, R.less
        ),
    )
