"""Waiting for a compiler, a solver or a worker process in a way that Ctrl-C can interrupt.

Python cannot raise KeyboardInterrupt in a thread that is inside native code, so such work gets a thread.
A long wait misses a signal that lands on another thread, and any signal on Windows, so the caller polls.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty
from typing import TypeVar

Result = TypeVar("Result")

_POLL_SECONDS = 0.1


def poll(wait: Callable[..., Result], deadline: float = math.inf) -> Result:
    """Repeats `wait(timeout=...)` until it returns. Raises TimeoutError at `deadline`, in monotonic time."""
    while True:
        try:
            return wait(timeout=min(max(deadline - time.monotonic(), 0), _POLL_SECONDS))
        except (TimeoutError, Empty):
            if time.monotonic() >= deadline:
                raise TimeoutError from None


def in_background(work: Callable[[], Result], thread_name: str) -> Future[Result]:
    """Starts `work` on a thread of its own. It runs to its end even if the caller stops waiting."""
    pool = ThreadPoolExecutor(1, thread_name)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def result_of(future: Future[Result]) -> Result:
    """As `future.result()`, but interruptible."""
    poll(future.exception)  # `result` could raise a TimeoutError of the work's own
    return future.result()
