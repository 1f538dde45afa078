"""A trace of a whole pipeline, beside building and running each of its stages with TVM."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import workbench as wb
from benchmarks import models
from benchmarks.lowered import assert_close, sized_for
from benchmarks.measuring import Row, in_fresh_process
from benchmarks.models import Array
from workbench import transform as T

PROMPT, NEXT = np.array([[5, 1, 44, 7, 30]], "int32"), np.array([[9]], "int32")
EACH_STAGE = "building and running each stage with TVM"


def rows() -> Iterator[Row]:
    on_cpu, theirs = in_fresh_process(llm_with_a_trace, "llvm"), in_fresh_process(llm_with_tvm)
    work = "Checking TVM's CPU pipeline on a small LLM"
    yield Row(f"{work}, a prefill and a decode", EACH_STAGE, on_cpu, theirs, target=0.1)
    made_up = in_fresh_process(llm_with_a_trace, "llvm", makes_up_inputs=True)
    yield Row(f"{work}, a made-up session", f"{EACH_STAGE}, on two calls", made_up, theirs)
    on_gpu = in_fresh_process(llm_with_a_trace, "cuda")
    yield Row("Checking TVM's GPU pipeline, with dlight, on that LLM", "its CPU pipeline", on_gpu, on_cpu)
    yield Row(
        "Checking every stage of MiniLM's `vm_pipeline()`, 1 x 128 tokens",
        EACH_STAGE,
        in_fresh_process(minilm_with_a_trace),
        in_fresh_process(minilm_with_tvm),
        target=0.25,
    )


def generate(
    vm: Any, weights: Sequence[Any], tensor: Callable[[Array], Any], shape: Callable[[list[int]], Any]
) -> list[Array]:
    """The logits after the prompt and after one more token, on TVM's VM or on a trace's."""
    state, logits, length = vm["_initialize_effect"](), [], 0
    for function, ids in ("prefill", PROMPT), ("decode", NEXT):
        length += ids.size
        scores, state = vm[function](tensor(ids), shape([length]), state, weights)
        logits.append(np.from_dlpack(scores))
    return logits


def llm_with_a_trace(target: str, *, makes_up_inputs: bool = False) -> float:
    from tests import llms  # late, so that MiniLM's trace loads no TVM

    module, weights = llms.exported("tensor_cache", target)
    script = partial(generate, weights=weights, tensor=np.asarray, shape=wb.Shape)
    passes, trace = llms.default_passes(target), wb.trace
    start = time.perf_counter()
    with llms.TARGETS[target]:
        traced = trace(passes, module, None if makes_up_inputs else script)
    assert traced.verdict == "same", traced
    return time.perf_counter() - start


def llm_with_tvm() -> float:
    import tvm
    import tvm_ffi

    from benchmarks.tvm_lowering import machines_by_stage
    from tests import llms

    module, weights = llms.exported("tensor_cache")
    tensors, passes = [tvm.runtime.tensor(each) for each in weights], llms.default_passes("llvm")
    start = time.perf_counter()
    with llms.TARGETS["llvm"]:
        machines = machines_by_stage(module, passes)
        assert_agree([np.stack(generate(vm, tensors, tvm.runtime.tensor, tvm_ffi.Shape)) for vm in machines])
    return time.perf_counter() - start


def minilm_with_a_trace() -> float:
    inputs = models.minilm_inputs(1)
    module = sized_for(inputs, wb.from_onnx(models.minilm_path()))
    start = time.perf_counter()
    assert wb.trace(T.vm_pipeline(), module, inputs).verdict == "same"
    return time.perf_counter() - start


def minilm_with_tvm() -> float:
    import tvm

    from benchmarks.tvm_lowering import BEFORE_CODEGEN, machines_by_stage, passes, to_tvm

    path, inputs = models.minilm_path(), models.minilm_inputs(1)
    module = to_tvm(sized_for(inputs, wb.from_onnx(path, weights="parameters")), wb.onnx_weights(path))
    tensors = [tvm.runtime.tensor(array) for array in inputs]
    pipeline = passes([each.name for each in T.vm_pipeline().passes]).passes
    start = time.perf_counter()
    machines = machines_by_stage(module, list(pipeline), finishing=[passes(BEFORE_CODEGEN)])
    assert_agree([vm["main"](*tensors).numpy() for vm in machines])
    return time.perf_counter() - start


def assert_agree(results: Sequence[Array]) -> None:
    for result in results[1:]:
        assert_close(result, results[0])
