"""Moving elements between buffers and lanes: by slices where the indices allow it, or else by gathers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.ops.backend import Backend
from workbench.ops.parameters import Array
from workbench.runtime.kernels.engines import NumpyEngine, Slice, is_known
from workbench.runtime.kernels.plan import as_run
from workbench.runtime.numpy_backend import NumpyBackend

_MAX_CONSTANT_ELEMENTS = 1 << 14
"""While JAX traces, arrays up to this size that depend on no data are computed at once, as constants."""
_NUMPY = NumpyBackend()


@dataclass(frozen=True, slots=True)
class Strided:
    """The positions `start + sum(stride * lane)`, with a stride for each lane axis that takes part."""

    start: Any
    strides: Mapping[int, int]


Index: TypeAlias = "Strided | Array"
_Pairs: TypeAlias = tuple[tuple[int, int], ...]


def axes_of(value: Array) -> set[int]:
    return {axis for axis, size in enumerate(value.shape) if size > 1}


class _Run(NamedTuple):
    length: int
    step: int
    axes: Sequence[int]


@lru_cache(maxsize=4096)  # a small store would spend more time here than on its elements
def _runs(indices: tuple[_Pairs | frozenset[int], ...], lane_widths: _Pairs) -> list[_Run | None]:
    """An index is given by its strides, or if it is computed, by the axes that it varies along."""
    widths = dict(lane_widths)
    used = [axis for index in indices for axis in (dict(index) if isinstance(index, tuple) else index)]

    def run_of(index: _Pairs | frozenset[int]) -> _Run | None:
        run = as_run(dict(index), widths) if isinstance(index, tuple) else None
        if run is None or any(used.count(axis) > 1 for axis in run[1]):
            return None
        return _Run(math.prod(widths[axis] for axis in run[1]), *run)

    return [run_of(index) for index in indices]


class LaneSpace:
    """The open lane axes. A value is a scalar, or has `rank` axes, each of its lane's width or of 1."""

    def __init__(self, engine: NumpyEngine) -> None:
        self.engine, self.rank = engine, 0
        self.widths: dict[int, int] = {}

    @contextmanager
    def resized(self, widths: Mapping[int, int]) -> Iterator[None]:
        before, self.widths = self.widths, {**self.widths, **widths}
        yield
        self.widths = before

    def backend(self, *values: Array) -> Backend:
        """NumPy for small values that are known, so that masks and bounds can be settled while JAX traces."""
        if self.engine.xp.lax is None or not all(map(is_known, values)):
            return self.engine.xp
        size = math.prod(np.broadcast_shapes(*map(np.shape, values)))
        return _NUMPY if size <= _MAX_CONSTANT_ELEMENTS else self.engine.xp

    def shape(self, axes: set[int]) -> tuple[int, ...]:
        return tuple(self.widths[axis] if axis in axes else 1 for axis in range(self.rank))

    def positions(self, axis: int) -> Array:
        xp = _NUMPY if self.widths[axis] <= _MAX_CONSTANT_ELEMENTS else self.engine.xp
        return xp.arange(self.widths[axis]).reshape(self.shape({axis}))

    def spread(self, value: Array, axes: set[int]) -> Array:
        """`value`, repeated along those of `axes` that it does not vary along."""
        return self.engine.xp.broadcast_to(value, self.shape(axes | axes_of(value)))

    def one_active(self, value: Array, active: Array, axis: int) -> tuple[Array, Array]:
        """Along an axis, the value of one active lane, and whether there is any."""
        if axis not in axes_of(active):
            return (value[(*[slice(None)] * axis, slice(1))] if value.ndim else value), active
        if axis in axes_of(value):
            xp = self.backend(value, active)
            value, lanes = xp.broadcast_arrays(value, active)
            value = xp.take_along_axis(value, lanes.argmax(axis, keepdims=True), axis)
        return value, active.any(axis, keepdims=True)

    def axes(self, index: Index) -> set[int]:
        if isinstance(index, Strided):
            return {axis for axis in index.strides if self.widths[axis] > 1}
        return axes_of(index)

    def listed(self, index: Index) -> Array:
        """The index as an array."""
        if not isinstance(index, Strided):
            return index
        total = np.asarray(index.start) if is_known(index.start) else index.start
        for axis in self.axes(index):
            steps = self.positions(axis) * index.strides[axis]
            total = self.backend(total, steps).add(total, steps)
        return total

    def slices(self, indices: Sequence[Index]) -> list[tuple[Slice, Sequence[int]] | None]:
        """For each index that is a slice over lanes of its own: the slice, and its lanes from the slowest."""
        pattern = (
            tuple(x.strides.items()) if isinstance(x, Strided) else frozenset(axes_of(x)) for x in indices
        )
        runs = _runs(tuple(pattern), tuple(self.widths.items()))
        return [
            run and (Slice(index.start, run.length, run.step), run.axes)
            for index, run in zip(indices, runs, strict=True)
        ]

    def read(self, data: Array, indices: Sequence[Index]) -> Array:
        slices = self.slices(indices)
        box = [found[0] if found else Slice(0, size) for found, size in zip(slices, data.shape, strict=True)]
        data = self.engine.read_box(data, box)
        order = [axis for found in slices if found for axis in found[1]]
        if gathered := [dimension for dimension, found in enumerate(slices) if not found]:
            arrays = [self.listed(indices[dimension]) for dimension in gathered]
            axes = sorted(set[int]().union(*map(axes_of, arrays)))
            compact = tuple(x.reshape([x.shape[axis] if x.ndim else 1 for axis in axes]) for x in arrays)
            data = self.engine.xp.moveaxis(data, gathered, range(len(gathered)))[compact]
            order = axes + order
        return self.from_order(data, order)

    def from_order(self, data: Array, order: Sequence[int]) -> Array:
        """An array whose elements run over these lanes, from the slowest, as a value."""
        data = data.reshape([self.widths[axis] for axis in order])
        rising = sorted(range(len(order)), key=order.__getitem__)
        return data.transpose(rising).reshape(self.shape(set(order))) if order else data

    def in_order(self, value: Array, order: Sequence[int]) -> Array:
        """A value that varies along no other lanes, with one dimension for each of these."""
        rising = sorted(order)
        value = self.spread(value, set(order)).reshape([self.widths[axis] for axis in rising])
        return value.transpose([rising.index(axis) for axis in order])

    def box(self, indices: Sequence[Index]) -> tuple[list[Slice], list[int]] | None:
        """The contiguous box that the indices cover once, if they do, and its lanes from the slowest."""
        slices = [found for found in self.slices(indices) if found and found[0].step == 1]
        if len(slices) < len(indices):
            return None
        return [part for part, _ in slices], [axis for _, axes in slices for axis in axes]
