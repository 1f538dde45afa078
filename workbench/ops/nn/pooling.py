"""Maximum, average and adaptive pooling, in one, two and three dimensions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Annotated, Any, TypeAlias

import numpy as np

from workbench.ir import StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import Operator, operator
from workbench.ops.factors import Factors
from workbench.ops.nn.attributes import or_none, per_axis, per_side
from workbench.ops.nn.layouts import Layout, layout_of, out_layout_follows, read_layout, unblocked
from workbench.ops.nn.windows import SPATIAL_AXES, Slide, require_room, slides, tap_views
from workbench.ops.numerics import countable, from_zero, holds_floats, limits, quotient, room_for, widened
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Flag, Ints, Tensor
from workbench.ops.rules import if_listed, like_input

Fold: TypeAlias = Callable[[Backend, Array, Sequence[Slide], str, Any], Array]
"""Takes the data, the window, "add" or "max", and that operation's identity, which also fills the padding."""


def _fold_by_taps(xp: Backend, x: Array, window: Sequence[Slide], operation: str, identity: Any) -> Array:
    return reduce({"add": xp.add, "max": xp.maximum}[operation], tap_views(xp, x, window, identity))


def _fold_with_lax(xp: Backend, x: Array, window: Sequence[Slide], operation: str, identity: Any) -> Array:
    whole = [Slide(taps=1, stride=1, dilation=1, before=0, after=0)] * 2 + list(window)

    def fold(terms: Array) -> Array:
        return xp.lax.reduce_window(
            terms,
            np.array(identity if terms.dtype == x.dtype else limits(terms.dtype)[0], terms.dtype),
            getattr(xp.lax, operation),
            window_dimensions=[slide.taps for slide in whole],
            window_strides=[slide.stride for slide in whole],
            padding=[(slide.before, slide.after) for slide in whole],
            window_dilation=[slide.dilation for slide in whole],
        )

    return xp.extreme_by(fold, x, "max") if operation == "max" else fold(x)


def overhanging(slide: Slide) -> Slide:
    """`slide` with the extra padding that makes rounding its stops down come to what `ceil_mode` asks.

    That is to round up, and then to drop the last stop if it starts beyond the data. Whether it does
    depends on the size, but the padding that has this effect does not, so symbolic sizes stay simple.
    """
    after = min(slide.after + slide.stride, max(slide.span, slide.after)) - 1
    return replace(slide, after=after)


def _layouts(layout: str, out_layout: str | None) -> tuple[Layout, Layout]:
    plain = "NC" + SPATIAL_AXES[sum(map(str.isupper, layout)) - 2]
    return read_layout(layout, plain), read_layout(out_layout or layout, plain)


def _summable(x: Array) -> Array:
    return widened(countable(x))


