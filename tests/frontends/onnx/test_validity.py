"""A model fails for the sizes that ONNX Runtime fails for, after any pass, and otherwise gives its answer."""

import os

import numpy as np
import onnxruntime
import pytest
import tvm
from corpus_cases import assert_same
from frontends.onnx.onnx_models import assert_as_runtime, model_of, on_runtime
from frontends.onnx.sized_graphs import GRAPHS, all_inputs, sized_model

import workbench as wb
from workbench import transform as T

IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
CLEANUP = T.Sequential(
    [T.CanonicalizeBindings(), T.EliminateCommonSubexpr(), T.FoldConstant(), T.DeadCodeElimination()]
)
LOWERING = T.Sequential(
    [T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR(), T.vm_pipeline()]
)

ONLY_THE_RUNTIME_REFUSES = {
    "group norm": lambda n, **_: n == 0,
    "loss": lambda n, **_: n == 0,
    "attention": lambda k, **_: k == 0,
    "attention's heads": lambda n, **_: n == 0,
    "attention's mask": lambda n, m, **sizes: sizes["l"] == 1 or 0 in (n, m),
    "capped attention": lambda n, **_: n == 0,
}
"""Sizes that the specification allows."""
MAY_BE_REFUSED = {
    *("reshape merged and used", "reshape allowing zero with a rest", "concat", "concat with a fixed size"),
    *("gather in batches", "compress", "greatest's position", "quantize", "dequantize", "pool with a stride"),
    *("group norm", "loss"),
}
"""ONNX Runtime answers for some sizes that we refuse, mostly ones that the specification forbids."""


