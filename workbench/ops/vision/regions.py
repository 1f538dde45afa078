"""Pooling over regions of interest.

A region is a row `[image, left, top, right, bottom]`. It is divided into a grid of bins, and each bin gives
one element for each channel. The data decides how large a bin is, so the operators loop over the positions in
the largest, and each step visits that position in every bin.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import Domain
from workbench.ops.factors import Factors
from workbench.ops.flops import opaque
from workbench.ops.gradients import Gradients, R, fields_of
from workbench.ops.nn.layouts import read_layout
from workbench.ops.nn.windows import per_axis
from workbench.ops.numerics import as_real, constant, iterated, require_floats
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Flag, Float, Int, Ints, Tensor, one_of
from workbench.ops.rules import if_listed

PooledSize: TypeAlias = Annotated[Ints, per_axis(2)]

_FARTHEST = 2.0**24
"""Beyond this coordinate, float32 cannot tell neighbouring pixels apart."""


def region_result(data: TensorArg, rois: TensorArg, *, pooled_size: Sequence[int], layout: str) -> StructInfo:
    order = read_layout(layout, "NCHW")
    _, channels, _, _ = order.sizes(data)
    count, columns = rois.of_rank(2)
    if isinstance(columns, int) and columns != 5:
        raise WorkbenchError(
            f"a row of {rois.name} is [image, left, top, right, bottom], not {columns} numbers"
        )
    return tensor(if_listed(order.stored_sizes([count, channels, *pooled_size]), data, rois), data.dtype)


def _factors(*_: TensorArg, layout: str) -> Factors:
    order = read_layout(layout, "NCHW")
    return Factors([order.labels({"C": "C"}), ["region", None]], [order.labels({"N": "region", "C": "C"})])


def region_domains(data: TensorArg, _: TensorArg, *, layout: str) -> dict[str, Domain]:
    """One range serves every column, and a fraction of an image's number is dropped."""
    return {"rois": Domain(0, read_layout(layout, "NCHW").sizes(data)[0] - 0.5)}


def _regions(xp: Backend, data: Array, rois: Array, scale: float) -> tuple[Array, Array, Array]:
    """The image of each region, and its first and last corner as (y, x) in pixels of `data`."""
    require_floats(data, rois)
    if len(rois) and 0 in (data.shape[0], *data.shape[2:]):
        raise WorkbenchError("there are regions, but no pixels for them to lie in")
    rois = as_real(rois)
    corners = rois[:, 1:] * constant(xp, scale, rois.dtype)
    is_near, has_image = xp.abs(corners) < _FARTHEST, (rois[:, 0] > -1) & (rois[:, 0] < len(data))
    xp.require(is_near, "the corners of a region must be finite, and below 2**24")
    xp.require(has_image, f"the first column of a region must name one of the {len(data)} images")
    corners, images = xp.where(is_near, corners, 0), xp.where(has_image, rois[:, 0], 0).astype(np.int32)
    return images, corners[:, 1::-1], corners[:, :1:-1]


def pixels_in_bins(data: Array, images: Array, rows: Array, columns: Array) -> Array:
    """For [region, bin] rows and columns, the pixels as [region, channel, row of bins, column of bins]."""
    return data[images[:, None, None], :, rows[:, :, None], columns[:, None, :]].transpose(0, 3, 1, 2)


def in_bins(rows: Array, columns: Array) -> Array:
    """The product of a [region, bin] value for each axis, which broadcasts against `pixels_in_bins`."""
    return rows[:, None, :, None] * columns[:, None, None, :]


def neighbours(xp: Backend, position: Array, size: int) -> list[tuple[Array, Array]]:
    """The two pixels around each position on an axis, with their weights."""
    position = xp.clip(position, 0, size - 1)
    lower = xp.floor(position)
    index, fraction = lower.astype(np.int32), position - lower
    return [(index, 1 - fraction), (xp.minimum(index + 1, size - 1), fraction)]


