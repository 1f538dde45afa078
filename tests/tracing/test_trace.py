"""`wb.trace` names the pass and the binding of a planted miscompile, and raises no false alarm."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest
import tvm
from corpus_cases import ALL
from tvm_oracle import to_tvm

import workbench as wb
from workbench import transform
from workbench.runtime import kernels
from workbench.script import relax as R

IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
MODEL = """
@I.ir_module
class Module:
    @R.function(private=True)
    def gate(t: R.Tensor(("n", 6), "float32")):
        opened = R.sigmoid(t)
        gated = R.multiply(t, opened)
        return gated

    @R.function
    def main(x: R.Tensor(("n", 6), "float32"), w: R.Tensor((6, 6), "float32"), flag: R.Tensor((), "bool")):
        n = T.int64()
        with R.dataflow():
            product = R.matmul(x, w)
            shifted = R.subtract(product, x)
            active = R.nn.relu(shifted)
            normed = R.nn.layer_norm(active, R.ones((6,), "float32"), R.zeros((6,), "float32"), axes=[1])
            weights = R.nn.softmax(normed, axis=1)
            scaled = R.multiply(weights, R.const(3.0, "float32"))
            cosine = R.cos(product)
            joined = R.add(scaled, cosine)
            R.output(joined)
        if flag:
            inner = R.tanh(joined)
            chosen = R.negative(inner)
        else:
            chosen = R.abs(joined)
        called = Module.gate(chosen)
        counts = R.astype(R.floor(R.multiply(x, R.const(8.0, "float32"))), "int64")
        halves = R.floor_divide(counts, R.const(2, "int64"))
        return (called, halves)
"""
RANDOM = np.random.default_rng(0)
INPUTS = [*(RANDOM.normal(size=shape).astype("float32") for shape in [(5, 6), (6, 6)]), np.array(True)]
CLEAN_UP = [transform.EliminateCommonSubexpr(), transform.CanonicalizeBindings()]
FUSION = [transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FuseOps(), transform.FuseTIR()]
REAL = [*CLEAN_UP, transform.FoldConstant(), *FUSION, *transform.vm_pipeline()]


def editing(pattern, replacement):
    """A pass that goes through text, and so loses every origin."""

    @transform.module_pass(name="Planted")
    def planted(mod, context):
        text, count = re.subn(pattern, replacement, mod.script(), count=1)
        assert count, mod.script()
        return wb.parse(text)

    return planted


def mutating(op, change):
    @transform.module_pass(name="Planted")
    class Planted(transform.Mutator):
        def visit_call(self, call):
            return change(call) if call.op is op else None

    return Planted()


def up_to(name):
    names = [each.name for each in transform.vm_pipeline()]
    return transform.vm_pipeline().passes[: names.index(name) + 1]


PLANTED = {
    "another operator": ([], editing(r"R\.subtract\(", "R.add("), "shifted"),
    "swapped operands": ([], mutating(R.subtract, lambda call: R.subtract(*call.args[::-1])), "shifted"),
    "a dropped operator": ([], mutating(R.nn.relu, lambda call: call.args[0]), "active"),
    "a wrong axis": (CLEAN_UP, editing(r"axis=1\)", "axis=0)"), "weights"),
    "a larger epsilon": ([], editing(r"epsilon=[\d.e-]+", "epsilon=0.01"), "normed"),
    "a constant that is slightly off": ([], editing(r"R\.const\(3\.0", "R.const(3.01"), "scaled"),
    "a wrong operand": ([], editing(r"R\.cos\(product\)", "R.cos(shifted)"), "cosine"),
    "half precision": (
        [],
        mutating(R.cos, lambda c: R.cos(c.args[0].astype("float16")).astype("float32")),
        "cosine",
    ),
    "in a branch": ([], mutating(R.tanh, lambda call: R.sin(call.args[0])), "inner"),
    "in a callee": ([], mutating(R.sigmoid, lambda call: R.tanh(call.args[0])), "opened"),
    "truncating division": ([], mutating(R.floor_divide, lambda call: R.divide(*call.args)), "halves"),
    "a wrong kernel": (FUSION[:1], editing(r"T\.cos\(", "T.sin("), "cosine"),
    "a wrong fused kernel": (FUSION, editing(r"T\.tanh\(", "T.atan("), "chosen_then"),
    "another result": ([], editing(r"return \(called", "return (chosen"), "chosen"),
}


@pytest.mark.parametrize("inputs", [INPUTS, None], ids=["given", "made up"])
@pytest.mark.parametrize("fault", PLANTED)
def test_names_the_pass_and_the_binding(fault, inputs):
    before, planted, binding = PLANTED[fault]
    found = wb.trace([*before, planted, *transform.vm_pipeline()], wb.parse(MODEL), inputs).first_divergence
    assert (found.pass_name, found.binding) == ("Planted", binding)
    assert f"Planted, at `{binding}`" in str(found)


CHAIN = """
@R.function
def main(x: R.Tensor((4, 4), "float32")):
    kept = R.exp(x)
    first = R.sin(x)
    second = R.cos(first)
    total = R.add(kept, second)
    return R.negative(total)
