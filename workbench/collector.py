"""Keeping Python's garbage collector from walking the whole heap while bulk work is under way.

A large module is millions of objects that all survive. Each full collection visits every one of them and
frees none, which makes even `ast.parse` grow faster than its input.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1


@contextmanager
def bulk_work() -> Iterator[None]:
    """Put off full collections, in a `with` block or a decorated function. Young garbage is still collected.

    Only the context that raised the threshold lowers it again, so nesting and threads need no lock or count.
    """
    usual = gc.get_threshold()[2]
    if usual == _NEVER:
        yield
        return
    try:
        _collect_fully_after(_NEVER)
        yield
    finally:
        if gc.get_threshold()[2] == _NEVER:  # or else the work has chosen a threshold of its own
            _collect_fully_after(usual)


def _collect_fully_after(collections: int) -> None:
    gc.set_threshold(*gc.get_threshold()[:2], collections)
