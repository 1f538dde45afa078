"""Combining the terms that share an element: each function leaves the axes that it sums with a size of 1."""

import math
from collections.abc import Sequence, Set
from functools import reduce
from typing import Any

import numpy as np

from workbench.ir.dtypes import is_float
from workbench.ops.nn.convolution import correlate
from workbench.ops.nn.windows import Slide
from workbench.ops.numerics import is_narrow, limits
from workbench.ops.parameters import Array
from workbench.runtime.kernels.arithmetic import apply
from workbench.runtime.kernels.engines import Slice
from workbench.runtime.kernels.lanes import LaneSpace, axes_of
from workbench.runtime.kernels.plan import LaneStore, Sliding


def identity(op: str, dtype: np.dtype[Any]) -> Array:
    lowest, highest = (-np.inf, np.inf) if is_float(dtype.name) else limits(dtype)
    return np.asarray({"add": 0, "mul": 1, "min": highest, "max": lowest}[op], dtype)


def total(space: LaneSpace, write: LaneStore, factors: Sequence[Array], axes: set[int]) -> Array:
    """The product of the values of a store's factors, combined over `axes`."""
    assert write.combine is not None
    (first, *others), op, windows = factors, write.combine, write.windows
    if others and not windows:
        return _contracted(space, first, others[0], write.layouts, axes)
    axes = axes - {window.tap.axis for window in windows}
    if others:
        channels = axes - {window.stop.axis for window in windows}
        return _reduced(space, op, _correlated(space, first, others[0], windows, channels), axes - channels)
    for window in windows:
        first = _pooled(space, op, first, window)
    return _reduced(space, op, first, axes)


def _reduced(space: LaneSpace, op: str, terms: Array, axes: set[int]) -> Array:
    if not axes:
        return terms
    xp, terms = space.engine.xp, space.spread(terms, axes)
    if op in ("min", "max"):
        return xp.extreme(terms, op, tuple(axes))
    return (xp.sum if op == "add" else xp.prod)(terms, axis=tuple(axes), keepdims=True).astype(terms.dtype)


def _contracted(
    space: LaneSpace, left: Array, right: Array, layouts: Sequence[Sequence[int]], axes: set[int]
) -> Array:
    left = space.spread(left, axes - axes_of(right))
    # As they are stored, because XLA does not fold a transpose into a product with a vector.
    first, second = (
        [*sorted(varying.difference(layout)), *(axis for axis in layout if axis in varying)]
        for varying, layout in zip(map(axes_of, (left, right)), layouts, strict=True)
    )
    order = sorted({*first, *second} - axes)
    xp, operands = space.engine.xp, (space.in_order(left, first), space.in_order(right, second))
    # With a vector whose finest axis is kept, as after `rfactor`, BLAS would first transpose the matrix.
    vector, matrix = sorted((first, second), key=len)
    is_streamed = bool(vector) and {*vector} <= {*matrix} and matrix[-1] in {*vector} - axes

    def product(x: Array, y: Array, **options: Any) -> Array:
        return xp.einsum(x, first, y, second, order, optimize=not is_streamed, **options)

    return space.from_order(xp.contract(product, operands, _total_dtype(left)), order)


def _total_dtype(factor: Array) -> np.dtype[Any]:
    return np.dtype(np.float32 if is_narrow(factor) else factor.dtype)


def _pooled(space: LaneSpace, op: str, terms: Array, window: Sliding) -> Array:
    def under(tap: int) -> Array:
        box = [Slice(0, size) for size in terms.shape]
        box[window.stop.axis] = Slice(tap * window.dilation, space.widths[window.stop.axis], window.stride)
        return space.engine.read_box(terms, box)

    taps = map(under, range(space.widths[window.tap.axis]))
    return reduce(lambda *pair: apply(space.engine.xp, op, pair, terms.dtype.name), taps)


def _correlated(
    space: LaneSpace, data: Array, weight: Array, windows: Sequence[Sliding], channels: Set[int]
) -> Array:
    """A convolution, in which each lane's part follows from which of the factors vary along it."""
    stops, taps = [each.stop.axis for each in windows], [each.tap.axis for each in windows]
    of_data, of_weight = (axes_of(x).difference(stops, taps, channels) for x in (data, weight))
    batch, groups, outputs = map(sorted, (of_data - of_weight, of_data & of_weight, of_weight - of_data))

    def size(axes: Sequence[int]) -> int:
        return math.prod(space.widths[axis] for axis in axes)

    def merged(value: Array, *dimensions: Sequence[int]) -> Array:
        order = [axis for axes in dimensions for axis in axes]
        return space.in_order(value, order).reshape([size(axes) for axes in dimensions])

    slides = [_slide(space, window) for window in windows]
    box = [Slice(0, size) for size in data.shape]
    for axis, slide in zip(stops, slides, strict=True):
        box[axis] = Slice(slide.before, data.shape[axis] - slide.before - slide.after)
    data = space.engine.read_box(data, box)
    with space.resized({axis: data.shape[axis] for axis in stops}):
        data = merged(data, batch, [*groups, *sorted(channels)], *([axis] for axis in stops))
    weight = merged(weight, [*groups, *outputs], sorted(channels), *([axis] for axis in taps))
    result = correlate(
        space.engine.xp, data, weight, slides, [1] * len(slides), size(groups), _total_dtype(data)
    )
    return space.from_order(result, [*batch, *groups, *outputs, *stops])


def _slide(space: LaneSpace, window: Sliding) -> Slide:
    """XLA is twice as fast if it does the padding itself. A window that runs in parts keeps its own.

    So does one on NumPy, where a trace may have poisoned the padding that the kernel did not write.
    """
    is_unsplit = all(lanes.width == lanes.count for lanes in (window.stop, window.tap))
    before, after = window.zeros if is_unsplit and space.engine.xp.lax is not None else (0, 0)
    return Slide(space.widths[window.tap.axis], window.stride, window.dilation, before, after)
