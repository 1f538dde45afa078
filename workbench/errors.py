"""Diagnostics: every error that a user's input can cause says what is wrong and on which line."""

import linecache
import os
import sys
import traceback
from dataclasses import dataclass
from types import FrameType
from typing import Any, Self

from workbench.frozen import quick_init

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_LIBRARY_FOLDER = os.path.dirname(traceback.__file__) + os.sep
_EXCERPT_WIDTH = 120
_CALLERS_SHOWN = 4


@quick_init
@dataclass(frozen=True, slots=True)
class Location:
    """A position in the user's code: a file, a notebook cell or pasted text. A model's node has line 0."""

    source: str
    line: int
    text: str = ""
    columns: tuple[int, int] | None = None
    """The span in `text`, in characters."""
    cell_id: str | None = None
    module_path: str = ""
    """In an imported model, the submodule that ran the line, such as `layers.0.mlp`."""

    @classmethod
    def from_utf8_span(
        cls, source: str, line: int, text: str, start: int | None, end: int | None, cell_id: str | None = None
    ) -> Self:
        """Python counts columns in bytes. An `end` of None stands for the end of the line."""
        text = text.rstrip()
        if start is None:
            return cls(source, line, text, None, cell_id)
        if text.isascii():
            return cls(source, line, text, (start, end or len(text)), cell_id)
        first, last = (len(text.encode()[:offset].decode(errors="ignore")) for offset in (start, end))
        return cls(source, line, text, (first, last), cell_id)

    def __str__(self) -> str:
        place = f"{self.source}, line {self.line}" if self.line else self.source
        return f"{place}, in {self.module_path}" if self.module_path else place

    def excerpt(self) -> str:
        """The line with carets under the span. Printed modules have long lines, so it is clipped."""
        if not self.text:
            return f"  at {self}"
        indent = len(self.text) - len(self.text.lstrip())
        start, end = self.columns or (indent, indent)
        fits = min(end, len(self.text)) - indent <= _EXCERPT_WIDTH
        left = indent if fits else max(indent, start - _EXCERPT_WIDTH // 4)
        right = left + _EXCERPT_WIDTH
        lead = "    ..." if left > indent else "    "
        shown = lead + self.text[left:right].replace("\t", " ") + ("..." if len(self.text) > right else "")
        carets = " " * (len(lead) + start - left) + "^" * (min(end, right) - start)
        return f"  at {self}\n{shown}\n{carets}".rstrip()


class WorkbenchError(Exception):
    """The base of every error that a user's input can cause. It has a `message` and the user's `location`."""

    pass_name: str | None = None
    """The pass that raised the error, if one did."""
    binding: str | None = None
    """The name of the binding that this pass was looking at."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def at(self, location: Location | None) -> Self:
        """Blame `location`, unless code nearer to the fault has named one."""
        self.location = self.location or location
        return self

    def __str__(self) -> str:
        return f"{self.message}\n{self.location.excerpt()}" if self.location else self.message

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, whose frames would mostly be ours."""
        # The outermost frame is IPython's own.
        frames = [entry for entry in traceback.walk_tb(self.__traceback__) if is_user_frame(entry[0])][1:]
        callers = [
            Location(
                source_name(filename := frame.f_code.co_filename),
                line,
                linecache.getline(filename, line).strip(),
            )
            for frame, line in reversed(frames)
            if not _is_library_frame(frame)
        ]
        callers = [caller for caller in callers if str(caller) != str(self.location)][:_CALLERS_SHOWN]
        lines = [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]
        lines += [f"  from {caller}: {caller.text[:_EXCERPT_WIDTH]}" for caller in callers]
        if self.__cause__ is not None:
            lines += traceback.format_exception(self.__cause__, limit=-_CALLERS_SHOWN)
        return lines


class UnsupportedError(WorkbenchError):
    """Valid input that the workbench does not handle yet."""


class StructuralMismatch(WorkbenchError, AssertionError):
    """Two pieces of IR that were asserted to be equal are not."""


def is_user_frame(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_PACKAGE_FOLDER)


def _is_library_frame(frame: FrameType) -> bool:
    """Whether it runs Python's standard library."""
    # Installed packages may be in the library's folder, and a user's module may have a name of the library.
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_inside = frame.f_code.co_filename.startswith((_LIBRARY_FOLDER, "<frozen "))
    return is_inside and package in sys.stdlib_module_names


def ipython_shell() -> Any:
    """The running IPython shell, or None. IPython is never imported just to ask."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def source_name(filename: str) -> str:
    """What to call a file of code. A notebook runs each cell from a temporary file that nobody knows."""
    shell = ipython_shell()
    if shell and not hasattr(shell.compile, "format_code_name"):  # IPython 7, which Colab has
        return "a notebook cell" if filename in getattr(linecache, "_ipython_cache", ()) else filename
    cell = shell and shell.compile.format_code_name(filename)
    return " ".join(cell) if cell else filename