def is_near_image(data: Array, y: Array, x: Array) -> Array:
    return in_bins((y >= -1) & (y <= data.shape[2]), (x >= -1) & (x <= data.shape[3]))


def bilinear(xp: Backend, data: Array, images: Array, y: Array, x: Array) -> Array:
    """The image between its pixels. It is zero from one pixel beyond its edge."""
    height, width = data.shape[2:]
    value = sum(
        pixels_in_bins(data, images, row, column) * in_bins(row_weight, column_weight).astype(data.dtype)
        for row, row_weight in neighbours(xp, y, height)
        for column, column_weight in neighbours(xp, x, width)
    )
    return xp.where(is_near_image(data, y, x), value, 0)


class Samples:
    """Where `roi_align` reads. Sample `index` is the same one of every bin, for `index` below `count`."""

    def __init__(
        self,
        xp: Backend,
        data: Array,
        rois: Array,
        pooled_size: Sequence[int],
        scale: float,
        ratio: int,
        aligned: bool,
    ) -> None:
        self.xp, self.pixels, self.pooled_size = xp, as_real(data), pooled_size
        self.images, self.first, self.last = _regions(xp, data, rois, scale)
        extents = self.last - self.first if aligned else xp.maximum(self.last - self.first, 1)
        self.bins = bins = xp.exact_divide(extents, xp.asarray(pooled_size, extents.dtype))
        if ratio > 0:
            self.grid, down, self.across = xp.full(bins.shape, ratio, bins.dtype), ratio, ratio
        else:
            most = 64 + 4 * max(data.shape[2:])
            xp.require(bins <= most, "a region is far larger than its image. Is spatial_scale right?")
            self.grid = xp.clip(xp.ceil(bins), 0, most)
            down, self.across = xp.max(self.grid, axis=0, initial=0).astype(np.int32)
        self.count = down * self.across
        self.in_each_bin = (self.grid[:, 0] * self.grid[:, 1])[:, None, None, None].astype(self.pixels.dtype)

    def at(self, index: Any) -> tuple[Array, Array, Array]:
        """The y and the x of a sample in each bin, and whether the bin has that sample."""
        (y, has_row), (x, has_column) = (
            self._along(0, index // self.across),
            self._along(1, index % self.across),
        )
        return y, x, in_bins(has_row, has_column)

    def in_units_of_bins(self, index: Any) -> list[Array]:
        """How far a sample is from its region's first corner, down and across."""
        xp, samples = self.xp, (index // self.across, index % self.across)
        return [
            xp.arange(count) + (sample + 0.5) / xp.maximum(self.grid[:, axis, None], 1)
            for axis, (count, sample) in enumerate(zip(self.pooled_size, samples, strict=True))
        ]

    def _along(self, axis: int, sample: Any) -> tuple[Array, Array]:
        xp, size, count = self.xp, self.bins[:, axis, None], self.grid[:, axis, None]
        starts = self.first[:, axis, None] + xp.arange(self.pooled_size[axis], dtype=size.dtype) * size
        offset = xp.exact_divide((xp.asarray(sample, size.dtype) + 0.5) * size, xp.maximum(count, 1))
        return starts + offset, sample < count

    def pooled(self, mode: str) -> Array:
        xp, pixels = self.xp, self.pixels

        def step(index: Any, pooled: Array) -> Array:
            y, x, exists = self.at(index)
            combine = xp.add if mode == "avg" else xp.maximum
            return xp.where(exists, combine(pooled, bilinear(xp, pixels, self.images, y, x)), pooled)

        start = 0 if mode == "avg" else -math.inf
        pooled = xp.full((len(self.images), pixels.shape[1], *self.pooled_size), start, pixels.dtype)
        if pooled.size:
            pooled = iterated(xp, self.count, step, pooled)
        if mode == "avg":
            pooled = pooled / xp.maximum(self.in_each_bin, 1)
        return xp.where(self.in_each_bin > 0, pooled, 0)


@operator("vision.roi_align", infer=region_result, factors=_factors, flops=opaque)
def roi_align(
    xp: Backend,
    data: Tensor,
    rois: Tensor,
    pooled_size: PooledSize,
    spatial_scale: Float,
    sample_ratio: Int = -1,
    aligned: Flag = False,
    layout: Annotated[str, one_of("NCHW", "NHWC")] = "NCHW",
    mode: Annotated[str, one_of("avg", "max")] = "avg",
) -> Array:
    """The mean or the maximum of bilinear samples in each bin of each region.

    A bin has `sample_ratio` samples along each axis, or about one a pixel if that is not positive. Unless it
    is `aligned`, a region is at least one pixel wide. As in TVM, `aligned` does not shift it by half a pixel.
    """
    order = read_layout(layout, "NCHW")
    samples = Samples(xp, order.unpack(data), rois, pooled_size, spatial_scale, sample_ratio, aligned)
    return order.pack(xp, samples.pooled(mode).astype(data.dtype))


def bin_peaks(
    xp: Backend, data: Array, rois: Array, pooled_size: Sequence[int], scale: float
) -> tuple[Array, Array]:
    """The largest pixel of each bin, and where in its image it first occurs. An empty bin gives 0 and -1."""
    images, first, last = _regions(xp, data, rois, scale)
    pixels, first, last = as_real(data), xp.floor(first + 0.5), xp.floor(last + 0.5)
    bins = xp.exact_divide(xp.maximum(last - first + 1, 1), xp.asarray(pooled_size, first.dtype))

    def bounds(axis: int) -> tuple[Array, Array]:
        """The first pixel of each bin, and how many it has."""
        edges = xp.arange(pooled_size[axis] + 1, dtype=bins.dtype) * bins[:, axis, None]
        start, end = (
            xp.clip(edge + first[:, axis, None], 0, data.shape[2 + axis]).astype(np.int32)
            for edge in (xp.floor(edges[:, :-1]), xp.ceil(edges[:, 1:]))
        )
        return start, end - start

    (top, height), (left, width) = bounds(0), bounds(1)
    across = xp.max(width, initial=0)

    def step(index: Any, found: tuple[Array, Array]) -> tuple[Array, Array]:
        # A smaller bin repeats its last pixel.
        rows = xp.maximum(top + xp.minimum(index // across, height - 1), 0)
        columns = xp.maximum(left + xp.minimum(index % across, width - 1), 0)
        (peaks, places), values = found, pixels_in_bins(pixels, images, rows, columns)
        here = (rows[:, None, :, None] * data.shape[3] + columns[:, None, None, :]).astype(np.int32)
        return xp.maximum(peaks, values), xp.where(values > peaks, here, places)

    shape = len(rois), data.shape[1], *pooled_size
    peaks, places = xp.full(shape, -math.inf, pixels.dtype), xp.full(shape, -1, np.int32)
    if peaks.size:
        peaks, places = iterated(xp, xp.max(height) * across, step, (peaks, places))
    is_filled = in_bins(height > 0, width > 0)
    return xp.where(is_filled, peaks, 0), xp.where(is_filled, places, -1)


@operator("vision.roi_pool", infer=region_result, factors=_factors, flops=opaque)
def roi_pool(
    xp: Backend,
    data: Tensor,
    rois: Tensor,
    pooled_size: PooledSize,
    spatial_scale: Float,
    layout: Annotated[str, one_of("NCHW")] = "NCHW",
) -> Array:
    """The largest pixel in each bin of each region, or zero for a bin that lies outside the image."""
    peaks, _ = bin_peaks(xp, data, rois, pooled_size, spatial_scale)
    return peaks.astype(data.dtype)


roi_align.takes_values_in(region_domains)
roi_pool.takes_values_in(region_domains)


@roi_align.differentiated_by
def _roi_align_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [*fields_of(R.grad.roi_align_backward(result_grad, *call.args, **call.attrs))]


@roi_pool.differentiated_by
def _roi_pool_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The corners of a region are rounded, so they have none."""
    return [R.grad.roi_pool_backward(result_grad, *call.args, **call.attrs), None]
