"""Keeping the caches of compiled programs from filling the process's table of memory mappings.

XLA maps about three regions for each CPU kernel. Linux allows a process 65,530 by default, and XLA aborts
when it is refused one. A program's length says too little of its kernels, so the mappings are counted.
"""

import gc
import threading
from pathlib import Path
from weakref import WeakSet

from workbench.runtime.interruptible import Executable
from workbench.runtime.recent import Recent

_caches: WeakSet[Recent[Executable]] = WeakSet()
_lock = threading.Lock()


def program_cache(capacity: int) -> Recent[Executable]:
    cache: Recent[Executable] = Recent(capacity)
    with _lock:
        _caches.add(cache)
    return cache


def make_room() -> None:
    """Leave half of the mappings for the next program, or else only the latest program in each cache."""
    with _lock:
        while _is_crowded():
            forgotten = sum(cache.forget_older_half() for cache in _caches)
            if not forgotten:
                return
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
