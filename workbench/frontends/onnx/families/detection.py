"""Boxes and regions of interest."""

import math
from typing import Literal, NamedTuple, Self

from workbench.frontends.common.resampling import real
from workbench.frontends.common.shapes import conformed, positions, reshaped
from workbench.frontends.common.slicing import part, parts_of
from workbench.frontends.common.values import (
    as_real,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    size_tensor,
    sizes_in,
)
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim


@converts("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Expr:
    if center_point_box:
        centres, extents = parts_of(boxes, [2, 2], 2)
        halves = extents * scalar(0.5, boxes)
        boxes = R.concat([centres - halves, centres + halves], 2)
    most, overlap, least = (
        default if given is None else reshaped(given, [])
        for given, default in [
            (most, size_tensor(0)),
            (iou_threshold, real(0.0)),
            (score_threshold, real(-math.inf)),
        ]
    )
    # ONNX keeps a box whose overlap equals the threshold, and Relax does not. So it gets the next float up.
    overlap = R.memory.view(R.memory.view(overlap, dtype="int32") + R.const(1, "int32"), dtype="float32")
    found = R.vision.all_class_non_max_suppression(boxes, scores, most, overlap, least, "onnx")
    (count,) = sizes_in(found[1])
    return conformed(part(found[0], 0, 0, count), [count, 3], "a row names an image, a class and a box")


@converts("MaxRoiPool")
def max_roi_pool(x: Tensor, regions: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Expr:
    images, corners = parts_of(as_real(regions), [1, 4], 1)
    corners = corners * scalar(spatial_scale, corners)
    corners = R.sign(corners) * R.floor(R.abs(corners) + scalar(0.5, corners))  # Relax would round -0.5 up
    return in_dtype(
        R.vision.roi_pool(as_real(x), R.concat([images, corners], 1), pooled_shape, 1.0), dtype_of(x)
    )


@converts("RoiAlign")
def roi_align_unshifted(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Expr:
    return _aligned(
        x, regions, images, mode, (output_height, output_width), sampling_ratio, spatial_scale, False
    )


@converts("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Expr:
    shifts = coordinate_transformation_mode == "half_pixel"
    return _aligned(
        x, regions, images, mode, (output_height, output_width), sampling_ratio, spatial_scale, shifts
    )


def _aligned(
    x: Expr,
    regions: Expr,
    images: Expr,
    mode: str,
    bins: tuple[int, int],
    ratio: int,
    scale: float,
    shifts: bool,
) -> Expr:
    count, pixels, corners = dims_of(regions)[0], as_real(x), as_real(regions)
    corners = conformed(corners, [count, 4], "a region has two corners") * scalar(scale, corners)
    corners = corners - scalar(0.5, corners) if shifts else corners
    images = conformed(images, [count], "each region has an image")
    if mode == "avg":
        rows = R.concat([R.expand_dims(in_dtype(images, dtype_of(corners)), 1), corners], 1)
        return in_dtype(R.vision.roi_align(pixels, rows, bins, 1.0, ratio, shifts), dtype_of(x))
    left, top, right, bottom = parts_of(corners, [1] * 4, 1)
    batch, channels, height, width = dims_of(x)
    down = _Samples.along(top, bottom, height, bins[0], ratio, shifts)
    across = _Samples.along(left, right, width, bins[1], ratio, shifts)

    def pair(first: Expr, second: Expr) -> tuple[Expr, Expr]:
        """As (region, row of bins, its sample, column of bins, its sample, channel)."""
        return R.expand_dims(first, [3, 4, 5]), R.expand_dims(second, [1, 2, 5])

    # ONNX takes the greatest of the four terms of each interpolation, where Relax takes that of their sums.
    row, column = pair(down.pixels, across.pixels)
    index = (R.expand_dims(images, [1, 2, 3, 4, 5]) * size_tensor(height) + row) * size_tensor(width) + column
    table = reshaped(R.permute_dims(pixels, [0, 2, 3, 1]), [batch * height * width, channels])
    terms = R.take(table, R.squeeze(index, 5), 0) * R.multiply(*pair(down.weights, across.weights))
    exists = R.logical_and(*pair(down.exists, across.exists))
    peaks = R.max(R.where(exists, terms, scalar(-math.inf, terms)), [2, 4])
    peaks = R.where(R.max(exists, [2, 4]), peaks, scalar(0, peaks))
    return in_dtype(R.permute_dims(peaks, [0, 3, 1, 2]), dtype_of(x))


class _Samples(NamedTuple):
    """Along one axis, the pixels on either side of each sample, as (region, bin, sample and side)."""

    pixels: Expr
    weights: Expr
    exists: Expr
    """A small region has fewer samples than the largest."""

    @classmethod
    def along(cls, first: Expr, last: Expr, size: Dim, bins: int, ratio: int, shifts: bool) -> Self:
        dtype, zero, one = dtype_of(first), scalar(0, first), scalar(1, first)
        first, extent = R.expand_dims(first, 2), R.expand_dims(last - first, 2)
        step = (extent if shifts else R.maximum(extent, one)) / scalar(bins, first)
        counts = R.full_like(step, scalar(ratio, first)) if ratio > 0 else R.ceil(step)
        most = ratio if ratio > 0 else sizes_in(R.maximum(R.max(counts), one).astype("int64"))[0]
        sample = (positions(2 * most) // size_tensor(2)).astype(dtype)
        is_upper = R.equal(positions(2 * most) % size_tensor(2), size_tensor(1))
        starts = first + positions(bins, 0, 2).astype(dtype) * step
        at = starts + (sample + scalar(0.5, first)) * step / R.maximum(counts, one)
        end = size_tensor(size - 1).astype(dtype)
        is_near = R.logical_and(at >= -one, at <= end + one)
        at = R.minimum(R.maximum(at, zero), end)
        lower = R.floor(at)
        pixels = R.where(is_upper, R.minimum(lower + one, end), lower).astype("int64")
        weights = R.where(is_upper, at - lower, one - (at - lower))
        return cls(pixels, R.where(is_near, weights, zero), sample < counts)
