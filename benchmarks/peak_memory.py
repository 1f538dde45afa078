"""How far a piece of work raises this process's resident memory, without slowing it. It needs Linux."""

import ctypes
import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_SMALL_OBJECT_SIZES = range(48, 513, 16)


@dataclass
class Growth:
    bytes: int = 0


@contextmanager
def peak_growth() -> Iterator[Growth]:
    """Memory that earlier work has freed would be used again unseen, so it is given back or filled first."""
    gc.collect()
    ballast = [_fill_free_blocks(size) for size in _SMALL_OBJECT_SIZES]
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
    growth, before = Growth(), _status("VmRSS")
    yield growth
    growth.bytes = _status("VmHWM") - before
    del ballast


def _fill_free_blocks(size: int) -> list[list[bytes]]:
    """Objects of one size, until Python's allocator has to touch new pages for them."""
    length, batches = size - sys.getsizeof(b""), []
    while True:
        batch, before = [b""] * 2048, _status("VmRSS")
        batch[:] = (bytes(length) for _ in batch)
        batches.append(batch)
        if _status("VmRSS") - before > size * len(batch) * 0.9:
            return batches


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return 1024 * int(found[1])
