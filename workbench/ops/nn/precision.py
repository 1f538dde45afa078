"""The dtype that an operator of several steps works in.

Rounding each step to 16 bits would lose most of a long sum, and lose it differently on NumPy and JAX.
So narrow floats are widened on the way in and rounded once, on the way out.
"""

from typing import Any

import ml_dtypes
import numpy as np

from workbench.ir.dtypes import dtype_name, is_float
from workbench.ops.parameters import Array


def holds_floats(x: Array) -> bool:
    return is_float(dtype_name(x.dtype))


def finite_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The lowest and the highest finite value of a float or an integer dtype."""
    limits = ml_dtypes.finfo(dtype) if is_float(dtype_name(dtype)) else np.iinfo(dtype)  # type: ignore[no-untyped-call]
    return float(limits.min), float(limits.max)


def widened(x: Array) -> Array:
    """`x` in float32 if it is in a narrower float, and otherwise as it is."""
    return x.astype(np.float32) if holds_floats(x) and x.dtype.itemsize < 4 else x


def as_real(x: Array) -> Array:
    """`x` in float32 or float64, whichever keeps its values."""
    return x if x.dtype == np.float32 else x.astype(np.float32 if x.dtype.itemsize < 4 else np.float64)
