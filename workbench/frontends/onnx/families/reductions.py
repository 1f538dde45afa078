"""Operators that reduce axes away."""

import math
from collections.abc import Callable

from workbench.frontends.common.checks import require_at_most
from workbench.frontends.common.formulas import Reduce, extreme_or, log_sum_exp
from workbench.frontends.common.shapes import on_axes, reshaped
from workbench.frontends.common.values import (
    Value,
    as_real,
    as_tensor,
    axis_of,
    dims_of,
    dtype_of,
    in_dtype,
    length_of,
    size_tensor,
    sizes_in,
    vector,
)
from workbench.frontends.onnx.converters import AsItIs, Tensor, converts
from workbench.frontends.onnx.families.reshaping import squeeze
from workbench.ir import Constant, Expr
from workbench.script import relax as R

_REDUCTIONS: dict[str, Reduce] = {
    "ReduceSum": R.sum,
    "ReduceProd": R.prod,
    "ReduceMean": R.mean,
    "ReduceMax": extreme_or(R.max, -math.inf),
    "ReduceMin": extreme_or(R.min, math.inf),
    "ReduceSumSquare": lambda x, *along: R.sum(R.square(x), *along),
    "ReduceL1": lambda x, *along: R.sum(R.abs(x), *along),
    "ReduceL2": lambda x, *along: R.sqrt(R.sum(R.square(as_real(x)), *along)),
    "ReduceLogSum": lambda x, *along: R.log(R.sum(as_real(x), *along)),
    "ReduceLogSumExp": log_sum_exp,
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
