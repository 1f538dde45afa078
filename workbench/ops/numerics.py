"""Arithmetic that implementations share, written so that NumPy and JAX give one answer."""

from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import dtype_name, float_info, is_float, numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.parameters import Array


def holds_floats(x: Array) -> bool:
    return is_float(dtype_name(x.dtype))


def widened(x: Array) -> Array:
    """`x` in float32 if it is a narrower float, so that a sum or a formula rounds once, at its end."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 and holds_floats(x) else x


def countable(x: Array) -> Array:
    """`x` with bools as integers, because neither library does all of its arithmetic on bools."""
    return x.astype(np.int32) if x.dtype == np.bool_ else x


def dtype_or(dtype: str | None, x: Array) -> np.dtype[Any]:
    """The dtype that an attribute names, or that of `x` if it names none."""
    return numpy_dtype(dtype) if dtype else np.dtype(x.dtype)


def limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and the highest finite value of a dtype."""
    if dtype == np.bool_:
        return False, True
    info = float_info(dtype) if is_float(dtype_name(dtype)) else np.iinfo(dtype)
    return info.min, info.max


def constant(xp: Backend, value: float, dtype: np.dtype[Any]) -> Array:
    """A Python number as a scalar array. Unlike `asarray(value, dtype)`, it wraps rather than raises."""
    return xp.asarray(np.asarray(value).astype(dtype))


def converted(xp: Backend, x: Array, dtype: np.dtype[Any]) -> Array:
    """`x.astype(dtype)`. A float that the integer dtype cannot hold goes as on x86; JAX would saturate."""
    if dtype.kind not in "iu" or not holds_floats(x):
        return x.astype(dtype)
    x = widened(x)
    carrier: type[np.int32 | np.int64] = np.int32 if np.can_cast(dtype, np.int32) else np.int64
    lowest = carrier(np.iinfo(carrier).min)
    result = xp.where(xp.abs(x) < -float(lowest), x.astype(carrier), lowest).astype(dtype)
    if dtype == np.uint64:
        return xp.where((x >= 2.0**63) & (x < 2.0**64), x.astype(dtype), result)
    return result


def quotient(xp: Backend, x: Array, y: Array) -> Array:
    """`x / y`. Integers round toward zero, and an integer over zero is zero, as in NumPy."""
    if holds_floats(x):
        return xp.exact_divide(x, y)
    return xp.where(y == 0, 0, xp.floor_divide(x - xp.fmod(x, y), y))


def positions(xp: Backend, shape: tuple[int, ...], axis: int) -> Array:
    """0, 1, 2, ... along one axis of `shape`, ready to broadcast against the others."""
    axis %= len(shape)
    return xp.arange(shape[axis]).reshape([size if at == axis else 1 for at, size in enumerate(shape)])


def checked_indices(xp: Backend, indices: Array, size: int) -> Array:
    """Indices into an axis of `size`, counted from the front. One that is out of range fails the run."""
    message = f"an index is out of range for an axis of size {size}"
    if size == 0 and indices.size:
        raise WorkbenchError(message)  # JAX cannot even trace such a read
    lowest = 0 if indices.dtype.kind == "u" else -size
    indices = indices.astype(np.int64)
    xp.require((indices >= lowest) & (indices < size), message)
    return xp.where(indices < 0, indices + size, indices)


def require_bits(x: Array) -> None:
    """TVM gives a type to a bitwise operation on floats, and only fails when it builds one."""
    if holds_floats(x):
        raise WorkbenchError(f"only integers and bools have bits to work on, and this is {x.dtype}")


def along(x: Array, axis: int, index: Any) -> Array:
    """`x[index]`, applied to `axis` instead of the first."""
    return x[(slice(None),) * (axis % x.ndim) + (index,)]