"""


def test_storage_that_is_reused_too_early_is_blamed_on_the_tensor_that_reads_it():
    passes = up_to("StaticPlanBlockMemory")
    planned = transform.Sequential(passes)(wb.parse(CHAIN))
    tensors = re.findall(r"(\w+): .* = R\.memory\.alloc_tensor\((\w+)", planned.script())
    planted = editing(rf"({tensors[1][0]}: .*alloc_tensor\(){tensors[1][1]}", rf"\g<1>{tensors[0][1]}")
    found = wb.trace([*passes, planted], wb.parse(CHAIN)).first_divergence
    assert (found.pass_name, found.binding) == ("Planted", tensors[3][0])


def test_a_kill_that_comes_too_early_is_a_divergence_that_names_the_user():
    planted = editing(r"( +)(\w+\.add\((\w+),)", r"\1R.vm.kill_object(\3)\n\1late = \2")
    found = wb.trace([transform.vm_pipeline(), planted], wb.parse(CHAIN)).first_divergence
    assert (found.pass_name, found.binding) == ("Planted", "late")
    assert "killed it" in found.reason


def test_the_divergence_has_both_values_and_the_users_line():
    found = wb.trace(PLANTED["swapped operands"][1], wb.parse(MODEL), INPUTS).first_divergence
    np.testing.assert_allclose(found.expected, INPUTS[0] @ INPUTS[1] - INPUTS[0], rtol=1e-5)
    np.testing.assert_array_equal(found.actual, -found.expected)
    assert (found.function, found.location.text.strip()) == ("main", "shifted = R.subtract(product, x)")


def test_a_value_that_a_pass_changes_and_makes_good_is_not_blamed():
    harmless = (r"first: (.*) = R\.sin\(x\)", r"first: \1 = R.sin(-x)")

    @transform.module_pass(name="Planted")
    def both(mod, context):
        return editing(r"R\.add\(", "R.subtract(")(editing(*harmless)(mod))

    assert wb.trace(editing(*harmless), wb.parse(CHAIN)).first_divergence is None
    assert wb.trace(both, wb.parse(CHAIN)).first_divergence.binding == "total"


@pytest.mark.parametrize("case", ALL if IS_FULL else ALL[::4], ids=str)
def test_no_false_alarm_on_the_corpus(case):
    call = next(call for call in case.spec["calls"] if "raises" not in call)
    inputs = [case.value(arg) for arg in call["args"]]
    traced = wb.trace(REAL, wb.parse(case.text()), inputs, function=call["function"])
    assert traced.first_divergence is None
    assert not traced.unchecked


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_no_false_alarm_where_all_that_is_left_is_rounding(dtype):
    text = f"""
@R.function
def main(x: R.Tensor((4, 300), "{dtype}")):
    centred = R.subtract(x, R.mean(x, axis=[1], keepdims=True))
    return R.sum(centred, axis=[1])
