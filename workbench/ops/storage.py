"""Memory that tensors share, for programs whose allocation is explicit.

A storage is a log of the arrays that were written to it. Reading what was just written gives that very
array, so under JAX the aliasing is resolved while tracing and XLA sees plain dataflow. Only a read across
several writes, which a good memory plan never depends on, goes through bytes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops.backend import Backend
from workbench.ops.parameters import Array


class StorageWrite(NamedTuple):
    start: int
    array: Array

    @property
    def stop(self) -> int:
        return int(self.start + self.array.size * self.array.dtype.itemsize)


@dataclass(eq=False, slots=True)
class Storage:
    nbytes: int
    writes: tuple[StorageWrite, ...] = ()
    """Oldest first, less those that a later one covers. Bytes that nothing wrote are zero."""


@dataclass(frozen=True, slots=True)
class StorageView:
    """A tensor whose elements are bytes of a storage."""

    storage: Storage
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_allocated: bool = True
    """False for an argument or an operator's result, which is in a storage only so that it can be written."""

    @classmethod
    def within(cls, storage: Any, start: int, shape: Sequence[int], dtype: np.dtype[Any]) -> Self:
        if not isinstance(storage, Storage):
            raise WorkbenchError(f"expected a storage, not {type(storage).__name__}")
        view = cls(storage, start, tuple(shape), dtype)
        if start < 0 or view.stop > storage.nbytes:
            raise WorkbenchError(
                f"a {dtype} tensor of shape {view.shape} needs bytes {start} to {view.stop}, "
                f"but its storage has {storage.nbytes}"
            )
        return view

    @classmethod
    def allocated(cls, shape: Sequence[int], dtype: np.dtype[Any]) -> Self:
        """A tensor with a storage of its own, which nothing has written."""
        return cls.within(Storage(math.prod(shape) * dtype.itemsize), 0, shape, dtype)

    @classmethod
    def holding(cls, array: Array) -> Self:
        write = StorageWrite(0, array)
        return cls(Storage(write.stop, (write,)), 0, array.shape, array.dtype, is_allocated=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stop(self) -> int:
        return self.start + self.size * self.dtype.itemsize

    def reshape(self, shape: Sequence[int]) -> Self:
        if math.prod(shape) != self.size:
            raise WorkbenchError(f"the shape {self.shape} cannot become {tuple(shape)}")
        return replace(self, shape=tuple(shape))

    def overlaps(self, other: "StorageView") -> bool:
        return self.storage is other.storage and max(self.start, other.start) < min(self.stop, other.stop)

    def read(self, xp: Backend) -> Array:
        writes = [w for w in self.storage.writes if max(w.start, self.start) < min(w.stop, self.stop)]
        if not writes:
            return xp.uninitialized(self.shape, self.dtype)
        if (last := writes[-1]).start <= self.start and self.stop <= last.stop:
            return reinterpret(xp, last.array, self.shape, self.dtype, self.start - last.start)
        raw = xp.uninitialized((self.stop - self.start,), np.dtype(np.uint8))
        for write in writes:
            low, high = max(write.start, self.start), min(write.stop, self.stop)
            piece = reinterpret(xp, write.array, (high - low,), raw.dtype, low - write.start)
            raw = xp.concatenate([raw[: low - self.start], piece, raw[high - self.start :]])
        return reinterpret(xp, raw, self.shape, self.dtype, 0)

    def write(self, array: Array) -> None:
        kept = (w for w in self.storage.writes if w.start < self.start or self.stop < w.stop)
        self.storage.writes = (*kept, StorageWrite(self.start, array))


def reinterpret(xp: Backend, data: Array, shape: Sequence[int], dtype: np.dtype[Any], start: int) -> Array:
    """The bytes of `data` from `start` on, as another tensor."""
    count = math.prod(shape)
    if dtype == data.dtype and count == data.size:
        return data if data.shape == shape else data.reshape(shape)
    flat = xp.ravel(data)
    if dtype == data.dtype and start % dtype.itemsize == 0:  # going through bytes would lose the gradient
        return flat[start // dtype.itemsize :][:count].reshape(shape)
    raw = flat.view(np.uint8)[start:][: count * dtype.itemsize]
    return (raw != 0 if dtype == np.bool_ else raw.view(dtype)).reshape(shape)
