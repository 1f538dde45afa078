"""Calls a packed function here and in TVM's runtime, so that tests can compare the two."""

import numpy as np
import tvm
import tvm_ffi

import workbench as wb


class Twins:
    """One object of each runtime."""

    def __init__(self, ours, theirs):
        self.ours, self.theirs = ours, theirs


def for_tvm(value):
    if isinstance(value, Twins):
        return value.theirs
    if isinstance(value, wb.Shape):
        return tvm_ffi.Shape(value)
    if isinstance(value, tuple):
        return [for_tvm(field) for field in value]
    return tvm.runtime.tensor(value) if isinstance(value, np.ndarray) else value


def for_us(value):
    if isinstance(value, Twins):
        return value.ours
    if type(value) is tuple:
        return tuple(map(for_us, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def assert_alike(ours, theirs, tolerance):
    if isinstance(ours, np.ndarray):
        assert ours.dtype == theirs.numpy().dtype
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=tolerance, atol=tolerance)
    elif isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, tolerance)
    elif ours is None or isinstance(ours, int | float):
        assert ours == theirs


def call_both(name, *args, tolerance=2e-5):
    """Checks that the results agree, and the arguments afterwards. A name with no dot is a `vm.builtin`."""
    name = name if "." in name else f"vm.builtin.{name}"
    ours, theirs = for_us(args), for_tvm(args)
    result = Twins(wb.get_global_func(name)(*ours), tvm.get_global_func(name)(*theirs))
    assert_alike((result.ours, *ours), (result.theirs, *theirs), tolerance)
    return result
