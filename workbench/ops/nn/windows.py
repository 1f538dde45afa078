"""A window that slides over the last axes of a tensor, as in convolution and pooling."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Expr
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.gradients import R, rank_of
from workbench.ops.nn.layouts import Arranged
from workbench.ops.numerics import constant
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Attribute, integers
from workbench.ops.te.nests import Index
from workbench.symbolic import Dim, PrimExpr, at_most, same_size, simplify

SPATIAL_AXES = {1: "W", 2: "HW", 3: "DHW"}


def _repeated(value: Any, length: int, periods: tuple[int, ...]) -> tuple[int, ...]:
    given = integers(value)
    if len(given) not in periods:
        raise ValueError(value)
    return given * (length // len(given))


def per_axis(rank: int, *, least: int = 1) -> Attribute:
    """An integer for each spatial axis. One alone stands for all of them."""

    def convert(value: Any) -> tuple[int, ...]:
        values = _repeated(value, rank, (1, rank))
        if min(values) < least:
            raise ValueError(value)
        return values

    return Attribute(f"an integer of at least {least}, or a list of {rank}", convert)


def per_side(rank: int) -> Attribute:
    """What comes before each spatial axis, then what comes after each. Symmetric padding is expanded."""
    return Attribute(
        f"an integer, or a list of {rank} or {2 * rank}",
        lambda value: _repeated(value, 2 * rank, (1, rank, 2 * rank)),
    )


@dataclass(frozen=True, slots=True)
class Slide:
    """The geometry of a window along one axis: its taps, stride, dilation and padding."""

    taps: Any
    """How many elements it reads: an `int`, except that a rule may meet a symbolic kernel."""
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> Any:
        """The number of elements from the first tap to the last."""
        return (self.taps - 1) * self.dilation + 1

    def room(self, size: Any) -> Any:
        """How far the window can move along an axis of this size."""
        return size + self.before + self.after - self.span

    def output_size(self, size: Any) -> Any:
        """The number of stops, or positions of the window, along an axis of this size."""
        return self.room(size) // self.stride + 1

    def positions(self, size: int) -> Array:
        """For each stop and each tap, the index that it reads. Padding lies outside `range(size)`."""
        starts = np.arange(self.output_size(size)) * self.stride - self.before
        return starts[:, None] + np.arange(self.taps) * self.dilation


def slides(
    taps: Sequence[Dim], strides: Sequence[int], dilation: Sequence[int], padding: Sequence[int]
) -> list[Slide]:
    before, after = padding[: len(taps)], padding[len(taps) :]
    return [Slide(*axis) for axis in zip(taps, strides, dilation, before, after, strict=True)]


def require_room(data: TensorArg, sizes: Sequence[Dim], result: Sequence[Dim]) -> None:
    """Refuse a window that leaves a spatial axis with a negative size."""
    for axis, size, left in zip(SPATIAL_AXES[len(sizes)], sizes, result, strict=True):
        if isinstance(left, int) and left < 0:
            raise WorkbenchError(
                f"axis {axis} of {data.name} is {size} long, "
                f"so with this window and padding the result's would be {left}"
            )


def padded(xp: Backend, x: Array, widths: Sequence[tuple[int, int]], fill: Any = 0) -> Array:
    """`x` with `fill` around its last axes. A negative width crops."""
    if not any(before or after for before, after in widths):
        return x
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    grown = xp.pad(x, np.maximum(widths, 0), constant_values=constant(xp, fill, x.dtype))
    kept = [
        slice(max(-before, 0), size + min(after, 0))
        for size, (before, after) in zip(grown.shape, widths, strict=True)
    ]
    return grown[tuple(kept)]


def tap_views(xp: Backend, x: Array, window: Sequence[Slide], fill: Any = 0) -> Iterator[Array]:
    """For each tap in row-major order, what it reads at all of the window's stops."""
    reads = [
        [
            slice(start, start + slide.output_size(size) * slide.stride, slide.stride)
            for start in range(0, slide.span, slide.dilation)
        ]
        for slide, size in zip(window, x.shape[-len(window) :], strict=True)
    ]
    x = padded(xp, x, [(slide.before, slide.after) for slide in window], fill)
    return (x[..., *index] for index in itertools.product(*reads))


def tap_slices(x: Expr, window: Sequence[Slide], stops: Sequence[Dim], fill: float = 0) -> list[Expr]:
    """`tap_views`, for an expression whose window has so many stops along each axis."""
    first = rank_of(x) - len(window)
    if any(widths := [width for slide in window for width in (slide.before, slide.after)]):
        x = R.nn.pad(x, [0, 0] * first + widths, pad_value=fill)
    axes, strides = [*range(first, rank_of(x))], [slide.stride for slide in window]
    lengths = [(count - 1) * stride + 1 for count, stride in zip(stops, strides, strict=True)]

    def view(starts: Sequence[int]) -> Expr:
        ends = [simplify(start + length) for start, length in zip(starts, lengths, strict=True)]
        return R.strided_slice(x, axes, starts, ends, strides, assume_inbound=True)

    return list(map(view, itertools.product(*(range(0, slide.span, slide.dilation) for slide in window))))


def padded_nest(
    x: Arranged,
    sizes: Sequence[Dim],
    before: Sequence[Dim],
    fill: PrimExpr,
    spread: Sequence[int] | None = None,
) -> Arranged:
    """`x` with spatial axes of these sizes. Its elements start at `before` and lie `spread` apart."""
    steps = spread or [1] * len(sizes)
    axes = list(zip(x.shape[2:], sizes, before, steps, strict=True))
    if all(same_size(size, total) and start == 0 and step == 1 for size, total, start, step in axes):
        return x

    def element(at: Index) -> PrimExpr:
        inside: list[Any] = []
        source = []
        for i, (size, total, start, step) in zip(at[2:], axes, strict=True):
            end = simplify(start + size * step)
            inside += [start <= i] * (not at_most(start, 0)) + [i < end] * (not at_most(total, end))
            inside += [(i - start) % step == 0] * (step > 1)
            source.append((i - start) // step)
        value = x[[*at[:2], *source]].astype(fill.dtype)
        return te.if_then_else(te.all(*inside), value, fill) if inside else value

    return x.compute("pad_temp", element, [*x.shape[:2], *sizes])


def tap_axes(counts: Sequence[Dim]) -> list[te.ReduceAxis]:
    names = SPATIAL_AXES[len(counts)].lower()
    return [te.reduce_axis((0, count), f"r{name}") for count, name in zip(counts, names, strict=True)]


def tap_positions(stops: Index, taps: Sequence[Dim], window: Sequence[Slide]) -> list[Dim]:
    """The index in the padded tensor that each tap reads, at these stops of the window."""
    return [
        i * slide.stride + tap * slide.dilation for i, tap, slide in zip(stops, taps, window, strict=True)
    ]
