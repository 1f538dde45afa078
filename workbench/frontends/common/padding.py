"""Extending or cropping a tensor at its edges. The modes have NumPy's names."""

from collections.abc import Sequence

from workbench.frontends.common.checks import require_at_most
from workbench.frontends.common.shapes import positions
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import (
    axis_of,
    chosen,
    dims_of,
    dtype_of,
    scalar,
    shape_of,
    size_tensor,
)
from workbench.ir import Constant, Expr
from workbench.ops.rules import larger, with_size
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, same_size, simplify

_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def padded(
    x: Expr, widths: Sequence[tuple[Dim, Dim]], fill: Expr | None = None, mode: str = "constant"
) -> Expr:
    """`widths` has what to add before and after each axis, and a negative one crops. `fill` has rank 0."""
    relax_mode, dims = chosen(_MODES, mode, "mode"), dims_of(x)
    fill = scalar(0, x) if fill is None else fill
    for size, (before, after) in zip(dims, widths, strict=True) if mode == "reflect" else ():
        kept = size - larger(-before, 0) - larger(-after, 0)
        require_at_most(larger(before, after), larger(kept - 1, 0), "the axis has as much to reflect")
    # `R.nn.pad` takes its value as a float, and reflects and wraps what a negative width crops.
    if isinstance(fill, Constant) and (number := float(fill.data)) == fill.data.item():
        numbers = [width for pair in widths for width in pair if isinstance(width, int)]
        if len(numbers) == 2 * len(dims) and (mode == "constant" or min(numbers, default=0) >= 0):
            return R.nn.pad(x, numbers, relax_mode, number)
    for axis, (before, after) in enumerate(widths):
        if (before, after) != (0, 0):
            x = _pad_axis(x, axis, before, after, mode, fill)
    return x


def _pad_axis(x: Expr, axis: int, before: Dim, after: Dim, mode: str, fill: Expr) -> Expr:
    """Each position of the result reads the one that the mode gives it. The fill is one past the last."""
    dims = dims_of(x)
    cropped, added = larger(-before, 0), larger(before, 0)
    kept = size_tensor(dims[axis] - cropped - larger(-after, 0))
    at = positions(simplify(dims[axis] + before + after)) - size_tensor(added)
    zero, last, first = scalar(0, at), kept - scalar(1, at), size_tensor(cropped)
    if mode == "constant":
        filled = R.concat([x, R.full(shape_of(with_size(dims, axis, 1)), fill)], axis)
        return R.take(
            filled,
            R.where(R.logical_and(at >= zero, at < kept), at + first, size_tensor(dims[axis])),
            axis,
        )
    if mode == "reflect":
        source = last - R.abs(R.floor_mod(at, R.maximum(last + last, scalar(1, at))) - last)
    else:
        source = R.floor_mod(at, kept) if mode == "wrap" else R.minimum(R.maximum(at, zero), last)
    return R.take(x, source + first, axis)


def padded_along(
    x: Expr, axis: int, before: Dim, after: Dim, fill: Expr | None = None, mode: str = "constant"
) -> Expr:
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * len(dims_of(x))
    widths[axis] = simplify(before), simplify(after)
    return padded(x, widths, fill, mode)


def resized(x: Expr, count: Dim, axis: int = -1) -> Expr:
    """With an axis cut at its end, or filled up with zeros, to this size."""
    size = dims_of(x)[axis]
    if same_size(size, count):
        return x
    if not at_most(count, size):
        zeros = shape_of(with_size(dims_of(x), axis_of(x, axis), larger(count - size, 0)))
        x = R.concat([x, R.zeros(zeros, dtype_of(x))], axis)
    return x if same_size(dims_of(x)[axis], count) else part(x, axis, 0, count)
