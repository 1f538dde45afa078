"""PyTorch's conventions for operands: numbers as tensors, type promotion, and the axes of a scalar."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import torch

from workbench.errors import UnsupportedError
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import axis_of, dims_of, dtype_of, in_dtype, shape_of, size_tensor
from workbench.frontends.torch.converters import Result, dtype_named
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import is_integer, numpy_dtype, widened_dtype
from workbench.script import relax as R
from workbench.symbolic import Dim, PrimExpr, same_size

Operand: TypeAlias = Expr | PrimExpr | float
"""A tensor, a symbolic size or a Python number. A schema's `Tensor` and its `Scalar` can each be any."""


def as_operand(value: Operand, dtype: str) -> Expr:
    if isinstance(value, Expr):
        return in_dtype(value, dtype)
    if isinstance(value, PrimExpr):
        return in_dtype(size_tensor(value), dtype)
    if isinstance(value, complex):
        raise UnsupportedError("Relax has no complex numbers")
    with np.errstate(all="ignore"):
        return Constant.of(np.array(value).astype(numpy_dtype(dtype)))


def promoted_dtype(*operands: Operand) -> str:
    """The dtype in which PyTorch compares two operands."""
    return dtype_named(torch.result_type(*map(_stand_in, operands)))


def _stand_in(value: Operand) -> Any:
    if isinstance(value, Expr):
        return torch.empty([0] if dims_of(value) else [], dtype=getattr(torch, dtype_of(value)))
    return 0 if isinstance(value, PrimExpr) else value


def in_opmath(formula: Callable[..., Expr], dtype: str, *operands: Operand) -> Expr:
    """A formula of several steps. As in PyTorch, a narrow float is computed in float32 and rounded once."""
    rounded = (in_dtype(x, dtype) if isinstance(x, Expr) and dims_of(x) else x for x in operands)
    return in_dtype(formula(*(as_operand(x, widened_dtype(dtype)) for x in rounded)), dtype)


def in_one_step(operator: Callable[..., Expr], dtype: str, *operands: Operand) -> Expr:
    """One Relax operator, which rounds once by itself. Casts are needed only to keep a scalar's digits."""
    if all(_keeps_its_value(x, dtype) for x in operands):
        return operator(*(as_operand(x, dtype) for x in operands))
    return in_opmath(operator, dtype, *operands)


def _keeps_its_value(value: Operand, dtype: str) -> bool:
    if isinstance(value, Expr):
        return bool(dims_of(value)) or dtype_of(value) == dtype
    narrow = as_operand(value, dtype) if not isinstance(value, PrimExpr) else None
    return isinstance(narrow, Constant) and (is_integer(dtype) or float(narrow.data) == value)


def is_number(value: object, number: float) -> bool:
    return isinstance(value, int | float) and value == number


def filled(dims: Sequence[Dim], value: Operand, dtype: str) -> Expr:
    element = as_operand(value, dtype)
    return R.full(shape_of(dims), element) if dims else element


def with_dims(x: Expr, dims: Sequence[Dim]) -> Expr:
    """`x` reshaped, unless it has these sizes already."""
    return x if has_dims(x, dims) else reshaped(x, dims)


def broadcast_to(x: Expr, dims: Sequence[Dim]) -> Expr:
    return x if has_dims(x, dims) else R.broadcast_to(x, shape_of(dims))


def has_dims(x: Expr, dims: Sequence[Dim]) -> bool:
    return len(dims_of(x)) == len(dims) and all(map(same_size, dims_of(x), dims))


def with_an_axis(x: Expr) -> Expr:
    """PyTorch lets a tensor of rank 0 stand for a vector where an operator works along an axis."""
    return x if dims_of(x) else reshaped(x, [1])


def of_rank(x: Expr, out: Result) -> Expr:
    """Undoes `with_an_axis`."""
    return x if out.dims else with_dims(x, [])


def axes_of(x: Expr, axes: Sequence[int] | int | None) -> list[int]:
    """The axes that a reduction names, counted from the front. To name none is to name all."""
    named = [axes] if isinstance(axes, int) else axes or range(len(dims_of(x)))
    return sorted(axis_of(x, axis) for axis in named) if dims_of(x) else []


def per_axis(values: Sequence[Dim], rank: int) -> list[int]:
    """A window's strides, padding or the like. One alone stands for every axis."""
    if len(numbers := [value for value in values if isinstance(value, int)]) < len(values):
        raise UnsupportedError("the size, strides and padding of a window cannot depend on a symbolic size")
    return numbers * rank if len(numbers) == 1 else numbers


def all_of(*conditions: Expr) -> Expr:
    return reduce(R.logical_and, conditions)
