"""Made-up arguments suit their use, in every form of a program, without being tried first."""

import numpy as np
import pytest
import tvm
from tvm_oracle import after_tvm

import workbench as wb
from workbench import transform
from workbench.tracing.runners import Runner
from workbench.tracing.workloads import Request, first_call, workloads


def function(params, *lines):
    body = "".join(f"\n    {line}" for line in lines)
    return wb.IRModule({"main": wb.parse(f"@R.function\ndef main({params}):{body}")})


def made_up(module, **sizes):
    args = first_call(module, Request.of(module, sizes=sizes)).args
    return dict(zip((param.name for param in module["main"].params), args, strict=True))


def tensors(dtype="float32", shape="(6, 8)", **others):
    return ", ".join(f'{name}: R.Tensor({others[name] or shape}, "{dtype}")' for name in others)


FUSION = [transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FuseOps()]
FORMS = {
    "as written": lambda module: module,
    "fused": lambda module: transform.Sequential([transform.ConvertToDataflow(), *FUSION])(module),
    "lowered": transform.vm_pipeline(),
    "lowered by TVM": lambda module: after_tvm(
        module, "LegalizeOps", "CallTIRRewrite", "LowerAllocTensor", "LowerRuntimeBuiltin", "VMShapeLower"
    ),
}
MODEL = function(
    'ids: R.Tensor((2, "n"), "int32"), rows: R.Tensor(("n",), "int64"), d: R.Tensor((2, "n"), "int32"), '
    'weights: R.Tuple(R.Tensor((48, 64), "float32"), R.Tensor((64, 64), "float32")), '
    'variance: R.Tensor((64,), "float32"), p: R.Tensor((64,), "float32")',
    'R.func_attr({"relax.force_pure": True})',
    "n = T.int64()",
    'flat = R.reshape(R.astype(ids, "int64"), (n * 2,))',
    "x = R.take(weights[0], flat, axis=0)",
    'shifted = R.take(weights[0], rows + R.const(2, "int64"), axis=0)',
    "y = R.matmul(x, R.permute_dims(weights[1]))",
    'z = y / R.sqrt(variance + R.const(1e-5, "float32"))',
    'return z, shifted, ids // d, R.log(p) - R.log(R.const(1, "float32") - p)',
)


@pytest.mark.parametrize("form", FORMS)
def test_a_parameter_is_followed_to_its_uses(form):
    args = made_up(FORMS[form](MODEL), n=24)
    assert sorted(args["ids"].ravel()) == list(range(48))
    assert (args["rows"].min(), args["rows"].max()) == (-2, 45)
    assert args["d"].all() and args["d"].min() < 0
    assert args["variance"].min() > 0.1
    assert 0 < args["p"].min() < args["p"].max() < 1
    table, weight = args["weights"]
    assert (table.std(), weight.std()) == pytest.approx((1, 1 / 8), rel=0.1)


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        ("R.log(x)", lambda x, y: x.min() > 0 > y.min()),
        ("R.rsqrt(R.mean(x + y))", lambda x, y: min(x.min(), y.min()) > 0),
        ("R.rsqrt(R.mean(x * x))", lambda x, y: x.min() < 0),
        ("R.power(x, y)", lambda x, y: x.min() > 0 > y.min()),
        ('R.power(x, R.const(2, "float32"))', lambda x, y: x.min() < 0),
        ("R.asin(x) + R.acosh(y)", lambda x, y: -1 < x.min() < 0 < x.max() < 1 < y.min()),
        ("x / y", lambda x, y: abs(y).min() >= 0.25 and y.min() < 0),
        ("x / R.sum(y)", lambda x, y: y.min() > 0),
        ("R.nn.softmax(x) + R.nn.gelu(y) + R.sigmoid(x)", lambda x, y: max(x.min(), y.min()) < -1),
        ('x + (R.const(1, "float32") - y) * R.const(-1e9, "float32")', lambda x, y: {*y.flat} == {0, 1}),
        ("R.bucketize(x, R.reshape(y, (48,)))", lambda x, y: (np.diff(y) >= 0).all()),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_floats_are_restricted_only_as_far_as_they_need_be(expression, holds):
    assert holds(**made_up(function(tensors(x="", y=""), f"return {expression}")))


