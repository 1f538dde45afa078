"""Arrays that XLA's CPU client can use in place. It copies any whose address is not aligned."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

_Array: TypeAlias = np.ndarray[Any, Any]

_ALIGNMENT = 64
_SMALL_BYTES = 1024
"""Below this a copy costs less than aligning does."""


def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> _Array:
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL_BYTES:
        return np.empty(shape, dtype)
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _ALIGNMENT)


def aligned_copy(array: Any, dtype: np.dtype[Any] | None = None) -> _Array:
    """As `np.array(array, dtype, order="C")`."""
    array = np.asarray(array)
    copy = aligned_empty(array.shape, array.dtype if dtype is None else dtype)
    copy[...] = array
    return copy


def read_only(array: _Array) -> _Array:
    """An array as a constant holds it. Takes ownership of `array`."""
    array = aligned(array)
    array.flags.writeable = False
    return array


def aligned(array: _Array) -> _Array:
    """`array` itself, unless XLA would have to copy it."""
    is_usable = array.nbytes < _SMALL_BYTES or (
        array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0
    )
    return array if is_usable else aligned_copy(array)
