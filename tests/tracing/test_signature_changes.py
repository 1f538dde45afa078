"""A pass that changes how a function is called is judged for what it means to do, as are the later ones."""

import numpy as np
import pytest
from tvm.relax import transform as theirs

import workbench as wb
from workbench import transform

MODEL = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((3, 4), "float32"), b: R.Tensor((3,), "float32")):
        R.func_attr({"num_input": 1})
        with R.dataflow():
            turned = R.permute_dims(w)
            bias = R.sin(b)
            product = R.matmul(x, turned)
            total = R.add(product, bias)
            y = R.tanh(total)
            R.output(y)
        return y
"""
RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.standard_normal(shape, np.float32) for shape in [(2, 4), (3, 4), (3,)])
PIPELINES = {
    "lift": lambda: [theirs.LiftTransformParams()],
    "lift and bundle": lambda: [theirs.LiftTransformParams(), theirs.BundleModelParams()],
    "shared": lambda: [theirs.LiftTransformParams(shared_transform=True)],
    "bundle": lambda: [theirs.BundleModelParams()],
    "lazy": lambda: [theirs.LiftTransformParams(), theirs.ToNonDataflow(), theirs.LazyTransformParams()],
    "callbacks": lambda: [theirs.LazyGetInput(), theirs.LazySetOutput()],
    "TVM binds": lambda: [theirs.BindParams("main", {"w": W}), theirs.BindSymbolicVars({"n": 2})],
    "we bind": lambda: [transform.BindParams("main", {"w": W, "b": B}), transform.BindSymbolicVars({"n": 2})],
    "bind the input": lambda: [transform.BindParams("main", {"x": X})],
}


def stages(text, passes):
    modules = [wb.parse(text)]
    for each in passes:
        modules.append(transform.Sequential([each])(modules[-1]))
    return modules


def planted(module, old, new):
    text = module.script(show_meta=True)
    assert old in text
    return wb.parse(text.replace(old, new))


def assert_clean(trace):
    assert (trace.first_divergence, dict(trace.unchecked)) == (None, {})


def assert_blames(modules, position, inputs=None):
    trace = wb.trace(modules, inputs=inputs)
    assert trace.first_divergence.step is trace[position]
    assert not trace.first_divergence.suspects


@pytest.mark.sliced(first=9)
@pytest.mark.parametrize("inputs", [None, [X, W, B]], ids=["made up", "given"])
@pytest.mark.parametrize("name", PIPELINES)
def test_the_pass_is_followed_and_a_fault_in_it_or_after_it_is_found(name, inputs):
    *earlier, last = stages(MODEL, PIPELINES[name]())
    legalized = transform.Sequential([theirs.LegalizeOps()])(last)
    assert_clean(wb.trace([(name, each) for each in (*earlier, last, legalized)], inputs=inputs))
    assert_blames([*earlier, planted(last, "R.sin(", "R.cos(")], -1, inputs)
    assert_blames([*earlier, last, planted(legalized, "T.sin(", "T.cos(")], -1, inputs)


def test_tvm_kills_a_lazy_weight_too_early_in_a_dataflow_block():
    found = wb.trace(
        [theirs.LiftTransformParams(), theirs.LazyTransformParams()], wb.parse(MODEL)
    ).first_divergence
    assert (found.pass_name, found.binding) == ("LazyTransformParams", "turned")


def test_lifting_only_a_part_with_a_symbolic_size():
    text = MODEL.replace("(3, 4)", '("m", 4)').replace("(3,)", '("m",)')
    text = text.replace("R.sin(b)", "R.sin(R.builtin.stop_lift_params(R.exp(b)))")
    original, lifted = stages(text, [theirs.LiftTransformParams()])
    assert_clean(wb.trace([original, lifted]))
    assert_blames([original, planted(lifted, "R.exp(", "R.abs(")], 0)


def test_weights_that_are_bundled_in_the_wrong_order_are_found():
    text = MODEL.replace("(3,)", "(3, 4)").replace("R.sin(b)", "R.sum(b, axis=[1])")
    original, bundled = stages(text, [theirs.BundleModelParams()])
    assert_blames([original, planted(bundled, "model_params[1]", "model_params[0]")], 0)


def test_given_inputs_are_the_truth_and_may_leave_out_what_is_bound():
    bind = transform.BindParams("main", {"w": W})
    assert wb.trace([bind], wb.parse(MODEL), [X, W + 1, B]).first_divergence.pass_name == "BindParams"
    assert_clean(wb.trace([bind], wb.parse(MODEL), [X, B]))
    assert_clean(wb.trace([bind], wb.parse(MODEL), {"x": X, "b": B}))


SCALARS = """
@R.function
def main(
    x: R.Tensor(("n", "m"), "float32"), size: R.Shape(["k"]), pair: R.Tuple(R.Tensor((), "float32"), R.Any)
):
    k = T.int64()
    return R.exp(x) * pair[0], R.ones((k,), "float32")
