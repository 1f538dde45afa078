"""Running one kernel by itself: as the reference does, and as an array program on either backend."""

import os
import textwrap

import jax
import numpy as np
import pytest
import tvm_numpy_scalars  # noqa: F401

import workbench as wb
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Buffer
from workbench.runtime.jax_backend import JaxBackend
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.reference import run_reference
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.symbolic import evaluate

FULL_SWEEP = os.environ.get("WORKBENCH_SWEEP") == "full"


def kernel(signature, body):
    return wb.parse(f"@T.prim_func\ndef main({signature}):\n{textwrap.indent(textwrap.dedent(body), '    ')}")


def on_numpy(function, args):
    return Kernel("main", function).run(NumpyBackend(), args, range(len(args)))


def traced(function, args):
    """The jitted kernel, its array arguments, and a list that tracing fills with its complaints."""
    complaints = []
    positions = [
        position for position, arg in enumerate(args) if hasattr(arg, "shape") and not np.isscalar(arg)
    ]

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


class PoisonedBackend(NumpyBackend):
    """As in a trace, what nothing wrote is not zero."""

    def uninitialized(self, shape, dtype):
        return np.full(shape, np.nan if "float" in np.dtype(dtype).name else 113).astype(dtype)


def poisoned(function, args):
    return Kernel("main", function).run(PoisonedBackend(), args, range(len(args)))


def race_in(function, args, earlier=None):
    return Kernel("main", function).race(args, earlier)


def arguments(function, sizes=(), /, **given):
    """Random arguments for the parameters that are not given. `sizes` gives symbols by name."""
    random, sizes = np.random.default_rng(0), dict(sizes)
    values = {symbol: sizes[symbol.name] for symbol in function.size_symbols}

    def argument(param):
        if param.name in given:
            return (
                np.array(given[param.name], param.dtype) if isinstance(param, Buffer) else given[param.name]
            )
        shape = [evaluate(size, values) for size in param.shape]
        data = random.normal(0, 0.5, shape) if "float" in param.dtype else random.integers(0, 100, shape)
        return data.astype(numpy_dtype(param.dtype))

    return [argument(param) for param in function.params]
