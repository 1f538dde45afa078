"""Flattening run-time values into pytrees for `jax.jit`: arrays are leaves, and all else is static."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax

from workbench.ops.storage import Storage, StorageView, StorageWrite
from workbench.runtime.builtins.shape_heap import ShapeHeap
from workbench.runtime.values import is_tensor


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Static:
    """A shape or a scalar as a static argument. `jax.jit` compiles once for each value of it."""

    value: Any

    # By `repr`, because 1, 1.0 and True are equal, as are 0.0 and -0.0, and NaN is not equal to itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


def pack(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(pack, value))
    return value if is_tensor(value) else Static(value)


def unpack(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(unpack, value))
    return value.value if isinstance(value, Static) else value


Saved: TypeAlias = dict[int, tuple[Static, list[Any]]]
"""For each storage by its number: its size and where its writes start, and their arrays."""


@dataclass(frozen=True, slots=True)
class _Numbered:
    """A reference to a storage, so that two views of it still alias on the other side of `jax.jit`."""

    number: int


@dataclass(frozen=True, slots=True)
class _Sizes:
    """What a shape heap holds. A segment only reads one, and is compiled for these values."""

    sizes: list[int]


class Heap:
    """The storages that values refer to, on one side of `jax.jit`. Both sides number them alike."""

    def __init__(self) -> None:
        self._storages: list[Storage] = []
        self._numbers: dict[Storage, int] = {}

    def pack(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.pack, value))
        if isinstance(value, ShapeHeap):
            return Static(_Sizes(value.sizes))
        if isinstance(value, StorageView):
            return Static((self._number(value.storage), replace(value, storage=_NO_STORAGE)))
        return Static(self._number(value)) if isinstance(value, Storage) else pack(value)

    def unpack(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.unpack, value))
        match value := unpack(value):
            case _Sizes(sizes):
                return ShapeHeap.of(sizes)
            case _Numbered(number):
                return self._storages[number]
            case _Numbered(number), StorageView() as view:
                return replace(view, storage=self._storages[number])
        return value

    def snapshot(self) -> Sequence[object]:
        return [storage.writes for storage in self._storages]

    def save(self, since: Sequence[object] = (), move: Callable[[Any], Any] = lambda array: array) -> Saved:
        """The storages that are new, or have been written, since a snapshot."""
        return {
            number: (
                Static((storage.nbytes, [write.start for write in storage.writes])),
                [move(write.array) for write in storage.writes],
            )
            for number, storage in enumerate(self._storages)
            if number >= len(since) or storage.writes is not since[number]
        }

    def load(self, saved: Mapping[int, tuple[Static, list[Any]]]) -> None:
        for number, (layout, arrays) in sorted(saved.items()):
            nbytes, starts = layout.value
            if number == len(self._storages):
                self._number(Storage(nbytes))
            self._storages[number].writes = tuple(map(StorageWrite, starts, arrays))

    def _number(self, storage: Storage) -> _Numbered:
        if storage not in self._numbers:
            self._numbers[storage] = len(self._storages)
            self._storages.append(storage)
        return _Numbered(self._numbers[storage])


_NO_STORAGE = Storage(0)
