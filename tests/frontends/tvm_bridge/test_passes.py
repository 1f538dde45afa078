"""TVM's passes, pipelines and schedules in a trace, and the recorder."""

from contextlib import suppress

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import transform as theirs
from tvm.relax.dpl import is_op, wildcard

import workbench as wb
from workbench import transform as ours
from workbench.script import relax as R

MODEL = """
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm")]})

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32")):
        R.func_attr({"num_input": 1})
        with R.dataflow():
            scale = R.add(R.const([1.0, 2.0, 3.0, 4.0], "float32"), R.const(0.5, "float32"))
            product = R.matmul(x, R.permute_dims(w))
            gap = R.subtract(product, x)
            scaled = R.multiply(R.nn.relu(gap), scale)
            total = R.sum(scaled)
            R.output(total)
        return total
"""
ZERO = ["LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR"]
LLVM = tvm.target.Target("llvm")


def model():
    return tvm.script.from_source(MODEL)


def names(trace):
    return [step.pass_name for step in trace.steps]


def their_pass(function, opt_level=0):
    return tvm.transform.module_pass(lambda mod, _: function(mod), opt_level, function.__name__)


@their_pass
def Planted(mod):
    return tvm.script.from_source(mod.script(show_meta=True).replace("R.subtract(", "R.add("))


@their_pass
def Raises(mod):
    raise ValueError("no good")


ARGUMENTS = {
    "AlterOpImpl": lambda mod: ({}, {}),
    "AttachExternModules": lambda mod: ([],),
    "BindParams": lambda mod: ("main", {mod["main"].params[1]: np.eye(4, dtype="float32")}),
    "BindSymbolicVars": lambda mod: ({"n": 3},),
    "ConvertLayout": lambda mod: ({"relax.nn.conv2d": ["NHWC", "OHWI"]},),
    "FuseOpsByPattern": lambda mod: ([("own.relu", is_op("relax.nn.relu")(wildcard()))],),
    "Gradient": lambda mod: ("main", mod["main"].params[1]),
    "IPCAllReduceRewrite": lambda mod: (1,),
    "SplitCallTIRByPattern": lambda mod: ([], lambda matches: []),
    "UpdateParamType": lambda mod: (lambda param: None,),
    "UpdateVDevice": lambda mod: (relax.VDevice("c"), 0),
}
NOT_TRANSFORMS = {
    "DataflowBlockPass",
    "FunctionPass",
    "FusionPattern",
    "PatternCheckContext",
    "VMBuiltinLower",
}
TRANSFORMS = [
    name
    for name in dir(theirs)
    if name[0].isupper() and name not in NOT_TRANSFORMS and not name.startswith("MetaSchedule")  # they tune
]


@pytest.mark.sliced(first=None, second=6)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform_does_in_a_trace_what_it_does_in_tvm(name):
    def made_for(mod):
        return getattr(theirs, name)(*ARGUMENTS.get(name, lambda mod: ())(mod))

    given, direct = model(), model()
    text = given.script()
    with LLVM:
        traced = wb.trace([made_for(given)], given)
        try:
            expected = made_for(direct)(direct)
        except Exception:
            assert traced.error.pass_name == name
        else:
            wb.assert_structural_equal(traced.module, wb.parse(expected.script(show_meta=True)))
    assert given.script() == text


def test_their_passes_stand_beside_ours_and_the_fault_is_named():
    passes = [ours.CanonicalizeBindings(), theirs.EliminateCommonSubexpr(), Planted, ours.LegalizeOps()]
    traced = wb.trace([*passes, theirs.FoldConstant()], wb.parse(MODEL))
    found = traced.first_divergence
    assert (traced.verdict, found.pass_name, found.binding) == ("different", "Planted", "gap")
    assert found.location.text.strip() == "gap = R.subtract(product, x)"
    wb.assert_structural_equal(ours.Sequential(passes)(model()), traced.modules[-2])


def test_consecutive_passes_get_tvms_own_module_and_share_what_they_leave_alone():
    seen = []

    @their_pass
    def Looks(mod):
        seen.append(mod["main"].params[0])
        return mod

    given = model()
    traced = wb.trace([Looks, theirs.LegalizeOps(), Looks, theirs.ToNonDataflow()], given)
    ours.Sequential([theirs.LegalizeOps(), Looks])(given)
    assert len(seen) == 3 and all(each.same_as(given["main"].params[0]) for each in seen)
    assert traced[0].after["main"] is traced.original["main"]
    last = traced["ToNonDataflow"]
    assert [name for name in last.after if last.after[name] is not last.before[name]] == ["main"]


def test_a_module_that_tvm_has_written_to_since_is_not_handed_on():
    given = tvm.script.from_source(MODEL.replace('(4, 4), "float32"', '(4, 4), "float32", "llvm"'))
    imported = wb.from_tvm(given)
    theirs.UpdateVDevice(relax.VDevice("c"), 0)(given)
    assert not wb.trace(theirs.Normalize(), imported)[0].changed


