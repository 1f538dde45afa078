"""The dtype that an operator of several steps works in.

Rounding each step to 16 bits would lose most of a long sum, and lose it differently on NumPy and JAX.
So narrow dtypes are widened on the way in and rounded once, on the way out.
"""

from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops.backend import Backend
from workbench.ops.numerics import holds_floats, limits
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array


def as_real(x: Array) -> Array:
    """`x` in float32 or float64, whichever keeps its values."""
    return x if x.dtype == np.float32 else x.astype(np.float32 if x.dtype.itemsize < 4 else np.float64)


def working_dtype(x: TensorArg) -> str:
    """That in which floats like `x` are computed, or the widest if their dtype is not known."""
    return "float64" if x.dtype in (None, "float64") else "float32"


def require_floats(*operands: Array) -> None:
    """For the operators that TVM gives a type to on integers too, although they have no meaning there."""
    for x in operands:
        if not holds_floats(x):
            raise WorkbenchError(f"this operator needs floats, not {x.dtype}")


def saturated(xp: Backend, x: Array, dtype: np.dtype[Any]) -> Array:
    """Floats in `dtype`, where whatever is beyond its range becomes its lowest or highest value."""
    lowest, highest = map(float, limits(dtype))
    if dtype.kind in "iu" and dtype.itemsize >= x.dtype.itemsize:
        # As a float, the highest such integer rounds up to one that is out of range.
        return xp.where(x >= highest, np.array(limits(dtype)[1], dtype), xp.maximum(x, lowest).astype(dtype))
    return xp.clip(x, lowest, highest).astype(dtype)
