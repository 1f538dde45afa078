"""Scalars for index expressions. As in a kernel, a bare number with nothing beside it is 32 bits wide."""

from functools import reduce
from typing import Any

from workbench.ir.dtypes import as_dtype
from workbench.ir.scalars import kernel_condition, kernel_scalar
from workbench.symbolic import Apply, PrimExpr, as_prim, combine, literal


def const(value: Any, dtype: Any = None) -> PrimExpr:
    """A number as a literal of this dtype."""
    return kernel_scalar(value) if dtype is None else literal(value, as_dtype(dtype))


def typed(*values: Any) -> tuple[PrimExpr, ...]:
    """Each number in the dtype of the expression beside it."""
    like = next((value for value in values if isinstance(value, PrimExpr)), None)
    return tuple(kernel_scalar(value) if like is None else as_prim(value, like) for value in values)


def intrinsic(name: str, *operands: Any) -> PrimExpr:
    """An operation of kernels, such as "exp" or "max"."""
    args = typed(*operands)
    return kernel_scalar(Apply(name, args, args[0].dtype))


def if_then_else(condition: Any, if_true: Any, if_false: Any) -> PrimExpr:
    """One of two values. The other is not computed, so it may be out of bounds."""
    sides = typed(if_true, if_false)
    if isinstance(condition, bool):
        return sides[not condition]
    return kernel_scalar(Apply("if_then_else", (kernel_condition(condition), *sides), sides[0].dtype))


def all(*conditions: Any) -> PrimExpr:
    """Whether every condition holds."""
    return reduce(lambda a, b: combine("and", a, b), map(kernel_condition, conditions or [True]))


def any(*conditions: Any) -> PrimExpr:
    """Whether some condition holds."""
    return reduce(lambda a, b: combine("or", a, b), map(kernel_condition, conditions or [False]))
