"""A repeated call skips the host's work and copies no weight, yet is as safe as a first one."""

import gc
import tracemalloc
from functools import partial

import jax
import numpy as np
import onnx
import pytest
from corpus_cases import assert_same
from frontends.onnx.onnx_models import model_of
from safetensors.numpy import save_file

import workbench as wb
from workbench import transform as T
from workbench.analysis import subexpressions
from workbench.frontends.onnx.model import Model
from workbench.ir import Constant
from workbench.ir.arrays import aligned_copy
from workbench.runtime import compiled, driver
from workbench.script import relax as R

SCALED = """
@R.function
def main(x: R.Tensor(("n",), "int64"), y: R.Tensor(("n",), "int64"), by: T.int64):
    return R.add(x * by, y)
"""
PASSES_THROUGH = """
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [R.device_mesh((2,), [0, 1])]}})

    @R.function(pure=False)
    def main(w: {tensor}):
        doubled = w + w
        {host}
        return doubled, R.reshape(w, (512,)), w
"""
X = np.arange(3) + 2**40
WEIGHT = np.random.default_rng(0).standard_normal((512, 512), "float32")


def linear(weight=None):
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg("x", R.Tensor(("n", 512), "float32"))
        w = R.arg("w", R.Tensor((512, 512), "float32")) if weight is None else R.const(weight)
        R.func_ret_value(R.nn.relu(x @ w))
    return ws.module


def is_used_in_place(array):
    return jax.device_put(array, jax.devices("cpu")[0]).unsafe_buffer_pointer() == array.ctypes.data


def weight_of(module):
    (weight,) = (part for part in subexpressions(module["main"]) if isinstance(part, Constant))
    return weight


def test_a_repeated_call_neither_matches_nor_moves_its_arguments(monkeypatch):
    main = wb.compile(wb.parse(SCALED))["main"]
    main(X, X, 2)
    monkeypatch.setattr(compiled, "match_arguments", None)
    monkeypatch.setattr(driver, "moved", None)
    assert_same(main(-X, X, 2), -X)
    assert_same(main(X, by=2, y=X[::-1]), 2 * X + X[::-1])
    assert main(X, X, 2).flags.writeable


def test_a_call_that_differs_is_checked_and_run_as_itself():
    main = wb.compile(wb.parse(SCALED))["main"]
    with jax.enable_x64(True):
        here, elsewhere = (jax.device_put(X, jax.devices()[n]) for n in (0, 3))
    for _ in range(2):
        for x, by in (X, 2), (X, 3), (X[:2], 2), (X, np.int64(-1)), (here, 2), (elsewhere, 2):
            assert_same(main(x, x, by), np.asarray(x) * (by + 1))
        for args, complaint in [
            ((X, X[:2], 2), "must be n = 3"),
            ((X.astype("int32"), X, 2), "is int32, but must be int64"),
            ((X, X, 2.0), "a number of type int64"),
            ((X, list(X), 2), "must be an array"),
            ((X, X), "takes 3 arguments"),
        ]:
            with pytest.raises(wb.WorkbenchError, match=complaint):
                main(*args)


def test_a_repeated_call_ignores_the_users_settings_and_still_composes():
    main, x = wb.compile(linear(WEIGHT))["main"], WEIGHT[:2]
    expected = main(x)
    with jax.set_mesh(jax.make_mesh((2,), ("theirs",))), jax.default_matmul_precision("bfloat16"):
        assert_same(main(x), expected, 0, 0)
    assert_same(np.asarray(jax.jit(main)(x)), expected, 1e-5, 1e-4)


def test_a_numpy_scalar_repeats_a_call_as_a_tensor_and_not_as_a_number(monkeypatch):
    text = '@R.function\ndef main(x: R.Tensor((), "int64"), by: T.int64):\n    return x * by'
    main = wb.compile(wb.parse(text))["main"]
    assert [main(np.int64(x), np.int64(by)) for x, by in [(2, 3), (4, 5), (2**40, 3)]] == [6, 20, 3 * 2**40]
    monkeypatch.setattr(compiled, "match_arguments", None)
    assert main(np.int64(2**41), 3) == 3 * 2**41


def test_calls_work_while_the_user_has_jit_disabled():
    main = wb.compile(wb.parse(SCALED))["main"]
    for _ in range(2):
        with jax.disable_jit():
            assert_same(main(X, X, 7), 8 * X)


@pytest.mark.parametrize("results", ["numpy", "jax"])
@pytest.mark.parametrize("transformed", [jax.jit, jax.jacrev, jax.vmap, partial(jax.vmap, axis_name="rows")])
def test_a_call_on_concrete_arrays_runs_at_once_inside_the_users_trace(transformed, results):
    main, x = wb.compile(linear(WEIGHT), results=results)["main"], WEIGHT[:1]
    expected = transformed(lambda scale: scale * np.maximum(x @ WEIGHT, 0))(np.ones(1))
    for _ in range(2):
        got = transformed(lambda scale: scale * main(x))(np.ones(1))
        assert_same(np.asarray(got), np.asarray(expected), 1e-5, 1e-4)
    assert_same(np.asarray(main(x)), np.maximum(x @ WEIGHT, 0), 1e-5, 1e-4)


