"""An XLA program that can be interrupted while it compiles, and that never leaves a collective half done.

Python cannot raise KeyboardInterrupt in a thread that is inside XLA. So another thread compiles while the
caller waits. That thread runs no program. If the caller stops waiting, the next call finds its result.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax

from workbench.interrupts import in_background, result_of
from workbench.runtime.compiler_options import COMPILER_OPTIONS


class Executable:
    """Starts to compile as soon as it is made. `has_peers` says that it runs on several devices."""

    def __init__(self, lowered: jax.stages.Lowered, *, has_peers: bool) -> None:
        self._compiling = in_background(lambda: _compiled(lowered), "workbench-compile")
        self._has_peers = has_peers
        self._takes_64_bits = any(each.dtype.itemsize == 8 for each in jax.tree.leaves(lowered.args_info))

    @property
    def has_failed(self) -> bool:
        return self._compiling.done() and self._compiling.exception() is not None

    def wait(self) -> None:
        """Until it is compiled, as it must be before it is called."""
        self._compiled = result_of(self._compiling)

    def __call__(self, *args: Any) -> Any:
        """Returns once the results are ready, so the arguments' memory is then no longer in use."""
        if not (self._has_peers or self._takes_64_bits):  # the contexts would show in a tiny call
            return _ready(self._compiled(*args))
        # Queueing a program that has collectives behind one that is still running deadlocks XLA's CPU client.
        with jax.enable_x64(True), _interrupts_deferred() if self._has_peers else nullcontext():
            return _ready(self._compiled(*args))


def _compiled(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    with jax.enable_x64(True):  # the setting is per thread
        return lowered.compile(COMPILER_OPTIONS)


def _ready(results: Any) -> Any:
    """As `jax.block_until_ready`, at half the cost."""
    for array in jax.tree_util.tree_leaves(results):
        array.block_until_ready()
    return results


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received: list[Any] = []
    try:
        signal.signal(signal.SIGINT, lambda *interrupt: received.append(interrupt))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