"""
    backward = mutating(
        R.mean,
        lambda call: R.mean(R.flip(call.args[0], 1) * R.const(3, dtype), [1], True) / R.const(3, dtype),
    )
    assert wb.trace([backward, *REAL], wb.parse(text)).first_divergence is None
    assert wb.trace(
        mutating(R.mean, lambda call: R.max(call.args[0], [1], True)), wb.parse(text)
    ).first_divergence


def test_a_stated_tolerance_is_taken_as_it_is():
    planted = PLANTED["a constant that is slightly off"][1]
    assert wb.trace(planted, wb.parse(MODEL), INPUTS, rtol=0.05, atol=0.05).first_divergence is None
    assert wb.trace(planted, wb.parse(MODEL), INPUTS, rtol=0, atol=0).first_divergence.binding == "scaled"


def test_binding_a_parameter_or_a_size_is_no_divergence():
    passes = [transform.BindParams("main", {"w": INPUTS[1]}), transform.BindSymbolicVars({"n": 2}, "main")]
    assert wb.trace(passes[:1], wb.parse(MODEL), INPUTS).first_divergence is None
    traced = wb.trace([*passes, PLANTED["a wrong axis"][1]], wb.parse(MODEL))
    assert traced.first_divergence.binding == "weights"
    assert not traced.unchecked


def test_steps_keep_their_time_and_counts_and_share_what_did_not_change():
    module = wb.parse(MODEL)
    traced = wb.trace([transform.DeadCodeElimination(), transform.vm_pipeline()], module)
    assert [step.pass_name for step in traced.steps[1:]] == [each.name for each in transform.vm_pipeline()]
    assert traced[0].after["main"] is module["main"]
    assert (traced[0].changed, traced["LegalizeOps"].changed) == (False, True)
    assert traced[0].counts.kernels == 0 < traced["LegalizeOps"].counts.kernels
    assert all(step.seconds > 0 for step in traced.steps)
    wb.assert_structural_equal(traced.module, transform.vm_pipeline()(module))
    assert "not compared yet" in repr(traced)


def test_the_steps_before_a_pass_that_raises_are_kept():
    traced = wb.trace([*CLEAN_UP, mutating(R.cos, lambda call: 1 / 0), *FUSION], wb.parse(MODEL), INPUTS)
    assert [step.pass_name for step in traced.steps] == [each.name for each in CLEAN_UP]
    assert (traced.error.pass_name, traced.error.binding) == ("Planted", "cosine")
    assert (traced.first_divergence.pass_name, traced.first_divergence.binding) == ("Planted", "cosine")
    with pytest.raises(wb.WorkbenchError, match="ZeroDivisionError"):
        _ = traced.module


def test_a_binding_is_followed_forward_and_back_to_its_line():
    traced = wb.trace([*FUSION, transform.vm_pipeline()], wb.parse(CHAIN))
    forward = traced.follow("first")
    assert all(forward.stages)
    assert "fused" in repr(forward.stages[4][0].value)
    back = traced.follow(forward.stages[-1][0], at=-1)
    assert {"first", "second"} <= {binding.var.name for binding in back.stages[0]}
    assert traced.follow("second", at=1).location.text.strip() == "second = R.cos(first)"


def test_tvms_own_pipeline_is_examined_from_its_modules_or_its_dumps(tmp_path):
    names = [
        "LegalizeOps",
        "ToNonDataflow",
        "RemovePurityChecking",
        "CallTIRRewrite",
        "StaticPlanBlockMemory",
    ]
    names += ["LowerAllocTensor", "KillAfterLastUse", "LowerRuntimeBuiltin"]
    stages = {"original": to_tvm(transform.ToNonDataflow()(wb.parse(CHAIN)))}
    for name in names:
        stages[name] = getattr(tvm.relax.transform, name)()(list(stages.values())[-1])
    assert wb.trace(stages).first_divergence is None

    for number, (name, stage) in enumerate(stages.items(), 5):
        text = stage.script().replace("T.cos(", "T.sin(") if number >= 8 else stage.script()
        (tmp_path / f"{number}_{name}.py").write_text("\ufeff" + text, "utf-8", newline="\r\n")
    traced = wb.trace(tmp_path)
    assert [step.pass_name for step in traced.steps] == names
    assert (traced.first_divergence.pass_name, traced.first_divergence.binding) == (names[2], "second")


def test_a_dump_that_cannot_be_read_is_reported_and_shares_the_blame(tmp_path):
    for name, text in {"0_a": CHAIN, "1_b": "class (", "2_c": CHAIN.replace("R.add", "R.subtract")}.items():
        (tmp_path / f"{name}.py").write_text(text)
    traced = wb.trace(tmp_path)
    assert traced.first_divergence.pass_name == "b or c"
    assert "1_b.py, line 1: syntax error" in traced.unchecked[traced["b"]]


def test_a_stage_that_is_ill_formed_is_a_divergence():
    function = wb.parse(CHAIN)
    block = replace(function.body.blocks[0], bindings=function.body.blocks[0].bindings[1:])
    broken = replace(function, body=replace(function.body, blocks=(block,)))
    assert wb.trace([function, broken]).first_divergence.binding == "total"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (lambda mod: (mod, REAL), "takes passes, modules or a folder first"),
        (lambda mod: (REAL,), "expected an IRModule"),
        (lambda mod: ([transform.FuseOps], mod), "is not a pass"),
        (lambda mod: (REAL, mod, INPUTS[:1]), "takes 3 arguments"),
        (lambda mod: (REAL, mod, INPUTS[0]), "a list or a dictionary"),
        (lambda mod: ("no such folder",), "not a folder"),
    ],
)
def test_bad_arguments_are_named(arguments, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.trace(*arguments(wb.parse(MODEL)))


CALLS = """
@I.ir_module
class Module:
    @R.function(private=True)
    def gap(a: R.Tensor(("n",), "int64"), b: R.Tensor(("n",), "int64")):
        z = R.subtract(a, b)
        return z

    @R.function
    def other(x: R.Tensor(("n",), "int64")):
        size = R.abs(x)
        return size

    @R.function
    def main(x: R.Tensor(("n",), "int64")):
        n = T.int64()
        if n > 16:
            big = R.square(x)
            e = R.add(big, x)
        else:
            e = R.add(x, x)
        y = Module.gap(e, x)
        return y
