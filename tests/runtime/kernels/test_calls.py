"""`R.call_tir` and its relatives."""

import jax
import numpy as np
import pytest
import tvm
from corpus_cases import Case

import workbench as wb

VECTOR = 'R.Tensor((4,), "float32")'
X = np.float32([1, 2, 3, 4])
both_executors = pytest.mark.parametrize("executor", [wb.interpret, wb.compile])


def text_of(call):
    return f"""
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [R.device_mesh((2,), I.Range(0, 2))]}})
    @T.prim_func(s_tir=True)
    def square(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            B[i] = A[i] * A[i]

    @T.prim_func(s_tir=True)
    def shift(A: T.Buffer((4,), "float32"), Old: T.Buffer((4,), "float32")):
        for i in range(4):
            Old[i] = A[i]
            A[i] = A[i] + T.float32(1)

    @R.function
    def main(x: {VECTOR}):
        cls = Module
        y = {call}
        return (x, y)
"""


@both_executors
def test_in_place_outputs_leave_the_arguments_alone(executor):
    module = wb.parse(text_of(f"R.call_tir_inplace(cls.shift, (x,), [0, -1], [{VECTOR}, {VECTOR}])"))
    given = X.copy()
    x, (shifted, old) = executor(module)["main"](given)
    np.testing.assert_array_equal([given, x, old, shifted], [X, X, X, X + 1])


@both_executors
def test_a_kernel_may_not_write_to_an_input(executor):
    module = wb.parse(text_of(f"R.call_tir(cls.shift, (x,), {VECTOR})"))
    with pytest.raises(wb.WorkbenchError, match="`shift` writes to its input `A`"):
        executor(module)["main"](X)


def test_a_gradients_name_is_kept():
    text = text_of(f'R.call_tir_with_grad(cls.square, (x,), {VECTOR}, "square_grad", {{"k": 2}})')
    module = wb.parse(text)
    np.testing.assert_array_equal(wb.interpret(module)["main"](X)[1], X * X)
    theirs = tvm.script.from_source(text)
    tvm.ir.assert_structural_equal(tvm.script.from_source(module.script()), theirs)
    wb.assert_structural_equal(wb.parse(theirs.script()), module)


def test_distributed_calls_are_the_same_node():
    call = 'call_tir(cls.square, (x,), R.DTensor((4,), "float32", "mesh[0]", "S[0]"))'
    module = wb.parse(text_of(f"R.{call}"))
    wb.assert_structural_equal(module, wb.parse(text_of(f"R.dist.{call}")))
    assert "R.dist.call_tir(cls.square" in module.script()


def test_tir_vars_stay_as_they_are():
    assert (
        "tir_vars=R.shape([k + 1])" in wb.parse(Case("kernels/scalar_kernel_argument").text("tvm25")).script()
    )


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (f"R.call_tir(cls.square, (x, x), {VECTOR})", "`square` has 2 parameters, but .* come to 3"),
        (f"R.call_tir(cls.square, x, {VECTOR}, tir_vars=[1])", "come to 3"),
        ('R.call_tir(cls.square, x, R.Tensor((5,), "float32"))', "dimension 0 is 5, not 4"),
        ('R.call_tir(cls.square, x, R.Tensor((4,), "int32"))', "its dtype is int32"),
        ('R.call_tir(cls.square, x, R.Tensor(dtype="float32", ndim=1))', "a shape expression"),
        (
            'R.dist.call_tir(cls.square, x, R.DTensor(None, "float32", "mesh[0]", "R", ndim=1))',
            "a shape expression",
        ),
        (f"R.call_tir(x, x, {VECTOR})", "expected a kernel"),
        (f"R.call_tir_inplace(cls.shift, x, [-1], {VECTOR})", "at least one"),
        (f"R.call_tir_inplace(cls.shift, x, [0, -1], {VECTOR})", "1 outputs, but 2"),
        ('R.call_tir_inplace(cls.shift, (x, x), [0], R.Tensor((2,), "float32"))', "cannot hold its output"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(call, says):
    with pytest.raises(wb.WorkbenchError, match=says) as raised:
        wb.parse(text_of(call))
    assert call in raised.value.location.text


def test_a_model_of_kernels_is_one_program_of_matrix_products(compilations):
    case = Case("kernels/fused_dense_symbolic")
    args = [case.value(arg) for arg in case.spec["calls"][0]["args"]]
    main = wb.compile(wb.parse(case.text()))["main"]
    main(*args)
    assert len(compilations) == 1
    text = main.stablehlo(*args, platform="tpu")
    assert text.count("stablehlo.dot_general") == text.count("precision = [HIGHEST, HIGHEST]") == 2
    assert "stablehlo.while" not in text
    assert "stablehlo.gather" not in text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["sequential_scan", "stencil_edges", "tiled_matmul"])
def test_jax_differentiates_through_a_kernel(name):
    case = Case(f"kernels/{name}")
    x, *others = (case.value(arg) for arg in case.spec["calls"][0]["args"])
    main = wb.compile(wb.parse(case.text()))["main"]
    slope = jax.jit(jax.grad(lambda x: main(x, *others).sum()))(x).sum()
    rise = main(x + np.float32(1e-3), *others).sum() - main(x, *others).sum()
    np.testing.assert_allclose(slope, rise / 1e-3, rtol=0.02, atol=0.05)
