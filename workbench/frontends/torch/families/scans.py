"""Running totals and extremes along one axis."""

from collections.abc import Callable

from workbench.frontends.common.scans import associative_scan, log_cumsum_exp
from workbench.frontends.common.shapes import along, positions
from workbench.frontends.common.values import axis_of, dims_of, in_dtype, size_tensor
from workbench.frontends.torch.converters import Context, Result, converts
from workbench.frontends.torch.families.operands import of_rank, with_an_axis
from workbench.ir import Expr
from workbench.script import relax as R


def _declare_total(name: str) -> None:
    @converts(name)
    def convert(x: Expr, axis: int, *, out: Result) -> Expr:
        return of_rank(getattr(R, name)(with_an_axis(in_dtype(x, out.dtype)), axis), out)


def _declare_extreme(name: str, extreme: Callable[[Expr, Expr], Expr]) -> None:
    @converts(name)
    def convert(x: Expr, axis: int, *, out: Result, context: Context) -> list[Expr]:
        """Of equals, and of NaNs, the last one gives the index."""
        x = with_an_axis(x)
        values = associative_scan(context.emitter, extreme, x, axis)
        is_record = R.logical_or(R.equal(x, values), R.not_equal(x, x))
        records = R.where(is_record, along(positions(dims_of(x)[axis]), x, axis_of(x, axis)), size_tensor(0))
        indices = associative_scan(context.emitter, R.maximum, records, axis)
        return [of_rank(values, out), of_rank(indices, out)]


_declare_total("cumsum")
_declare_total("cumprod")
_declare_extreme("cummax", R.maximum)
_declare_extreme("cummin", R.minimum)


@converts("logcumsumexp")
def running_log_sum_exp(x: Expr, axis: int, *, out: Result, context: Context) -> Expr:
    return of_rank(log_cumsum_exp(context.emitter, with_an_axis(in_dtype(x, out.dtype)), axis), out)
