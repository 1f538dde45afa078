"""An XLA executable whose compilation Ctrl-C can interrupt, and whose collectives it cannot.

A background thread compiles while the caller waits. If the caller stops waiting, the next call finds the
result. Programs run only on the caller's thread.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
from jax.tree_util import default_registry

from workbench.interrupts import in_background, result_of
from workbench.runtime.compiler_options import COMPILER_OPTIONS


class Executable:
    """Starts to compile `lowered` as soon as it is made."""

    def __init__(self, lowered: jax.stages.Lowered, *, is_multi_device: bool) -> None:
        self._compiling = in_background(lambda: _compiled(lowered), "workbench-compile")
        self._is_multi_device = is_multi_device
        self._takes_64_bits = any(each.dtype.itemsize == 8 for each in jax.tree.leaves(lowered.args_info))

    @property
    def has_failed(self) -> bool:
        return self._compiling.done() and self._compiling.exception() is not None

    def wait(self) -> None:
        """Blocks until compilation has ended. Call this before the first run."""
        self._compiled = result_of(self._compiling)
        is_plain = type(self) is Executable and not (self._is_multi_device or self._takes_64_bits)
        self.unwaited = self._compiled if is_plain else None
        """If there is one, a cheaper form of the call for whoever will read all the results at once."""

    def __call__(self, *args: Any) -> Any:
        """Returns once the results are ready, so the arguments' memory is then no longer in use."""
        if not (self._is_multi_device or self._takes_64_bits):  # the contexts would slow a tiny call
            return _ready(self._compiled(*args))
        # Queueing a program that has collectives behind one that is still running deadlocks XLA's CPU client.
        with jax.enable_x64(True), _interrupts_deferred() if self._is_multi_device else nullcontext():
            return _ready(self._compiled(*args))


def _compiled(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    with jax.enable_x64(True):  # the setting is per thread
        return lowered.compile(COMPILER_OPTIONS)


def _ready(results: Any) -> Any:
    """As `jax.block_until_ready`, at half the cost."""
    for array in default_registry.flatten(results)[0]:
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
