"""`jax.jit` that can be interrupted while it compiles, and that never leaves a collective half done.

Python cannot raise KeyboardInterrupt in a thread that is inside XLA. So a first call is traced and lowered
where it is made, under the caller's settings, and another thread compiles it while the caller waits. That
thread runs no program. If the caller stops waiting, its result still goes to JAX's cache for the next call.
"""

import signal
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import jax

from workbench.progress import Progress

_POLL_SECONDS = 0.1

_is_probing = ContextVar("is_probing", default=False)


class _NotTraced(Exception):
    """Stops a call that JAX has no program for. Asking beforehand would cost every other call a lookup."""


class InterruptibleJit:
    def __init__(self, function: Callable[..., Any], title: str, *, has_peers: bool, **options: Any) -> None:
        """`has_peers` says that the program runs on several devices. The options are those of `jax.jit`."""

        def segment(*args: Any) -> Any:
            if _is_probing.get():
                raise _NotTraced
            return function(*args)

        self._jitted, self._title = jax.jit(segment, **options), title
        # Queueing a program that has collectives behind one that is still running deadlocks XLA's CPU client.
        self._running = _interrupts_deferred if has_peers else nullcontext
        self._interrupted: set[Hashable] = set()
        """The signatures that may have been traced, but are not known to be compiled."""

    def eval_shape(self, *args: Any) -> Any:
        return self._jitted.eval_shape(*args)

    def __call__(self, *args: Any) -> Any:
        """Returns once the results are ready."""
        if not (self._interrupted and _signature(args) in self._interrupted):
            try:
                _is_probing.set(True)
                return self._run(args)
            except _NotTraced:
                pass
            finally:
                _is_probing.set(False)
        try:
            self._compile(args)
        except KeyboardInterrupt:
            self._interrupted.add(_signature(args))
            raise
        if self._interrupted:
            self._interrupted.discard(_signature(args))
        return self._run(args)

    def _run(self, args: tuple[Any, ...]) -> Any:
        with self._running():
            return jax.block_until_ready(self._jitted(*args))

    def _compile(self, args: tuple[Any, ...]) -> None:
        with Progress(self._title) as progress:
            traced = self._jitted.trace(*args)
            progress.step = "lowering to StableHLO"
            lowered = traced.lower()
            progress.step = "in XLA"
            _in_another_thread(lowered.compile)


def _signature(args: tuple[Any, ...]) -> Hashable:
    leaves, structure = jax.tree.flatten(args)
    return structure, tuple(map(jax.typeof, leaves))


def _in_another_thread(work: Callable[[], object]) -> None:
    has_64_bits = jax.config.values["jax_enable_x64"]

    def with_the_callers_types() -> None:
        with jax.enable_x64(has_64_bits):
            work()

    pool = ThreadPoolExecutor(1, "workbench-compile")
    future = pool.submit(with_the_callers_types)
    pool.shutdown(wait=False)
    # A wait without a limit misses a signal that lands on another thread, and any signal on Windows.
    while wait([future], _POLL_SECONDS).not_done:
        pass
    future.result()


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
