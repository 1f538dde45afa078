"""Kernels as people type them, where bare literals and mixed dtypes are left to the parser."""

import jax
import numpy as np
import pytest
import tvm

import workbench as wb

BYTES = np.array([0, 10, 200, 255], "uint8")
FLOATS = np.array([-200, 0, 1, 4], "float32")


def text_of(statement, given, result, call="R.call_tir(Module.f"):
    return f"""
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def f(A: T.Buffer((4,), "{given}"), O: T.Buffer((4,), "{result}")):
        for i in range(A.shape[0]):
            {statement}

    @R.function
    def main(a: R.Tensor((4,), "{given}")):
        return {call}, (a,), R.Tensor((4,), "{result}"))
"""


@pytest.mark.parametrize(
    ("value", "given", "result"),
    [
        ("A[i] * 300", "uint8", "int32"),
        ("T.max(A[i] - 128, 0)", "uint8", "int32"),
        ("T.if_then_else(i < 2, A[i], 300)", "uint8", "int32"),
        ("(A[i] << 1) & 254", "uint8", "int32"),
        ("A[i] << (i + 6)", "uint8", "int32"),
        ('T.Cast("int32", A[0]) - A[i]', "uint32", "int64"),
        ("T.abs(A[i])", "int8", "int32"),
        ("A[i] * 1000.0", "float16", "float32"),
    ],
)
def test_literals_and_mixed_dtypes_are_typed_as_in_tvm(value, given, result):
    text, data = text_of(f"O[i] = {value}", given, result), BYTES.astype(given)
    machine = tvm.relax.VirtualMachine(tvm.compile(tvm.script.from_source(text), "llvm"), tvm.cpu())
    expected = machine["main"](tvm.runtime.tensor(data)).numpy()
    for executor in (wb.interpret, wb.compile):
        np.testing.assert_array_equal(executor(wb.parse(text))["main"](data), expected, strict=True)


@pytest.mark.parametrize("call", ['R.call_dps_packed("f"', 'R.call_tir("f"'])
def test_tutorials_call_a_kernel_by_name(call):
    module = wb.parse(text_of("O[i] = A[3 - i]", "uint8", "uint8", call))
    assert wb.compile(module)["main"](BYTES).tolist() == BYTES[::-1].tolist()


@pytest.mark.parametrize(
    ("statement", "gradient"),
    [
        ("O[i] = T.if_then_else(A[i] > 0.0, T.log(A[i]), 0.0)", [0, 0, 1, 0.25]),
        ("if A[i] > 0.0: O[i] = T.sqrt(A[i])", [0, 0, 0.5, 0.25]),
        ("O[i] = T.sigmoid(A[i])", [0, 0.25, 0.196612, 0.017663]),
    ],
)
def test_gradients_stay_finite(statement, gradient):
    main = wb.compile(wb.parse(text_of(statement, "float32", "float32")))["main"]
    np.testing.assert_allclose(jax.grad(lambda x: main(x).sum())(FLOATS), gradient, atol=1e-5)


def test_wide_arithmetic_is_not_narrowed_inside_a_trace():
    statement = 'O[i] = T.Cast("float32", T.Cast("float64", A[i]) + 1e10 - 1e10)'
    with pytest.raises(wb.WorkbenchError, match="the kernel `f` has 64-bit values"):
        jax.jit(wb.compile(wb.parse(text_of(statement, "float32", "float32")))["main"])(FLOATS)
