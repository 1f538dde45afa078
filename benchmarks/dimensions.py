"""Each way in which a program can grow, and the steps that a user would take with such a program."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import workbench as wb
from benchmarks import grown
from benchmarks.meter import Meter
from benchmarks.painting import first_paint, notebook_shell
from benchmarks.stacks import stack
from workbench import transform
from workbench.ir import tensor_of

_MICROBATCHES = 4


def bindings(meter: Meter, count: int) -> None:
    """The steps that are cheap enough at the largest size. `every_pass` and `running` have the others."""
    module = meter.measure("building", lambda: stack(count))
    _print_and_save(meter, module)
    kernels = meter.run(module, transform.LegalizeOps())
    _paint(meter, module, diff=meter.measure("the diff", lambda: wb.diff(module, kernels)))


def running(meter: Meter, count: int) -> None:
    module = stack(count)
    _run(meter, module)
    _check(meter, [transform.LegalizeOps()], module)


def workspace_blocks(meter: Meter, count: int) -> None:
    workspace = meter.measure("building", lambda: grown.with_cells(count))
    meter.measure("finishing the module", lambda: workspace.module)
    _paint(meter, workspace)
    meter.measure("undoing a block", workspace.undo)


def blocks(meter: Meter, count: int) -> None:
    _every_step(meter, lambda: grown.with_blocks(count))


def operands(meter: Meter, count: int) -> None:
    _every_step(meter, lambda: grown.with_operands(count))


def parameters(meter: Meter, count: int) -> None:
    _every_step(meter, lambda: grown.with_parameters(count))


def functions(meter: Meter, count: int) -> None:
    module = _every_step(meter, lambda: grown.with_functions(count))
    meter.run(module, transform.InlinePrivateFunctions())


def entry_points(meter: Meter, count: int) -> None:
    _every_step(meter, lambda: grown.with_entry_points(count))


def kernels(meter: Meter, count: int) -> None:
    _every_step(meter, lambda: grown.with_kernels(count))


def devices(meter: Meter, count: int) -> None:
    """They are simulated, so nothing is compiled."""
    sharded = _shard(meter, grown.with_rows(2 * count), count)
    _print_and_save(meter, sharded)
    lowered = meter.run(sharded, transform.LowerDistIR())
    _interpret(meter, lowered)
    plan = meter.measure("the plan", lambda: wb.plan(sharded))
    _paint(meter, sharded, plan=plan, tensor=sharded["main"].params[0])


def trace_stages(meter: Meter, count: int) -> None:
    """Every pass changes the module, so every stage is run."""
    passes = [transform.ToNonDataflow(), transform.ConvertToDataflow()] * (count // 2)
    traced = _check(meter, passes, grown.with_layers(8))
    meter.measure("the report", lambda: repr(traced))
    meter.measure("following a binding", lambda: traced.follow(traced.original["main"].body.bindings[0]))
    _save(meter, traced)
    _paint(meter, traced)


def pipeline_stages(meter: Meter, count: int) -> None:
    step = wb.training_step(grown.with_layers(2 * count), trainable="w*", microbatches=_MICROBATCHES)
    pipelined = meter.run(step, transform.Pipeline(wb.DeviceMesh((count,), range(count)), 0))
    _print_and_save(meter, pipelined)
    diff = meter.measure("the diff", lambda: wb.diff(step, pipelined))
    _interpret(meter, pipelined)
    _paint(meter, pipelined, diff=diff, plan=meter.measure("the plan", lambda: wb.plan(pipelined)))


def _every_step(meter: Meter, build: Callable[[], wb.IRModule]) -> wb.IRModule:
    lowered = module = meter.measure("building", build)
    _print_and_save(meter, module)
    _run(meter, module)
    cleanup = transform.CanonicalizeBindings, transform.EliminateCommonSubexpr, transform.DeadCodeElimination
    fusion = transform.LegalizeOps, transform.AnnotateTIROpPattern, transform.FuseOps, transform.FuseTIR
    for each in *(make() for make in (*cleanup, *fusion)), *transform.vm_pipeline():
        lowered = meter.apply(lowered, each)
    diff = meter.measure("the diff", lambda: wb.diff(module, lowered))
    _check(meter, {"original": module, "lowered": lowered})
    sharded = _shard(meter, module, 2)
    meter.run(sharded, transform.LowerDistIR())
    _paint(meter, module, diff=diff, plan=meter.measure("the plan", lambda: wb.plan(sharded)))
    return module


def _print_and_save(meter: Meter, module: wb.IRModule) -> None:
    text = meter.measure("printing", lambda: module.script(show_meta=True))
    meter.measure("parsing", lambda: wb.parse(text))
    _save(meter, module)


def _save(meter: Meter, value: wb.IRModule | wb.Trace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        meter.measure("saving", lambda: wb.save(value, Path(folder, "saved")))
        meter.measure("loading", lambda: wb.load(Path(folder, "saved")))


def _arguments(module: wb.IRModule) -> list[Any]:
    tensors: list[Any] = [tensor_of(param.struct_info) for param in module["main"].params]
    return [np.full(tuple(each.shape), 0.01, each.dtype) for each in tensors]


def _interpret(meter: Meter, module: wb.IRModule) -> None:
    arguments = _arguments(module)
    meter.measure("interpreting", lambda: wb.interpret(module)["main"](*arguments))


def _run(meter: Meter, module: wb.IRModule) -> None:
    """Compiling stops at StableHLO, since what follows is XLA's own work."""
    _interpret(meter, module)
    arguments = _arguments(module)
    meter.measure("compiling", lambda: wb.compile(module)["main"].stablehlo(*arguments))


def _check(meter: Meter, stages: Any, module: wb.IRModule | None = None) -> wb.Trace:
    traced = meter.measure("tracing", lambda: wb.trace(stages, module))
    verdict = meter.measure("the trace's verdict", lambda: traced.verdict)
    assert verdict == "same", traced
    return traced


def _shard(meter: Meter, module: wb.IRModule, count: int) -> wb.IRModule:
    mesh = wb.DeviceMesh((count,), range(count))
    return meter.run(module, transform.AnnotateSharding(mesh, {"x": "S[0]"}), transform.PropagateSharding())


def _paint(meter: Meter, subject: object, **others: object) -> None:
    with notebook_shell():
        meter.measure("the first paint", lambda: first_paint(subject))
        for name, other in others.items():
            meter.measure(f"the {name}'s first paint", partial(first_paint, other))
