"""A set of elements of a buffer, which stays small when the buffer is huge.

An access such as `A[i, k]` touches every combination of some rows and some columns. So along each axis, the
indices that the same accesses touch form a class, and only a mask over the classes is kept.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from workbench.errors import UnsupportedError
from workbench.ops.parameters import Array

MOST_POINTS = 2**24

Product: TypeAlias = Mapping[tuple[int, ...], Array]
"""What one access touches. The axes are in independent groups, each with a column for each of its points."""


def require_few(count: int) -> None:
    if count > MOST_POINTS:
        raise UnsupportedError("that is too many iterations to follow at once, so choose one of more loops")


class Elements:
    def __init__(self, shape: Sequence[int], products: Sequence[Product]) -> None:
        self.shape = tuple(shape)
        axes = [_classes(axis, products) for axis in range(len(shape))]
        self._indices, self._classes = [indices for indices, _ in axes], [classes for _, classes in axes]
        counts = [int(classes.max(initial=-1)) + 1 for classes in self._classes]
        require_few(math.prod(counts))
        self._mask = np.zeros(counts, bool)
        for product in products:
            where = {}
            for place, (group, points) in enumerate(product.items()):
                for axis, indices in zip(group, points, strict=True):
                    classes = self._classes[axis][np.searchsorted(self._indices[axis], indices)]
                    where[axis] = (classes if group[1:] else np.unique(classes)).reshape(-1, *[1] * place)
            self._mask[tuple(where[axis] for axis in range(len(shape)))] = True

    def __len__(self) -> int:
        counts = self._mask.astype(np.int64)
        for classes in reversed(self._classes):
            counts = counts @ np.bincount(classes, minlength=counts.shape[-1])
        return int(counts)

    @property
    def bounds(self) -> tuple[range, ...]:
        """The smallest box that holds them all."""
        return tuple(range(each[0], each[-1] + 1) if each.size else range(0) for each in self._indices)

    def mask(self) -> Array:
        """An array of the buffer's shape."""
        whole = np.zeros(self.shape, bool)
        whole[np.ix_(*self._indices)] = self._mask[np.ix_(*self._classes)]
        return whole

    def pooled(self, edges: Mapping[int, Array]) -> Array:
        """Whether each cell of a grid holds any. `edges` cuts some axes into cells; the rest count whole."""
        grid = self._mask
        for axis, (indices, classes) in enumerate(zip(self._indices, self._classes, strict=True)):
            cuts = edges.get(axis, np.array([0, self.shape[axis]]))
            cells = np.searchsorted(cuts, indices, side="right") - 1
            inside = (cells >= 0) & (cells < len(cuts) - 1)
            members = np.zeros((grid.shape[0], len(cuts) - 1), np.float32)
            members[classes[inside], cells[inside]] = 1
            grid = np.tensordot(grid, members, (0, 0)) > 0
        return grid.reshape([len(edges[axis]) - 1 for axis in sorted(edges)])

    def __str__(self) -> str:
        if not (count := len(self)):
            return "nothing"
        box = ", ".join(f"{x.start}:{x.stop}" if len(x) > 1 else str(x.start) for x in self.bounds)
        if count == math.prod(map(len, self.bounds)):
            return f"[{box or '()'}]" + f", {count:,} elements" * (count > 1)
        return f"{count:,} elements within [{box}]"

    def __repr__(self) -> str:
        return f"<{self}>"


def _classes(axis: int, products: Sequence[Product]) -> tuple[Array, Array]:
    """The indices that are touched along an axis, in order, and the class of each."""
    touched = [
        (points[group.index(axis)], len(group) > 1)
        for product in products
        for group, points in product.items()
        if axis in group
    ]
    indices = np.unique(np.concatenate([np.empty(0, np.int64), *(each for each, _ in touched)]))
    if any(is_coupled for _, is_coupled in touched):
        return indices, np.arange(len(indices))
    classes = np.zeros(len(indices), np.int64)
    for each, _ in touched:
        if len(each) < len(indices):
            classes = np.unique(2 * classes + np.isin(indices, each), return_inverse=True)[1]
    return indices, classes
