"""Kernels that are called from Python, and kernels that run as they were written."""

import jax
import numpy as np
import pytest
from runtime.kernels.running import kernel

import workbench as wb
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.reference import run_reference
from workbench.runtime.numpy_backend import NumpyBackend

executors = pytest.mark.parametrize("load", [wb.interpret, wb.compile])

AXPY = kernel(
    'X: T.Buffer(("n",), "float64"), a: T.float64, Y: T.Buffer(("n",), "float64")',
    """
    n = T.int64()
    for i in range(n):
        Y[i] = Y[i] + a * X[i]
    """,
)
SHIFT = kernel(
    'X: T.Buffer((4,), "int32"), At: T.Buffer((4,), "int32"), Y: T.Buffer((4,), "int32")',
    """
    for i in range(4):
        Y[i] = X[At[i]]
    """,
)


@executors
def test_a_kernel_writes_into_the_callers_arrays(load):
    axpy, x, grid = load(AXPY)["main"], np.arange(3.0), np.ones((3, 2))
    assert axpy(x, 2.0, grid[:, 1]) is None
    axpy(x, Y=grid[:, 0], a=-1.0)
    np.testing.assert_array_equal(grid, [[1, 1], [0, 3], [-1, 5]])
    axpy(x, 1.0, x)
    np.testing.assert_array_equal(x, [0, 2, 4])


@executors
def test_a_call_that_fails_changes_nothing(load):
    shift, x, y = load(SHIFT)["main"], np.arange(4, dtype="int32"), np.full(4, 7, "int32")
    with pytest.raises(wb.WorkbenchError, match="out of bounds"):
        shift(x, x + 1, y)
    with pytest.raises(wb.WorkbenchError, match="takes 3 arguments, but 2"):
        shift(x, y)
    with pytest.raises(wb.WorkbenchError, match="also given as `X`"):
        shift(y, x, y)
    with pytest.raises(wb.WorkbenchError, match="`Y`, which must be a writable"):
        shift(x, x, jax.numpy.asarray(y))
    np.testing.assert_array_equal(y, 7)


def test_as_written_a_half_accumulator_rounds_at_each_step():
    product = kernel(
        'A: T.Buffer((3, 300), "float16"), B: T.Buffer((300,), "float16"), C: T.Buffer((3,), "float16")',
        """
        for k, i in T.grid(300, 3):
            C[i] = C[i] + A[i, k] * B[k]
        """,
    )
    random = np.random.default_rng(0)
    args = [random.random(shape).astype("float16") for shape in ((3, 300), 300, 3)]
    as_written, widely = (
        Kernel("main", product, each).run(NumpyBackend(), args, [2]) for each in (True, False)
    )
    np.testing.assert_array_equal(as_written[2], run_reference(product, args)[2])
    assert (as_written[2] != widely[2]).any()