def test_a_pipeline_opens_into_the_passes_that_the_model_goes_through(tmp_path):
    traced = wb.trace([theirs.CanonicalizeBindings(), relax.get_pipeline("zero")], model())
    assert names(traced) == ["CanonicalizeBindings", *ZERO]
    assert [step.parents for step in traced.steps] == [(), *[("f_zero_pipeline",)] * 5]
    assert traced.verdict == "same"
    assert "\nf_zero_pipeline " in repr(traced) and "\n  FuseTIR " in repr(traced)
    wb.save(traced, tmp_path / "trace")
    assert repr(wb.load(tmp_path / "trace")) == repr(traced)
    whole = traced["f_zero_pipeline"]
    assert (whole.before, whole.after) == (traced[1].before, traced.module)
    for step in traced.steps:
        wb.assert_structural_equal(step.made_by(step.before), step.after)


def test_what_a_pipeline_does_itself_is_its_step_and_what_it_throws_away_is_none():
    @their_pass
    def Pipeline(mod):
        theirs.BindSymbolicVars({"n": 2})(mod)
        mod = tvm.transform.Sequential([theirs.Normalize()], name="Tidy")(mod)
        mod["main"] = mod["main"].with_attr("note", 1)
        return theirs.LegalizeOps()(mod)

    steps = wb.trace(Pipeline, model()).steps
    found = [(*step.parents, step.pass_name, step.changed) for step in steps]
    assert found == [
        ("Pipeline", "Tidy", "Normalize", False),
        ("Pipeline", True),
        ("Pipeline", "LegalizeOps", True),
    ]


def test_the_target_and_both_contexts_are_honoured():
    seen = []

    def Looks(mod):
        context = tvm.transform.PassContext.current()
        seen.append((str(tvm.target.Target.current().kind.name), context.opt_level, dict(context.config)))
        return mod

    config = {"relax.backend.use_cuda_graph": True}
    passes = [their_pass(Looks, opt_level=3), theirs.LegalizeOps()]
    for sequential in (ours.Sequential, tvm.transform.Sequential):
        assert names(wb.trace(sequential(passes), model())) == ["LegalizeOps"]
        for context in (ours.PassContext, tvm.transform.PassContext):
            with LLVM, context(opt_level=3, disabled_pass=["LegalizeOps"], config=config):
                traced = wb.trace(sequential(passes), model())
            assert names(traced) == ["Looks"]
            traced[0].made_by(traced.original)
    assert seen == [("llvm", 3, config)] * 8


def test_the_instruments_of_both_see_a_pass():
    timing, recorder = ours.PassTimingInstrument(), wb.tvm_recorder()
    with ours.PassContext(instruments=[timing]), tvm.transform.PassContext(instruments=[recorder]):
        wb.trace([theirs.LegalizeOps()], model())
    assert [name for _, name, _ in timing.timings] == names(recorder.trace()) == ["LegalizeOps"]


def test_an_error_of_tvms_names_the_innermost_pass():
    pipeline = tvm.transform.Sequential([theirs.LegalizeOps(), Raises, theirs.FuseOps()], name="Outer")
    traced = wb.trace(pipeline, model())
    assert (names(traced), traced.verdict, traced.failed_pass.name) == (
        ["LegalizeOps"],
        "different",
        "Raises",
    )
    assert str(traced.first_divergence) == "Raises: the pass raised ValueError: no good"
    with pytest.raises(wb.WorkbenchError, match=r"BindParams: the pass raised .*nothing"):
        ours.Sequential([theirs.BindParams("main", {"nothing": np.ones(1, "float32")})])(model())


def test_a_pass_that_leaves_a_variable_undefined_is_at_fault():
    @their_pass
    def Drops(mod):
        main = mod["main"]
        body = relax.SeqExpr([relax.DataflowBlock(list(main.body.blocks[0].bindings)[1:])], main.body.body)
        return tvm.IRModule({"main": relax.Function(main.params, body, main.ret_ty, attrs=main.attrs)})

    assert wb.trace([theirs.Normalize(), Drops], model()).first_divergence.pass_name == "Drops"


def test_a_module_that_cannot_go_to_tvm_blames_no_pass():
    without_data = wb.parse(repr(wb.parse(MODEL)))
    traced = wb.trace([theirs.LegalizeOps(), ours.FuseOps()], without_data)
    assert (traced.verdict, traced.error, list(traced.unchecked)) == ("unchecked", None, list(traced.steps))
    assert "cannot give the module to TVM" in traced[0].unread and "did not run" in traced[1].unread
    with pytest.raises(wb.UnsupportedError, match="lacks the result of FuseOps"):
        _ = traced.module


