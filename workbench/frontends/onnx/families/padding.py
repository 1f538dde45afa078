"""Operators that extend or crop a tensor at its edges."""

from workbench.errors import WorkbenchError
from workbench.frontends.onnx.checks import require_at_most
from workbench.frontends.onnx.converters import AsItIs, Dims, Tensor, converts
from workbench.frontends.onnx.families.reshaping import on_axes, reshaped
from workbench.frontends.onnx.families.shapes import positions
from workbench.frontends.onnx.values import (
    Value,
    as_tensor,
    axis_of,
    chosen,
    dims_of,
    elements_of,
    known,
    length_of,
    scalar,
    shape_of,
    size_tensor,
    sizes_in,
    vector,
)
from workbench.ir import Constant, Expr
from workbench.ops.rules import larger, with_size
from workbench.script import relax as R
from workbench.symbolic import Dim, simplify

_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@converts("Pad")
def pad_by_attributes(x: Tensor, *, pads: list[int], mode: str = "constant", value: float = 0.0) -> Expr:
    return pad(x, vector(pads), scalar(value, x), mode=mode)


@converts("Pad", since=11)
def pad(
    x: Tensor,
    pads: AsItIs,
    value: Tensor | None = None,
    axes: AsItIs | None = None,
    *,
    mode: str = "constant",
) -> Expr:
    relax_mode, dims = chosen(_MODES, mode, "mode"), dims_of(x)
    fill = scalar(0, x) if value is None or dims_of(value) == (0,) else reshaped(value, [])
    widths = _widths(x, pads, vector(range(len(dims))) if axes is None else axes)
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


def _widths(x: Expr, pads: Value, axes: Value) -> list[tuple[Dim, Dim]]:
    """What is added before and after each axis of `x`."""
    rank, count = len(dims_of(x)), length_of(axes)
    if length_of(pads) != 2 * count:
        raise WorkbenchError(f"it has {length_of(pads)} pads for {count} axes")
    if elements_of(pads) is not None and isinstance(axes, Constant):
        widths = sizes_in(pads)
        given = {
            axis_of(x, axis): (widths[at], widths[count + at]) for at, axis in enumerate(axes.data.tolist())
        }
        return [given.get(axis, (0, 0)) for axis in range(rank)]
    halves = (R.strided_slice(as_tensor(pads), [0], [start], [start + count]) for start in (0, count))
    every = R.concat([on_axes(half, axes, [0] * rank) for half in halves])
    zero = scalar(0, every)
    # The sizes that the host reads cannot be negative, so each width is a difference of two.
    added, cropped = sizes_in(R.maximum(every, zero)), sizes_in(R.maximum(-every, zero))
    widths = [more - less for more, less in zip(added, cropped, strict=True)]
    return list(zip(widths[:rank], widths[rank:], strict=True))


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


@converts("CenterCropPad")
def center_crop_pad(x: Tensor, sizes: Dims, *, axes: list[int] | None = None) -> Expr:
    for axis, wanted in zip(axes or range(len(dims_of(x))), sizes, strict=True):
        gap = simplify(wanted - dims_of(x)[axis_of(x, axis)])
        before = simplify(larger(gap, 0) // 2 - larger(-gap, 0) // 2)
        x = pad(x, known([before, gap - before]), axes=vector([axis]))
    return x