def test_a_batch_norm_gets_a_positive_variance_and_a_signed_mean():
    params = tensors(shape="(8,)", x="(2, 8, 3, 3)", gamma="", beta="", mean="", variance="")
    module = function(params, "return R.nn.batch_norm(x, gamma, beta, mean, variance, 1, training=False)[0]")
    for form in (module, transform.DecomposeOpsForInference()(module), after_tvm(module, "LegalizeOps")):
        args = made_up(form)
        assert args["variance"].min() > 0 > args["mean"].min()


def test_operators_with_no_loop_nest_declare_their_domains():
    params = [tensors(x="", prob="", u="(6, 1)"), tensors("int64", rows="(6, 1)", at="(1, 8)", labels="(6,)")]
    args = made_up(
        function(
            ", ".join(params),
            "drawn = R.multinomial_from_uniform(prob, u, rows)",
            "put = R.scatter_elements(x, at, R.strided_slice(x, [0], [0], [1]), axis=1)",
            "return drawn, put, R.nn.nll_loss(x, labels)",
        )
    )
    np.testing.assert_allclose(args["prob"].sum(1), 1, rtol=1e-6)
    assert 0 < args["u"].min() < args["u"].max() < 1
    assert (sorted(args["rows"].flat), sorted(args["at"].flat)) == (list(range(6)), list(range(8)))
    assert (args["labels"].min(), args["labels"].max()) == (0, 7)


def test_sampling_is_recognised_where_it_is_written_out():
    module = function(
        tensors(prob="", u="(6, 1)"), 'return R.sum(R.astype(R.cumsum(prob, axis=1) < u, "int32"), axis=[1])'
    )
    args = made_up(module)
    np.testing.assert_allclose(args["prob"].sum(1), 1, rtol=1e-6)
    assert 0 < args["u"].min() < args["u"].max() < 1


@pytest.mark.parametrize("ordered", ["R.sort(prob, descending=True)", "R.topk(prob, 4)[0]"])
def test_probabilities_are_followed_through_a_sort(ordered):
    module = function(tensors(prob="", u="(6, 1)"), f"return R.cumsum({ordered}, axis=1) < u")
    with tvm.target.Target("llvm"):
        in_library = wb.from_tvm(tvm.relax.backend.DispatchSortScan()(wb.to_tvm(module)))
    assert "tvm.contrib.sort" in in_library.script()
    for form in (module, in_library):
        np.testing.assert_allclose(made_up(form)["prob"].sum(1), 1, rtol=1e-6)


def test_a_deep_quantised_model_stays_in_range_in_float16():
    layer = [
        'nibbles = R.bitwise_and(R.right_shift(words, R.const(28, "uint32")), R.const(15, "uint32"))',
        'weight = (R.astype(nibbles, "float16") - R.const(7, "float16")) * scales',
    ]
    params = f"{tensors('float16', x='(4, 64)', scales='(64, 1)')}, {tensors('uint32', words='(64, 64)')}"
    module = function(params, *layer, *["x = R.nn.relu(R.matmul(x, weight))"] * 12, "return x")
    args = made_up(module)
    assert np.bitwise_or.reduce(args["words"], None) == 2**32 - 1
    assert 0.02 < wb.interpret(module)["main"](**args).astype(float).std() < 50


@pytest.mark.parametrize("dtype", ["int8", "uint64", "bool", "float16"])
@pytest.mark.parametrize("constant", ["0", "-1e30", 'float("inf")', 'float("nan")'])
def test_demands_that_cannot_be_met_still_give_arguments(dtype, constant):
    lines = f'c = R.const({constant}, "float32")', 'y = R.astype(x, "float32")'
    module = function(tensors(dtype, x=""), *lines, "return R.sqrt(y + c), R.asin(y * c), R.log(y / c)")
    assert made_up(module)["x"].dtype == dtype


