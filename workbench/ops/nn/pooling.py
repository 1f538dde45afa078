"""Maximum and average pooling, in one, two and three dimensions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial, reduce
from typing import Annotated, Any

import numpy as np

from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.gradients import Gradients, R, cropped, dims_of, reshape_like, reshaped, zeros_of
from workbench.ops.nn.layouts import (
    Arranged,
    DataLayout,
    layout_of,
    out_layout_follows,
    read_layout,
    unblocked,
)
from workbench.ops.nn.windows import (
    SPATIAL_AXES,
    Slide,
    padded_nest,
    per_axis,
    per_side,
    require_room,
    slides,
    tap_axes,
    tap_positions,
    tap_views,
)
from workbench.ops.numerics import countable, from_zero, holds_floats, limits, quotient, room_for, widened
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, Flag, Ints, Tensor, or_none
from workbench.ops.rules import ceil_div, if_listed
from workbench.ops.te.nests import Formula, Index, rounded, wide
from workbench.symbolic import Dim, PrimExpr, at_most, literal, maximum, minimum, product, simplify

_STILL = Slide(taps=1, stride=1, dilation=1, before=0, after=0)
"""The window along an axis that is not pooled."""


def _fold(xp: Backend, x: Array, window: Sequence[Slide], operation: str, identity: Any) -> Array:
    """Reduce each window by "add" or "max". The operation's `identity` also fills the padding."""
    if xp.lax is None:
        return reduce({"add": xp.add, "max": xp.maximum}[operation], tap_views(xp, x, window, identity))
    every_axis = [_STILL] * 2 + list(window)

    def fold(terms: Array) -> Array:
        return xp.lax.reduce_window(
            terms,
            np.array(identity if terms.dtype == x.dtype else limits(terms.dtype)[0], terms.dtype),
            getattr(xp.lax, operation),
            window_dimensions=[slide.taps for slide in every_axis],
            window_strides=[slide.stride for slide in every_axis],
            padding=[(slide.before, slide.after) for slide in every_axis],
            window_dilation=[slide.dilation for slide in every_axis],
        )

    return xp.extreme_by(fold, x, "max") if operation == "max" else fold(x)


def overhanging(slide: Slide) -> Slide:
    """`slide` with the extra padding that makes rounding its stops down come to what `ceil_mode` asks.

    That is to round up, and then to drop the last stop if it starts beyond the data. Whether it does
    depends on the size, but the padding that has this effect does not, so symbolic sizes stay simple.
    """
    after = min(slide.after + slide.stride, max(slide.span, slide.after)) - 1
    return replace(slide, after=after)


def pool_layouts(layout: str, out_layout: str | None) -> tuple[DataLayout, DataLayout]:
    plain = "NC" + SPATIAL_AXES[sum(map(str.isupper, layout)) - 2]
    return read_layout(layout, plain), read_layout(out_layout or layout, plain)


def summable(x: Array) -> Array:
    return widened(countable(x))


