"""Each scalar operation against real TVM. The reference shares these formulas, so it cannot check them."""

import numpy as np
import pytest
import tvm
from runtime.kernels.running import both_backends

import workbench as wb
from workbench.ir.scalars import BINARY_MATH, UNARY_MATH

# TVM cannot build T.fmod for a CPU. T.truncmod is the same function.
FLOATS = [
    *(f"T.{name}(x)" for name in UNARY_MATH),
    *(f"T.{name}(x, y)" for name in BINARY_MATH if name != "fmod"),
    *("x / y", "T.truncmod(x, y)", "T.abs(x)", "T.min(x, y)", "-x", "x * i", "i * 0.1"),
    *("T.isnan(T.log(x))", "T.isinf(y / (x - 0.5))", "T.isfinite(T.log(x))", 'T.Cast("int32", x)'),
    *('T.Cast("float16", x * 1.001)', 'T.Cast("bool", x)', "x if x < y else y", 'T.max_value("float16")'),
]
INTEGERS = [
    *(
        "x // y",
        "x % y",
        "T.truncdiv(x, y)",
        "T.truncmod(x, y)",
        "T.ceildiv(x, 3)",
        "T.abs(x)",
        "x * 2147483647",
    ),
    *("x << 2", "x >> 1", "x & y", "x | y", "x ^ y", "~x", "T.popcount(x)", 'T.Cast("uint8", x)'),
    *("not x < y or x == 7", "x > 0 and y > 0", "T.Select(x > y, 1, 0)", 'T.min_value("int16")'),
]
OPERANDS = {
    "float32": (FLOATS, [-2.5, -0.5, 0.25, 0.5, 1.5, 2.5], [2, 0.75, -3, 4, -1.25, 0.5]),
    "int32": (INTEGERS, [-7, 7, -7, 7, 0, 300], [2, 2, -2, -2, 5, 7]),
}


@both_backends
@pytest.mark.parametrize("dtype", OPERANDS)
def test_operations_agree_with_tvm(dtype, run):
    formulas, *operands = OPERANDS[dtype]
    vector, table = f'T.Buffer((6,), "{dtype}")', f'T.Buffer(({len(formulas)}, 6), "{dtype}")'
    text = "\n".join(
        [
            "@T.prim_func(s_tir=True)",
            f"def main(X: {vector}, Y: {vector}, Out: {table}):",
            "    for i in range(6):",
            f"        x: T.let[T.{dtype}] = X[i]",
            f"        y: T.let[T.{dtype}] = Y[i]",
            *(
                f'        Out[{row}, i] = T.Cast("{dtype}", {formula})'
                for row, formula in enumerate(formulas)
            ),
        ]
    )
    args = [*(np.array(values, dtype) for values in operands), np.zeros((len(formulas), 6), dtype)]
    ours = wb.parse(text)
    results = run(ours, args)[2]
    for source in (text, ours.script()):
        tensors = [tvm.runtime.tensor(arg) for arg in args]
        tvm.compile(tvm.script.from_source(source), target="llvm")(*tensors)
        for formula, got, expected in zip(formulas, results, tensors[2].numpy(), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, err_msg=formula)
