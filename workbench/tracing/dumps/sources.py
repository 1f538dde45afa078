"""The dumps in a folder, a log, a list or a dictionary."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.file_formats import check_format
from workbench.filesystem import as_path, opened
from workbench.ir import Node, as_module
from workbench.tracing.dumps.dump import Dump
from workbench.tracing.dumps.logs import dumps_in_log

_SUFFIXES = (".py", ".txt", ".tvm", ".tvmscript")
_NUMBER = re.compile(r"^\d+(?:_|[-. ]*)(?=\D)")  # TVM's `007__pipeline.py` is of the pass `_pipeline`
_FIRST_OF_DUMP_IR = re.compile(r"000_(?!(?i:orig|input|init))(?:\w+\.)?[A-Z]")
"""TVM's `DumpIR` starts with the first pass's result, and the workbench's with `000_original`."""


def dumps_in(given: Any) -> list[Dump]:
    if isinstance(given, str | os.PathLike):
        path = as_path(given)
        if path.is_dir():
            return list(_in_folder(path))
        if not os.path.exists(path):
            raise WorkbenchError(f"{str(path)[:200]!r} is not a folder of dumps, a log or a saved trace")
        return dumps_in_log(str(path), _text_of(path))
    if isinstance(given, Mapping):
        return [_listed(name, stage) for name, stage in given.items()]
    return [
        _listed(*(each if isinstance(each, tuple) and len(each) == 2 else (f"stage {number}", each)))
        for number, each in enumerate(given)
    ]


def _listed(name: Any, stage: Any) -> Dump:
    name = str(name)
    if isinstance(stage, Path):
        return Dump(name, str(stage), partial(_text_of, stage), is_file=True)
    if hasattr(stage, "script") and not isinstance(stage, Node):  # a module of TVM's, of any release
        return Dump(name, name, partial(_printed, stage))
    return Dump(name, name, (lambda: stage) if isinstance(stage, str) else as_module(stage))


def _printed(module: Any) -> str:
    try:
        return str(module.script(show_meta=True))
    except Exception as error:
        raise WorkbenchError(f"TVM cannot print it: {error}") from None


def _in_folder(folder: Path) -> Iterator[Dump]:
    try:
        paths = [p for p in folder.iterdir() if p.suffix.lower() in _SUFFIXES and not p.name.startswith(".")]
    except OSError as error:
        raise WorkbenchError(f"cannot read {folder}: {error.strerror}") from None
    if not paths:
        raise WorkbenchError(f"{folder} has no dump: no file ends in {', '.join(_SUFFIXES)}")
    are_numbered = any(_NUMBER.match(path.name) for path in paths)
    for path in sorted(paths, key=_place):
        taken: Literal["after"] | None = "after" if _FIRST_OF_DUMP_IR.match(path.name) else None
        dump = Dump(_NUMBER.sub("", path.stem), str(path), partial(_text_of, path), is_file=True, taken=taken)
        # Notes may lie beside numbered dumps. An empty file with a number is a dump that was not written.
        if not are_numbered or _NUMBER.match(path.name) or dump.members:
            yield dump


def _place(path: Path) -> tuple[bool, list[Any]]:
    """By the numbers in the name, after a file that is called the original."""
    parts = re.split(r"(\d+)", path.name)
    return path.stem.lower() != "original", [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _text_of(path: Path) -> str:
    with opened(path) as file:
        check_format(path, file, "text")
        limits.TEXT_LENGTH.check(path.stat().st_size)
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise WorkbenchError(f"{path} is not UTF-8 text. If it is TVMScript, save it as UTF-8.") from None
