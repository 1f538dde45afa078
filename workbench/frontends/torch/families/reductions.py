"""Operators that reduce axes away."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from workbench.frontends.common.formulas import Reduce, log_sum_exp
from workbench.frontends.common.values import dims_of, dtype_of, in_dtype, scalar
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import (
    Operand,
    as_operand,
    axes_of,
    in_opmath,
    is_number,
    of_rank,
    with_an_axis,
    with_dims,
)
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import product

Axes: TypeAlias = Sequence[int] | int | None


def _declare(reduction: Reduce, *names: str) -> None:
    @converts(*names)
    def convert(x: Expr, axes: Axes = None, keepdim: bool = False, *, out: Result) -> Expr:
        x = in_dtype(x, out.dtype)
        return in_dtype(reduction(x, axes_of(x, axes), keepdim), out.dtype) if dims_of(x) else x


_declare(R.sum, "sum", "sum.dim_IntList")
_declare(R.prod, "prod", "prod.dim_int")
_declare(R.mean, "mean", "mean.dim")
_declare(R.max, "amax", "max")
_declare(R.min, "amin", "min")
_declare(log_sum_exp, "logsumexp")


def _declare_quantifier(name: str, reduction: Reduce) -> None:
    @converts(name, f"{name}.dim", f"{name}.dims", f"_is_{name}_true")
    def convert(x: Expr, axes: Axes = None, keepdim: bool = False, *, out: Result) -> Expr:
        """Unlike the other reductions, it takes an empty list of axes at its word."""
        x = in_dtype(x, "bool")
        if dims_of(x) and axes not in ([], ()):
            x = reduction(x, axes_of(x, axes), keepdim)
        return in_dtype(x, out.dtype)


_declare_quantifier("any", R.max)
_declare_quantifier("all", R.min)


def _declare_extreme(name: str, extreme: Reduce, position: Callable[..., Expr]) -> None:
    @converts(f"arg{name}")
    def where_it_is(x: Expr, axis: int | None, keepdim: bool, *, out: Result) -> Expr:
        return with_dims(position(with_an_axis(x), axis, keepdim), out.dims)

    @converts(f"{name}.dim")
    def with_position(x: Expr, axis: int, keepdim: bool, *, out: Result) -> list[Expr]:
        values = of_rank(extreme(with_an_axis(x), [axis], keepdim), out)
        return [values, where_it_is(x, axis, keepdim, out=out)]


_declare_extreme("max", R.max, R.argmax)
_declare_extreme("min", R.min, R.argmin)


@converts("var.correction")
def variance(x: Expr, axes: Axes, *, correction: Operand | None, keepdim: bool, out: Result) -> Expr:
    reduced = axes_of(x, axes)
    count = product(dims_of(x)[axis] for axis in reduced)

    def formula(x: Expr) -> Expr:
        biased = R.variance(with_an_axis(x), reduced or None, keepdim)
        if is_number(correction, 0):
            return biased
        total = as_operand(count, dtype_of(x))
        freedom = total - as_operand(1 if correction is None else correction, dtype_of(x))
        return biased * (total / R.maximum(freedom, scalar(0, x)))

    return of_rank(in_opmath(formula, out.dtype, x), out)


@converts("var.dim")
def variance_by_flag(x: Expr, axes: Axes, unbiased: bool, keepdim: bool, *, out: Result) -> Expr:
    return variance(x, axes, correction=int(unbiased), keepdim=keepdim, out=out)


@converts("var_mean.correction")
def variance_and_mean(
    x: Expr, axes: Axes, *, correction: Operand | None, keepdim: bool, out: Result
) -> list[Expr]:
    mean = R.mean(x, axes_of(x, axes), keepdim) if dims_of(x) else x
    return [variance(x, axes, correction=correction, keepdim=keepdim, out=out), mean]


def norm(x: Expr, order: float, axes: list[int], keepdim: bool = False) -> Expr:
    zero = scalar(0, x)
    if order == 0:
        return R.sum(in_dtype(R.not_equal(x, zero), dtype_of(x)), axes, keepdim)
    if order == 2:
        return R.sqrt(R.sum(R.square(x), axes, keepdim))
    if math.isinf(order):
        return R.maximum((R.max if order > 0 else R.min)(R.abs(x), axes, keepdim), zero)
    return R.power(R.sum(R.power(R.abs(x), scalar(order, x)), axes, keepdim), scalar(1 / order, x))


@converts("linalg_vector_norm")
def vector_norm(x: Expr, order: float, axes: Axes, keepdim: bool, *, out: Result) -> Expr:
    x = with_an_axis(x)
    return of_rank(in_opmath(lambda x: norm(x, order, axes_of(x, axes), keepdim), out.dtype, x), out)
