"""Gathers, scatters and dynamic slices: reading and writing windows that start where a tensor says.

Each takes the form that keeps the most axes apart, because those can stay sharded. No index is ever out of
range for the Relax operator: it is clamped first, and a mask then gives JAX's meaning to those that were.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from jax import lax

from workbench.errors import UnsupportedError
from workbench.frontends.common.padding import padded_along
from workbench.frontends.common.shapes import broadcast_together, expanded, permuted, positions, reshaped
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import dims_of, dtype_of, in_dtype, scalar, size_tensor
from workbench.frontends.jax.converters import Result, converts
from workbench.frontends.jax.families.layout import squeeze
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.numerics import extremes
from workbench.ops.rules import smaller
from workbench.script import relax as R
from workbench.symbolic import Dim, product, same_size, simplify

Mode = lax.GatherScatterMode
Labels = Sequence[Hashable]
"""A name for each axis of a tensor: the number of an axis of the operand, or `_Pick`."""


@dataclass(frozen=True, slots=True)
class _Pick:
    """An axis of the indices, along which they list windows."""

    axis: int


def _arranged(x: Expr, labels: Labels, wanted: Labels) -> Expr:
    """`x` with its axes in the order wanted. Those that are dropped or added have size one."""
    kept = [label for label in labels if label in wanted]
    x = squeeze(x, dimensions=[axis for axis, label in enumerate(labels) if label not in wanted])
    x = permuted(x, [kept.index(label) for label in wanted if label in kept])
    added = [axis for axis, label in enumerate(wanted) if label not in kept]
    return R.expand_dims(x, added) if added else x


@dataclass(frozen=True)
class _Windows:
    dims: Sequence[Dim]
    """The operand's."""
    sizes: Sequence[Dim]
    """One window's."""
    starts: Mapping[int, Expr]
    """By axis of the operand, each with the shape `counts`. Along the other axes a window starts at zero."""
    counts: Sequence[Dim] = ()
    batching: Sequence[tuple[int, int]] = ()
    """The axes of the operand and of the indices that run together."""

    @property
    def picks(self) -> list[_Pick]:
        return list(map(_Pick, range(len(self.counts))))

    @property
    def labels(self) -> list[Hashable]:
        """The operand's."""
        shared = dict(self.batching)
        return [_Pick(shared[axis]) if axis in shared else axis for axis in range(len(self.dims))]

    @property
    def batch(self) -> list[Hashable]:
        return [label for label in self.labels if isinstance(label, _Pick)]

    @property
    def whole(self) -> list[int]:
        """The axes that each window spans in full."""
        return [at for at in self.labels if isinstance(at, int) and same_size(self.sizes[at], self.dims[at])]

    @property
    def indexed(self) -> list[int]:
        return [at for at in self.labels if isinstance(at, int) and at not in self.whole]

    @property
    def listed(self) -> list[Hashable]:
        """The axes, beside the batch, that list positions along the indexed ones."""
        spans = [axis for axis in self.indexed if self.sizes[axis] != 1]
        return [*(pick for pick in self.picks if pick not in self.batch), *spans]

    def shape(self, labels: Labels) -> list[Dim]:
        return [self.counts[at.axis] if isinstance(at, _Pick) else self.sizes[at] for at in labels]  # type: ignore[call-overload]

    def last_start(self, axis: int) -> Dim:
        return simplify(self.dims[axis] - self.sizes[axis])

    def fixed_start(self, axis: int) -> "Dim | None":
        """Where all windows start along this axis, if that is known at import."""
        start = self.starts.get(axis, R.const(0))
        if not isinstance(start, Constant) or start.data.size != 1:
            return None
        return smaller(int(start.data.item()), self.last_start(axis)) if start.data.item() > 0 else 0

    def coordinate(self, axis: int, labels: Labels) -> Expr:
        """The position of each element along an indexed axis, ready to broadcast against `labels`."""
        if axis in self.starts:
            start = _as_index(self.starts[axis])
            last = in_dtype(size_tensor(self.last_start(axis)), dtype_of(start))
            start = _arranged(R.minimum(R.maximum(start, scalar(0, start)), last), self.picks, labels)
        else:
            start = _arranged(R.const(0), [], labels)
        if self.sizes[axis] == 1:
            return start
        return start + _arranged(in_dtype(positions(self.sizes[axis]), dtype_of(start)), [axis], labels)

    def is_inside(self, labels: Labels) -> Expr | None:
        """Which windows lie inside the operand, ready to broadcast. None if all are known to."""
        tests = []
        for axis, start in self.starts.items():
            start = _as_index(start)
            last = in_dtype(size_tensor(self.last_start(axis)), dtype_of(start))
            tests.append(R.logical_and(start >= scalar(0, start), start <= last))
        inside = reduce(R.logical_and, tests) if tests else R.const(True)
        return (
            None
            if isinstance(inside, Constant) and inside.data.all()
            else _arranged(inside, self.picks, labels)
        )

    def read(self, x: Expr, wanted: Labels) -> Expr:
        """The windows, each moved inside the operand if it is not."""
        for axis in self.indexed:
            if (start := self.fixed_start(axis)) is not None:
                inner = {at: each for at, each in self.starts.items() if at != axis}
                x = part(x, axis, start, start + self.sizes[axis])
                return _Windows(dims_of(x), self.sizes, inner, self.counts, self.batching).read(x, wanted)
        space, labels = [*self.batch, *self.listed], self.labels
        coordinates = [self.coordinate(axis, space) for axis in self.indexed]
        if len(coordinates) == 1 and not self.batch:
            (axis,) = self.indexed
            x, labels = R.take(x, coordinates[0], axis), [*labels[:axis], *space, *labels[axis + 1 :]]
        elif coordinates:
            x = _arranged(x, labels, [*self.batch, *self.indexed, *self.whole])
            stacked = R.stack(broadcast_together(*(in_dtype(each, "int64") for each in coordinates)), -1)
            x, labels = R.gather_nd(x, stacked, len(self.batch)), [*space, *self.whole]
        return expanded(_arranged(x, labels, wanted), self.shape(wanted))

    def written(self, x: Expr, updates: Expr, labels: Labels, reduction: str, *, drops: bool) -> Expr:
        """`x` after the updates. A window that is not inside is dropped whole, or else moved inside."""
        if drops and reduction != "update" and (inside := self.is_inside(labels)) is not None:
            updates, drops = R.where(inside, updates, _identity(updates, reduction)), False

        # The indexed axes become one, which stands where the first of them did.
        first = self.indexed[0] if self.indexed else 0
        before = [label for label in self.labels[:first] if label not in self.indexed]
        after = [label for label in self.labels[first:] if label not in self.indexed]
        order, space, axis = [*before, *self.indexed, *after], [*before, *self.listed, *after], len(before)
        x = _arranged(x, self.labels, order)
        unmerged, length = dims_of(x), product(self.dims[at] for at in self.indexed)

        place = self._linear_position(space)
        inside = self.is_inside(space) if drops else None
        x = _merged(x, axis, len(self.indexed))
        if inside is not None:  # the dropped updates go to a row past the end
            place = R.where(inside, place, in_dtype(size_tensor(length), dtype_of(place)))
            x = padded_along(x, axis, 0, 1)
        updates = _arranged(updates, labels, space)
        if axis == 0 and not self.batch:
            place = _arranged(place, space, self.listed)
            x = R.scatter_nd(
                x, R.expand_dims(expanded(place, self.shape(self.listed)), -1), updates, reduction
            )
        else:
            place, updates = (
                _merged(y, axis, len(self.listed)) for y in (expanded(place, dims_of(updates)), updates)
            )
            x = R.scatter_elements(x, place, updates, axis, reduction)
        x = x if inside is None else part(x, axis, 0, length)
        return _arranged(x if len(self.indexed) == 1 else reshaped(x, unmerged), order, self.labels)

    def _linear_position(self, labels: Labels) -> Expr:
        first, *others = [self.coordinate(axis, labels) for axis in self.indexed] or [
            _arranged(R.const(0), [], labels)
        ]
        for axis, coordinate in zip(self.indexed[1:], others, strict=True):
            first = in_dtype(first, "int64") * size_tensor(self.dims[axis]) + in_dtype(coordinate, "int64")
        return first


