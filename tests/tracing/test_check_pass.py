"""`wb.check_pass` finds faults that it has no hint of, and says when it has checked nothing."""

import os
import signal
from dataclasses import replace

import pytest
import tvm
from ops.harness import FULL_SWEEP
from tracing.planted_passes import PLANTED, calls, rewriting

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.script import relax as R
from workbench.tracing import isolation

T = wb.transform
EXAMPLES = 200 if FULL_SWEEP else 8
OUR_PASSES = [
    *("CanonicalizeBindings", "ConvertToDataflow", "DeadCodeElimination", "EliminateCommonSubexpr"),
    *("ToNonDataflow", "RemovePurityChecking", "InlinePrivateFunctions", "LambdaLift", "FoldConstant"),
    *("LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR", "RewriteDataflowReshape"),
    *("DecomposeOpsForInference", "CallTIRRewrite", "StaticPlanBlockMemory", "LowerAllocTensor"),
    *("KillAfterLastUse", "LowerRuntimeBuiltin", "vm_pipeline"),
]


def operators_in(trace):
    return sorted(b.value.op.name for b in nested_bindings(trace.original) if isinstance(b.value, wb.Call))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8) if FULL_SWEEP else [0])
def test_it_finds_tvms_fault_in_expanding_a_product_of_a_sum(seed):
    found = wb.check_pass(tvm.relax.transform.ExpandMatmulOfSum(), seed=seed)
    assert found.error is None and found.first_divergence.pass_name == "ExpandMatmulOfSum"
    assert len(list(nested_bindings(found.original))) <= 3
    assert {"add", "matmul"} <= set(operators_in(found))


@pytest.mark.parametrize("name", PLANTED if FULL_SWEEP else [next(iter(PLANTED))])
def test_it_finds_a_planted_fault(name):
    found = wb.check_pass(PLANTED[name])
    assert found.error is None and found.first_divergence.pass_name == name
    assert len(operators_in(found)) <= 3


@pytest.mark.parametrize("name", OUR_PASSES)
@pytest.mark.sliced(first=3)
@pytest.mark.filterwarnings("error:.* is (not )?checked" if FULL_SWEEP else "ignore:.* is not checked")
def test_our_passes_come_through_clean(name):
    assert wb.check_pass(getattr(T, name)(), EXAMPLES) is None


def commute(call, *args):
    return R.add(*reversed(call.args)) if calls(R.add, call) else None


@pytest.mark.filterwarnings("error")
def test_a_right_pass_gives_none_after_changing_as_many_programs_as_asked():
    changed = []

    @T.module_pass
    def counting(mod, context):
        result = rewriting(commute)(mod)
        changed.append(not wb.structural_equal(mod, result))
        return result

    assert wb.check_pass(counting, 10, operators=[R.add, R.exp]) is None
    assert sum(changed) >= 10


def test_a_seed_repeats_its_programs():
    def seen(seed):
        texts = []
        noting = T.module_pass(lambda mod, _: texts.append(mod.script()) or rewriting(commute)(mod))
        wb.check_pass(noting, 3, seed, operators=[R.add])
        return texts

    assert seen(1) == seen(1) != seen(2)


def test_a_pass_that_changes_nothing_is_said_to_be_unchecked():
    with pytest.warns(UserWarning, match="idle is not checked: it changed none of .* `operators=`"):
        assert wb.check_pass(T.module_pass(lambda mod, _: mod, name="idle"), 1, operators=[R.exp]) is None


def test_results_that_cannot_be_compared_are_an_error():
    def offload(call, *args):
        return R.call_pure_packed("no.such.function", *call.args, ty_args=call.struct_info)

    with pytest.raises(wb.WorkbenchError, match=r"offload is not checked at all: .*no\.such\.function"):
        wb.check_pass(rewriting(offload), 1, operators=[R.exp])


def test_a_refusal_is_reported_only_where_no_result_is_wrong():
    def refuse_sines(call, *args):
        if calls(R.sin, call):
            raise ValueError("no sines")
        return commute(call)

    def also_subtract(call, *args):
        return R.subtract(*call.args) if calls(R.add, call) else refuse_sines(call)

    refused = wb.check_pass(rewriting(refuse_sines), 4, operators=[R.add, R.sin])
    assert "no sines" in str(refused.error) and operators_in(refused) == ["sin"]
    wrong = wb.check_pass(rewriting(also_subtract), 20, operators=[R.add, R.sin])
    assert wrong.error is None and operators_in(wrong) == ["add"]


@T.prim_func_pass
class SubtractInKernels(wb.tir.PyStmtExprMutator):
    def visit_apply(self, node):
        return node.args[0] - node.args[1] if node.op == "add" and "float" in node.dtype else None


@pytest.mark.parametrize("after", [None, [T.LegalizeOps()]], ids=["found", "given"])
def test_a_pass_on_kernels_gets_kernels(after):
    found = wb.check_pass(SubtractInKernels(), 20, operators=[R.add], after=after)
    assert operators_in(found) == ["call_tir"]


def test_earlier_passes_may_change_the_signature():
    @T.module_pass
    def widen_main(mod, context):
        params = *mod["main"].params, wb.Var("spare", R.Tensor((2,), "float32"))
        return mod.with_functions({"main": replace(mod["main"], params=params)})

    assert wb.check_pass(rewriting(commute), 2, operators=[R.add], after=widen_main) is None


def hang():
    while True:
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fail", "message"),
    [(lambda: os.kill(os.getpid(), signal.SIGKILL), "died of signal 9"), (hang, "did not finish")],
    ids=["crash", "hang"],
)
def test_a_pass_of_tvms_that_crashes_or_hangs_is_a_failure(fail, message, monkeypatch):
    tests_process = os.getpid()

    def transform(mod, context):
        assert os.getpid() != tests_process
        return fail() if "R.sin" in mod.script() else mod

    monkeypatch.setattr(isolation, "CPU_SECONDS", 0.3)
    fragile = tvm.transform.module_pass(transform, opt_level=0, name="Fragile")
    with isolation.isolated(T.Sequential([fragile])) as guarded:
        harmless, fatal = (
            wb.parse(f"@R.function\ndef main(x: R.Tensor((2,), 'float32')):\n    return R.{name}(x)")
            for name in ("cos", "sin")
        )
        with pytest.raises(wb.WorkbenchError, match=message):
            guarded(fatal)
        wb.assert_structural_equal(guarded(harmless)["main"], harmless)
    if fail is not hang and FULL_SWEEP:  # each crash costs a fork of this large process
        found = wb.check_pass(fragile, 1, operators=[R.sin, R.cos])
        assert message in found.first_divergence.reason and operators_in(found) == ["sin"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a_pass": T.FuseOps}, "is not a pass"),
        ({"examples": 0}, "`examples` is a positive integer"),
        ({"seed": "a"}, "`seed` is an integer"),
        ({"operators": []}, "`operators` is a list"),
        ({"operators": R.add}, "`operators` is a list"),
        ({"operators": [R.print]}, "R.print is not one"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.check_pass(**{"a_pass": T.FuseOps(), **arguments})
