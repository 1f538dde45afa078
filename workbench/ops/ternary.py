"""Operators that combine three values element by element."""

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import pointwise
from workbench.ops.numerics import constant, holds_floats, limits, widened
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
)
from workbench.symbolic import same_size


def _where_result(condition: TensorArg, x1: TensorArg, x2: TensorArg) -> StructInfo:
    require_dtype(condition, lambda dtype: dtype == "bool", "bool")
    return broadcast_result([condition, x1, x2], common_dtype(x1, x2))


@operator("where", infer=_where_result, factors=pointwise)
def where(xp: Backend, condition: Tensor, x1: Tensor, x2: Tensor) -> Array:
    """`x1` where the condition holds and `x2` elsewhere, with broadcasting."""
    return xp.where(condition, x1, x2)


def _fma_result(x1: TensorArg, x2: TensorArg, x3: TensorArg) -> StructInfo:
    rank, dtype = common_rank([x1, x2, x3]), common_dtype(x1, x2, x3)
    for other in (x2, x3):
        for axis, sizes in enumerate(zip(x1.dims or (), other.dims or (), strict=False)):
            if not same_size(*sizes) and all(map(is_known, sizes)):
                raise WorkbenchError(clash(x1, axis, other, axis) + ", and this operator does not broadcast")
    return tensor(broadcast([x1, x2, x3]), dtype, rank)


@operator("ewise_fma", infer=_fma_result, factors=pointwise)
def ewise_fma(xp: Backend, x1: Tensor, x2: Tensor, x3: Tensor) -> Array:
    """`x1 * x2 + x3`, for three tensors of one shape."""
    return (widened(x1) * widened(x2) + widened(x3)).astype(x1.dtype)


def _bound(xp: Backend, value: float, x: Array) -> Array:
    """A bound in the dtype of `x`. One that an integer dtype cannot hold must not wrap around."""
    lowest, highest = limits(x.dtype)
    return constant(xp, value if holds_floats(x) else min(max(value, lowest), highest), x.dtype)


@operator("clip", infer=like_input, factors=pointwise)
def clip(xp: Backend, x: Tensor, min: Prim, max: Prim) -> Array:
    """The value, kept between two scalars."""
    return xp.maximum(xp.minimum(x, _bound(xp, max, x)), _bound(xp, min, x))
