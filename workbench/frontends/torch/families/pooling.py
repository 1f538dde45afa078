"""Pooling, in a window that slides or that is sized to give the result's shape."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.frontends.common.shapes import along, permuted, positions
from workbench.frontends.common.values import dims_of, dtype_of, in_dtype, scalar, size_tensor
from workbench.frontends.common.windows import SlidingWindow
from workbench.frontends.torch.converters import Context, Result, converts
from workbench.frontends.torch.families.operands import (
    all_of,
    broadcast_to,
    in_opmath,
    per_axis,
    with_dims,
)
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.ops.nn.pooling import overhanging
from workbench.ops.nn.windows import Slide, slides
from workbench.script import relax as R
from workbench.symbolic import Dim, product

Ints = Sequence[int]


def _window(rank: int, taps: Ints, strides: Ints, pads: Ints, dilations: Ints) -> SlidingWindow:
    taps, strides, pads, dilations = (
        per_axis(each, rank) for each in (taps, strides or taps, pads, dilations)
    )
    return SlidingWindow(slides(taps, strides, dilations, [*pads, *pads]), "NOTSET")


def _taps(window: SlidingWindow) -> list[int]:
    return [slide.taps for slide in window.axes]


def _batched(x: Expr, rank: int) -> Expr:
    """PyTorch also pools a single image, with no axis for the batch."""
    return x if len(dims_of(x)) == rank + 2 else R.expand_dims(x, 0)


def _pool(kind: str, x: Expr, window: SlidingWindow, **flags: bool) -> Expr:
    batched = _batched(x, len(window.axes))
    pooled = window.operator(kind + "_pool{}d")(batched, _taps(window), **window.attributes, **flags)
    return pooled if batched is x else R.squeeze(pooled, 0)


def _uncut(window: SlidingWindow, ceil_mode: bool) -> SlidingWindow:
    """With what overhangs the image as padding, so that every stop has as many taps."""
    return replace(window, axes=list(map(overhanging, window.axes))) if ceil_mode else window


def _sliding_reads(slide: Slide, size: Dim, stops: Dim) -> Expr:
    """The pixel of each stop and tap. A tap outside the image reads the nearest one that is inside."""
    step, last = size_tensor(slide.dilation), size_tensor(size - 1)
    at = positions(stops, 0, 2) * size_tensor(slide.stride) - size_tensor(slide.before)
    at = at + positions(slide.taps) * step
    return R.minimum(R.maximum(at, R.floor_mod(at, step)), last - R.floor_mod(last - at, step))


def _adaptive_bounds(size: Dim, stops: Dim) -> tuple[Expr, Expr]:
    """The first and the last pixel of each window, as columns."""
    at, pixels, count = positions(stops, 0, 2), size_tensor(size), size_tensor(stops)
    return R.floor_divide(at * pixels, count), R.floor_divide(at * pixels + size_tensor(size - 1), count)


def _adaptive_reads(size: Dim, stops: Dim) -> Expr:
    first, last = _adaptive_bounds(size, stops)
    return R.minimum(first + positions(size // stops + 2), last)


def _adaptive_shares(size: Dim, stops: Dim) -> Expr:
    """The weight that each window gives each pixel."""
    first, last = _adaptive_bounds(size, stops)
    is_inside = in_dtype(all_of(first <= positions(size), positions(size) <= last), "float64")
    return is_inside / R.sum(is_inside, 1, True)


def _mixed(x: Expr, matrices: Sequence[Expr]) -> Expr:
    """`x` with each of its last axes multiplied by a matrix."""
    rank, first_axis = len(dims_of(x)), len(dims_of(x)) - len(matrices)

    def formula(x: Expr) -> Expr:
        for matrix in matrices:
            x = permuted(x, [*range(first_axis), *range(first_axis + 1, rank), first_axis])
            x = R.matmul(x, in_dtype(matrix, dtype_of(x)))
        return x

    return in_opmath(formula, dtype_of(x), x)


def _greatest(x: Expr, reads: Sequence[Expr]) -> list[Expr]:
    """The maximum of each window and its position in the image: the first of equals, or the last NaN."""
    dims, first_axis = dims_of(x), len(dims_of(x)) - len(reads)
    where = broadcast_to(with_dims(positions(product(dims[first_axis:])), dims[first_axis:]), dims)
    for axis, pixels in reversed(list(enumerate(reads, first_axis))):
        x, where = R.take(x, pixels, axis), R.take(where, pixels, axis)
        best, taps = R.argmax(x, axis + 1, True), along(positions(dims_of(pixels)[1]), x, axis + 1)
        last_nan = R.max(R.where(R.not_equal(x, x), taps, scalar(-1, taps)), axis + 1, True)
        best = R.maximum(best, last_nan)
        x, where = (R.squeeze(R.gather_elements(each, best, axis + 1), axis + 1) for each in (x, where))
    return [x, where]


def _declare(rank: int) -> None:
    @converts(f"max_pool{rank}d")
    def max_pool(x: Expr, taps: Ints, strides: Ints, pads: Ints, dilations: Ints, ceil_mode: bool) -> Expr:
        return _pool("max", x, _window(rank, taps, strides, pads, dilations), ceil_mode=ceil_mode)

    @converts(f"max_pool{rank}d_with_indices")
    def max_pool_with_indices(
        x: Expr, taps: Ints, strides: Ints, pads: Ints, dilations: Ints, ceil_mode: bool, *, context: Context
    ) -> list[Expr]:
        if 1 not in context.used:
            return [max_pool(x, taps, strides, pads, dilations, ceil_mode)]
        axes, stops = _window(rank, taps, strides, pads, dilations).axes, context.result(0).dims[-rank:]
        return _greatest(x, list(map(_sliding_reads, axes, dims_of(x)[-rank:], stops)))

    @converts(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Expr, _: object, *, out: Result) -> list[Expr]:
        return _greatest(x, list(map(_adaptive_reads, dims_of(x)[-rank:], out.dims[-rank:])))

    @converts(f"avg_pool{rank}d")
    def average_pool(
        x: Expr,
        taps: Ints,
        strides: Ints,
        pads: Ints,
        ceil_mode: bool,
        counts_pads: bool,
        divisor: int | None = None,
    ) -> Expr:
        window = _window(rank, taps, strides, pads, [1])
        if divisor is None:
            return _pool("avg", x, window, ceil_mode=ceil_mode, count_include_pad=counts_pads)
        means = _pool("avg", in_dtype(x, "float64"), _uncut(window, ceil_mode), count_include_pad=True)
        totals = means * scalar(math.prod(_taps(window)), means)
        totals = totals if is_float(dtype_of(x)) else R.round(totals)
        return in_dtype(totals / scalar(divisor, totals), dtype_of(x))

    @converts("adaptive_avg_pool1d" if rank == 1 else f"_adaptive_avg_pool{rank}d")
    def adaptive_average_pool(x: Expr, sizes: Sequence[Dim], *, out: Result) -> Expr:
        if all(isinstance(size, int) for size in sizes):
            return with_dims(getattr(R.nn, f"adaptive_avg_pool{rank}d")(_batched(x, rank), sizes), out.dims)
        shares = map(_adaptive_shares, dims_of(x)[-rank:], sizes)
        return _mixed(x, [R.permute_dims(each) for each in shares])


for _rank in (1, 2, 3):
    _declare(_rank)


@converts("_adaptive_avg_pool2d_backward")
def adaptive_average_pool_gradient(grad: Expr, x: Expr) -> Expr:
    return _mixed(grad, list(map(_adaptive_shares, dims_of(x)[-2:], dims_of(grad)[-2:])))


@converts("avg_pool2d_backward")
def average_pool_gradient(
    grad: Expr,
    x: Expr,
    taps: Ints,
    strides: Ints,
    pads: Ints,
    ceil_mode: bool,
    counts_pads: bool,
    divisor: int | None,
) -> Expr:
    window = _window(2, taps, strides, pads, [1])
    if divisor is not None:
        grad = grad * scalar(math.prod(_taps(window)) / divisor, grad)
        window, ceil_mode, counts_pads = _uncut(window, ceil_mode), False, True
    attributes: dict[str, Any] = {
        **window.attributes,
        "ceil_mode": ceil_mode,
        "count_include_pad": counts_pads,
    }
    spread = R.grad.avg_pool2d_backward(_batched(grad, 2), _batched(x, 2), _taps(window), **attributes)
    return with_dims(spread, dims_of(x))


@converts("max_pool2d_with_indices_backward")
def max_pool_gradient(grad: Expr, x: Expr, *rest: Any) -> Expr:
    """Of the other arguments it needs only the last, which says where each maximum was."""
    zeros, where, grad = (
        with_dims(each, [*dims_of(each)[:-2], product(dims_of(each)[-2:])])
        for each in (R.zeros_like(x), rest[-1], grad)
    )
    return with_dims(R.scatter_elements(zeros, where, grad, -1, "add"), dims_of(x))
