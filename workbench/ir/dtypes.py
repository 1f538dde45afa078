"""Element types. The IR names them by string, and None means unknown."""

import re
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.symbolic.fitting import require_number_fits

BITS = {
    "bool": 8,
    **{f"float{bits}": bits for bits in (16, 32, 64)},
    "bfloat16": 16,
    **{f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float8_e4m3fn": 8,
    "float8_e5m2": 8,
}
DTYPES = tuple(BITS)
_EXTENSIONS = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
"""Those of `ml_dtypes`, which is slower to import than all the rest, and so waits until one is named."""
_DLPACK_CODES = {
    "int": 0,
    "uint": 1,
    "float8_e4m3fn": 10,
    "float8_e5m2": 12,
    "float": 2,
    "bfloat": 4,
    "bool": 6,
}


def as_dtype(dtype: Any) -> str | None:
    """The IR's name for a dtype given as a string or a NumPy type. TVM 0.25 writes unknown as "void"."""
    if isinstance(dtype, str):
        if dtype in _EXTENSIONS:
            numpy_dtype(dtype)  # from now on, NumPy knows it by name too
        if dtype in BITS or dtype == "handle":
            return dtype
        if dtype in ("", "void"):
            return None
        error = UnsupportedError if dtype.startswith(("int", "uint", "float")) else WorkbenchError
        raise error(f"the dtype {dtype!r} is not one of {', '.join(DTYPES)}")
    if dtype is None:
        return None
    if isinstance(dtype, np.dtype | type):
        return dtype_name(np.dtype(dtype))
    raise WorkbenchError(f'a dtype is a string such as "float32", not {dtype!r}')


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, checked, and fast enough for every call."""
    if dtype.name not in BITS or dtype != numpy_dtype(dtype.name):
        raise WorkbenchError(f"the dtype {dtype} is not one of {', '.join(DTYPES)}")
    return dtype.name


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype not in BITS:
        raise UnsupportedError(f"no array here can have the dtype {dtype}")
    return np.dtype(getattr(import_module("ml_dtypes"), dtype) if dtype in _EXTENSIONS else dtype)


def float_info(dtype: np.dtype[Any]) -> Any:
    """`np.finfo`, of any of the IR's floats."""
    return (import_module("ml_dtypes") if dtype_name(dtype) in _EXTENSIONS else np).finfo(dtype)


def require_fits(value: Any, dtype: str) -> None:
    """Refuse a number, or an array of them, that `dtype` would truncate, wrap or overflow. It may round."""
    array = np.asarray(value)
    if array.dtype == numpy_dtype(dtype) or not array.size:
        return
    for number in array.flat if array.size == 1 or array.dtype == object else _hardest_to_fit(array, dtype):
        require_number_fits(number.item() if isinstance(number, np.generic) else number, dtype)


def _hardest_to_fit(array: np.ndarray[Any, Any], dtype: str) -> list[Any]:
    """A few elements, such that all fit if these do."""
    if array.dtype.kind in "biu":
        return [array.min(), array.max()]
    array = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
    is_finite = np.isfinite(array)
    odd = np.isinf(array) if is_float(dtype) else ~is_finite | (array != np.trunc(array))
    return [*array[odd][:1], array.min(where=is_finite, initial=0), array.max(where=is_finite, initial=0)]


def dlpack_code(dtype: str) -> int:
    return next(code for kind, code in _DLPACK_CODES.items() if dtype.startswith(kind))


def is_float(dtype: str) -> bool:
    return "float" in dtype


def widened_dtype(dtype: str) -> str:
    """float32 for a narrower float, whose sums and formulas are computed in that. Otherwise `dtype`."""
    return "float32" if is_float(dtype) and BITS[dtype] < 32 else dtype


def is_integer(dtype: str) -> bool:
    return "int" in dtype


@cache
def _split(dtype: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\w+)x([1-9][0-9]{0,3})", dtype)
    return (found[1], int(found[2])) if found else (dtype, 1)


def element_dtype(dtype: str) -> str:
    """The dtype of one lane: "float32" for the vector "float32x4". Only kernels have vectors."""
    return _split(dtype)[0]


def lanes(dtype: str) -> int:
    return _split(dtype)[1]


def vector_dtype(element: str, count: int) -> str:
    return element if count == 1 else f"{element}x{count}"


def value_bits(dtype: str) -> int:
    """The width of a scalar, a whole vector or a pointer."""
    return 64 if dtype == "handle" else BITS[element_dtype(dtype)] * lanes(dtype)


def kernel_dtype(dtype: Any) -> str:
    """As `as_dtype`, for the values in a kernel, which may be vectors."""
    dtype = getattr(dtype, "dtype", dtype) if not isinstance(dtype, type) else dtype
    if isinstance(dtype, str) and "xvscale" in dtype:
        raise UnsupportedError(f"{dtype} is a scalable vector, and vectors here have a fixed length")
    element, count = _split(dtype) if isinstance(dtype, str) else (dtype, 1)
    if (known := as_dtype(element)) is None:
        raise WorkbenchError(f'expected a dtype such as "float32", not {dtype!r}')
    return vector_dtype(known, count)
