"""Reading arrays from files that may be cut, or may lie about their sizes."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.arrays import aligned_empty

_MAX_RANK = 64


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"expected the path of a file, not {type(path).__name__}")
    if "\0" in str(path):
        raise WorkbenchError("a path cannot hold a null character")
    return Path(os.path.expanduser(path))


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """The file, for reading. A pipe or a device is refused, because it might never end."""
    try:
        if path.exists() and not path.is_file():
            raise WorkbenchError(f"cannot read {path}: it is {'a folder' if path.is_dir() else 'not a file'}")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise WorkbenchError(f"cannot read {str(path)[:300]}: {error.strerror}") from None


def byte_count(dtype: np.dtype[Any], shape: Any) -> int:
    """Of an array whose shape a file states. Raises ValueError if that is no shape."""
    if not (
        isinstance(shape, list)
        and len(shape) <= _MAX_RANK
        and all(type(size) is int and size >= 0 for size in shape)
        and math.prod(filter(None, shape)) * dtype.itemsize < 2**63
    ):
        raise ValueError(f"{str(shape)[:80]} is not a shape")
    return int(math.prod(shape)) * dtype.itemsize


def raw_bytes(array: np.ndarray[Any, Any]) -> memoryview:
    """The elements in row-major order. If they lie so already, this is the array's own memory."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def read_array(file: BufferedReader, dtype: np.dtype[Any], shape: list[int]) -> np.ndarray[Any, Any]:
    """Read straight into a new array. A mapped file would crash the process once it was overwritten."""
    array = aligned_empty(shape, dtype)
    if file.readinto(raw_bytes(array)) != array.nbytes:
        raise WorkbenchError(f"{file.name} was cut short while it was read")
    return array
