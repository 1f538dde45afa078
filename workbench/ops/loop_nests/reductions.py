"""Operators that reduce axes away."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops import te
from workbench.ops.loop_nests.common import (
    Formula,
    Index,
    fill,
    folded,
    from_front,
    loop_nest,
    picked,
    provably_equal,
    raveled,
    rounded,
    size_as,
    wide,
    without,
)
from workbench.ops.numerics import limits
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, literal, product, select, simplify


def _declare_fold(name: str, reducer: te.Reducer) -> None:
    @loop_nest(name)
    def rule(x: Tensor, *, axis: Sequence[int] | None, keepdims: bool, out: Tensor) -> Tensor:
        axes = from_front(axis, x.ndim)
        init = _extreme_start(reducer, x, axes) if reducer in (te.max, te.min) else None
        total = folded(
            reducer, f"{name}_red", x.shape, axes, lambda at: wide(x[at]), keepdims=keepdims, init=init
        )
        return rounded(total, out)


def _extreme_start(reducer: te.Reducer, x: Tensor, axes: Sequence[int]) -> PrimExpr:
    """An infinity, but of no elements the result is the dtype's finite limit."""
    dtype = wide(literal(0, x.dtype)).dtype
    limit = literal(np.asarray(limits(numpy_dtype(x.dtype))[reducer is te.min]), dtype)
    if not is_float(dtype):
        return limit
    return te.if_then_else(product(picked(x.shape, axes)) == 0, limit, reducer.identity(dtype))


for _name, _reducer in {"sum": te.sum, "prod": te.prod, "max": te.max, "min": te.min}.items():
    _declare_fold(_name, _reducer)


def mean_of(name: str, shape: Sequence[Dim], axes: Sequence[int], term: Formula) -> Formula:
    """The mean of `term` along `axes`, at an index that lacks them. That of integers rounds toward zero."""
    total = folded(te.sum, name, shape, axes, term)
    return lambda at: total[at] / size_as(product(picked(shape, axes)), total.dtype)


def moments(name: str, shape: Sequence[Dim], axes: Sequence[int], x: Formula) -> tuple[Formula, Formula]:
    """The mean and the variance, in two passes: one pass cancels badly when the mean is large."""
    mean = mean_of(f"{name}_sum", shape, axes, x)

    def squared_distance(at: Index) -> Any:
        distance = x(at) - mean(without(at, axes))
        return distance * distance

    return mean, mean_of(f"{name}_squares", shape, axes, squared_distance)


def _summable(x: Tensor, integers: str = "int64") -> Formula:
    return lambda at: wide(x[at]) if is_float(x.dtype) else x[at].astype(integers)


@loop_nest("mean")
def _mean(x: Tensor, *, axis: Sequence[int] | None, keepdims: bool, out: Tensor) -> Tensor:
    axes = from_front(axis, x.ndim)
    mean = mean_of("mean_sum", x.shape, axes, _summable(x, "uint64" if x.dtype == "uint64" else "int64"))
    return fill(out, "T_mean", lambda at: mean(without(at, axes) if keepdims else at))


def _variance_at(x: Tensor, axis: Sequence[int] | None, keepdims: bool) -> Formula:
    axes = from_front(axis, x.ndim)
    _, variance = moments("variance", x.shape, axes, _summable(x))
    return lambda at: variance(without(at, axes) if keepdims else at)


@loop_nest("variance")
def _variance(x: Tensor, *, axis: Sequence[int] | None, keepdims: bool, out: Tensor) -> Tensor:
    return fill(out, "T_variance", _variance_at(x, axis, keepdims))


@loop_nest("std")
def _std(x: Tensor, *, axis: Sequence[int] | None, keepdims: bool, out: Tensor) -> Tensor:
    variance = _variance_at(x, axis, keepdims)
    real = wide(literal(0, x.dtype)).dtype if is_float(x.dtype) else "float64"
    return fill(out, "T_std", lambda at: te.intrinsic("sqrt", variance(at).astype(real)))


def _declare_position(name: str, reducer: te.Reducer) -> None:
    @loop_nest(name)
    def rule(x: Tensor, *, axis: int | None, keepdims: bool) -> Tensor:
        axes = from_front(None if axis is None else [axis], x.ndim)
        best = folded(reducer, f"{name}_value", x.shape, axes, lambda at: wide(x[at]))
        sizes = picked(x.shape, axes)
        last = size_as(simplify(product(sizes) - 1), "int64")  # which is also the -1 of an empty axis

        def candidate(at: Index) -> PrimExpr:
            wins = wide(x[at]) == best[without(at, axes)]
            if is_float(x.dtype):
                wins = te.any(wins, te.intrinsic("isnan", wide(x[at])))
            return select(wins, size_as(raveled(picked(at, axes), sizes), "int64"), last)

        return folded(te.min, f"{name}_red", x.shape, axes, candidate, keepdims=keepdims, init=last)


_declare_position("argmax", te.max)
_declare_position("argmin", te.min)


@loop_nest("collapse_sum_to", "collapse_sum_like", kernel="collapse_sum")
def _collapse_sum(data: Tensor, _: object, *, out: Tensor) -> Tensor | None:
    target = [*[1] * (data.ndim - out.ndim), *out.shape]
    axes = [axis for axis, size in enumerate(target) if size == 1]
    if not provably_equal(without(data.shape, axes), without(target, axes)):
        return None
    total = folded(te.sum, "collapse_sum_red", data.shape, axes, lambda at: wide(data[at]))
    return fill(
        out,
        "T_collapse_sum",
        lambda at: total[[i for i, size in zip(at, out.shape, strict=True) if size != 1]],
    )
