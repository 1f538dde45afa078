"""Element types. The IR names them by string, and None means unknown."""

from typing import Any

import ml_dtypes
import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError

_NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    dtype.name: dtype
    for dtype in map(
        np.dtype,
        [
            *("bool", "float16", "float32", "float64", ml_dtypes.bfloat16),
            *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
            *(ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
        ],
    )
}
_NAMES = {dtype: name for name, dtype in _NUMPY_DTYPES.items()}
DTYPES = tuple(_NUMPY_DTYPES)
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
        if dtype in _NUMPY_DTYPES or dtype == "handle":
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


def dtype_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, checked, and fast enough for every call."""
    if dtype not in _NAMES:
        raise WorkbenchError(f"the dtype {dtype} is not one of {', '.join(DTYPES)}")
    return _NAMES[dtype]


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return _NUMPY_DTYPES[dtype]


def dlpack_code(dtype: str) -> int:
    return next(code for kind, code in _DLPACK_CODES.items() if dtype.startswith(kind))


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return "int" in dtype
