"""Convolutions and their transposes."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Literal, Unpack

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_equal, require_shape
from workbench.frontends.common.shapes import along, conformed, reshaped, transposed
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import (
    as_real,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    shape_of,
    size_tensor,
)
from workbench.frontends.common.windows import SlidingWindow, WindowAttributes, flat_index
from workbench.frontends.onnx.converters import Dims, Tensor, converts
from workbench.ir import Expr
from workbench.ops.rules import larger
from workbench.script import relax as R
from workbench.symbolic import Dim, product, same_size, simplify


def _taps(weight: Expr, kernel_shape: Sequence[int] | None) -> Sequence[Dim]:
    taps = dims_of(weight)[2:]
    if kernel_shape and (len(kernel_shape) != len(taps) or False in map(same_size, taps, kernel_shape)):
        raise WorkbenchError(f"`kernel_shape` is {kernel_shape}, but the weight's is {list(taps)}")
    for found, stated in zip(taps, kernel_shape or (), strict=False):
        require_equal(found, stated, "the weight fits kernel_shape")
    return kernel_shape or taps


def _finished(x: Expr, bias: Expr | None, window: SlidingWindow) -> Expr:
    for slide, size in zip(window.axes, dims_of(x)[2:], strict=True):
        # Padding that keeps the size gives an empty result only for an empty image.
        if not same_size(slide.before + slide.after + 1, slide.span):
            require_at_most(1, size, "the image holds a window")
    if bias is None:
        return x
    require_shape(bias, dims_of(x)[1:2], "the bias fits the channels")
    return x + along(bias, x, 1)


@converts("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    x, window = SlidingWindow.over(x, _taps(weight, kernel_shape), sliding).fitted(x)
    return _finished(window.operator("conv{}d")(x, weight, groups=group, **window.attributes), bias, window)


@converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    window = SlidingWindow.over(x, _taps(weight, kernel_shape), sliding)
    sizes = dims_of(x)[2:]
    extras = output_padding or [0] * len(sizes)
    wanted = output_shape[-len(sizes) :] if output_shape else [None] * len(sizes)
    before: list[Dim] = []
    after: list[Dim] = []
    kept_extras = []
    for slide, size, extra, target in zip(window.axes, sizes, extras, wanted, strict=True):
        first: Dim = slide.before
        last: Dim = slide.after
        if target is not None or window.keeps_size:
            unpadded = (size - 1) * slide.stride + slide.span + extra
            total = simplify(unpadded - (size * slide.stride if target is None else target))
            first = window.share_before(larger(total, 0))
            last = simplify(total - first)
        # Relax's `output_padding` is less than the stride. Negative padding does the rest.
        kept_extras.append(kept := min(extra, slide.stride - 1))
        before.append(first)
        after.append(last - (extra - kept))
    window = window.padded_by(before + after)
    result = window.operator("conv{}d_transpose")(
        x, weight, output_padding=kept_extras, groups=group, **window.attributes
    )
    return _finished(result, bias, window)


@converts("CausalConvWithState")
def causal_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: int = 1,
) -> list[Expr]:
    (batch, channels, length), taps = dims_of(x), dims_of(weight)[-1]
    if not isinstance(taps, int):
        raise UnsupportedError("the size of the kernel must be known at import")
    if min(taps, dilation) < 1:
        raise WorkbenchError("the size of the kernel and `dilation` must be positive")
    require_shape(weight, [channels, 1, taps], "each channel has a kernel")
    history = [batch, channels, (taps - 1) * dilation]
    past = (
        R.zeros(shape_of(history), dtype_of(x))
        if past is None
        else conformed(past, history, "the state fits")
    )
    samples = R.concat([past, x], 2)
    # `R.nn.conv1d` would need the number of channels as an attribute. The kernel has only a few taps.
    real, kernel = as_real(samples), as_real(weight)
    terms = [
        part(real, 2, at * dilation, at * dilation + length) * R.take(kernel, size_tensor(at), 2)
        for at in range(taps)
    ]
    result = reduce(R.add, terms)
    if bias is not None:
        require_shape(bias, [channels], "the bias fits the channels")
        result = result + along(as_real(bias), x, 1)
    result = result if activation == "none" else R.nn.silu(result)
    return [in_dtype(result, dtype_of(x)), part(samples, 2, length, length + history[2])]


@converts("DeformConv")
def deformable_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    offset_group: int = 1,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    """The taps are read where the offsets move them to, and then multiplied by the weight as one matrix."""
    window = SlidingWindow.over(x, _taps(weight, kernel_shape), sliding)
    (batch, channels, *sizes), filters = dims_of(x), dims_of(weight)[0]
    stops, taps = window.stops(sizes), product(slide.taps for slide in window.axes)
    require_shape(offset, [batch, offset_group * taps * len(sizes), *stops], "each tap has its offsets")
    require_equal(dims_of(weight)[1] * group, channels, "the weight fits the channels")
    grid = [batch, offset_group, taps, product(stops)]
    moves = reshaped(as_real(offset), [*grid[:3], len(sizes), grid[3]])
    points = [
        reshaped(
            R.take(moves, size_tensor(axis), 3) + in_dtype(at, dtype_of(moves)), [*grid[:2], taps * grid[3]]
        )
        for axis, at in enumerate(window.coordinates(stops))
    ]
    pixels = reshaped(as_real(x), [batch, offset_group, channels // offset_group, product(sizes)])
    columns = transposed(_interpolated(transposed(pixels), sizes, points))
    if mask is not None:
        require_shape(mask, [batch, offset_group * taps, *stops], "each tap has its mask")
        columns = columns * reshaped(as_real(mask), [batch, offset_group, 1, taps * grid[3]])
    depth = channels // group * taps
    kernels = reshaped(as_real(weight), [group, filters // group, depth])
    result = R.matmul(kernels, reshaped(columns, [batch, group, depth, grid[3]]))
    return _finished(in_dtype(reshaped(result, [batch, filters, *stops]), dtype_of(x)), bias, window)


def _interpolated(pixels: Expr, sizes: Sequence[Dim], points: Sequence[Expr]) -> Expr:
    """Linearly along each axis, with zeros outside. `pixels` is (batch, group, pixel, channel)."""
    sides = []
    for point in points:
        fraction, lower = point - R.floor(point), R.floor(point).astype("int64")
        sides.append([(lower, scalar(1, point) - fraction), (lower + size_tensor(1), fraction)])
    terms = []
    for corner in itertools.product(*sides):
        coordinates, shares = zip(*corner, strict=True)
        index, is_inside = flat_index(coordinates, sizes)
        term = R.gather_nd(pixels, R.expand_dims(index, -1), 2) * R.expand_dims(
            reduce(R.multiply, shares), -1
        )
        terms.append(R.where(R.expand_dims(is_inside, -1), term, scalar(0, term)))
    return reduce(R.add, terms)


@converts("Col2Im")
def columns_to_image(x: Tensor, sizes: Dims, taps: Dims, **sliding: Unpack[WindowAttributes]) -> Expr:
    window = SlidingWindow.of(taps, sliding)
    batch, depth, _ = dims_of(x)
    index, is_inside = flat_index(window.coordinates(window.stops(sizes)), sizes)
    (tap_count, stop_count), area = dims_of(index), product(sizes)
    channels = depth // larger(tap_count, 1)
    require_shape(x, [batch, channels * tap_count, stop_count], "there is a column for each block")
    values = R.permute_dims(reshaped(x, [batch, channels, tap_count, stop_count]), [2, 3, 0, 1])
    # What falls on the padding goes to a pixel past the last.
    targets = R.expand_dims(R.where(is_inside, index, size_tensor(area)), -1)
    image = R.scatter_nd(R.zeros(shape_of([area + 1, batch, channels]), dtype_of(x)), targets, values, "add")
    return reshaped(R.permute_dims(part(image, 0, 0, area), [1, 2, 0]), [batch, channels, *sizes])
