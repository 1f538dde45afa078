"""Running `R.call_microbatched`: task by task in the schedule's order, with a scope for each microbatch."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.analysis import uses
from workbench.analysis.kernel_calls import tuple_fields
from workbench.ir import OBJECT, BindingBlock, Expr, Function, IRModule, SeqExpr, Tuple, Var
from workbench.ops.microbatches import Microbatches
from workbench.ops.numerics import widened
from workbench.runtime.values import Environment, contents
from workbench.sharding.schedules import PipelineTask, run_order, tasks_of

if TYPE_CHECKING:
    from workbench.runtime.machine import Machine


@dataclass(slots=True)
class TaskScope:
    task: PipelineTask
    scope: SeqExpr
    """Its value is the variables that outlive it."""
    results: dict[int, Expr]
    """The function's results that are known once it has run, by position."""
    dying: list[Var] = field(default_factory=list)


def task_scopes(module: IRModule, function: Function) -> list[TaskScope]:
    tasks = tasks_of(module, function)
    home: dict[object, int] = {b.var: at for at, task in enumerate(tasks) for b in task.bindings}
    results: list[dict[int, Expr]] = [{} for _ in tasks]
    for position, result in enumerate(tuple_fields(function.body.body)):
        results[max((home.get(use, 0) for use in uses(result)), default=0)][position] = result
    last_users: dict[Var, int] = {}
    for at, task in enumerate(tasks):
        passed_in = (use for binding in task.bindings for use in uses(binding) if home.get(use) != at)
        for use in (*passed_in, *uses(Tuple(tuple(results[at].values())))):
            if isinstance(use, Var) and use in home:
                last_users[use] = at
    scopes = []
    for task, own in zip(tasks, results, strict=True):
        outliving = Tuple(tuple(binding.var for binding in task.bindings if binding.var in last_users))
        scopes.append(TaskScope(task, SeqExpr((BindingBlock(tuple(task.bindings)),), outliving, OBJECT), own))
    for var, at in last_users.items():
        scopes[at].dying.append(var)
    return scopes


def run_microbatches(
    machine: "Machine", request: Microbatches, scopes: Sequence[TaskScope]
) -> Generator[Any, Any, tuple[Any, ...]]:
    in_flight: dict[int, Environment] = {}
    totals: dict[int, Any] = {}
    stacks: dict[int, list[Any]] = {position: [] for position in request.stacked}
    for at, microbatch in run_order([each.task for each in scopes], request.count, request.schedule):
        if at == 0:
            index = np.array(microbatch, np.int32)
            in_flight[microbatch] = machine.entered(request.function, (index, *request.args))
        task, env = scopes[at], in_flight[microbatch] if at + 1 < len(scopes) else in_flight.pop(microbatch)
        yield machine.scope(task.scope, env)
        for position, result in task.results.items():
            part = contents(machine.xp, machine.value(result, env))
            if position in stacks:
                stacks[position].append(part)
            else:
                earlier = [totals[position]] if position in totals else []
                totals[position] = machine.combined(_summed, [*earlier, part])
        for var in task.dying:
            env.pop(var, None)
    totals.update((position, machine.combined(_stacked, parts)) for position, parts in stacks.items())
    return tuple(totals[position] for position in range(len(totals)))


def _summed(xp: Any, parts: Sequence[Any]) -> Any:
    first, *others = map(widened, parts)
    return xp.asarray(sum(others, first))


def _stacked(xp: Any, parts: Sequence[Any]) -> Any:
    return xp.stack(parts)
