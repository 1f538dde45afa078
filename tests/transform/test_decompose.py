import itertools

import numpy as np
import pytest
from corpus_cases import assert_same
from tvm_oracle import after_tvm

import workbench as wb
from workbench.ir.dtypes import numpy_dtype
from workbench.transform import DecomposeOpsForInference


def batch_norm(shape, axis, dtype="float32", options=""):
    channels = "".join(f', {name}: R.Tensor(({shape[axis]!r},), "{dtype}")' for name in "gbmv")
    return wb.parse(
        f'@R.function\ndef main(x: R.Tensor({shape}, "{dtype}"){channels}):\n'
        f"    y = R.nn.batch_norm(x, g, b, m, v, {axis}, {options})\n    return y"
    )


@pytest.mark.parametrize(
    ("axis", "center", "scale"), list(itertools.product([0, 1, -1], *[[True, False]] * 2))
)
def test_batch_norm_is_decomposed_as_in_tvm(axis, center, scale, apply_pass):
    module = wb.IRModule({"main": batch_norm((2, 3, 4), axis, options=f"center={center}, scale={scale}")})
    ours = apply_pass(DecomposeOpsForInference(), module)
    wb.assert_structural_equal(ours, after_tvm(module, "DecomposeOpsForInference"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(("shape", "axis"), [((3,), 0), (("n", 3, 2), -2), ((2, "n"), 1)])
def test_it_uses_the_moving_statistics_with_the_operators_precision(shape, axis, dtype):
    sizes = [3 if size == "n" else size for size in shape]
    x, gamma, beta, mean = (np.random.default_rng(0).normal(size=s) for s in (sizes, 3, 3, 3))
    args = [each.astype(numpy_dtype(dtype)) for each in (x / 9, gamma, beta, mean / 7, np.array([0, 1, 2]))]
    decomposed = DecomposeOpsForInference()(batch_norm(shape, axis, dtype, "epsilon=1e-8"))
    assert "batch_norm" not in decomposed.script()
    expected = wb.interpret(batch_norm(shape, axis, dtype, "epsilon=1e-8, training=False"))["main"](*args)
    assert_same(wb.interpret(decomposed)["main"](*args), expected, rtol=0, atol=0)


def test_batch_norm_of_a_dtensor(apply_pass):
    whole = 'R.DTensor((2,), "float32", "mesh[0]", "R")'
    module = wb.parse(f"""
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [R.device_mesh((2,), I.Range(0, 2))]}})
    @R.function
    def main(x: R.DTensor((4, 2), "float32", "mesh[0]", "S[0]"), p: {whole}):
        return R.nn.batch_norm(x, p, p, p, p, 1, training=False)[0]
""")
    decomposed = apply_pass(DecomposeOpsForInference(), module)
    args = np.arange(8, dtype="float32").reshape(4, 2), np.array([1, 2], "float32")
    assert decomposed["main"].ret_struct_info == module["main"].ret_struct_info
    assert_same(wb.compile(decomposed)["main"](*args), wb.interpret(module)["main"](*args))


def test_tensor_to_shape_gets_a_symbol_for_each_size(apply_pass):
    module = wb.parse("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((6,), "float32"), sizes: R.Tensor((2,), "int64")):
        s = R.tensor_to_shape(sizes)
        return R.reshape(x, s)
""")
    decomposed, x = apply_pass(DecomposeOpsForInference(), module), np.arange(6, dtype="float32")
    assert "R.match_cast" in decomposed.script()
    for executor in (wb.interpret, wb.compile):
        assert_same(executor(decomposed)["main"](x, np.array([3, 2])), x.reshape(3, 2))


def test_only_the_named_function_changes():
    function = batch_norm((2, 3), 1).without_attr("global_symbol")
    module = wb.IRModule({"first": function, "second": function})
    result = DecomposeOpsForInference("second")(module)
    assert result["first"] is function and "batch_norm" not in result["second"].script()
    with pytest.raises(wb.WorkbenchError, match="no function 'third'"):
        DecomposeOpsForInference("third")(module)
