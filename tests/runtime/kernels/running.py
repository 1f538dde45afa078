"""Running one kernel by itself: as the reference does, and as an array program on either backend."""

import os
import textwrap

import jax
import numpy as np
import pytest
import tvm_numpy_scalars  # noqa: F401

import workbench as wb
from workbench.ir.kernel import Buffer
from workbench.runtime.jax_backend import JaxBackend
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.reference import run_reference
from workbench.runtime.numpy_backend import NumpyBackend

FULL_SWEEP = os.environ.get("WORKBENCH_SWEEP") == "full"


def kernel(signature, body):
    return wb.parse(f"@T.prim_func\ndef main({signature}):\n{textwrap.indent(textwrap.dedent(body), '    ')}")


def on_numpy(function, args):
    return Kernel("main", function).run(NumpyBackend(), args, range(len(args)))


def traced(function, args):
    """The jitted kernel, its array arguments, and a list that tracing fills with its complaints."""
    complaints = []
    positions = [position for position, param in enumerate(function.params) if isinstance(param, Buffer)]

    def run(arrays):
        xp, given = JaxBackend(), list(args)
        for position, array in zip(positions, arrays, strict=True):
            given[position] = array
        after = Kernel("main", function).run(xp, given, positions)
        complaints[:] = [message for _, message in xp.requirements]
        return after, [holds for holds, _ in xp.requirements]

    return jax.jit(run), [args[position] for position in positions], complaints


def on_jax(function, args):
    jitted, arrays, complaints = traced(function, args)
    with jax.enable_x64(True):
        after, conditions = jitted(arrays)
    for holds, complaint in zip(conditions, complaints, strict=True):
        if not holds:
            raise wb.WorkbenchError(complaint)
    return [np.asarray(each) for each in after]


both_backends = pytest.mark.parametrize("run", [on_numpy, on_jax])


def assert_agrees(run, function, args, tolerance=0.0):
    """The array program gives the reference's results, or fails if the reference does."""
    try:
        expected = run_reference(function, args)
    except wb.WorkbenchError:
        with pytest.raises(wb.WorkbenchError, match="out of bounds"):
            run(function, args)
        return
    for got, wanted in zip(run(function, args), expected, strict=True):
        if isinstance(wanted, np.ndarray):
            assert got.dtype == wanted.dtype
        if tolerance:
            np.testing.assert_allclose(np.float64(got), np.float64(wanted), rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)
