"""Running totals and extremes along one axis."""

from collections.abc import Callable, Iterator

from workbench.frontends.common.shapes import along, positions
from workbench.frontends.common.values import as_real, axis_of, dims_of, in_dtype, scalar, size_tensor
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import broadcast_to, of_rank, with_an_axis
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim

_MOST_DOUBLINGS = 40
"""For an axis of symbolic size. No tensor in memory has a longer one."""


def _declare_total(name: str) -> None:
    @converts(name)
    def convert(x: Expr, axis: int, *, out: Result) -> Expr:
        return of_rank(getattr(R, name)(with_an_axis(in_dtype(x, out.dtype)), axis), out)


def _earlier_positions(size: Dim) -> Iterator[Expr]:
    """The positions 1, 2, 4... places back. A scan that combines with each in turn has met every element."""
    for level in range(max(size - 1, 0).bit_length() if isinstance(size, int) else _MOST_DOUBLINGS):
        yield positions(size) - size_tensor(2**level)


def _declare_extreme(name: str, is_as_good: Callable[[Expr, Expr], Expr]) -> None:
    @converts(name)
    def convert(x: Expr, axis: int, *, out: Result) -> list[Expr]:
        """Of equals, and of NaNs, the last one counts."""
        x = with_an_axis(x)
        axis, size = axis_of(x, axis), dims_of(x)[axis]
        where = broadcast_to(along(positions(size), x, axis), dims_of(x))
        for back in _earlier_positions(size):
            earlier, earlier_where = (R.take(each, back, axis, "clip") for each in (x, where))
            stays = R.logical_or(is_as_good(x, earlier), R.not_equal(x, x))
            x, where = R.where(stays, x, earlier), R.where(stays, where, earlier_where)
        return [of_rank(x, out), of_rank(where, out)]


_declare_total("cumsum")
_declare_total("cumprod")
_declare_extreme("cummax", R.greater_equal)
_declare_extreme("cummin", R.less_equal)


@converts("logcumsumexp")
def running_log_sum_exp(x: Expr, axis: int, *, out: Result) -> Expr:
    x = as_real(with_an_axis(x))
    for back in _earlier_positions(dims_of(x)[axis]):
        exists = along(back >= scalar(0, back), x, axis_of(x, axis))
        x = R.where(exists, R.log_add_exp(x, R.take(x, back, axis, "clip")), x)
    return of_rank(in_dtype(x, out.dtype), out)