@pytest.mark.parametrize("results", ["numpy", "jax"])
@pytest.mark.parametrize("host", ["", 'R.assert_op(R.const(True), format="")'])
@pytest.mark.parametrize(
    "tensor", ['R.Tensor((512,), "float32")', 'R.DTensor((512,), "float32", "mesh[0]", "S[0]")']
)
def test_a_call_sees_earlier_writes_to_an_array_and_its_results_see_no_later_ones(tensor, host, results):
    main = wb.compile(wb.parse(PASSES_THROUGH.format(tensor=tensor, host=host)), results=results)["main"]
    weight, calls = aligned_copy(WEIGHT[0]), []
    assert is_used_in_place(weight)
    for _ in range(3):
        calls.append((main(weight), weight.copy()))
        weight += 1
    for got, was in calls:
        assert_same(tuple(map(np.asarray, got)), (2 * was, was, was), 0, 0)


@pytest.mark.parametrize("results", ["numpy", "jax"])
def test_no_call_and_no_pass_copies_or_hashes_a_weight(results, monkeypatch):
    def work():
        for module in bound, T.vm_pipeline()(T.EliminateCommonSubexpr()(bound)):
            wb.compile(module, results=results)["main"](WEIGHT[:1])
        for _ in range(2):
            unbound(WEIGHT[:1], given)

    bound, given = linear(WEIGHT), aligned_copy(WEIGHT)
    unbound = wb.compile(linear(), results=results)["main"]
    work()
    monkeypatch.setattr(Constant, "digest", None)
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < WEIGHT.nbytes / 2


def projections(*weights):
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg("x", R.Tensor((1, 512), "float32"))
        R.func_ret_value(R.concat([x @ R.const(weight) for weight in weights]))
    return ws.module


def test_merging_diffing_and_tracing_hash_no_weight_that_is_shared_or_plainly_different(monkeypatch):
    module = projections(WEIGHT, -WEIGHT, WEIGHT.T)
    monkeypatch.setattr(Constant, "digest", None)
    assert T.EliminateCommonSubexpr()(module)["main"] is module["main"]
    wb.diff(module, T.LegalizeOps()(module))
    assert wb.trace(T.vm_pipeline(), module, [WEIGHT[:1]]).first_divergence is None


@pytest.mark.parametrize("position", [(0, 0), (0, 1), (300, 7), (511, 511)])
def test_weights_that_differ_in_one_element_are_told_apart(position):
    edited = WEIGHT.copy()
    edited[position] += 1
    merged = T.EliminateCommonSubexpr()(projections(WEIGHT, edited, WEIGHT))
    first, other, again = merged["main"].body.bindings[-1].value.args[0].fields
    assert first is again is not other
    original, copied, changed = (wb.structural_hash(linear(w)) for w in (WEIGHT, WEIGHT, edited))
    assert original == copied != changed
    assert wb.diff(linear(WEIGHT), linear(edited)) and not wb.diff(linear(WEIGHT), linear(WEIGHT))
    with pytest.raises(wb.WorkbenchError, match="The data of a constant differs"):
        wb.assert_structural_equal(linear(WEIGHT), linear(edited))


def test_a_constant_that_the_host_hands_on_is_placed_once(monkeypatch):
    ws = wb.Workspace()
    with ws.function("long"):
        x, w = (R.arg(name, R.Tensor((512,), "float32")) for name in "xw")
        for _ in range(driver.LONGEST_INLINED + 1):
            x = R.maximum(x, w)
        R.func_ret_value(x)
    with ws.function("main"):
        x = R.arg("x", R.Tensor((512,), "float32"))
        R.func_ret_value(ws.module.get_global_var("long")(x, R.const(WEIGHT[0])))
    main, x = wb.compile(ws.module, platform="cpu")["main"], jax.device_put(WEIGHT[1], jax.devices("cpu")[0])
    main(x)
    monkeypatch.setattr(jax, "device_put", None)
    assert_same(main(x), np.maximum(*WEIGHT[:2]))


def test_xla_uses_the_weights_that_the_workbench_makes_where_they_lie(tmp_path):
    wb.save(linear(WEIGHT), tmp_path / "saved")
    save_file({"w": WEIGHT}, tmp_path / "weights")
    modules = [
        linear(WEIGHT.T),
        wb.parse(linear(WEIGHT).script()),
        wb.load(tmp_path / "saved"),
        wb.from_onnx(onnx_product()),
        T.BindParams("main", {"w": WEIGHT})(linear()),
    ]
    arrays = [wb.load_weights(tmp_path / "weights")["w"], *wb.onnx_weights(onnx_product()).values()]
    assert all(map(is_used_in_place, [*arrays, *(weight_of(module).data for module in modules)]))


def onnx_product():
    model = model_of("g (float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", 17)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model


def test_an_import_lets_go_of_the_onnx_model_without_the_collector():
    before = sum(isinstance(each, Model) for each in gc.get_objects())
    gc.disable()
    try:
        wb.from_onnx(onnx_product())
        assert sum(isinstance(each, Model) for each in gc.get_objects()) <= before
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("exponent", [2, 3])
def test_a_square_or_a_cube_is_a_product(dtype, exponent):
    values = [-3, 0, 7, 2000, *([-0.0, 0.3, np.inf, -np.inf, np.nan] if "float" in dtype else [])]
    x = np.array(values, dtype)
    module = wb.parse(f"""
@R.function
def main(x: R.Tensor(("n",), "{dtype}")):
    return R.power(x, R.const({exponent}, "{dtype}"))""")
    main = wb.compile(module)["main"]
    assert_same(main(x), wb.interpret(module)["main"](x), 2e-7, 0)
    ((executable, _),) = main._single_program._jitted._own._entries.values()
    assert " power(" not in executable._compiled.as_text()
