"""Maximum, average and adaptive pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops import te
from workbench.ops.loop_nests.common import Formula, Index, loop_nest, rounded, size_as, wide
from workbench.ops.loop_nests.windows import Arranged, framed, is_blocked, tap_axes, tapped
from workbench.ops.nn.windows import SPATIAL_AXES, Slide, slides
from workbench.ops.numerics import limits
from workbench.ops.rules import ceil_div
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, at_most, exact_quotient, literal, maximum, minimum


def _taps_within(slide: Slide, stop: Dim, first: Dim, end: Dim) -> Dim:
    """How many of the window's taps fall in `range(first, end)`."""
    start = stop * slide.stride - slide.before
    skipped, reached = (ceil_div(bound - start, slide.dilation) for bound in (first, end))
    return maximum(minimum(reached, slide.taps) - maximum(skipped, 0), 0)


def _always_meets_data(slide: Slide, size: Dim, overhang: int) -> bool:
    if not (slide.before or slide.after):
        return True
    has_data = at_most(1, size) or slide.before + slide.after + overhang < slide.span
    return bool(has_data and slide.dilation == 1 and max(slide.before, slide.after) < slide.span)


def _averaged(total: Arranged, count: Formula, out: Tensor) -> Tensor:
    """An integer sum wraps in its own dtype, but the count may not fit there."""
    dtype = total.tensor.dtype if is_float(out.dtype) or out.dtype == "uint64" else "int64"

    def element(at: Index) -> PrimExpr:
        return (total[at].astype(dtype) / size_as(maximum(count(at), 1), dtype)).astype(out.dtype)

    return total.compute("pool_avg", element).tensor


def _declare(kind: str, reducer: te.Reducer) -> None:
    @loop_nest(*(f"nn.{kind}_pool{rank}d" for rank in SPATIAL_AXES))
    def rule(
        data: Tensor,
        *,
        pool_size: Sequence[int],
        strides: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        ceil_mode: bool,
        count_include_pad: bool,
        layout: str,
        out_layout: str,
        out: Tensor,
    ) -> Tensor | None:
        if is_blocked(layout, out_layout):
            return None
        x, result = Arranged.of(data, layout), Arranged.of(out, out_layout)
        window, taps = slides(pool_size, strides, dilation, padding), tap_axes(pool_size)
        axes = [
            (slide, size, (slide.stride - 1) * ceil_mode)
            for slide, size in zip(window, x.shape[2:], strict=True)
        ]
        neutral = reducer.identity(wide(literal(0, data.dtype)).dtype)
        sizes = [slide.before + size + slide.after + overhang for slide, size, overhang in axes]
        padded = framed(x, sizes, [slide.before for slide in window], neutral)

        def count(at: Index, with_padding: bool) -> Dim:
            """What `ceil_mode` adds is never padding."""
            counts: list[Any] = []
            for stop, (slide, size, overhang) in zip(at[2:], axes, strict=True):
                is_full = not overhang and (with_padding or not (slide.before or slide.after))
                span = (-slide.before, size + slide.after) if with_padding else (0, size)
                counts.append(slide.taps if is_full else _taps_within(slide, stop, *span))
            return math.prod(counts)

        def fold(at: Index) -> PrimExpr:
            init = neutral
            if reducer is te.max and not all(_always_meets_data(*axis) for axis in axes):
                # A window that lies wholly in the padding gives the lowest finite value.
                lowest = literal(np.asarray(limits(numpy_dtype(data.dtype))[0]), neutral.dtype)
                init = te.if_then_else(count(at, False) == 0, lowest, neutral)
            return reducer(wide(padded[[*at[:2], *tapped(at[2:], taps, window)]]), taps, init=init)

        if reducer is te.max:
            return rounded(result.compute("pool_max", fold).tensor, out)
        return _averaged(result.compute("pool_sum", fold), lambda at: count(at, count_include_pad), out)


_declare("max", te.max)
_declare("avg", te.sum)


def _bin(i: Dim, size: Dim, bins: int) -> tuple[Dim, Dim]:
    """The start and the length of one of `bins` stretches that cover an axis, overlapping if they must."""
    if (length := exact_quotient(size, bins)) is not None:
        return i * length, length
    start = i * size // bins
    return start, ceil_div((i + 1) * size, bins) - start


@loop_nest(*(f"nn.adaptive_avg_pool{rank}d" for rank in SPATIAL_AXES))
def _adaptive_avg_pool(
    data: Tensor, *, output_size: Sequence[int] | None, layout: str, out_layout: str, out: Tensor
) -> Tensor | None:
    if is_blocked(layout, out_layout):
        return None
    x, result = Arranged.of(data, layout), Arranged.of(out, out_layout)
    if output_size is None:
        return result.compute("adaptive_pool_avg", x.__getitem__).tensor
    sizes = x.shape[2:]
    is_uneven = [exact_quotient(*axis) is None for axis in zip(sizes, output_size, strict=True)]
    taps = tap_axes(
        [
            ceil_div(size, bins) + extra
            for size, bins, extra in zip(sizes, output_size, map(int, is_uneven), strict=True)
        ]
    )

    def total(at: Index) -> PrimExpr:
        starts, lengths = zip(*map(_bin, at[2:], sizes, output_size), strict=True)
        inside = [
            tap < length for tap, length, uneven in zip(taps, lengths, is_uneven, strict=True) if uneven
        ]
        value = x[[*at[:2], *(start + tap for start, tap in zip(starts, taps, strict=True))]]
        return te.sum(wide(value), taps, where=te.all(*inside) if inside else None)

    def count(at: Index) -> Any:
        return math.prod(length for _, length in map(_bin, at[2:], sizes, output_size))

    return _averaged(result.compute("adaptive_pool_sum", total), count, out)
