"""Operators that reduce axes away."""

import math
from collections.abc import Callable
from typing import TypeAlias

from workbench.frontends.onnx.checks import require_at_most
from workbench.frontends.onnx.converters import AsItIs, Tensor, converts
from workbench.frontends.onnx.families.reshaping import on_axes, reshaped, squeeze
from workbench.frontends.onnx.values import (
    Value,
    as_tensor,
    axis_of,
    dims_of,
    dtype_of,
    in_dtype,
    length_of,
    scalar,
    size_tensor,
    sizes_in,
    vector,
)
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R
from workbench.symbolic import at_most, product

Reduce: TypeAlias = Callable[[Expr, list[int] | None, bool], Expr]
"""Takes the data, the axes or None for all, and whether to keep them."""


def as_real(x: Expr) -> Expr:
    """`x` in float32 or float64, so that a formula of several steps is rounded only at its end."""
    narrow = dtype_of(x) in ("float16", "bfloat16", "float32")
    return in_dtype(x, "float32" if narrow else "float64")


def _extreme(reduction: Reduce, of_nothing: float) -> Reduce:
    """Of no floats, Relax gives a finite limit where ONNX gives an infinity."""

    def extreme(x: Expr, axes: list[int] | None, keepdims: bool) -> Expr:
        found, dims = reduction(x, axes, keepdims), dims_of(x)
        count = product(dims if axes is None else [dims[axis] for axis in axes])
        if at_most(1, count) or not is_float(dtype_of(x)):
            return found
        return R.where(size_tensor(count) > R.const(0, "int64"), found, scalar(of_nothing, x))

    return extreme


def _log_sum_exp(x: Expr, axes: list[int] | None, keepdims: bool) -> Expr:
    x = as_real(x)
    peak = R.max(x, axes, True)
    peak = R.where(R.isfinite(peak), peak, scalar(0, x))
    total = R.log(R.sum(R.exp(x - peak), axes, True)) + peak
    return total if keepdims else R.squeeze(total, axes)


_REDUCTIONS: dict[str, Reduce] = {
    "ReduceSum": R.sum,
    "ReduceProd": R.prod,
    "ReduceMean": R.mean,
    "ReduceMax": _extreme(R.max, -math.inf),
    "ReduceMin": _extreme(R.min, math.inf),
    "ReduceSumSquare": lambda x, *along: R.sum(R.square(x), *along),
    "ReduceL1": lambda x, *along: R.sum(R.abs(x), *along),
    "ReduceL2": lambda x, *along: R.sqrt(R.sum(R.square(as_real(x)), *along)),
    "ReduceLogSum": lambda x, *along: R.log(R.sum(as_real(x), *along)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _declare(name: str, reduction: Reduce) -> None:
    @converts(name)
    def by_attribute(x: Tensor, *, axes: list[int] | None = None, keepdims: int = 1) -> Expr:
        return in_dtype(reduction(x, axes or None, bool(keepdims)), dtype_of(x))

    @converts(name, since=13 if name == "ReduceSum" else 18)
    def by_input(
        x: Tensor, axes: AsItIs | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Expr:
        if axes is None or dims_of(axes) == (0,):
            if noop_with_empty_axes:  # the other steps of a formula still apply
                return by_attribute(R.expand_dims(x, 0), axes=[0], keepdims=0)
            return by_attribute(x, keepdims=keepdims)
        if isinstance(axes, Constant):
            return by_attribute(x, axes=axes.data.ravel().tolist(), keepdims=keepdims)
        seconds = list(range(1, 2 * len(dims_of(x)), 2))
        kept = by_attribute(_in_pairs(x, axes), axes=seconds, keepdims=0)
        return kept if keepdims else squeeze(kept, axes)


def _in_pairs(x: Expr, axes: Value) -> Expr:
    """For axes that data decides: each size `n` becomes `1, n` if it is one of them, and otherwise `n, 1`."""
    dims = dims_of(x)
    kept = on_axes(vector([1] * length_of(axes)), axes, dims)
    reduced = on_axes(R.take(vector(dims), as_tensor(axes)), axes, [1] * len(dims))
    return reshaped(x, sizes_in(R.stack([kept, reduced], 1)))


def _declare_position(name: str, position: Callable[[Expr, int, bool], Expr]) -> None:
    @converts(name)
    def extreme_at(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Expr:
        require_at_most(1, dims_of(x)[axis_of(x, axis)], "the axis is not empty")
        if not select_last_index:
            return position(x, axis, bool(keepdims))
        last = size_tensor(dims_of(x)[axis_of(x, axis)] - 1)
        return last - position(R.flip(x, axis), axis, bool(keepdims))


for _name, _reduction in _REDUCTIONS.items():
    _declare(_name, _reduction)
_declare_position("ArgMax", R.argmax)
_declare_position("ArgMin", R.argmin)
