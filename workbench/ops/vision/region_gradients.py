"""The gradients of pooling over regions. They are operators because the data decides how long they loop."""

import itertools
from typing import Annotated, Any

import numpy as np

from workbench.ir import StructInfo, TupleStructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.flops import opaque
from workbench.ops.grad import gradient_type
from workbench.ops.nn.layouts import read_layout
from workbench.ops.numerics import as_real, iterated, positions
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Flag, Float, Int, Tensor, one_of
from workbench.ops.rules import like_input
from workbench.ops.vision.regions import (
    PooledSize,
    Samples,
    bilinear,
    bin_peaks,
    in_bins,
    is_near_image,
    neighbours,
    pixels_in_bins,
    region_domains,
    region_result,
)


def _pool_result(
    output_grad: TensorArg, data: TensorArg, rois: TensorArg, *, pooled_size: PooledSize, layout: str
) -> StructInfo:
    return gradient_type(data, output_grad, region_result(data, rois, pooled_size=pooled_size, layout=layout))


def _align_result(*operands: TensorArg, pooled_size: PooledSize, layout: str) -> StructInfo:
    of_data = _pool_result(*operands, pooled_size=pooled_size, layout=layout)
    return TupleStructInfo([of_data, like_input(operands[2])])


def _pool_factors(*_: TensorArg) -> Factors:
    image = [None, "C", None, None]
    return Factors([["region", *image[1:]], image, ["region", None]], [image], reduction="sum")


@operator("grad.roi_align_backward", infer=_align_result, flops=opaque)
def roi_align_backward(
    xp: Backend,
    output_grad: Tensor,
    data: Tensor,
    rois: Tensor,
    pooled_size: PooledSize,
    spatial_scale: Float,
    sample_ratio: Int = -1,
    aligned: Flag = False,
    layout: Annotated[str, one_of("NCHW", "NHWC")] = "NCHW",
    mode: Annotated[str, one_of("avg", "max")] = "avg",
) -> tuple[Array, Array]:
    """The gradients of `R.vision.roi_align` by its data and its regions. The first of equal samples wins."""
    order = read_layout(layout, "NCHW")
    samples = Samples(xp, order.unpack(data), rois, pooled_size, spatial_scale, sample_ratio, aligned)
    of_pixels, of_first, of_bins = _through_samples(xp, samples, as_real(order.unpack(output_grad)), mode)
    of_last = of_bins / xp.asarray(pooled_size, of_bins.dtype)
    if not aligned:
        of_last = of_last * xp.heaviside(samples.last - samples.first - 1, 0.5)
    of_corners = [(of_first - of_last)[:, ::-1] * spatial_scale, of_last[:, ::-1] * spatial_scale]
    of_rois = xp.concatenate([xp.zeros_like(of_last[:, :1]), *of_corners], axis=1)
    return order.pack(xp, of_pixels.astype(data.dtype)), of_rois.astype(rois.dtype)


def _through_samples(xp: Backend, samples: Samples, grad: Array, mode: str) -> tuple[Array, Array, Array]:
    """The gradients of the pixels, and of each region's first corner and size of a bin, as (y, x)."""
    pixels, images = samples.pixels, samples.images
    gradients = (
        xp.zeros_like(pixels),
        xp.zeros(samples.bins.shape, grad.dtype),
        xp.zeros(samples.bins.shape, grad.dtype),
    )
    if not grad.size:
        return gradients
    winners = _first_greatest(xp, samples, grad.shape) if mode == "max" else None
    channels = positions(xp, grad.shape, 1)

    def step(index: Any, totals: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        of_pixels, of_first, of_bins = totals
        y, x, exists = samples.at(index)
        share = (
            grad / xp.maximum(samples.in_each_bin, 1)
            if winners is None
            else xp.where(winners == index, grad, 0)
        )
        share = xp.where(exists & is_near_image(pixels, y, x), share, 0)
        of_y = of_x = xp.zeros_like(grad)
        for (row, down, down_slope), (column, across, across_slope) in itertools.product(
            _sloped_neighbours(xp, y, pixels.shape[2]), _sloped_neighbours(xp, x, pixels.shape[3])
        ):
            place = [images[:, None, None, None], channels, row[:, None, :, None], column[:, None, None, :]]
            of_pixels = xp.scatter(
                of_pixels, place, (share * in_bins(down, across)).astype(grad.dtype), "add"
            )
            weighted = share * pixels_in_bins(pixels, images, row, column)
            of_y, of_x = (
                of_y + weighted * in_bins(down_slope, across),
                of_x + weighted * in_bins(down, across_slope),
            )
        of_places = xp.sum(of_y, (1, 3)), xp.sum(of_x, (1, 2))
        depths = samples.in_units_of_bins(index)
        of_first += xp.stack([xp.sum(each, 1) for each in of_places], 1).astype(grad.dtype)
        of_bins += xp.stack(
            [xp.sum(each * depth, 1) for each, depth in zip(of_places, depths, strict=True)], 1
        ).astype(grad.dtype)
        return of_pixels, of_first, of_bins

    return iterated(xp, samples.count, step, gradients)


def _sloped_neighbours(xp: Backend, position: Array, size: int) -> list[tuple[Array, Array, Array]]:
    """`neighbours`, each with the derivative of its weight by the position."""
    slope = xp.heaviside(position, 0.5) * xp.heaviside(size - 1 - position, 0.5)
    return [
        (*pixel, sign * slope) for pixel, sign in zip(neighbours(xp, position, size), (-1, 1), strict=True)
    ]


def _first_greatest(xp: Backend, samples: Samples, shape: tuple[int, ...]) -> Array:
    """The index of the sample that gives each bin its maximum."""

    def step(index: Any, found: tuple[Array, Array]) -> tuple[Array, Array]:
        y, x, exists = samples.at(index)
        (peaks, winners), values = found, bilinear(xp, samples.pixels, samples.images, y, x)
        wins = exists & (values > peaks)
        return xp.where(wins, values, peaks), xp.where(wins, xp.asarray(index, np.int32), winners)

    start = xp.full(shape, -np.inf, samples.pixels.dtype), xp.full(shape, -1, np.int32)
    return iterated(xp, samples.count, step, start)[1]


@operator("grad.roi_pool_backward", infer=_pool_result, factors=_pool_factors, flops=opaque)
def roi_pool_backward(
    xp: Backend,
    output_grad: Tensor,
    data: Tensor,
    rois: Tensor,
    pooled_size: PooledSize,
    spatial_scale: Float,
    layout: Annotated[str, one_of("NCHW")] = "NCHW",
) -> Array:
    """The gradient of `R.vision.roi_pool` by its data. The first of equal pixels wins."""
    _, places = bin_peaks(xp, data, rois, pooled_size, spatial_scale)
    grad = xp.where(places >= 0, as_real(output_grad), 0)
    total = xp.zeros(data.shape, grad.dtype)
    if grad.size:
        images = as_real(rois)[:, 0, None, None, None].astype(np.int32)
        place = [images, positions(xp, grad.shape, 1), *xp.divmod(xp.maximum(places, 0), data.shape[3])]
        total = xp.scatter(total, place, grad, "add")
    return total.astype(data.dtype)


for _backward in (roi_align_backward, roi_pool_backward):
    _backward.takes_values_in(lambda _, *operands, layout: region_domains(*operands, layout=layout))
    _backward.not_differentiable("pooling over regions has only its first derivative")
