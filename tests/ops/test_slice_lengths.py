"""The symbolic length of a slice is Python's, and stays short when slices are sliced."""

import itertools

import numpy as np
import pytest

import workbench as wb
from workbench.script import relax as R
from workbench.symbolic import Symbol, evaluate

N = Symbol.named("n")
FAR = 2**63 - 1


def sliced(*slices):
    x = wb.Var("x", R.Tensor((N,), "float32"))
    for begin, end, step in slices:
        x = wb.Var("x", R.strided_slice(x, [0], [begin], [end], [step]).struct_info)
    return x.struct_info


@pytest.mark.parametrize("step", [1, 2, -1, -3, FAR, -FAR - 1])
def test_lengths_are_pythons(step):
    for begin, end in itertools.product([-FAR - 1, 1 - FAR, -4, -1, 0, 1, 3, FAR - 1, FAR], repeat=2):
        once, twice = sliced((begin, end, step)), sliced((1, FAR, 1), (begin, end, step))
        for n in range(9):
            assert evaluate(once.shape[0], {N: n}) == len(range(n)[begin:end:step])
            assert evaluate(twice.shape[0], {N: n}) == len(range(n)[1:][begin:end:step])


def test_a_chain_of_slices_keeps_a_short_length():
    assert sliced(*[(1, -1, 1)] * 100) == R.Tensor(("T.max(n - 200, 0)",), "float32")
    (length,) = sliced(*[(1, -1, 2)] * 8).shape
    assert len(repr(length)) < 250
    assert evaluate(length, {N: 1000}) == 2


def test_a_length_that_would_double_becomes_unknown():
    lines = ["@R.function", 'def main(x: R.Tensor(("n",), "float32"), k: T.int64):']
    module = wb.parse(
        "\n".join([*lines, *["    x = R.strided_slice(x, [0], [k], [-1])"] * 12, "    return x"])
    )
    assert module.ret_struct_info == R.Tensor(ndim=1, dtype="float32")
    x = np.arange(30, dtype="float32")
    np.testing.assert_array_equal(wb.interpret(module)["main"](x, 1), x[12:-12])