def _average(xp: Backend, total: Array, counts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """`total` over the number of elements in each window, which `counts` gives axis by axis."""
    count = np.maximum(math.prod(np.ix_(*counts)), 1)
    # An integer sum wraps in its own dtype, as in TVM, but the count may not fit there.
    wide = total.dtype if holds_floats(total) or dtype == np.uint64 else np.int64
    with room_for(xp, total):
        return quotient(xp, from_zero(xp, total).astype(wide), count.astype(wide)).astype(dtype)


@dataclass(frozen=True, slots=True)
class _Pooling:
    """The attributes of one call, in the order of its parameters."""

    pool_size: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool
    count_include_pad: bool
    layout: str
    out_layout: str | None

    def maximum(self, xp: Backend, data: Array, fold: Fold) -> Array:
        source, target = _layouts(self.layout, self.out_layout)
        x = widened(source.unpack(data))
        if holds_floats(x):
            peaks = fold(xp, x, self._window, "max", -math.inf)
            # A window that lies wholly in the padding gives the lowest finite value, as in TVM.
            filled = math.prod(np.ix_(*self._counts(x, with_padding=False))) > 0
            if not np.all(filled):
                peaks = xp.where(filled, peaks, float(limits(data.dtype)[0]))
        else:
            peaks = fold(xp, x, self._window, "max", limits(x.dtype)[0])
        return target.pack(xp, peaks.astype(data.dtype))

    def average(self, xp: Backend, data: Array, fold: Fold) -> Array:
        source, target = _layouts(self.layout, self.out_layout)
        x = _summable(source.unpack(data))
        counts = self._counts(x, with_padding=self.count_include_pad)
        return target.pack(xp, _average(xp, fold(xp, x, self._window, "add", 0), counts, data.dtype))

    @property
    def _window(self) -> list[Slide]:
        return _window(self.pool_size, self.strides, self.dilation, self.padding, self.ceil_mode)

    def _counts(self, x: Array, *, with_padding: bool) -> list[Array]:
        """For each axis, how many taps count at each stop. What `ceil_mode` adds is never padding."""
        counts = []
        for slide, after, size in zip(self._window, self.padding[x.ndim - 2 :], x.shape[2:], strict=True):
            first, end = (-slide.before, size + after) if with_padding else (0, size)
            positions = slide.positions(size)
            counts.append(np.sum((first <= positions) & (positions < end), axis=1))
        return counts


def _window(
    pool_size: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
) -> list[Slide]:
    window = slides(pool_size, strides, dilation, padding)
    return list(map(overhanging, window)) if ceil_mode else window


def _result(
    data: TensorArg,
    *,
    pool_size: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    layout: str,
    out_layout: str,
) -> StructInfo:
    source, target = _layouts(layout, out_layout)
    batch, channels, *sizes = source.sizes(data)
    window = _window(pool_size, strides, dilation, padding, ceil_mode)
    stops = [slide.stops(size) for slide, size in zip(window, sizes, strict=True)]
    require_room(data, sizes, stops)
    return tensor(if_listed(target.stored_sizes([batch, channels, *stops]), data), data.dtype)


def _adaptive_result(
    data: TensorArg, *, output_size: Sequence[int] | None, layout: str, out_layout: str
) -> StructInfo:
    source, target = _layouts(layout, out_layout)
    batch, channels, *sizes = source.sizes(data)
    if data.dims is None and data.shape_variable is not None and not output_size and layout == out_layout:
        return like_input(data)
    return tensor(target.stored_sizes([batch, channels, *(output_size or sizes)]), data.dtype)


def _factors(_: TensorArg, *, layout: str, out_layout: str) -> Factors:
    source, target = _layouts(layout, out_layout)
    factors = unblocked("NC", source, target)
    return Factors([source.labels(factors)], [target.labels(factors)])


def _bin_sums(xp: Backend, x: Array, axis: int, bins: int) -> tuple[Array, Array]:
    """The sums and lengths of `bins` stretches that cover `axis` evenly, overlapping if they must."""
    size = x.shape[axis]
    starts, ends = np.arange(bins) * size // bins, -(-np.arange(1, bins + 1) * size // bins)
    if size % bins == 0:
        members = x.reshape(*x.shape[:axis], bins, size // bins, *x.shape[axis + 1 :])
    else:
        positions = starts[:, None] + np.arange(np.max(ends - starts))
        inside = np.expand_dims(positions < ends[:, None], tuple(range(2, x.ndim - axis + 1)))
        members = xp.where(inside, xp.take(x, np.minimum(positions, size - 1), axis=axis), 0)
    return xp.sum(members, axis=axis + 1, dtype=x.dtype), ends - starts


_declare = partial(operator, factors=_factors, settle=out_layout_follows("layout"))


def _windowed(
    name: str,
    rank: int,
    method: Callable[[_Pooling, Backend, Array, Fold], Array],
    doc: str,
    include_pad: bool,
) -> Operator:
    plain, ones, zeros = "NC" + SPATIAL_AXES[rank], (1,) * rank, (0,) * max(rank, 2)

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
        call = _Pooling(
            pool_size, strides, padding, dilation, ceil_mode, count_include_pad, layout, out_layout
        )
        return method(call, xp, data, _fold_by_taps)

    pool.__doc__ = doc
    declared = _declare(f"nn.{name}{rank}d", infer=_result)(pool)
    declared.on_jax(lambda xp, data, **attributes: method(_Pooling(**attributes), xp, data, _fold_with_lax))
    return declared


def _max_pool(rank: int) -> Operator:
    return _windowed("max_pool", rank, _Pooling.maximum, "The largest element in each window.", False)


def _avg_pool(rank: int) -> Operator:
    # TVM counts the padding by default in one and three dimensions, but not in two.
    return _windowed("avg_pool", rank, _Pooling.average, "The mean of each window.", rank != 2)


def _adaptive_avg_pool(rank: int) -> Operator:
    plain = "NC" + SPATIAL_AXES[rank]

    @_declare(f"nn.adaptive_avg_pool{rank}d", infer=_adaptive_result)
    def adaptive_avg_pool(
        xp: Backend,
        data: Tensor,
        output_size: Annotated[Sequence[int] | None, or_none(per_axis(rank))] = None,
        layout: Annotated[str, layout_of(plain)] = plain,
        out_layout: Annotated[str | None, or_none(layout_of(plain))] = None,
    ) -> Array:
        """The means of windows that are sized to give `output_size`, by default the size of the data."""
        source, target = _layouts(layout, out_layout)
        if output_size is None:
            return target.pack(xp, source.unpack(data))
        total, counts = _summable(source.unpack(data)), []
        for axis, bins in enumerate(output_size, 2):
            total, lengths = _bin_sums(xp, total, axis, bins)
            counts.append(lengths)
        return target.pack(xp, _average(xp, total, counts, data.dtype))

    return adaptive_avg_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, SPATIAL_AXES)
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, SPATIAL_AXES)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, SPATIAL_AXES)
