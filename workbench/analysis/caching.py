"""Keeping what an analysis finds for as long as its module lives. A module never changes."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from workbench.ir import IRModule

_Found = TypeVar("_Found")


def once_per_module(analysis: Callable[[IRModule], _Found]) -> Callable[[IRModule], _Found]:
    """For what is asked again and again, as by a trace for each function that it runs.

    The answer must be immutable, and must not hold the module itself, which would then never be freed.
    """
    found: WeakKeyDictionary[IRModule, _Found] = WeakKeyDictionary()

    @wraps(analysis)
    def cached(module: IRModule) -> _Found:
        if module not in found:
            found[module] = analysis(module)
        return found[module]

    return cached