def _merged(x: Expr, axis: int, count: int) -> Expr:
    """With one axis in place of `count` neighbouring ones."""
    dims = dims_of(x)
    return (
        x
        if count == 1
        else reshaped(x, [*dims[:axis], product(dims[axis : axis + count]), *dims[axis + count :]])
    )


def _as_index(x: Expr) -> Expr:
    if dtype_of(x) == "uint64":
        x = R.minimum(x, scalar(2**63 - 1, x))
    return x if dtype_of(x) == "int32" else in_dtype(x, "int64")


def _identity(x: Expr, reduction: str) -> Expr:
    lowest, highest = extremes(numpy_dtype(dtype_of(x)))
    return scalar({"add": -0.0, "mul": 1, "min": highest, "max": lowest}[reduction], x)


def _starts(indices: Expr, axes: Sequence[int]) -> dict[int, Expr]:
    last = len(dims_of(indices)) - 1
    if len(axes) == 1:
        return {axes[0]: R.squeeze(indices, [last])}
    return {axis: R.take(indices, R.const(at), last) for at, axis in enumerate(axes)}


def _interleaved(windows: _Windows, window_dims: Sequence[int], absent: Sequence[int]) -> list[Hashable]:
    """The labels of a gather's result, or of a scatter's updates."""
    spanned, picks = (axis for axis in range(len(windows.dims)) if axis not in absent), iter(windows.picks)
    return [
        next(spanned if at in window_dims else picks) for at in range(len(window_dims) + len(windows.picks))
    ]


