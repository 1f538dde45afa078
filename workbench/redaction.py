"""Taking the folders of this machine out of what is saved, exported or left in a notebook.

`/home/ada/thesis/model.py, line 3` becomes `.../model.py, line 3` in a message, and `model.py, line 3` as a
location. The names of ONNX nodes, such as `/encoder/layer.0/Add`, look like paths and must stay.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PureWindowsPath

from workbench.errors import Location, WorkbenchError

_OMITTED = "..."
_PLAIN = r"""[^\s/\\'"`<>|*?,;:=()\[\]{}]"""
_PATH = re.compile(
    rf"(?<!{_PLAIN})(?<![/\\<)\]])"
    rf"(?:file://)?(?P<root>(?:[A-Za-z]:|~\w*)[/\\]+(?!/)|/|\\\\+)?(?P<rest>(?:{_PLAIN}+[/\\]+)*{_PLAIN}*)"
)
_ANY_FOLDER = re.compile(r"[^/\\\n]{1,255}[/\\]+")
_PLAIN_PARTS = re.compile(rf"(?:{_PLAIN}+[/\\]+)*{_PLAIN}*")
_UP_TO_LINE = re.compile(r"(?:(?!\s/)[^\n,]){0,4096}(?=, line \d)")
_EXTENSION = re.compile(r"\.[A-Za-z]\w*\.?$")


def without_folders(text: str) -> str:
    """`text` with only the file's name left of each path in it."""
    for start, end in reversed(list(_folders(text))):
        text = text[:start] + _OMITTED + text[end:]
    return text


def redacted(location: Location) -> Location:
    """The same line of the same file, with no folder in its name or in its code."""
    is_node = not location.line and location.text
    if is_node:
        return location
    text, columns = location.text, location.columns
    for start, end in reversed(list(_folders(text))):
        text = text[:start] + _OMITTED + text[end:]
        if columns:
            first, last = (
                at if at <= start else max(at, end) - end + start + len(_OMITTED) for at in columns
            )
            columns = first, last
    # This class takes both separators, and a file may have been saved on another system.
    return replace(location, source=PureWindowsPath(location.source).name, text=text, columns=columns)


def redacted_error(error: WorkbenchError) -> str:
    """As `str(error)`."""
    return str(WorkbenchError(without_folders(error.message), error.location and redacted(error.location)))


def _folders(text: str) -> Iterator[tuple[int, int]]:
    """Where each path in `text` starts, and where its folders end."""
    position = 0 if "/" in text or "\\" in text else len(text)
    while position < len(text) and (found := _PATH.search(text, position)):
        start, end = found.span()
        if found["root"] and found["rest"]:
            end = _end_of_path(text, start, end)
        if _is_path(found, path := text[start:end]):
            last_separator = max(path.rfind("/"), path.rfind("\\"))
            yield start, end if os.path.isdir(os.path.expanduser(path)) else start + last_separator
            position = end
        else:
            position = found.end() + 1


def _end_of_path(text: str, start: int, end: int) -> int:
    """A folder's name may hold spaces and punctuation. Quotes, a line's number or the disk show how far."""
    quote = text[start - 1 : start]
    if quote in ("'", '"') and (closing := text.find(quote, end)) >= 0 and "\n" not in text[end:closing]:
        return closing
    if up_to_line := _UP_TO_LINE.match(text, end):
        return up_to_line.end()
    position = start + max(text[start:end].rfind("/"), text[start:end].rfind("\\")) + 1
    while (folder := _ANY_FOLDER.match(text, position)) and os.path.isdir(text[start : folder.end()]):
        position = folder.end()
    rest = _PLAIN_PARTS.match(text, position)
    return max(end, rest.end() if rest else end)


def _is_path(found: re.Match[str], path: str) -> bool:
    """As opposed to a quotient or a node's name."""
    first, *others = re.split(r"[/\\]+", found["rest"])
    if found["root"] == "/":
        return bool(first and others) and (os.path.isdir(f"/{first}") or bool(_EXTENSION.search(path)))
    if found["root"]:
        return bool(first and others)
    is_location = found.string.startswith(", line ", found.end())
    return bool(others) and first != _OMITTED and (is_location or os.path.exists(path))
