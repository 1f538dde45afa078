"""Operators that extend or crop a tensor at its edges."""

from workbench.errors import WorkbenchError
from workbench.frontends.common.padding import padded
from workbench.frontends.common.shapes import on_axes, reshaped
from workbench.frontends.common.values import (
    Value,
    as_tensor,
    axis_of,
    dims_of,
    elements_of,
    known,
    length_of,
    scalar,
    sizes_in,
    vector,
)
from workbench.frontends.onnx.converters import AsItIs, Dims, Tensor, converts
from workbench.ir import Constant, Expr
from workbench.ops.rules import larger
from workbench.script import relax as R
from workbench.symbolic import Dim, simplify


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
    fill = scalar(0, x) if value is None or dims_of(value) == (0,) else reshaped(value, [])
    return padded(x, _widths(x, pads, vector(range(len(dims_of(x)))) if axes is None else axes), fill, mode)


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


@converts("CenterCropPad")
def center_crop_pad(x: Tensor, sizes: Dims, *, axes: list[int] | None = None) -> Expr:
    for axis, wanted in zip(axes or range(len(dims_of(x))), sizes, strict=True):
        gap = simplify(wanted - dims_of(x)[axis_of(x, axis)])
        before = simplify(larger(gap, 0) // 2 - larger(-gap, 0) // 2)
        x = pad(x, known([before, gap - before]), axes=vector([axis]))
    return x
