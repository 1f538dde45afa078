"""Operators that depend on the order of values."""

from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import axis_of, dims_of, in_dtype
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import (
    Operand,
    as_operand,
    of_rank,
    promoted_dtype,
    with_an_axis,
    with_dims,
)
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim


def _with_values(x: Expr, axis: int, order: Expr, out: Result) -> list[Expr]:
    return [with_dims(each, out.dims) for each in (R.gather_elements(x, order, axis), order)]


@converts("sort", "sort.stable")
def sort(x: Expr, dim: int, descending: bool, *, stable: bool | None = None, out: Result) -> list[Expr]:
    x = with_an_axis(x)
    return _with_values(x, dim, R.argsort(x, dim, descending, "int64"), out)


@converts("topk")
def top(x: Expr, count: Dim, axis: int, largest: bool, _: bool, *, out: Result) -> list[Expr]:
    """Where PyTorch leaves the order open, as among equals, the earlier element comes first."""
    x = with_an_axis(x)
    if isinstance(count, int) and count > 0:
        found = R.topk(x, count, axis, "both", largest, "int64")
        return [of_rank(found[0], out), of_rank(found[1], out)]
    return _with_values(x, axis, part(R.argsort(x, axis, largest, "int64"), axis_of(x, axis), 0, count), out)


@converts("kthvalue")
def kth_value(x: Expr, k: Dim, axis: int, _: bool, *, out: Result) -> list[Expr]:
    x = with_an_axis(x)
    return _with_values(x, axis, part(R.argsort(x, axis, False, "int64"), axis_of(x, axis), k - 1, k), out)


@converts("median.dim")
def median_along(x: Expr, axis: int, _: bool, *, out: Result) -> list[Expr]:
    """The lower of the middle two, or the first NaN."""
    x = with_an_axis(x)
    axis, middle = axis_of(x, axis), (dims_of(x)[axis] - 1) // 2
    found, is_nan = part(R.argsort(x, axis, False, "int64"), axis, middle, middle + 1), R.not_equal(x, x)
    return _with_values(x, axis, R.where(R.max(is_nan, axis, True), R.argmax(is_nan, axis, True), found), out)


@converts("median")
def median(x: Expr, *, out: Result) -> Expr:
    return median_along(R.flatten(x), 0, False, out=out)[0]


@converts("searchsorted.Tensor", "searchsorted.Scalar")
def search_sorted(
    bounds: Expr,
    x: Operand,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Expr | None = None,
    out: Result,
) -> Expr:
    dtype, right = promoted_dtype(bounds, x), right or side == "right"
    bounds = in_dtype(bounds if sorter is None else R.gather_elements(bounds, sorter, -1), dtype)
    x = as_operand(x, dtype)
    if len(dims_of(bounds)) == 1:
        return R.bucketize(x, bounds, out_int32, right)
    x, bounds = R.expand_dims(x, -1), R.expand_dims(bounds, -2)
    return R.sum(in_dtype(R.logical_not(bounds > x if right else bounds >= x), out.dtype), -1)


@converts("bucketize.Tensor", "bucketize.Scalar")
def bucketize(x: Operand, bounds: Expr, *, out_int32: bool, right: bool, out: Result) -> Expr:
    return search_sorted(bounds, x, out_int32=out_int32, right=right, out=out)