def test_tvms_passes_go_on_after_a_stage_that_cannot_be_read():
    @their_pass
    def Hides(mod):
        return mod.with_attr("callback", tvm.get_global_func("ir.Module_Clone"))

    @their_pass
    def Reveals(mod):
        return mod.without_attr("callback")

    traced = wb.trace([Hides, theirs.Normalize(), Reveals, theirs.LegalizeOps()], model())
    assert [bool(step.unread) for step in traced.steps] == [True, True, False, False]
    assert (traced.verdict, list(traced.unchecked)) == ("unchecked", list(traced.steps[:2]))


def test_a_convolution_is_legalised_beside_any_numpy():
    data, kernel = 'R.Tensor((1, 2, 5, 5), "float32")', 'R.Tensor((3, 2, 3, 3), "float32")'
    text = f"@R.function\ndef main(x: {data}, w: {kernel}):\n    return R.nn.conv2d(x, w, padding=1)"
    traced = wb.trace(theirs.LegalizeOps(), wb.parse(text))
    assert (traced.verdict, traced[0].counts.kernels) == ("same", 1)


def test_our_pass_may_return_tvms_module():
    @ours.module_pass
    def Borrowed(mod, context):
        return theirs.LegalizeOps()(wb.to_tvm(mod))

    assert not any(each.value.op is R.matmul for each in Borrowed(wb.parse(MODEL))["main"].body.bindings)


def test_the_recorder_follows_the_model_through_a_whole_build():
    recorder = wb.tvm_recorder()
    with tvm.transform.PassContext(instruments=[recorder]):
        tvm.compile(model(), LLVM, relax_pipeline=relax.get_default_pipeline(LLVM))
    backend = relax.backend.cpu_generic.pipeline
    groups = "library_dispatch", "legalize", "dataflow_lower", "finalize"
    expected = [each.info.name for group in groups for each in getattr(backend, f"{group}_passes")(LLVM)]
    traced = recorder.trace([np.ones((2, 4), "float32"), tvm.runtime.tensor(np.eye(4, dtype="float32"))])
    assert (names(traced), traced.verdict) == (expected, "same")


def test_the_recorder_keeps_edits_between_passes_and_the_error_that_ends_them():
    recorder = wb.tvm_recorder()
    with pytest.raises(wb.WorkbenchError, match="has seen no pass"):
        recorder.trace()
    with pytest.raises(ValueError, match="no good"), tvm.transform.PassContext(instruments=[recorder]):
        with suppress(tvm.error.InternalError):
            theirs.BindParams("main", {"nothing": np.ones(1, "float32")})(model())
        mod = theirs.Normalize()(model())
        mod["main"] = mod["main"].with_attr("note", 1)
        Raises(theirs.LegalizeOps()(mod))
    traced = recorder.trace()
    assert [(step.pass_name, step.changed) for step in traced.steps] == [
        ("Normalize", False),
        ("(between passes)", True),
        ("LegalizeOps", True),
    ]
    assert str(traced.error) == "Raises: the pass raised ValueError: no good"


KERNEL = """
@T.prim_func(s_tir=True)
def scan(A: T.Buffer((8, 6), "float32"), B: T.Buffer((8, 6), "float32")):
    for i, j in T.grid(8, 6):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] + T.if_then_else(vi > 0 and vj < 5, B[vi - 1, vj + 1], T.float32(0))
"""


@pytest.mark.parametrize("is_lone", [True, False])
def test_a_schedule_has_a_step_for_each_primitive_that_changes_the_kernel(is_lone):
    kernel = tvm.script.from_source(KERNEL)
    original = (
        kernel if is_lone else tvm.IRModule({"scan": kernel, "other": kernel.without_attr("global_symbol")})
    )
    schedule = tvm.s_tir.Schedule(original)
    schedule.work_on("main" if is_lone else "scan")
    rows, columns = schedule.get_loops(schedule.get_sblock("B"))
    schedule.split(rows, schedule.sample_perfect_tile(rows, 2))
    schedule.cache_read(schedule.get_sblock("B"), 0, "local")
    schedule.unroll(columns)
    traced = wb.trace(schedule, original)
    assert (names(traced), traced.verdict) == (["split", "cache_read", "unroll"], "same")
    wb.assert_structural_equal(
        traced.module["scan"], wb.from_tvm(schedule.mod["main" if is_lone else "scan"])
    )


def test_the_primitive_that_breaks_a_kernel_is_named():
    kernel = tvm.script.from_source(KERNEL)
    schedule = tvm.s_tir.Schedule(kernel)
    rows, columns = schedule.get_loops(schedule.get_sblock("B"))
    outer, _ = schedule.split(rows, [2, 4])
    schedule.reorder(columns, outer)  # TVM trusts the block's claim that both axes are spatial
    assert wb.trace(schedule, kernel).first_divergence.pass_name == "reorder"
    with pytest.raises(wb.WorkbenchError, match="did not start from this module"):
        wb.trace(schedule, schedule.mod)
    with pytest.raises(wb.WorkbenchError, match="the module that they start from"):
        wb.trace(schedule)
