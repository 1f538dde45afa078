"""Whether a dtype can hold a number. It may round a float, but not truncate, wrap or overflow."""

import math
from functools import cache
from numbers import Integral
from typing import Any

from workbench.errors import WorkbenchError

_FLOATS = {
    # The largest finite value, and the gap below it.
    "float8_e4m3fn": (448, 32),
    "float8_e5m2": (57344, 8192),
    "float16": (65504, 32),
    "bfloat16": (2**128 - 2**120, 2**120),
    "float32": (2**128 - 2**104, 2**104),
    "float64": (2**1024 - 2**971, 2**971),
}
_LONGEST_SHOWN = 2**128


def fits(number: Any, dtype: str) -> bool:
    """Whether a Python number keeps its value in `dtype`, apart from the rounding of a float."""
    if dtype not in _FLOATS:
        low, high = integer_range(dtype)
        return bool(low <= number <= high and number == math.floor(number))
    largest, gap = _FLOATS[dtype]
    if not abs(number) > largest:  # true of NaN too, which every float dtype has
        return True
    if dtype == "float8_e4m3fn":  # It has no infinity, and a tie at its top rounds down.
        return bool(abs(number) <= largest + gap // 2)
    return bool(abs(number) == math.inf or abs(number) < largest + gap // 2)


def require_number_fits(number: Any, dtype: str) -> None:
    if fits(number, dtype):
        return
    if dtype in _FLOATS:
        held = f"whose finite values end at {float(_FLOATS[dtype][0]):.6g}"
    else:
        held = "which holds the integers from {} to {}".format(*integer_range(dtype))
    is_long = isinstance(number, Integral) and abs(int(number)) > _LONGEST_SHOWN
    shown = f"an integer of {int(number).bit_length()} bits" if is_long else number
    raise WorkbenchError(f"{shown} does not fit in {dtype}, {held}")


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    if dtype == "bool":
        return 0, 1
    sign, _, width = ("uint64" if dtype == "handle" else dtype).partition("int")
    return (0, 2 ** int(width) - 1) if sign else (-(2 ** (int(width) - 1)), 2 ** (int(width) - 1) - 1)