def test_the_values_are_seeded_and_differ_between_parameters():
    module = function(tensors(x="", y=""), "return x - y")
    first, second = made_up(module), made_up(module)
    assert np.array_equal(first["x"], second["x"])
    assert not np.array_equal(first["x"], first["y"])


def test_what_the_analysis_misses_is_found_by_trying():
    module = function(tensors(x="", y=""), "return R.log(x * y)")
    workload = workloads([module], Request(), Runner)[0]
    assert np.isfinite(workload.run(Runner(module))).all()


def test_sizes_that_depend_on_one_another_are_found():
    module = function(
        tensors(past='("p", 4)', new='("n", 4)', mask='("total", 4)'),
        "total = T.int64()",
        'both = R.match_cast(R.concat([past, new]), R.Tensor((total, 4), "float32"))',
        "return both + mask",
    )
    past, new, mask = workloads([module], Request(), Runner)[0].args
    assert len(past) != len(new) and len(past) + len(new) == len(mask)


def test_sizes_with_a_common_product_are_found():
    module = function(
        tensors(x='("n", 3)') + ', grid: R.Shape(["a", "b"])',
        "a, b = T.int64(), T.int64()",
        "return R.reshape(x, (a, b))",
    )
    x, grid = workloads([module], Request(), Runner)[0].args
    assert x.size == grid[0] * grid[1]


def test_a_total_that_is_only_a_number_exceeds_the_lengths():
    args = made_up(function('total: R.Shape(["t"]), ' + tensors(x='("n", "m")'), "return x"))
    assert args["total"][0] > max(args["x"].shape)


TILED = """
@T.prim_func(s_tir=True)
def main(X: T.Buffer(("n",), "float32"), Y: T.Buffer(("n",), "float32")):
    for tile, i in T.grid((n + 127) // 128, 128):
        if tile * 128 + i < n:
            Y[tile * 128 + i] = X[%s + i]
"""


def test_a_fault_beyond_the_first_tile_is_found():
    assert wb.trace({"a": TILED % "tile * 128", "Retile": TILED % "tile * 127"}).first_divergence


def test_a_function_that_cannot_be_given_inputs_leaves_the_step_unchecked():
    text = """
@R.function(pure=False)
def main(x: R.Tensor((4,), "float32"), f: R.Callable((R.Any,), R.Any)):
    return f(R.%s(x))
"""
    trace = wb.trace({"a": text % "exp", "b": text % "sin"})
    assert trace.first_divergence is None
    assert "no value can be made up for `f`" in trace.unchecked[trace[0]]


TWO = """
@I.ir_module
class Module:
    @R.function
    def prefill(x: R.Tensor(("n", 4), "float32")):
        return R.exp(x)

    @R.function
    def decode(x: R.Tensor(("b", 4), "float32")):
        return R.exp(x)
"""


def test_sizes_apply_across_the_public_functions():
    module = wb.parse(TWO)
    made = workloads([module], Request.of(module, sizes={"n": 9, "b": 2}), Runner)
    assert {each.function: each.args[0].shape for each in made} == {"prefill": (9, 4), "decode": (2, 4)}


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"sizes": {"m": 3}}, "no signature has a size named `m`"),
        ({"sizes": {"n": -1}}, "a dictionary such as"),
        ({"inputs": [np.ones((1, 4), "float32")]}, "pass `function=`; it has prefill, decode"),
        ({"inputs": {"decode": {"y": 1}}}, "the arguments x of `decode`"),
        ({"inputs": lambda vm: None}, "must call a function"),
        ({"function": "verify"}, "no function 'verify'"),
    ],
)
def test_a_bad_request_is_named(keywords, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        _ = wb.trace([transform.LegalizeOps()], wb.parse(TWO), **keywords).first_divergence
