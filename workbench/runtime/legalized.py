"""The packed functions that TVM's `LegalizeOps` leaves for the operators that have no loop nest."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from workbench.ops import calls, sets
from workbench.runtime.numpy_backend import NumpyBackend

_xp = NumpyBackend()

LEGALIZED: Mapping[str, Callable[..., Any]] = {
    "relax.run.print": lambda format, *values: calls.print.implementation(_xp, *values, format=format),
    "relax.run.assert_op": lambda condition, format, *values: calls.assert_op.implementation(
        _xp, condition, *values, format=format
    ),
    "relax.run.unique": lambda *args: sets.unique.implementation(_xp, *args),
    "relax.run.nonzero": lambda x: sets.nonzero.implementation(_xp, x),
    "relax.run.shape_to_tensor": lambda shape: np.array(shape, np.int64),
}
