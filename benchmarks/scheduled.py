"""An LLM's kernels after dlight's schedules, beside the same kernels as they were before."""

import gc
import statistics
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.llm_kernels import fused_step, scheduled_for_cpu, scheduled_for_gpu
from benchmarks.measuring import Row, seconds, side_by_side
from workbench.symbolic import evaluate

WIDTH, TOKENS, CONTEXT = 576, 250, 250
"""The width is that of SmolLM2-135M. The lengths fill no tile, so the schedules must pad and predicate."""
STEPS: Mapping[str, tuple[int | str, int | str, str, Callable[[Any], Any]]] = {
    "Prefill for a GPU, static sizes": (TOKENS, CONTEXT, "float32", scheduled_for_gpu),
    "Prefill for a GPU, symbolic sizes": ("n", "m", "float32", scheduled_for_gpu),
    "Decode for a GPU": (1, "m", "float32", scheduled_for_gpu),
    "Decode for a GPU, float16": (1, "m", "float16", scheduled_for_gpu),
    "Decode for a CPU": (1, CONTEXT, "float32", scheduled_for_cpu),
}
EXECUTORS: Mapping[str, Callable[[wb.IRModule], Any]] = {"NumPy": wb.interpret, "JAX": wb.compile}
FIRST_RUNS = {"NumPy": 3, "JAX": 1}
"""Compiled programs are kept by structure, so JAX has one first run, and no two steps may be alike."""


def rows() -> Iterator[Row]:
    small = wb.from_tvm(scheduled_for_gpu(fused_step(2, 2, 64)))
    for load in EXECUTORS.values():  # so that no row pays for starting up
        load(small)["main"](*inputs_for(small))
    gc.freeze()  # each timing starts with a collection, which would walk all of TVM and JAX
    for work, (tokens, context, dtype, schedule) in STEPS.items():
        plain = fused_step(tokens, context, WIDTH, dtype)
        texts = [module.script(show_meta=True) for module in (schedule(plain), plain)]
        inputs = inputs_for(wb.parse(texts[1]))
        for name, load in EXECUTORS.items():
            firsts = []
            for _ in range(FIRST_RUNS[name]):
                # Plans are kept by the kernel's identity, so a module that is parsed anew finds none.
                calls = [partial(load(wb.parse(text))["main"], *inputs) for text in texts]
                firsts.append([seconds(call) for call in calls])
            tolerance = 3e-2 if dtype == "float16" else 1e-4
            np.testing.assert_allclose(calls[0](), calls[1](), rtol=tolerance, atol=tolerance)
            first = [statistics.median(each) for each in zip(*firsts, strict=True)]
            for when, (ours, theirs) in {"first run": first, "warm": side_by_side(*calls, rounds=7)}.items():
                yield Row(f"{work}, on {name}, {when}", "unscheduled", ours, theirs, target=2)


def inputs_for(module: wb.IRModule) -> list[Any]:
    main: Any = module["main"]
    rng, infos = np.random.default_rng(0), [param.struct_info for param in main.params]
    symbols = {size for info in infos for size in info.shape if not isinstance(size, int)}
    sizes = {symbol: TOKENS if symbol.name == "n" else CONTEXT for symbol in symbols}
    shapes = [[evaluate(size, sizes) for size in info.shape] for info in infos]
    return [
        (rng.standard_normal(shape) * (shape[1] ** -0.5 if len(shape) == 2 else 1)).astype(info.dtype)
        for shape, info in zip(shapes, infos, strict=True)
    ]
