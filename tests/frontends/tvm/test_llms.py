"""Every stage of TVM's default pipelines on two quantised LLMs, against TVM's llvm build."""

import re
from functools import cache
from itertools import product

import llms
import numpy as np
import pytest
import tvm
import tvm_ffi
from ops.harness import FULL_SWEEP, JAX_VERSION, sample

import workbench as wb

pytestmark = [pytest.mark.slow, pytest.mark.sliced(second=0)]

PROMPT, NEXT = np.array([5, 1, 44, 7, 30], "int32"), np.array([9], "int32")
PIPELINES = (
    list(product(("tensor_cache", "paged_cache"), ("llvm", "cuda")))
    if FULL_SWEEP
    else [("tensor_cache", "cuda")]
)


def generate(model, vm, weights, tensor, shape, builtin):
    """The logits after the prompt and after one more token, on TVM's VM or on the workbench's."""
    logits, length = [], 0
    if model == "tensor_cache":
        state = vm["_initialize_effect"]()
    else:
        state = vm["create_cache"](*(shape([size]) for size in (2, 64, 32, 16, 0)))
        builtin("vm.builtin.kv_state_add_sequence")(state, 0)
    for function, ids in ("prefill", PROMPT), ("decode", NEXT):
        length += len(ids)
        if model == "tensor_cache":
            scores, state = vm[function](tensor(ids[None]), shape([length]), state, weights)
        else:
            embedded = np.from_dlpack(vm["embed"](tensor(ids), weights))
            builtin("vm.builtin.kv_state_begin_forward")(state, shape([0]), shape([len(ids)]))
            scores, state = vm[function](tensor(embedded[None]), state, weights)
            builtin("vm.builtin.kv_state_end_forward")(state)
        logits.append(np.array(np.from_dlpack(scores)))
    return np.stack(logits)


@cache
def logits_of_tvm(model):
    module, weights = llms.exported(model)
    vm = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    tensors = [tvm.runtime.tensor(each) for each in weights]
    return generate(model, vm, tensors, tvm.runtime.tensor, tvm_ffi.Shape, tvm.get_global_func)


def assert_gives_the_numbers_of_tvm(model, vm):
    logits = generate(model, vm, llms.exported(model)[1], np.asarray, wb.Shape, wb.get_global_func)
    # The logits are about 1. TVM's float16 kernels round each partial sum, and the workbench's do not.
    np.testing.assert_allclose(logits, logits_of_tvm(model), atol=0.02 if model == "paged_cache" else 1e-4)


@cache
def traced(model, target):
    return wb.trace(llms.stages(model, target))


def some_steps(model, target, count):
    """The positions of a few steps that change the module, or in the full sweep of all."""
    changing = [at for at, step in enumerate(traced(model, target).steps) if step.changed]
    return sample(changing, count, f"{model} {target} {JAX_VERSION}")


every_pipeline = pytest.mark.parametrize(("model", "target"), PIPELINES)


@every_pipeline
def test_the_default_pipeline_raises_no_alarm(model, target):
    trace = traced(model, target)
    assert trace.verdict == "same", trace
    assert [step.pass_name for step in trace.rounding] == ["LegalizeOps"] * (model == "paged_cache")
    assert any("kernels were not run" in spot for spot in trace.blind_spots) == (model == "paged_cache")


@every_pipeline
def test_each_stage_gives_the_numbers_of_tvm(model, target):
    trace = traced(model, target)
    for module in trace.original, *(trace[at].after for at in some_steps(model, target, 2)), trace.module:
        assert_gives_the_numbers_of_tvm(model, wb.interpret(module))


@every_pipeline
@pytest.mark.sliced(first=0, second=0)
def test_the_first_and_the_last_stage_run_on_jax(model, target):
    for module in traced(model, target).original, traced(model, target).module:
        assert_gives_the_numbers_of_tvm(model, wb.compile(module))


@every_pipeline
def test_tvm_reads_what_we_print_of_each_stage(model, target):
    for at in some_steps(model, target, 1):
        ours, theirs = traced(model, target)[at].after, llms.stages(model, target)[at + 1][1]
        returned = through_tvm(ours)
        assert sorted(returned) == sorted(ours)
        for name in (name for name in ours if not wb.structural_equal(ours[name], returned[name])):
            # TVM respells the offsets of some buffers, also when it reads its own text.
            wb.assert_structural_equal(returned[name], through_tvm(theirs[name]))


def through_tvm(printable):
    return wb.from_tvm(tvm.script.from_source(printable.script(), check_well_formed=False))


FAULTS = {
    "one layer takes another's norm": (r"packed_params\[16\]", "packed_params[6]"),
    "a kernel's zero point is 1% off": (r"(T\.float\d+)\(7\.0\)", r"\1(7.07)"),
}


@every_pipeline
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sliced(first=1, second=0)
def test_a_fault_planted_at_any_stage_is_named(model, target, fault):
    for step in (traced(model, target)[at] for at in some_steps(model, target, 1)):
        planted, count = re.subn(*FAULTS[fault], step.after.script())
        found = wb.trace([(step.pass_name, planted)], step.before).first_divergence
        assert count and found and found.pass_name == step.pass_name and found.binding, step.pass_name
