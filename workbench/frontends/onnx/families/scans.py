"""Running totals, and the greatest values, along one axis."""

from collections.abc import Callable
from typing import Any

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_at_most
from workbench.frontends.common.scans import log_cumsum_exp
from workbench.frontends.common.shapes import positions, reshaped
from workbench.frontends.common.values import axis_of, dims_of, in_dtype, scalar, sizes_in, vector
from workbench.frontends.onnx.converters import Dims, Tensor, converts
from workbench.ir import Constant, Expr
from workbench.script import relax as R
from workbench.symbolic import at_most


def _declare(name: str, scan: Callable[..., Expr]) -> None:
    @converts(name)
    def running(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Expr:
        def along(data: Expr, at: int) -> Expr:
            totals = scan(R.flip(data, at) if reverse else data, at, exclusive=bool(exclusive))
            return R.flip(totals, at) if reverse else totals

        if isinstance(axis, Constant):
            return along(x, axis.data.item())
        return reshaped(along(_around(x, axis), 1), dims_of(x))


def _around(x: Expr, axis: Expr) -> Expr:
    """For an axis that data decides: `x` as (what is before it, the axis, what is after it)."""
    dims = dims_of(x)
    order = positions(len(dims))
    at = R.take(order, reshaped(in_dtype(axis, "int64"), []))
    parts = R.stack([order < at, R.equal(order, at), order > at])
    return reshaped(x, sizes_in(R.prod(R.where(parts, vector(dims), scalar(1, at)), 1)))


_declare("CumSum", R.cumsum)
_declare("CumProd", R.cumprod)


@converts("LogCumSumExp")
def running_log_sum_exp(x: Tensor, *, axis: int = 0, context: Any) -> Expr:
    return log_cumsum_exp(context.graph.emitter, x, axis)


@converts("TopK")
def top_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> list[Expr]:
    return top(x, [k], axis=axis)


@converts("TopK", since=10)
def top(x: Tensor, k: Dims, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Expr]:
    """Where `sorted` leaves the order open, it is sorted all the same."""
    (count,), size = k, dims_of(x)[axis_of(x, axis)]
    if at_most(count, -1) or at_most(size + 1, count):
        raise WorkbenchError(f"it cannot take {count} of {size} elements")
    require_at_most(count, size, "the axis has k elements")
    if isinstance(count, int) and count > 0:
        return list(R.topk(x, count, axis, "both", bool(largest), "int64"))
    order = R.take(R.argsort(x, axis, bool(largest), "int64"), positions(count), axis)
    return [R.gather_elements(x, order, axis), order]