def _drops(mode: Any, *dropping: Any) -> bool:
    if mode not in (Mode.CLIP, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS):
        raise UnsupportedError(f"the mode {mode} is not supported")
    return mode in dropping


@converts("gather")
def gather(
    x: Expr, indices: Expr, *, dimension_numbers: Any, slice_sizes: Sequence[Dim], mode: Any, fill_value: Any
) -> Expr:
    """XLA clamps the indices that were promised to be in bounds."""
    window_dims, collapsed, index_map, batch_axes, index_batch_axes = dimension_numbers
    batching = list(zip(batch_axes, index_batch_axes, strict=True))
    windows = _Windows(dims_of(x), slice_sizes, _starts(indices, index_map), dims_of(indices)[:-1], batching)
    labels = _interleaved(windows, window_dims, (*collapsed, *batch_axes))
    result = windows.read(x, labels)
    inside = windows.is_inside(labels) if _drops(mode, Mode.FILL_OR_DROP) else None
    return result if inside is None else R.where(inside, result, scalar(fill_value, x))


def _scatter(
    reduction: str, x: Expr, indices: Expr, updates: Expr, *, dimension_numbers: Any, mode: Any
) -> Expr:
    """XLA drops the updates that were promised to be in bounds, and are not."""
    if 0 in dims_of(updates):
        return x
    window_dims, inserted, index_map, batch_axes, index_batch_axes = dimension_numbers
    absent, spans = (*inserted, *batch_axes), (dims_of(updates)[axis] for axis in window_dims)
    sizes = [1 if axis in absent else next(spans) for axis in range(len(dims_of(x)))]
    batching = list(zip(batch_axes, index_batch_axes, strict=True))
    windows = _Windows(dims_of(x), sizes, _starts(indices, index_map), dims_of(indices)[:-1], batching)
    drops = _drops(mode, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS)
    return windows.written(x, updates, _interleaved(windows, window_dims, absent), reduction, drops=drops)


for _reduction in ("add", "mul", "min", "max"):
    converts(f"scatter-{_reduction}", ignores="update_jaxpr update_consts")(partial(_scatter, _reduction))


@converts("scatter-sub", ignores="update_jaxpr update_consts")
def scatter_subtract(x: Expr, indices: Expr, updates: Expr, *, dimension_numbers: Any, mode: Any) -> Expr:
    return _scatter("add", x, indices, -updates, dimension_numbers=dimension_numbers, mode=mode)


@converts("scatter", ignores="update_consts")
def scatter(
    x: Expr, indices: Expr, updates: Expr, *, dimension_numbers: Any, mode: Any, update_jaxpr: Any
) -> Expr:
    if update_jaxpr is not None and (
        update_jaxpr.eqns or update_jaxpr.outvars[0] is not update_jaxpr.invars[1]
    ):
        raise UnsupportedError("a scatter that applies a function is not supported")
    return _scatter("update", x, indices, updates, dimension_numbers=dimension_numbers, mode=mode)


@converts("dynamic_slice", ignores="slice_sizes")
def dynamic_slice(x: Expr, *starts: Expr, out: Result) -> Expr:
    for axis, (start, size) in enumerate(zip(starts, out.dims, strict=True)):
        sizes = [*dims_of(x)[:axis], size, *dims_of(x)[axis + 1 :]]
        x = _Windows(dims_of(x), sizes, {axis: start}).read(x, range(len(sizes)))
    return x


@converts("dynamic_update_slice")
def dynamic_update_slice(x: Expr, update: Expr, *starts: Expr) -> Expr:
    if 0 in dims_of(update):
        return x
    windows = _Windows(dims_of(x), dims_of(update), dict(enumerate(starts)))
    match windows.indexed:
        case []:
            return update
        case [axis] if (start := windows.fixed_start(axis)) is not None:
            return R.slice_scatter(x, update, start, simplify(start + windows.sizes[axis]), 1, axis)
    return windows.written(x, update, range(len(starts)), "update", drops=False)
