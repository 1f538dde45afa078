import itertools

import pytest

from workbench import WorkbenchError
from workbench.sharding.schedules import PipelineTask, run_order


def pipeline(stages, interleave):
    forward = [PipelineTask(chunk % stages, chunk) for chunk in range(stages * interleave)]
    return [*forward, *(PipelineTask(task.stage, task.chunk, True) for task in reversed(forward))]


def simulate(tasks, order):
    """The makespan if a forward task takes 1 and a backward one 2, and the most in flight on stage 0."""
    stage_free, microbatch_free, held, most = {}, {}, 0, 0
    for at, microbatch in order:
        task = tasks[at]
        start = max(stage_free.get(task.stage, 0), microbatch_free.get(microbatch, 0))
        stage_free[task.stage] = microbatch_free[microbatch] = start + 1 + task.is_backward
        held += (task.stage == 0) * (-1 if task.is_backward else 1)
        most = max(most, held)
    return max(stage_free.values()), most


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b"])
def test_every_task_runs_once_and_in_order(schedule):
    for stages, interleave, microbatches in itertools.product(range(1, 6), range(1, 4), range(1, 12)):
        tasks = pipeline(stages, interleave)
        for kept in (tasks, tasks[: len(tasks) // 2]):
            order = run_order(kept, microbatches, schedule)
            for microbatch in range(microbatches):
                assert [at for at, each in order if each == microbatch] == list(range(len(kept)))


@pytest.mark.parametrize("stages, interleave, microbatches", [(4, 1, 8), (4, 2, 8), (8, 3, 64), (2, 1, 5)])
def test_bubbles_and_activations_are_the_published_ones(stages, interleave, microbatches):
    tasks = pipeline(stages, interleave)
    ideal = 3 * (microbatches * interleave + stages - 1)
    assert simulate(tasks, run_order(tasks, microbatches, "gpipe")) == (ideal, microbatches * interleave)
    in_flight = stages if interleave == 1 else stages * interleave + stages - 1
    assert simulate(tasks, run_order(tasks, microbatches, "1f1b")) == (ideal, in_flight)


def test_tasks_out_of_order_are_refused():
    with pytest.raises(WorkbenchError, match="wait for each other"):
        run_order(pipeline(2, 1)[::-1], 2, "1f1b")
