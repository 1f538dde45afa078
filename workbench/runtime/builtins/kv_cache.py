"""The plain attention cache behind `nn.KVCache`: one tensor that grows along its first axis."""

from typing import Any, Self

import numpy as np

from workbench.ops.backend import Backend
from workbench.ops.vm import ON_A_MESH
from workbench.runtime.builtins.declaration import (
    BUILTINS,
    HostArray,
    NDArray,
    builtin,
    require,
    require_shape,
)
from workbench.runtime.builtins.state import State, dtype_to_keep
from workbench.runtime.values import Shape


class KVCache(State):
    def __init__(self, empty: NDArray) -> None:
        self._rows = empty
        """The filled rows, and then room to grow."""
        self._filled = 0
        self._window_position = 0

    def contents(self) -> tuple[NDArray, ...]:
        return (self._rows[: self._filled].copy(),)

    def __repr__(self) -> str:
        return f"<KVCache of {self._filled} rows of {self._rows.shape[1:]}, {self._rows.dtype}>"

    def _reserve(self, count: int, like: NDArray) -> None:
        """Makes room for `count` rows such as those of `like`."""
        require(like.ndim, "a scalar has no rows")
        require_shape(like, (len(like), *self._rows.shape[1:]), "value")
        dtype = dtype_to_keep(self._rows.dtype, like.dtype)
        self._rows = self._rows.astype(dtype, copy=False)
        if count > len(self._rows):
            room = np.zeros((max(count - len(self._rows), len(self._rows)), *like.shape[1:]), dtype)
            self._rows = np.concatenate([self._rows, room])

    @builtin("vm.builtin.attention_kv_cache_append")
    def append(self, value: HostArray) -> Self:
        start, stop = self._filled, self._filled + len(np.atleast_1d(value))
        self._reserve(stop, value)
        self._rows[start:stop], self._filled = value, stop
        return self

    @builtin("vm.builtin.attention_kv_cache_update")
    def update(self, value: HostArray) -> Self:
        """Replaces all the filled rows."""
        self._require_filled(value.shape)
        self._reserve(self._filled, value)
        self._rows[: self._filled] = value
        return self

    @builtin("vm.builtin.attention_kv_cache_window_override")
    @builtin("vm.builtin.attention_kv_cache_window_override_with_sinks")
    def window_override(self, value: HostArray, window: int, sinks: int = 0) -> Self:
        """Writes as to a ring buffer of `window` rows, which starts over after its first `sinks` rows."""
        count, start = len(np.atleast_1d(value)), self._window_position
        require(sinks >= 0 and count <= window - sinks, "dim 0 of value too large")
        require(start <= window, f"the cache has been filled to {start}, past a window of {window}")
        self._reserve(min(max(self._filled, start) + count, window), value)
        fitting, wrapped = np.split(value, [window - start])
        self._rows[start : start + len(fitting)] = fitting
        self._rows[sinks : sinks + len(wrapped)] = wrapped
        self._filled = min(self._filled + count, window)
        self._window_position = sinks + len(wrapped) if len(wrapped) else start + count
        return self

    @builtin("vm.builtin.attention_kv_cache_view")
    def view(self, shape: Shape | None = None) -> NDArray:
        """A copy of the filled rows, which must have `shape`."""
        if shape is not None:
            self._require_filled(shape)
        return self.contents()[0]

    def _require_filled(self, shape: tuple[int, ...]) -> None:
        held = (self._filled, *self._rows.shape[1:])
        require(shape == held, f"Requested shape do not match the filled count: {tuple(shape)} vs. {held}")


# A DTensor's value is the global tensor, so a cache on a mesh is the same object.
for _name, _distributed in ON_A_MESH.items():
    builtin(_distributed)(BUILTINS[_name].implementation)


@builtin("vm.builtin.attention_kv_cache_create")
def _create(initial: HostArray, reserved: Shape, filled: int, *, xp: Backend) -> KVCache:
    """A cache that holds `filled` rows of `initial`, or all of them if that is negative."""
    require(reserved and min(reserved) >= 0, f"a cache cannot have the shape {tuple(reserved)}")
    cache = KVCache(np.empty((0, *reserved[1:]), initial.dtype)).append(initial)
    if filled >= 0:
        require(filled <= max(reserved[0], len(initial)), f"the cache has no room for {filled} rows")
        if filled > len(initial):
            cache.append(xp.uninitialized((filled - len(initial), *initial.shape[1:]), initial.dtype))
        cache._filled = cache._window_position = filled
    return cache


def _caches(values: tuple[Any, ...]) -> tuple[KVCache, ...]:
    require(all(isinstance(each, KVCache) for each in values), "it takes a tuple of plain KV caches")
    return values


@builtin("vm.builtin.attention_kv_cache_array_popn", on_host=True)
def _array_popn(caches: tuple[Any, ...], count: int) -> None:
    fewest = min((cache._filled for cache in _caches(caches)), default=count)
    require(0 <= count <= fewest, f"a cache of {fewest} rows cannot drop {count}")
    for cache in dict.fromkeys(caches):
        cache._filled -= count


@builtin("vm.builtin.attention_kv_cache_array_clear", on_host=True)
def _array_clear(caches: tuple[Any, ...]) -> None:
    for cache in _caches(caches):
        cache._filled = cache._window_position = 0
