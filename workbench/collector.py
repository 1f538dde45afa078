"""Keeping Python's garbage collector from walking the whole heap while bulk work is under way.

A large module is millions of objects that all survive. Each full collection visits every one of them and
frees none, which makes even `ast.parse` grow faster than its input.
"""

import gc
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_NEVER = 2**31 - 1

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class bulk_work:
    """Put off full collections in a `with` block or a decorated function. Young garbage is still collected.

    Only the context that raised the threshold lowers it again, so nesting and threads need no lock or count.
    """

    _usual = _NEVER

    def __enter__(self) -> None:
        self._usual = gc.get_threshold()[2]
        if self._usual != _NEVER:
            _collect_fully_after(_NEVER)

    def __exit__(self, *_: object) -> None:
        # The work may have chosen a threshold of its own, which stays.
        if self._usual != _NEVER and gc.get_threshold()[2] == _NEVER:
            _collect_fully_after(self._usual)
        self._usual = _NEVER

    __del__ = __exit__  # for when an interruption strikes just as the block opens or closes

    def __call__(self, work: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        """Not `contextlib`'s, whose frame would be taken for the user's own line."""

        @wraps(work)
        def in_bulk(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            with bulk_work():
                return work(*args, **kwargs)

        return in_bulk


def _collect_fully_after(collections: int) -> None:
    gc.set_threshold(*gc.get_threshold()[:2], collections)
