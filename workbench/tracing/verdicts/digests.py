"""Digests of the arguments of kernel calls. An array that cannot change is read only once."""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np

from workbench.runtime.values import is_tensor

_SMALL_BYTES = 2048
"""Below this, hashing costs less than finding out where an array is."""

_Memory: TypeAlias = tuple[int, int]
"""An address and a length, which the reshapes and the read-only views of an array share with it."""


class Digests:
    def __init__(self) -> None:
        self._known: dict[_Memory, bytes | None] = {}
        self._owners: dict[_Memory, weakref.ref[Any]] = {}

    def freeze(self, array: Any) -> None:
        """Promises that nothing writes to the array while it lives. This does not keep it alive."""
        if (memory := _memory(array)) and not self._is_frozen(memory):
            self._owners[memory], self._known[memory] = weakref.ref(array), None

    def forget_the_dead(self) -> None:
        for memory in [each for each in self._owners if not self._is_frozen(each)]:
            del self._owners[memory], self._known[memory]

    def of(self, arg: Any, *, has_data: bool = True) -> Hashable:
        if not is_tensor(arg):
            return repr(arg)
        return arg.shape, arg.dtype, self._of_data(arg) if has_data else None

    def _of_data(self, array: Any) -> bytes:
        if not (memory := _memory(array)) or not self._is_frozen(memory):
            return _hashed(array)
        digest = self._known[memory] = self._known[memory] or _hashed(array)
        return digest

    def _is_frozen(self, memory: _Memory) -> bool:
        return memory in self._owners and self._owners[memory]() is not None


def _memory(array: Any) -> _Memory | None:
    if isinstance(array, np.ndarray) and array.nbytes >= _SMALL_BYTES and array.flags.c_contiguous:
        return array.ctypes.data, array.nbytes
    return None


def _hashed(array: Any) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