"""
RECURSION = """
@I.ir_module
class Module:
    @R.function
    def main(i: R.Tensor((), "int64")) -> R.Tensor((), "int64"):
        goes_on = R.greater(i, R.const(0, "int64"))
        if goes_on:
            j = R.subtract(i, R.const(1, "int64"))
            rest = Module.main(j)
            total = R.add(rest, R.const(3, "int64"))
        else:
            total = i
        return total
"""


@pytest.mark.parametrize(
    ("text", "planted", "binding"),
    [
        (CALLS, editing(r"gap\(e, x\)", "gap(x, e)"), "y"),
        (CALLS, mutating(R.abs, lambda call: call.args[0]), "size"),
        (CALLS, mutating(R.square, lambda call: R.abs(call.args[0])), "big"),
        (RECURSION, editing(r"R\.greater\(", "R.greater_equal("), "goes_on"),
        (RECURSION, editing(r"R\.const\(1,", "R.const(2,"), "j"),
    ],
)
def test_calls_recursion_other_functions_and_other_sizes(text, planted, binding):
    found = wb.trace(planted, wb.parse(text)).first_divergence
    assert found.binding == binding
    assert found.location.text.strip() in text


def test_what_the_inputs_cannot_show_is_said():
    traced = wb.trace(CLEAN_UP, wb.parse(CALLS), [np.arange(3)])
    assert traced.blind_spots == ["`other` never ran", "the true arm of `e` in `main` never ran"]
    assert "But `other` never ran." in repr(traced)


def test_tvms_default_pipeline_raises_no_false_alarm(tmp_path, recwarn):
    stages, theirs = [], to_tvm(wb.IRModule({"main": wb.parse(CHAIN)}))

    @tvm.instrument.pass_instrument
    class Keep:
        def run_after_pass(self, mod, info):
            stages.append((info.name, mod))

    with tvm.transform.PassContext(instruments=[Keep(), tvm.ir.instrument.DumpIR(tmp_path)]):
        tvm.relax.get_pipeline("default_build")(theirs)
    for traced in (wb.trace([("original", theirs), *stages]), wb.trace(tmp_path, wb.parse(CHAIN))):
        assert traced.first_divergence is None
        assert traced["LowerRuntimeBuiltin"] not in traced.unchecked


def test_the_stages_of_a_pipeline_share_the_plans_of_their_kernels(monkeypatch):
    planned, plan = [], kernels.plan
    monkeypatch.setattr(kernels, "plan", lambda *args: planned.append(args) or plan(*args))
    module = wb.parse(
        '@R.function\ndef main(x: R.Tensor(("n", 4), "float32")):\n    return R.exp(R.negative(R.exp(x)))'
    )
    assert wb.trace(wb.transform.vm_pipeline(), module, sizes={"n": 5}).verdict == "same"
    assert len(planned) == 2
