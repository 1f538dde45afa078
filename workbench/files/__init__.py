"""Modules and traces in files. `docs/files.md` gives the format."""

import os
from typing import Any

from workbench.analysis.missing_data import require_data
from workbench.collector import bulk_work
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.file_formats import check_format
from workbench.files import container
from workbench.files.table import read_table, write_table
from workbench.filesystem import as_path, opened, replacing
from workbench.ir import IRModule, as_module
from workbench.script.parser import parse_file
from workbench.tracing.records import TraceRecord
from workbench.tracing.traces import Trace

__all__ = ["load", "save"]

_MALFORMED = (
    WorkbenchError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


@bulk_work()
def save(value: IRModule | Trace, path: str | os.PathLike[str]) -> None:
    """Write a module or a trace, with its weights and origins, to one file at exactly `path`.

    If the save fails or is interrupted, a file that was there stays as it was. Origins and messages
    keep the names of files, and lose their folders.
    """
    root = TraceRecord.of(value) if isinstance(value, Trace) else as_module(value)
    path = as_path(path)
    try:
        for module in value.modules if isinstance(value, Trace) else [as_module(value)]:
            require_data(module)
        contents = write_table(root)
        read_table(contents)  # a pass of the user's can build what `load` would refuse, and now is the time
    except _MALFORMED as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else WorkbenchError
        raise kind(f"cannot save {path}: {error}") from None
    with replacing(path) as file:
        container.write(file, contents)


@bulk_work()
def load(path: str | os.PathLike[str]) -> Any:
    """Read the module or trace that `wb.save` wrote, or the module in a file of TVMScript.

    The file's contents decide which it is, and its extension plays no part.
    """
    path = as_path(path)
    with opened(path) as file:
        check_format(path, file, "saved", "text")
        if not container.is_saved(file):
            return as_module(parse_file(path))
        try:
            root = read_table(container.read(file))
            return root.trace() if isinstance(root, TraceRecord) else as_module(root)
        except UnsupportedError as error:
            raise UnsupportedError(f"cannot load {path}: {error.message}") from None
        except _MALFORMED as error:
            raise WorkbenchError(f"{path} is damaged: {str(error)[:300]}") from None
