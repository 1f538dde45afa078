"""Reading arrays from files that may be truncated, or may state wrong sizes."""

import math
from io import BufferedReader
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.arrays import aligned_empty

_MAX_RANK = 64


def byte_count(dtype: np.dtype[Any], shape: Any) -> int:
    """The size of an array whose shape comes from a file. Raises ValueError if `shape` is invalid."""
    if not (
        isinstance(shape, list)
        and len(shape) <= _MAX_RANK
        and all(type(size) is int and size >= 0 for size in shape)
        and math.prod(filter(None, shape)) * dtype.itemsize < 2**63
    ):
        raise ValueError(f"{str(shape)[:80]} is not a shape")
    return int(math.prod(shape)) * dtype.itemsize


def raw_bytes(array: np.ndarray[Any, Any]) -> memoryview:
    """The elements in row-major order. A contiguous array is not copied."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def read_array(file: BufferedReader, dtype: np.dtype[Any], shape: list[int]) -> np.ndarray[Any, Any]:
    """Read straight into a new array. A mapped file would crash the process once it was overwritten."""
    array = aligned_empty(shape, dtype)
    if file.readinto(raw_bytes(array)) != array.nbytes:
        raise WorkbenchError(f"{file.name} was cut short while it was read")
    return array
