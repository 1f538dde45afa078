"""Pipeline schedules: the tasks of one microbatch, and the order in which each stage runs those of all.

A model is cut into chunks, and stage `s` of `p` has the chunks `s`, `s + p` and so on. A task is the forward
or the backward pass of one chunk. With two stages and three microbatches, the stages take their tasks so:

    GPipe   stage 0:  F0 F1 F2 B0 B1 B2        1F1B   stage 0:  F0 F1 B0 F2 B1 B2
            stage 1:  F0 F1 F2 B0 B1 B2               stage 1:  F0 B0 F1 B1 F2 B2

Both leave the same bubbles, but 1F1B keeps fewer activations. With several chunks a stage, it is Megatron's
interleaved schedule, in which microbatches go round the stages in groups of `p`.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.ir import Binding, Function, IRModule
from workbench.ops.microbatches import direct_callee

STAGE, CHUNK, BACKWARD = "pipeline_stage", "pipeline_chunk", "pipeline_backward"
"""The attributes of a function that is a task."""


@dataclass(frozen=True, slots=True, eq=False)
class PipelineTask:
    """A call of one chunk's forward or backward function, with the sends that follow it."""

    stage: int = 0
    chunk: int = 0
    is_backward: bool = False
    bindings: list[Binding] = field(default_factory=list)
    call: Binding | None = None
    """Among the bindings. None without a pipeline."""


class Run(NamedTuple):
    task: int
    """Its position among the function's tasks."""
    microbatch: int


def tasks_of(module: IRModule, function: Function) -> list[PipelineTask]:
    """The body of the function that `R.call_microbatched` calls, in order. It is one task if no pipeline."""
    tasks: list[PipelineTask] = []
    bindings: list[Binding] = []
    for binding in function.body.bindings:
        callee = direct_callee(binding.value)
        if callee and STAGE in (attrs := module[callee].attrs):
            bindings = [] if tasks else bindings
            stage = int(attrs[STAGE])
            chunk, is_backward = int(attrs.get(CHUNK, stage)), bool(attrs.get(BACKWARD))
            tasks.append(PipelineTask(stage, chunk, is_backward, bindings, binding))
        bindings.append(binding)
    return tasks or [PipelineTask(bindings=bindings)]


def run_order(tasks: Sequence[PipelineTask], microbatches: int, schedule: str) -> list[Run]:
    """Every task of every microbatch, each after the one before it in its microbatch and on its stage."""
    stages = max(task.stage for task in tasks) + 1
    queues = [deque(_stage_order(tasks, stage, stages, microbatches, schedule)) for stage in range(stages)]
    order, following = [], [0] * microbatches
    ready = deque(range(stages))
    while ready:
        queue = queues[ready.popleft()]
        while queue and queue[0].task == following[queue[0].microbatch]:
            order.append(run := queue.popleft())
            following[run.microbatch] += 1
            if run.task + 1 < len(tasks):
                ready.append(tasks[run.task + 1].stage)
    if len(order) != len(tasks) * microbatches:
        raise WorkbenchError(
            "the stages would wait for each other for ever: a pipeline must run its chunks forward in order, "
            "going round the stages, and then backward"
        )
    return order


def _stage_order(
    tasks: Sequence[PipelineTask], stage: int, stages: int, microbatches: int, schedule: str
) -> list[Run]:
    own = {(task.chunk, task.is_backward): at for at, task in enumerate(tasks) if task.stage == stage}
    chunks = range(stage, stages * (max(task.chunk for task in tasks) // stages + 1), stages)
    # A last group that is short is filled up, and what fills it is dropped again: that cannot deadlock.
    groups = [range(first, first + stages) for first in range(0, microbatches, stages)]
    forward = [(chunk, False, each) for group in groups for chunk in chunks for each in group]
    backward = [(chunk, True, each) for group in groups for chunk in reversed(chunks) for each in group]
    later = stages - 1 - stage
    warmup = later if len(chunks) == 1 else 2 * later + (len(chunks) - 1) * stages
    warmup = len(forward) if schedule == "gpipe" else min(warmup, len(forward))
    steady = [each for pair in zip(forward[warmup:], backward, strict=False) for each in pair]
    return [
        Run(own[chunk, is_backward], microbatch)
        for chunk, is_backward, microbatch in (*forward[:warmup], *steady, *backward[len(steady) // 2 :])
        if microbatch < microbatches and (chunk, is_backward) in own
    ]
