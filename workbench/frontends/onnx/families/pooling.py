"""Pooling, in a window that slides or over whole images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

from workbench.errors import UnsupportedError
from workbench.frontends.common.checks import require_at_most, require_shape
from workbench.frontends.common.shapes import positions, reshaped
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
from workbench.frontends.onnx.families.unary import declare_unary
from workbench.ir import Expr
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.nn.pooling import overhanging
from workbench.ops.numerics import extremes
from workbench.ops.rules import smaller
from workbench.script import relax as R
from workbench.symbolic import product


def _pool(kind: str, x: Expr, window: SlidingWindow, **flags: Any) -> Expr:
    taps = [slide.taps for slide in window.axes]
    _require_pixels(x)
    pooled = window.operator(kind + "_pool{}d")(x, taps, **window.attributes, **flags)
    for slide, size in zip(window.axes, dims_of(pooled)[2:], strict=True):
        if slide.stride > 1:  # where none fits, ONNX Runtime rounds up to one window, and ONNX down to none
            require_at_most(1, size, "the image holds a window")
    return pooled


def _require_pixels(x: Expr) -> None:
    batch, *others = dims_of(x)
    require_at_most(smaller(batch, 1), product(others), "the image is not empty")


@converts("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    storage_order: int = 0,
    context: Any,
    **sliding: Unpack[WindowAttributes],
) -> list[Expr]:
    lowest, _ = extremes(numpy_dtype(dtype_of(x)))
    image, window = SlidingWindow.over(x, kernel_shape, sliding).fitted(x, lowest)
    peaks = _pool("max", image, window, ceil_mode=bool(ceil_mode))
    if not context.is_used(1):
        return [peaks]
    coordinates = [
        at - size_tensor(window.share_before(extended - size))
        for at, size, extended in zip(
            window.coordinates(dims_of(peaks)[2:]), dims_of(x)[2:], dims_of(image)[2:], strict=True
        )
    ]
    return [peaks, _places_of(peaks, x, coordinates, is_column_major=bool(storage_order))]


def _places_of(peaks: Expr, x: Expr, coordinates: Sequence[Expr], *, is_column_major: bool) -> Expr:
    """For each window, the index in all of `x` of its first tap that has the peak."""
    batch, channels, *sizes = dims_of(x)
    index, is_inside = flat_index(coordinates, sizes)
    planes, area, stops = batch * channels, product(sizes), dims_of(index)[1]
    values = R.take(reshaped(x, [planes, area]), index, 1)
    is_peak = R.logical_or(R.equal(values, reshaped(peaks, [planes, 1, stops])), R.not_equal(values, values))
    tap = R.argmax(R.logical_and(is_peak, is_inside).astype("int32"), 1)
    index = flat_index(coordinates[::-1], sizes[::-1])[0] if is_column_major else index
    found = R.take(R.flatten(index), tap * size_tensor(stops) + positions(stops), 0)
    return reshaped(found + positions(planes, 0, 2) * size_tensor(area), dims_of(peaks))


@converts("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    sizes: Dims | None = None,
    *,
    kernel_shape: list[int],
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    require_shape(indices, dims_of(x), "each element has an index")
    if sizes is None:
        axes = zip(SlidingWindow.of(kernel_shape, sliding).axes, dims_of(x)[2:], strict=True)
        sizes = [
            *dims_of(x)[:2],
            *((n - 1) * each.stride + each.span - each.before - each.after for each, n in axes),
        ]
    zeros = R.zeros(shape_of([product(sizes)]), dtype_of(x))
    return reshaped(R.scatter_elements(zeros, R.flatten(indices), R.flatten(x)), sizes)


@converts("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    if ceil_mode and count_include_pad and max(sliding.get("dilations") or [1]) > 1:
        # ONNX's tests count what overhangs as padding here, and ONNX Runtime does not.
        raise UnsupportedError(
            "`ceil_mode`, `count_include_pad` and `dilations` together have no agreed meaning"
        )
    flags = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
    window = SlidingWindow.over(x, kernel_shape, sliding)
    padded, fitted = window.fitted(x)
    means = _pool("avg", padded, fitted, **flags)
    if padded is x or count_include_pad:
        return means
    # Padding that went into the data was counted, so divide by the share of each window that is not padding.
    ones = R.ones(shape_of([1, 1, *dims_of(x)[2:]]), dtype_of(x))
    return means / _pool("avg", window.fitted(ones)[0], fitted, **flags)


def _norm(x: Expr, p: int, total: Callable[[Expr], Expr]) -> Expr:
    real = as_real(x)
    return in_dtype(R.power(total(R.power(R.abs(real), scalar(p, real))), scalar(1 / p, real)), dtype_of(x))


@converts("LpPool")
def lp_pool(
    x: Tensor, *, kernel_shape: list[int], ceil_mode: int = 0, p: int = 2, **sliding: Unpack[WindowAttributes]
) -> Expr:
    x, window = SlidingWindow.over(x, kernel_shape, sliding).fitted(x)
    if ceil_mode:  # as padding, so that every window has as many elements
        window = replace(window, axes=list(map(overhanging, window.axes)))

    def total(powers: Expr) -> Expr:
        return _pool("avg", powers, window, count_include_pad=True) * scalar(math.prod(kernel_shape), powers)

    return _norm(x, p, total)


def _spatial_axes(x: Expr) -> list[int]:
    _require_pixels(x)
    return list(range(2, len(dims_of(x))))


declare_unary("GlobalAveragePool", lambda x: R.mean(x, _spatial_axes(x), True))
declare_unary("GlobalMaxPool", lambda x: R.max(x, _spatial_axes(x), True))


@converts("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Expr:
    return _norm(x, p, lambda powers: R.sum(powers, _spatial_axes(x), True))