"""


@pytest.mark.parametrize(
    "binding",
    [
        lambda: transform.BindParams("main", {"size": (7,)}),
        lambda: transform.BindParams("main", {"pair": (np.float32(3), np.float32(4))}),
        lambda: transform.BindSymbolicVars({"n": "m * 2"}),
        lambda: transform.BindSymbolicVars({"n": "m", "k": 9}),
        lambda: theirs.BindSymbolicVars({"k": 9, "m": 2}),
    ],
)
def test_shapes_tuples_and_expressions_that_are_bound_are_recovered(binding):
    original, bound = stages(SCALARS, [binding()])
    assert_clean(wb.trace({"original": original, "Bind": bound}))
    assert_blames([original, planted(bound, "R.exp(", "R.sin(")], 0)


@pytest.mark.parametrize(
    "binding", [transform.BindParams("main", {"b": B}), transform.BindSymbolicVars({"n": 2})]
)
def test_made_up_inputs_do_not_vouch_for_a_constant_that_a_pass_has_no_call_to_make(binding):
    original, frozen = stages(MODEL, [binding])
    trace = wb.trace({"original": original, "CanonicalizeBindings": frozen})
    assert trace.verdict == "unchecked" and "a constant" in trace.unchecked[trace[0]]
    assert "taken to be right" in wb.trace({"original": original, "Bind": frozen}).blind_spots[0]


def test_a_value_that_cannot_be_recovered_leaves_only_that_step_unchecked():
    original, _, folded = stages(MODEL, [transform.BindParams("main", {"b": B}), transform.FoldConstant()])
    trace = wb.trace(
        [original, folded, transform.DeadCodeElimination()(folded), planted(folded, "tanh", "exp")]
    )
    assert list(trace.unchecked) == [trace[0]]
    assert trace.first_divergence.step is trace[2]


PRIVATE = """
@I.ir_module
class Module:
    @R.function(private=True)
    def inner(
        unused: R.Tensor(("n",), "float32"),
        pair: R.Tuple(R.Tensor((4,), "float32"), R.Tensor((4,), "float32")),
    ):
        n = T.int64()
        return R.subtract(pair[0], pair[1]), R.ones((n,), "float32")

    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor((4,), "float32")):
        return Module.inner(x, (y, R.exp(y)))
"""


@pytest.mark.parametrize("function", ["main", "inner"])
@pytest.mark.parametrize("name", ["ExpandTupleArguments", "RemoveUnusedParameters"])
def test_tuples_are_expanded_and_parameters_removed(name, function):
    original, after = stages(PRIVATE, [getattr(theirs, name)()])
    assert [p.name for p in after["inner"].params] != ["unused", "pair"]
    assert_clean(wb.trace([original, after], function=function))
    assert wb.trace([original, planted(after, "R.subtract", "R.add")], function=function).first_divergence


def test_a_renamed_function_is_followed_and_a_removed_one_is_unchecked():
    original = wb.parse(MODEL.replace("def main", "def forward"))
    renamed = planted(original, "def forward", "def model_forward")
    assert_clean(wb.trace([original, renamed]))
    assert_blames([original, planted(renamed, "R.sin(", "R.cos(")], 0)
    trace = wb.trace([wb.parse(MODEL).with_functions(original.functions), wb.parse(MODEL)])
    assert trace.first_divergence is None
    assert "`forward` is removed" in trace.unchecked[trace[0]]


def test_inputs_that_become_float16_are_converted():
    original, mixed = stages(MODEL.replace('"n"', "2"), [theirs.ToMixedPrecision(fp16_input_names=["w"])])
    assert mixed["main"].params[1].struct_info.dtype == "float16"
    assert_clean(wb.trace([original, mixed]))
