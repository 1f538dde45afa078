"""Convolutions, their transposes, and their gradients."""

from collections.abc import Sequence
from typing import Any

from workbench.frontends.common.padding import padded
from workbench.frontends.common.shapes import along, permuted
from workbench.frontends.common.values import dims_of
from workbench.frontends.common.windows import SlidingWindow
from workbench.frontends.torch.converters import converts
from workbench.frontends.torch.families.operands import per_axis, with_dims
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, simplify


def _window(x: Expr, weight: Expr, *geometry: Sequence[Dim]) -> SlidingWindow:
    taps = dims_of(weight)[2:]
    strides, pads, dilations = (per_axis(values, len(taps)) for values in geometry)
    return SlidingWindow.over(x, taps, {"strides": strides, "pads": pads * 2, "dilations": dilations})


@converts("convolution")
def convolution(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    strides: Sequence[Dim],
    pads: Sequence[Dim],
    dilations: Sequence[Dim],
    is_transposed: bool,
    output_padding: Sequence[Dim],
    groups: int,
) -> Expr:
    window = _window(x, weight, strides, pads, dilations)
    attributes: dict[str, Any] = window.attributes
    if is_transposed:
        # Relax wants an output padding below the stride. Less padding after the axis means the same.
        rank, extras = len(window.axes), per_axis(output_padding, len(window.axes))
        attributes["output_padding"] = [
            extra % s.stride for extra, s in zip(extras, window.axes, strict=True)
        ]
        for axis, extra in enumerate(extras):
            attributes["padding"][rank + axis] -= extra - attributes["output_padding"][axis]
    y = window.operator("conv{}d_transpose" if is_transposed else "conv{}d")(
        x, weight, groups=groups, **attributes
    )
    return y if bias is None else y + along(bias, y, 1)


def _fitted(x: Expr, starts: Sequence[int], dims: Sequence[Dim]) -> Expr:
    """The part of the image from `starts` on, cropped or padded with zeros to the sizes of `dims`."""
    axes = zip(starts, dims_of(x)[2:], dims[2:], strict=True)
    return padded(x, [(0, 0), (0, 0), *((-at, simplify(wanted + at - size)) for at, size, wanted in axes)])


def _swapped(x: Expr) -> Expr:
    return permuted(x, [1, 0, *range(2, len(dims_of(x)))])


@converts("convolution_backward")
def convolution_gradients(
    grad: Expr,
    x: Expr,
    weight: Expr,
    _: object,
    strides: Sequence[Dim],
    pads: Sequence[Dim],
    dilations: Sequence[Dim],
    is_transposed: bool,
    output_padding: Sequence[Dim],
    groups: int,
    wanted: Sequence[bool],
) -> list[Expr | None]:
    rank = len(dims_of(x)) - 2
    zeros = [0] * rank

    def of_data() -> Expr:
        if is_transposed:
            spread = convolution(grad, weight, None, strides, pads, dilations, False, zeros, groups)
            return _fitted(spread, zeros, dims_of(x))
        spread = convolution(grad, weight, None, strides, zeros, dilations, True, zeros, groups)
        return _fitted(spread, per_axis(pads, rank), dims_of(x))

    def of_weight() -> Expr:
        """A convolution that sums over the batch, and whose kernel is the smaller of the two images."""
        image, kernel = (grad, x) if is_transposed else (x, grad)
        batch, channels, *sizes = dims_of(image)
        image = with_dims(image, [batch, groups, channels // groups, *sizes])
        image = permuted(image, [2, 1, 0, *range(3, rank + 3)])
        image = with_dims(image, [channels // groups, groups * batch, *sizes])
        taps = convolution(image, _swapped(kernel), None, dilations, pads, strides, False, zeros, groups)
        return _fitted(_swapped(taps), zeros, dims_of(weight))

    def of_bias() -> Expr:
        return R.sum(grad, [0, *range(2, rank + 2)])

    return [
        make() if flag else None for make, flag in zip((of_data, of_weight, of_bias), wanted, strict=True)
    ]
