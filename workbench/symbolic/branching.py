"""Detecting that the user's Python branches on a value that is only known at run time.

`a == b` has two meanings. The workbench asks whether two expressions are written alike, to keep them in
dictionaries and to compare types, and so does a user who compares shapes. In the body of a kernel, a user
who writes `if i == 0:` means the values. So the answer depends on who asks, and on whether a kernel is
being written.
"""

import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from workbench.errors import Location, WorkbenchError, source_name

in_kernel: ContextVar[bool] = ContextVar("in_kernel", default=False)

KERNEL_REMEDY = (
    "In a kernel, write `with T.If(...):` or `T.if_then_else(condition, a, b)`, "
    "with T.And, T.Or, T.Not, T.min and T.max."
)


@contextmanager
def writing_kernel() -> Iterator[None]:
    token = in_kernel.set(True)
    try:
        yield
    finally:
        in_kernel.reset(token)


def call_as_user(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """For the parser. What it calls may be a builtin such as `all`, which has no frame to show who asks."""
    return function(*args, **keywords)


def asking_user() -> FrameType | None:
    """The frame for which Python runs the special method that calls this, unless that is the workbench's."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        # By module and not by file, because the methods that `dataclass` writes have no file.
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names:
            return frame if package != "workbench" or frame.f_code is call_as_user.__code__ else None
        frame = frame.f_back
    return None


def refusal(message: str, frame: FrameType | None) -> WorkbenchError:
    """An error at the line that `frame` is running. The parser names the lines of text itself."""
    if frame is None or frame.f_code is call_as_user.__code__:
        return WorkbenchError(message)
    filename, line = frame.f_code.co_filename, frame.f_lineno
    return WorkbenchError(
        message, Location(source_name(filename), line, linecache.getline(filename, line).rstrip())
    )
