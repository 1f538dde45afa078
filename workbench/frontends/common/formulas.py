"""Functions that Relax has no operator for, written so that they keep their digits."""

from collections.abc import Callable
from typing import TypeAlias

from workbench.frontends.common.values import as_real, dims_of, dtype_of, scalar, size_tensor
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R
from workbench.symbolic import at_most, product


def expm1(x: Expr) -> Expr:
    """`exp(x) - 1` would lose every digit near zero."""
    return R.tanh(x * scalar(0.5, x)) * (R.exp(x) + scalar(1, x))


def log1p(x: Expr) -> Expr:
    """Where `1 + x` rounds away the digits of `x`, the inverse of `tanh` keeps them."""
    near_zero = R.atanh(x / (x + scalar(2, x))) * scalar(2, x)
    return R.where(R.abs(x) < scalar(0.5, x), near_zero, R.log(x + scalar(1, x)))


def remainder(a: Expr, b: Expr) -> Expr:
    """With the sign of `b`, as Python's `%`."""
    if not is_float(dtype_of(a)):
        return R.floor_mod(a, b)
    # `R.floor_mod` of floats uses the rounded quotient, so it is inexact, and NaN for an infinite `b`.
    rest, zero = R.mod(a, b), scalar(0, a)
    wraps = R.logical_and(R.not_equal(rest, zero), R.not_equal(rest < zero, b < zero))
    return R.where(wraps, rest + b, R.abs(rest) * R.sign(b))


Reduce: TypeAlias = Callable[[Expr, list[int] | None, bool], Expr]
"""Takes the data, the axes or None for all, and whether to keep them."""


def extreme_or(reduction: Reduce, of_nothing: float) -> Reduce:
    """Of no floats, Relax gives a finite limit where `of_nothing` is wanted."""

    def extreme(x: Expr, axes: list[int] | None, keepdims: bool) -> Expr:
        found, dims = reduction(x, axes, keepdims), dims_of(x)
        count = product(dims if axes is None else [dims[axis] for axis in axes])
        if at_most(1, count) or not is_float(dtype_of(x)):
            return found
        return R.where(size_tensor(count) > R.const(0, "int64"), found, scalar(of_nothing, x))

    return extreme


def log_sum_exp(x: Expr, axes: list[int] | None, keepdims: bool) -> Expr:
    x = as_real(x)
    peak = R.max(x, axes, True)
    peak = R.where(R.isfinite(peak), peak, scalar(0, x))
    total = R.log(R.sum(R.exp(x - peak), axes, True)) + peak
    return total if keepdims else R.squeeze(total, axes)