def averaged(xp: Backend, total: Array, counts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """`total` over the number of elements in each window, which `counts` gives axis by axis."""
    count = np.maximum(math.prod(np.ix_(*counts)), 1)
    # An integer sum wraps in its own dtype, as in TVM, but the count may not fit there.
    wide = total.dtype if holds_floats(total) or dtype == np.uint64 else np.int64
    with room_for(xp, total):
        return quotient(xp, from_zero(xp, total).astype(wide), count.astype(wide)).astype(dtype)


def averaged_nest(total: Arranged, count: Formula, out: te.Tensor) -> te.Tensor:
    """`averaged`, in a loop nest."""
    dtype = total.tensor.dtype if is_float(out.dtype) or out.dtype == "uint64" else "int64"

    def element(at: Index) -> PrimExpr:
        return (total[at].astype(dtype) / kernel_scalar(maximum(count(at), 1), dtype)).astype(out.dtype)

    return total.compute("pool_avg", element).tensor


@dataclass(frozen=True, slots=True)
class Pooling:
    """The attributes of one call but its layouts. The methods take data in the plain order."""

    pool_size: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool
    count_include_pad: bool

    def maximum(self, xp: Backend, data: Array) -> Array:
        x, lowest = widened(data), limits(data.dtype)[0]
        peaks = _fold(xp, x, self.window, "max", -math.inf if holds_floats(x) else lowest)
        if holds_floats(x):
            # A window that lies wholly in the padding gives the lowest finite value, as in TVM.
            filled = math.prod(np.ix_(*self.counts(x, with_padding=False))) > 0
            if not np.all(filled):
                peaks = xp.where(filled, peaks, float(lowest))
        return peaks.astype(data.dtype)

    def average(self, xp: Backend, data: Array) -> Array:
        total = _fold(xp, summable(data), self.window, "add", 0)
        return averaged(xp, total, self.counts(data, with_padding=self.count_include_pad), data.dtype)

    @property
    def window(self) -> list[Slide]:
        window = slides(self.pool_size, self.strides, self.dilation, self.padding)
        return list(map(overhanging, window)) if self.ceil_mode else window

    def counts(self, x: Array, *, with_padding: bool) -> list[Array]:
        """For each axis, how many taps count at each stop. What `ceil_mode` adds is never padding."""
        counts = []
        for slide, after, size in zip(self.window, self.padding[x.ndim - 2 :], x.shape[2:], strict=True):
            first, end = (-slide.before, size + after) if with_padding else (0, size)
            positions = slide.positions(size)
            counts.append(np.sum((first <= positions) & (positions < end), axis=1))
        return counts


def pooled_result(data: TensorArg, *, layout: str, out_layout: str, **attributes: Any) -> StructInfo:
    source, target = pool_layouts(layout, out_layout)
    batch, channels, *sizes = source.sizes(data)
    stops = list(map(Slide.output_size, Pooling(**attributes).window, sizes))
    require_room(data, sizes, stops)
    return tensor(if_listed(target.stored_sizes([batch, channels, *stops]), data), data.dtype)


def pooling_factors(_: TensorArg, *, layout: str, out_layout: str) -> Factors:
    source, target = pool_layouts(layout, out_layout)
    factors = unblocked("NC", source, target)
    return Factors([source.labels(factors)], [target.labels(factors)])


def _flops(_: TensorArg, *, pool_size: Sequence[int], out: Shapes) -> Dim:
    """Every tap counts, also one that reads padding."""
    return product([*out[0], *pool_size])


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


def _nest(reducer: te.Reducer, data: te.Tensor, *, out: te.Tensor, **attributes: Any) -> te.Tensor | None:
    source, target = pool_layouts(attributes.pop("layout"), attributes.pop("out_layout"))
    if source.blocks or target.blocks:
        return None
    pool, x, result = Pooling(**attributes), Arranged(data, source), Arranged(out, target)
    window, taps = slides(pool.pool_size, pool.strides, pool.dilation, pool.padding), tap_axes(pool.pool_size)
    axes = [
        (slide, size, (slide.stride - 1) * pool.ceil_mode)
        for slide, size in zip(window, x.shape[2:], strict=True)
    ]
    neutral = reducer.identity(wide(literal(0, data.dtype)).dtype)
    sizes = [slide.before + size + slide.after + overhang for slide, size, overhang in axes]
    padded = padded_nest(x, sizes, [slide.before for slide in window], neutral)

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
        return reducer(wide(padded[[*at[:2], *tap_positions(at[2:], taps, window)]]), taps, init=init)

    if reducer is te.max:
        return rounded(result.compute("pool_max", fold).tensor, out)
    return averaged_nest(result.compute("pool_sum", fold), lambda at: count(at, pool.count_include_pad), out)


def pooled_gradient(
    call: Call, result_grad: Expr, stops: Sequence[Dim], of_plain: Callable[[Expr, Expr], Expr]
) -> Gradients:
    """Applies `of_plain(grad, data)` to tensors in the plain order, whatever the call's layouts."""
    (data,), (source, target) = call.args, pool_layouts(call.attrs.layout, call.attrs.out_layout)
    x = source.unpacked(data)
    grad = cropped(target.unpacked(result_grad), [*dims_of(x)[:2], *stops])  # a last block may be filled up
    return [source.packed_like(of_plain(grad, x), data)]


def _as_image(x: Expr, height: int) -> Expr:
    """`x` as an image of this axis. Those before it join the channels, and those after it make the width."""
    dims = dims_of(x)
    sizes = dims[0], product(dims[1:height]), dims[height], product(dims[height + 1 :])
    return reshaped(x, sizes)


def _gradient(name: str, call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The backward operators take images. A line is a narrow image, and a volume is pooled in two steps."""
    forward, backward = getattr(R.nn, f"{name}2d"), getattr(R.grad, f"{name}2d_backward")
    (data,), attrs = call.args, call.attrs
    # A mean's gradient takes only the shape of the data.
    needed = (lambda x: x) if name == "max_pool" else zeros_of
    if (rank := len(attrs.pool_size)) == 2:
        return [backward(result_grad, needed(data), **attrs)]
    window = slides(attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding)

    def over(down: Slide, across: Slide = _STILL) -> list[Any]:
        geometry = zip(astuple(down), astuple(across), strict=True)
        taps, strides, dilation, before, after = geometry
        return [taps, strides, before + after, dilation, attrs.ceil_mode, attrs.count_include_pad]

    def of_plain(grad: Expr, x: Expr) -> Expr:
        lines = x
        if rank == 3:
            planes = _as_image(x, 3)
            pooled = forward(planes, *over(*window[1:]))
            lines = reshaped(pooled, [*dims_of(x)[:3], *dims_of(pooled)[2:]])
        grad = backward(_as_image(grad, 2), needed(_as_image(lines, 2)), *over(window[0]))
        if rank == 3:
            grad = backward(reshape_like(grad, pooled), needed(planes), *over(*window[1:]))
        return reshape_like(grad, x)

    sizes = dims_of(pool_layouts(attrs.layout, None)[0].unpacked(data))[2:]
    stops = map(Slide.output_size, map(overhanging, window) if attrs.ceil_mode else window, sizes)
    return pooled_gradient(call, result_grad, [*map(simplify, stops)], of_plain)


pooling_operator = partial(
    operator, factors=pooling_factors, fusion="reduction", settle=out_layout_follows("layout")
)


def _declare_pool(name: str, rank: int, reducer: te.Reducer, doc: str, include_pad: bool) -> None:
    method = Pooling.maximum if reducer is te.max else Pooling.average
    plain, ones, zeros = "NC" + SPATIAL_AXES[rank], (1,) * rank, (0,) * max(rank, 2)

    @pooling_operator(f"nn.{name}{rank}d", infer=pooled_result, flops=_flops, doc=doc)
    def pool(
        xp: Backend,
        data: Tensor,
        pool_size: Annotated[Ints, per_axis(rank)] = ones,
        strides: Annotated[Ints, per_axis(rank)] = ones,
        padding: Annotated[Ints, per_side(rank)] = zeros,
        dilation: Annotated[Ints, per_axis(rank)] = ones,
        ceil_mode: Flag = False,
        count_include_pad: Flag = include_pad,
        layout: Annotated[str, layout_of(plain)] = plain,
        out_layout: Annotated[str | None, or_none(layout_of(plain))] = None,
    ) -> Array:
        pooling = Pooling(pool_size, strides, padding, dilation, ceil_mode, count_include_pad)
        source, target = pool_layouts(layout, out_layout)
        return target.pack(xp, method(pooling, xp, source.unpack(data)))

    pool.as_loop_nest(partial(_nest, reducer))
    pool.differentiated_by(partial(_gradient, name))


for _rank in SPATIAL_AXES:
    _declare_pool("max_pool", _rank, te.max, "The largest element in each window.", include_pad=False)
    # TVM counts the padding by default in one and three dimensions, but not in two.
    _declare_pool("avg_pool", _rank, te.sum, "The mean of each window.", include_pad=_rank != 2)
