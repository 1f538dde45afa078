"""`@T.macro` and `@T.inline`: statements that are written once, and read again wherever they are called."""

from collections.abc import Callable
from typing import Any

from workbench.builder.frames import suspended
from workbench.script.decorators import parse_decorated


def macro(func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """Define statements for kernels to call. Unless `hygienic`, they see the names of their caller."""
    if func is None:
        return macro
    with suspended():  # or an open workspace would take it for a function
        return parse_decorated(func)


def inline(func: Callable[..., Any] | None = None) -> Any:
    """Define statements for kernels to call, which see the names around their definition."""
    return macro(func)
