"""The LRU caches of compiled programs, which shrink before the process runs out of memory mappings.

XLA maps about three regions for each CPU kernel. Linux allows a process 65,530 by default, and XLA aborts
when it is refused one. A program's length does not predict its kernels, so the mappings are counted.
"""

import gc
import threading
from collections import OrderedDict
from collections.abc import Hashable
from pathlib import Path
from weakref import WeakSet

from workbench.runtime.executable import Executable

_caches: WeakSet["ProgramCache"] = WeakSet()
_lock = threading.Lock()


class ProgramCache:
    """Evicts the least recently used programs once their weights add up to more than `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._weight = capacity, 0
        self._entries: OrderedDict[Hashable, tuple[Executable, int]] = OrderedDict()
        self._lock = threading.Lock()
        with _lock:
            _caches.add(self)

    def get(self, key: Hashable) -> Executable | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def add(self, key: Hashable, executable: Executable, weight: int = 1) -> None:
        with self._lock:
            _, replaced = self._entries.pop(key, (None, 0))
            self._entries[key] = executable, weight
            self._weight += weight - replaced
            while self._weight > self._capacity:
                self._evict_oldest()

    def evict_older_half(self) -> int:
        """Returns the number of programs evicted. The latest always stays."""
        with self._lock:
            count = len(self._entries) // 2
            for _ in range(count):
                self._evict_oldest()
            return count

    def _evict_oldest(self) -> None:
        _, (_, weight) = self._entries.popitem(last=False)
        self._weight -= weight


def make_room() -> None:
    """Evicts programs until half of the mappings are free, or each cache has only its latest program."""
    with _lock:
        while _is_crowded() and sum(cache.evict_older_half() for cache in _caches) > 0:
            gc.collect()  # JAX holds a program's code in reference cycles


def _is_crowded() -> bool:
    try:
        return _mappings() > _most_mappings() // 2
    except OSError:  # only Linux has the limit
        return False


def _mappings() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def _most_mappings() -> int:
    return int(Path("/proc/sys/vm/max_map_count").read_bytes())
