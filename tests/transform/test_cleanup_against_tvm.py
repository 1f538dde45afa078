"""The clean-up passes give what TVM's give, on the corpus, on examples and on random programs."""

import itertools
import os

import corpus_cases
import numpy as np
import pytest
import tvm
from cleanup_programs import CLEANUP_PASSES, EXAMPLES, repetitive_program
from corpus_cases import assert_same
from tvm_oracle import from_tvm, to_tvm

import workbench as wb
from workbench.tracing.fuzzing.programs import EFFECT
from workbench.transform import Sequential

SEEDS = range(30 if os.environ.get("WORKBENCH_SWEEP") == "full" else 3)

TVM_CANNOT_READ = {
    "dynamic/shape_and_prim_args",
    "lowered/vm_builtins_dynamic",
    "lowered/vm_builtins_host_calls",
}
TVM_DIFFERS = {
    ("control/packed_calls", "RemovePurityChecking"),  # it leaves an impure call in a dataflow block
    ("control/python_callbacks", "ConvertToDataflow"),  # it moves one into a block
    ("shape variable", "ConvertToDataflow"),  # it leaves a use of a variable that it removed
    ("cast in a branch", "ConvertToDataflow"),  # its second run gathers the casts that its first added
    ("arms of two shapes", "ConvertToDataflow"),  # likewise
}


def settled_by_tvm(theirs, name):
    """TVM's result once it stops changing. Its CSE runs once, or it goes on to merge its own aliases."""
    each = getattr(tvm.relax.transform, name)()
    for _ in range(1 if name == "EliminateCommonSubexpr" else 3):
        theirs = each(theirs)
    return theirs


@pytest.mark.parametrize("case", corpus_cases.ALL, ids=str)
@pytest.mark.sliced(first=8)
def test_the_corpus(case):
    module = wb.parse(case.text())
    theirs = None if case.name in TVM_CANNOT_READ else to_tvm(module)
    for name in CLEANUP_PASSES:
        result = getattr(wb.transform, name)()(module)
        wb.check_well_formed(result)
        # TVM's ConvertToDataflow loses track of DTensor variables.
        loses_variables = name == "ConvertToDataflow" and "R.DTensor" in case.text()
        if theirs is not None and (case.name, name) not in TVM_DIFFERS and not loses_variables:
            wb.assert_structural_equal(result, from_tvm(getattr(tvm.relax.transform, name)()(theirs)))
    case.check(wb.interpret(Sequential(getattr(wb.transform, name)() for name in CLEANUP_PASSES)(module)))


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples(example):
    module = EXAMPLES[example]
    theirs = to_tvm(module)
    for name in CLEANUP_PASSES:
        each = getattr(wb.transform, name)()
        result = each(module)
        wb.check_well_formed(result)
        assert each(result).functions == result.functions, name
        if (example, name) not in TVM_DIFFERS:
            wb.assert_structural_equal(result, from_tvm(settled_by_tvm(theirs, name)))


@pytest.mark.parametrize("min_size", [0, 1, 3, 5])
def test_the_least_size_of_a_block(min_size):
    module = EXAMPLES["effects"]
    theirs = tvm.relax.transform.ConvertToDataflow(min_size)(to_tvm(module))
    wb.assert_structural_equal(wb.transform.ConvertToDataflow(min_size)(module), from_tvm(theirs))


@pytest.mark.parametrize("example", [name for name in EXAMPLES if name.startswith("repeated")])
def test_merging_only_calls(example):
    theirs = tvm.relax.transform.EliminateCommonSubexpr(call_only=True)(to_tvm(EXAMPLES[example]))
    wb.assert_structural_equal(wb.transform.EliminateCommonSubexpr(True)(EXAMPLES[example]), from_tvm(theirs))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_agree_with_tvm(seed):
    differences = {
        "CanonicalizeBindings": ["casts"],  # TVM merges a call into its cast, and knows fewer sizes
        "ConvertToDataflow": [
            "local",
            "casts",
        ],  # it forgets what closures return, and moves casts on each run
        "DeadCodeElimination": [],
        "ToNonDataflow": [],
    }
    for name, without in differences.items():
        module = repetitive_program(seed, without).module
        theirs = settled_by_tvm(to_tvm(module), name)
        wb.assert_structural_equal(getattr(wb.transform, name)()(module), from_tvm(theirs))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_merge_as_in_tvm(seed):
    # Without aliases, which TVM merges only to merge them again in its next run.
    module = wb.transform.CanonicalizeBindings()(repetitive_program(seed, without=["repeated calls"]).module)
    theirs = settled_by_tvm(to_tvm(module), "EliminateCommonSubexpr")
    result = wb.transform.EliminateCommonSubexpr()(module)
    wb.check_well_formed(result)
    # With nested scopes, TVM's result may use a variable where it is not defined.
    if tvm.relax.analysis.check_well_formed(theirs):
        wb.assert_structural_equal(result, from_tvm(theirs))


def run_counting(module, args):
    """Each impure call adds its number, so one that is lost, repeated or moved changes a result."""
    counter = itertools.count(1)
    wb.register_func("cleanup.count", lambda x: x + next(counter))
    return wb.interpret(module)["main"](*args), next(counter)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_orders_of_passes_keep_the_values(seed, apply_pass):
    rng, program = np.random.default_rng(seed), repetitive_program(1000 + seed)
    module = wb.parse(program.module.script().replace(EFFECT, "cleanup.count"))
    calls = [program.inputs, [~x if np.asarray(x).dtype == np.bool_ else x for x in program.inputs]]
    expected = [run_counting(module, args) for args in calls]
    for name in rng.permutation(CLEANUP_PASSES):
        module = apply_pass(getattr(wb.transform, name)(), module)
        for args, wanted in zip(calls, expected, strict=True):
            assert_same(run_counting(module, args), wanted)
