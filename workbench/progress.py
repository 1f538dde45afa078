"""Saying what long work is doing, to whoever waits for it in a notebook.

    for step in tracked("Comparing values", steps, lambda step: step.pass_name): ...

The work only writes to its `Progress`. A thread reads that a few times a second, so quick work shows nothing,
and the display goes on while the work is inside XLA or NumPy.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from workbench.errors import ipython_shell

DELAY_SECONDS = 1.0
_TICK_SECONDS = 0.2

Item = TypeVar("Item")


@dataclass(eq=False, slots=True)
class Progress:
    """A context for work that has `total` steps, or an unknown number."""

    title: str
    total: int | None = None
    done: int = 0
    step: str = ""

    def __enter__(self) -> Self:
        if view_class := _view_class():
            _reporter.add(self, view_class)
        return self

    def __exit__(self, *_: object) -> None:
        _reporter.remove(self)


def tracked(title: str, items: Collection[Item], name: Callable[[Item], str]) -> Iterator[Item]:
    """The items, for a `for` statement. Leaving it early drops the iterator, which ends the work too."""
    with Progress(title, len(items)) as progress:
        for done, item in enumerate(items):
            progress.done, progress.step = done, name(item)
            yield item


def _view_class() -> Any:
    """None outside a kernel, and in a batch run such as nbconvert's, which says that it has no keyboard."""
    kernel = getattr(ipython_shell(), "kernel", None)
    if kernel is not None and kernel.get_parent().get("content", {}).get("allow_stdin", True):
        with suppress(ImportError):  # the views' dependencies are optional
            from workbench_widgets.progress_view import ProgressView

            return ProgressView
    return None


class _Reporter:
    """One display for all work. Pieces that follow each other closely, as segments do, count as one wait."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._running: list[Progress] = []
        self._thread: threading.Thread | None = None
        self._last_end = 0.0

    def add(self, progress: Progress, view_class: Any) -> None:
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._report, args=[view_class], daemon=True)
                self._thread.start()
            self._running.append(progress)

    def remove(self, progress: Progress) -> None:
        with self._lock:
            if progress in self._running:
                self._running.remove(progress)
                self._last_end = time.monotonic()

    def _report(self, view_class: Any) -> None:
        start, view = time.monotonic(), None
        with ExitStack() as cleanup:
            while (running := self._after_a_tick()) is not None:
                if running and (seconds := time.monotonic() - start) >= DELAY_SECONDS:
                    view = view or cleanup.enter_context(closing(view_class()))
                    view.show(running, seconds)

    def _after_a_tick(self) -> list[Progress] | None:
        """What is running, outermost first. None once the wait is over."""
        time.sleep(_TICK_SECONDS)
        with self._lock:
            if self._running or time.monotonic() - self._last_end < _TICK_SECONDS:
                return list(self._running)
            self._thread = None
            return None


_reporter = _Reporter()
