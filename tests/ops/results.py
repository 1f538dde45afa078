"""Running cases on our executors, and comparing what they give."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ops.dialects import Ours
from ops.harness import Case

from workbench.ir import IRModule
from workbench.ir.dtypes import is_float

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}


def run(executor: Callable[[IRModule], Any], cases: Sequence[Case], arrays: Sequence[np.ndarray]) -> Any:
    """The result of each case. `arrays` holds the tensors of them all."""
    return executor(Ours.module(cases))["main"](*arrays)


def parts(result: Any) -> list[np.ndarray]:
    """The tensors of a result. A shape counts as a vector."""
    if isinstance(result, tuple | list) and not all(isinstance(item, int) for item in result):
        return [part for item in result for part in parts(item)]
    return [np.asarray(result)]


def assert_close(actual: Any, expected: Any, case: Case, source: str) -> None:
    """Compare shapes and values. The executors themselves check each dtype against the inferred one."""
    for ours, theirs in zip(parts(actual), parts(expected), strict=True):
        message = f"{case}: {source}"
        assert ours.shape == theirs.shape, message
        if is_float(ours.dtype.name):
            tolerance = max(TOLERANCES.get(ours.dtype.name, 0), case.tolerance)
            wide = (x.astype(np.float64) for x in (ours, theirs.astype(ours.dtype)))
            np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance, err_msg=message)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=message)
