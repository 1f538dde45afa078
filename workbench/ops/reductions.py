"""Operators that reduce axes away."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, TensorStructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, Labels, aligned, labels_except
from workbench.ops.numerics import countable, from_zero, holds_floats, limits, quotient, room_for, widened
from workbench.ops.operands import TensorArg, is_known, tensor
from workbench.ops.parameters import Array, Flag, MaybeInt, MaybeInts, ShapeValue, Tensor
from workbench.ops.rules import if_listed, shaped_like
from workbench.symbolic import Dim, same_size

Axes: TypeAlias = tuple[int, ...]
Formula: TypeAlias = Callable[[Backend, Array, Axes], Array]
"""Reduces the axes, and keeps each as a dimension of size one."""


def reduced(x: TensorArg, *, axis: Sequence[int] | None, keepdims: bool) -> TensorStructInfo:
    if x.dims is None:
        return tensor(() if axis is None and not keepdims else None, x.dtype)
    axes = x.axes(axis)
    dims = [1 if at in axes else size for at, size in enumerate(x.dims) if keepdims or at not in axes]
    return tensor(dims if axis is None else if_listed(dims, x), x.dtype)


def reduced_factors(reduction: str | None) -> Callable[..., Factors]:
    """`reduction` combines the results of parts of an axis. Without one, reduced axes must be whole."""

    def rule(
        x: TensorArg, *, axis: Sequence[int] | int | None, keepdims: bool, out: Sequence[Sequence[Dim]]
    ) -> Factors:
        axes = x.axes([axis] if isinstance(axis, int) else axis)
        kept = labels_except(x.ndim, axes)
        results = [[label for label in kept if keepdims or label is not None]] * len(out)
        # Each device would truncate its own mean of integers.
        if reduction is None or (reduction == "avg" and "float" not in (x.dtype or "")):
            return Factors([kept], results)
        return Factors([range(x.ndim)], results, reduction=reduction, ignores_identity=True)

    return rule


def all_or(axis: Sequence[int] | None, x: Array) -> Axes:
    return tuple(range(x.ndim)) if axis is None else tuple(at % x.ndim for at in axis)


def kept_shape(x: Array, axes: Axes) -> tuple[int, ...]:
    return tuple(1 if at in axes else size for at, size in enumerate(x.shape))


def _declare(name: str, summary: str, formula: Formula, reduction: str | None = None) -> None:
    def implementation(xp: Backend, x: Tensor, axis: MaybeInts = None, keepdims: Flag = False) -> Array:
        axes = all_or(axis, x)
        with room_for(xp, x):
            result = formula(xp, x, axes).astype(x.dtype)
        return result if keepdims else xp.squeeze(result, axes)

    implementation.__doc__ = summary
    operator(name, infer=reduced, factors=reduced_factors(reduction))(implementation)


def _sum(xp: Backend, x: Array, axes: Axes) -> Array:
    x = widened(x)
    return from_zero(xp, xp.sum(x, axes, x.dtype, keepdims=True))


def _prod(xp: Backend, x: Array, axes: Axes) -> Array:
    x = widened(x)
    return xp.prod(x, axes, x.dtype, keepdims=True)


def _extreme(function: str, *, empty: int) -> Formula:
    """Of no elements, TVM's result is the dtype's limit at the other end: `limits(dtype)[empty]`."""

    def formula(xp: Backend, x: Array, axes: Axes) -> Array:
        if x.size == 0:
            return xp.full(kept_shape(x, axes), limits(x.dtype)[empty], x.dtype)
        return xp.extreme(x, function, axes)

    return formula


def _mean(xp: Backend, x: Array, axes: Axes) -> Array:
    total = from_zero(xp, xp.sum(widened(x), axes, keepdims=True))  # integers add up in 64 bits
    return quotient(xp, total, xp.asarray(math.prod(x.shape[at] for at in axes), total.dtype))


def _variance(xp: Backend, x: Array, axes: Axes) -> Array:
    x = widened(x) if holds_floats(x) else x.astype(np.int64)
    return _mean(xp, xp.square(x - _mean(xp, x, axes)), axes)


_declare("sum", "The sum over some axes, or all, in the operand's dtype.", _sum, "sum")
_declare("prod", "The product over some axes, or all, in the operand's dtype.", _prod, "prod")
_declare("max", "The greatest value over some axes, or all.", _extreme("max", empty=0), "max")
_declare("min", "The least value over some axes, or all.", _extreme("min", empty=1), "min")
_declare("mean", "The mean over some axes, or all. That of integers rounds toward zero.", _mean, "avg")
_declare("variance", "The mean squared distance from the mean, over some axes or all.", _variance)
_declare("std", "The square root of `variance`.", lambda xp, x, axes: xp.sqrt(_variance(xp, x, axes)))


def _position_result(x: TensorArg, *, axis: int | None, keepdims: bool) -> StructInfo:
    return tensor(reduced(x, axis=None if axis is None else [axis], keepdims=keepdims).dims, "int64")


def _declare_position(name: str, extreme: str) -> None:
    def implementation(xp: Backend, x: Tensor, axis: MaybeInt = None, keepdims: Flag = False) -> Array:
        axes = all_or(None if axis is None else [axis], x)
        if x.size == 0:
            found = xp.full(kept_shape(x, axes), -1, np.int64)
        else:
            found = getattr(xp, name)(widened(countable(x)), axis, keepdims=True).astype(np.int64)
        return found if keepdims else xp.squeeze(found, axes)

    implementation.__doc__ = (
        f"Where the {extreme} value first occurs along an axis, or in the flattened tensor."
    )
    operator(name, infer=_position_result, factors=reduced_factors(None))(implementation)


_declare_position("argmax", "greatest")
_declare_position("argmin", "least")


def _collapse_result(data: TensorArg, shape: Sequence[Dim] | None) -> StructInfo:
    if data.dims is not None and shape is not None:
        if len(shape) > data.ndim:
            raise WorkbenchError(
                f"{data.name} has rank {data.ndim}, so it cannot be summed to rank {len(shape)}"
            )
        for axis, target in enumerate(shape, data.ndim - len(shape)):
            size = data.dims[axis]
            if not (same_size(size, target) or target == 1) and is_known(size) and is_known(target):
                raise WorkbenchError(
                    f"dimension {axis} of {data.name} is {size}, which can be kept or summed to 1, "
                    f"but not to {target}"
                )
    return tensor(shape, data.dtype)


def _collapse_like_result(data: TensorArg, collapse_target: TensorArg) -> StructInfo:
    if collapse_target.dims is None:
        return shaped_like(collapse_target, data.dtype)
    return _collapse_result(data, collapse_target.dims)


def _collapse_factors(
    data: TensorArg, *_: object, tensors: Sequence[TensorArg], out: Sequence[Sequence[Dim]]
) -> Factors:
    if not all(map(is_known, [*(data.dims or ()), *out[0]])):  # which axes are summed is not known yet
        return Factors([[None] * x.ndim for x in tensors], [[None] * len(out[0])])
    kept: Labels = aligned(out[0], data.dims or ())
    return Factors([range(data.ndim), kept][: len(tensors)], [kept], reduction="sum", ignores_identity=True)


@operator("collapse_sum_to", infer=_collapse_result, factors=_collapse_factors, result_shape="shape")
def collapse_sum_to(xp: Backend, data: Tensor, shape: ShapeValue) -> Array:
    """Sum over the axes along which a tensor of `shape` would be broadcast to `data`."""
    padded = (1,) * (data.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return _sum(xp, data, axes).astype(data.dtype).reshape(shape)


@operator("collapse_sum_like", infer=_collapse_like_result, factors=_collapse_factors)
def collapse_sum_like(xp: Backend, data: Tensor, collapse_target: Tensor) -> Array:
    """`collapse_sum_to` the shape of another tensor."""
    return collapse_sum_to.implementation(xp, data, collapse_target.shape)
