"""An access through `T.match_buffer` is checked against the window, and not only against its source."""

import textwrap

import numpy as np
import pytest
from runtime.kernels.running import both_backends, kernel

import workbench as wb
from workbench.runtime.kernels.reference import run_reference


def with_window(body):
    """`W` is `A[2:6]`."""
    head = 'for i in range(6):\n    with T.sblock("b"):\n        W = T.match_buffer(A[2:6], (4,), "int32")\n'
    return kernel(
        'A: T.Buffer((10,), "int32"), B: T.Buffer((6,), "int32")', head + textwrap.indent(body, " " * 8)
    )


def arguments():
    return [np.arange(10, dtype="int32"), np.zeros(6, "int32")]


@both_backends
@pytest.mark.parametrize(
    "body",
    [
        "B[i] = W[i]",
        "B[i] = W[i % 4 - 1]",
        "W[4] = 1",
        "B[i] = W[A[i]]",
        "B[i] = A[W[i]]",
        "B[i] = T.if_then_else(i < 5, W[i], 0)",
        "if W[i] > 0:\n    B[i] = 1",
        "while W[B[i]] < 6:\n    B[i] = B[i] + 1",
        'with T.sblock("c"):\n    V = T.match_buffer(W[2:6], (4,), "int32")\n    B[i] = V[3]',
        'with T.sblock("c"):\n    v = T.axis.spatial(10, W[i])\n    B[i] = v',
    ],
)
def test_an_access_outside_the_window_raises(run, body):
    with pytest.raises(wb.WorkbenchError, match="out of bounds"):
        run_reference(with_window(body), arguments())
    with pytest.raises(wb.WorkbenchError, match="out of bounds for the window `W`"):
        run(with_window(body), arguments())


@both_backends
@pytest.mark.parametrize(
    "body",
    [
        "B[i] = T.if_then_else(i < 4, W[i], -1)",
        "B[i] = T.Select(i >= 4 or W[i] < 0, -1, i + 2)",
        "B[i] = -1\nif i < 4 and W[i] > 0:\n    B[i] = W[A[i]]",
    ],
)
def test_an_access_that_is_not_made_is_not_checked(run, body):
    assert run(with_window(body), arguments())[1].tolist() == [2, 3, 4, 5, -1, -1]