def runtime_answers(model):
    """Each choice of sizes, its inputs, and the answer or None. Optimisations would hide some failures."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for sizes, inputs in all_inputs(model, np.random.default_rng(0)):
        try:
            (answer,) = session.run(None, dict(zip((x.name for x in model.graph.input), inputs, strict=True)))
        except Exception:  # its errors share no other base
            answer = None
        yield sizes, inputs, answer


def outcome(main, inputs):
    try:
        return main(*inputs)
    except wb.WorkbenchError:
        return None


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.sliced(second=20)
def test_a_run_fails_where_the_runtimes_does(name):
    module = wb.from_onnx(model := sized_model(name))
    main = wb.interpret(CLEANUP(module))["main"]
    shape = wb.interpret(CLEANUP(wb.from_onnx(sized_model(name, shape_only=True))))["main"]
    others = [wb.interpret(LOWERING(module)), wb.compile(wb.parse(module.script()))] if IS_FULL else []
    counts = {True: 0, False: 0}
    for sizes, inputs, expected in runtime_answers(model):
        if expected is None and ONLY_THE_RUNTIME_REFUSES.get(name, lambda **_: False)(**sizes):
            continue
        counts[expected is None] += 1
        is_early = counts[expected is None] <= 4
        if not (is_early or IS_FULL):
            continue
        # A kernel with nothing to compute checks no index.
        more = [each["main"] for each in others if is_early and 0 not in sizes.values()]
        found, found_shape = [outcome(each, inputs) for each in (main, *more)], outcome(shape, inputs)
        if expected is None:
            assert all(each is None for each in (*found, found_shape)), sizes
        elif found[0] is not None or name not in MAY_BE_REFUSED:
            for each in found:
                assert_same(each, expected, 1e-3, 1e-3)
            assert tuple(found_shape) == expected.shape
    assert counts[False]


def test_a_check_names_its_node_and_survives_sharding_lowering_and_tvm():
    graph = "g (float[b, n] x, float[b, m] w) => (float[] y) { s = Shape(w) e = Expand(x, s) y = Mul(e, e) }"
    module = wb.from_onnx(model_of(graph, 17))
    tvm.script.from_source(module.script())
    annotate = T.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[0]"})
    sharded = T.PropagateSharding()(annotate(module))
    column, two, three = (np.full((2, n), 3, "float32") for n in (1, 2, 3))
    for each in module, sharded, LOWERING(CLEANUP(module)):
        main = wb.compile(each)["main"]
        np.testing.assert_array_equal(main(column, three), three * 3)
        with pytest.raises(wb.WorkbenchError, match=r"(?s)the_sizes_broadcast.*Expand_1"):
            main(three, two)


def test_a_tensor_that_is_only_measured_is_checked_and_stays_sharded():
    graph = "g (float[b, n] x, float[4] w) => (int64[1] y) { p = MatMul(x, w) y = Shape(p) }"
    module = wb.from_onnx(model_of(graph, 17))
    sharded = T.PropagateSharding()(T.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[0]"})(module))
    assert "redistribute" not in repr(sharded)
    for each in sharded, LOWERING(CLEANUP(module)):
        main, w = wb.compile(each)["main"], np.ones(4, "float32")
        assert main(np.ones((2, 4), "float32"), w).tolist() == [2]
        assert outcome(main, [np.ones((2, 3), "float32"), w]) is None


def test_a_check_in_a_branch_counts_only_there():
    graph = """g (bool c, float[n] x, float[m] w) => (float[] y) {
        s = Shape(w)
        z = If<then_branch = t () => (float[] a) { e = Expand(x, s) a = ReduceSum(e) },
               else_branch = f () => (float[] b) { b = ReduceSum(x) }>(c)
        y = Add(z, w)
    }"""
    x, w = np.ones(3, "float32"), np.ones(2, "float32")
    module = assert_as_runtime(model_of(graph, 17), [np.array(False), x, w])
    again = wb.from_onnx(model_of(graph.replace("Add(z, w)", "Expand(x, s)"), 17))
    for each, condition in (module, True), (again, False):
        with pytest.raises(wb.WorkbenchError, match="broadcast"):
            wb.interpret(each)["main"](np.array(condition), x, w)


def test_merging_the_batch_and_parting_it_again_keeps_the_sizes_plain():
    graph = """g (float[b, n, 4] x) => (float[] y) <int64[2] rows = {-1, 4}> {
        s = Shape(x) flat = Reshape(x, rows) twice = Add(flat, flat) back = Reshape(twice, s) y = Add(back, x)
    }"""
    module = assert_as_runtime(model_of(graph, 17), [np.ones((2, 3, 4), "float32")])
    assert "R.reshape(twice, R.shape([b, n, 4]))" in repr(module)


def test_a_long_chain_of_reshapes_that_may_copy_imports():
    steps = (
        f"s{at} = Shape(r{at}) t{at} = Gather(s{at}, swap) r{at + 1} = Reshape(r{at}, t{at})"
        for at in range(30)
    )
    chain = f"""g (float[n, m] x, float[k, l] w) => (float[] r30) <int64[2] swap = {{1, 0}}> {{
        z = Shape(w) r0 = Reshape(x, z) {" ".join(steps)}
    }}"""
    inputs = [np.arange(6, dtype="float32").reshape(2, 3), np.ones((0, 3), "float32")]
    model = model_of(chain, 17)
    assert_same(wb.interpret(wb.from_onnx(model))["main"](*inputs), on_runtime(model, inputs), 0, 0)


@pytest.mark.parametrize(
    "body",
    [
        "c = Constant<value = int64[3] {300, -1, 4294967298}>() y = Cast<to=2>(c)",
        "c = Constant<value = float[3] {2.7, -2.7, 0.5}>() y = Cast<to=6>(c)",
        "c = Constant<value = float[2] {1e30, -1e-30}>() y = Cast<to=10>(c)",
        "c = Constant<value = int64[1] {9223372036854775807}>() s = Shape(x) "
        "j = Concat<axis=0>(s, c) y = Cast<to=6>(j)",
        "h = Cast<to=10>(x) y = ThresholdedRelu<alpha=1e30>(h)",
        "i = Cast<to=6>(x) r = Constant<value = float[2] {-1, 2}>() s = Constant<value = int64[1] {5}>() "
        'y = Resize<coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.5>(i, r, , s)',
    ],
    ids=range(6),
)
def test_a_value_that_does_not_fit_is_cast_as_in_onnx(body):
    model = model_of(f"g (float[n] x) => (float[] y) {{ {body} }}", 18)
    model.graph.output[0].ClearField("type")
    assert_as_runtime(model, [np.arange(4, dtype="float32")])
