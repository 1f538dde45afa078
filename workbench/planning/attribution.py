"""The steps of a plan for each binding, with those of a called function charged to the call as well."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from workbench.analysis import nested_bindings
from workbench.ir import Call, Function, GlobalVar, IRModule
from workbench.planning.plans import Plan
from workbench.planning.steps import Step

BindingName: TypeAlias = tuple[str, str]
"""A function, and the `name` of a variable in it."""


def steps_by_binding(module: IRModule, plan: Plan) -> dict[BindingName, list[Step]]:
    """`plan` is of `module`. The steps of a function are shared among its calls, in order."""
    by_binding: dict[BindingName, list[Step]] = defaultdict(list)
    by_function: dict[str, list[Step]] = defaultdict(list)
    for step in plan.steps:
        by_binding[step.function, step.binding].append(step)
        by_function[step.function].append(step)
    stacks: dict[str, list[tuple[BindingName, ...]]] = defaultdict(list)
    for callee, stack in _calls(module, plan.function, ()):
        stacks[callee].append(stack)
    for callee, calls in stacks.items():
        steps = by_function[callee]
        for position, step in enumerate(steps):
            for call in calls[position * len(calls) // len(steps)]:
                by_binding[call].append(step)
    return dict(by_binding)


def _calls(
    module: IRModule, function: str, stack: tuple[BindingName, ...]
) -> Iterator[tuple[str, tuple[BindingName, ...]]]:
    """Each call that is not recursive, in order, as its callee and the stack of calls that leads to it."""
    running = {function, *(caller for caller, _ in stack)}
    for binding in nested_bindings(module[function]):
        if isinstance(call := binding.value, Call):
            for callee in (call.op, *call.args[:1]):  # `call_per_device` and its like take theirs first
                if not isinstance(callee, GlobalVar) or callee.name in running:
                    continue
                if isinstance(module.functions.get(callee.name), Function):
                    inner = *stack, (function, binding.var.name)
                    yield callee.name, inner
                    yield from _calls(module, callee.name, inner)
