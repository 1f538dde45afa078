"""What the runs of a trace did not reach."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.analysis import nested_bindings, reachable, structural_equal
from workbench.analysis.kernel_calls import kernel_call
from workbench.analysis.usage import callees
from workbench.ir import Call, If, IRModule
from workbench.ops.calls import packed_callee
from workbench.ops.vm import CREATE_PAGED_CACHE
from workbench.runtime.values import tensors_in
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import is_finite
from workbench.tracing.verdicts.kernel_cache import KernelCache
from workbench.tracing.verdicts.runs import Runs
from workbench.tracing.workloads.bound_values import bound_names

_BINDS = re.compile(r"bind(?!ing)", re.IGNORECASE)
"""In the name of a pass whose purpose is to fix parameters or sizes, such as `BindParams`."""


def blind_spots(module: IRModule, references: Sequence[Runs]) -> Iterator[str]:
    """Describes code of the original that never ran, and results that can show no difference."""
    for runs in references:
        name = runs.workload.function
        if runs.undefined is not None:
            yield f"part of the result of `{name}` depends on uninitialised memory in the original already"
        if not is_finite(runs.result()):
            yield f"the result of `{name}` is not all finite, and any NaN counts as equal to any other"
    run = set().union(*(runs.runner.scopes_run for runs in references))
    for name, function in module.relax_functions().items():
        if function.body not in run and not function.is_private:
            yield f"`{name}` never ran"
        for binding in nested_bindings(function):
            match binding.value:
                case If(true_branch=true, false_branch=false) if (true in run) != (false in run):
                    idle = "false" if true in run else "true"
                    yield f"the {idle} arm of `{binding.var.name}` in `{name}` never ran"
                case Call() as call if packed_callee(call) == CREATE_PAGED_CACHE:
                    yield "the paged KV cache is run by its meaning, so its own kernels were not run"


def trusted_bindings(steps: Sequence[Step]) -> Iterator[str]:
    """Describes the values that made-up inputs take from the passes which are meant to bind them."""
    for step in (step for step in steps if _BINDS.search(step.pass_name)):
        if any(bound_names(step.before, step.after, name) for name in step.before):
            yield f"what {step.pass_name} binds is taken to be right, so pass `inputs` to check those values"


def blank_functions(references: Sequence[Runs]) -> list[str]:
    """The functions of which no run gives one finite element, and so none that a fault could change."""

    def is_blank(runs: Runs) -> bool:
        tensors = list(tensors_in(runs.result()))
        return bool(tensors) and not any(np.isfinite(tensor).any() for tensor in tensors)

    telling = {runs.workload.function for runs in references if not is_blank(runs)}
    return list(dict.fromkeys(name for runs in references if (name := runs.workload.function) not in telling))


def unreached_changes(step: Step, kernels: KernelCache, runs: Sequence[Runs], *, public: bool) -> list[str]:
    """The kernels that the step changed and no run called, of those that the functions which ran refer to.

    With `public`, the public kernels count too, since a serving engine calls them by name.
    """
    old, new = kernels.kernels(step.before), kernels.kernels(step.after)
    changed = [name for name in new if name in old and new[name] is not old[name]]
    if not changed:
        return []
    entries = {name for each in runs for name in each.runner.functions_run if name in step.after}
    entries |= {name for name in changed if public and not step.before[name].is_private}
    called = {name for each in runs for name, _ in each.runner.kernel_runs}
    idle = set(reachable(step.after, entries)) - called
    return [name for name in changed if name in idle]


def unconfirmed_change(step: Step, after: Runs, *, is_made_up: bool) -> str | None:
    """What the trace took from the step's own result in order to call it, and so cannot hold against it."""
    for name, layout in after.runner.relayouts.items():
        if step.index_map is None:
            return f"it seems to change the layout of `{name}`, but a wrong index would look the same"
        if not layout.follows(step.index_map):
            return f"it changes the layout of `{name}`, and its index map does not confirm how"
    if is_made_up and not _BINDS.search(step.pass_name):
        for function in dict.fromkeys(after.workload.functions):
            for name in bound_names(step.before, step.after, function):
                return (
                    f"it makes `{name}` of `{function}` a constant, which is wrong unless it is meant to "
                    "bind it. Pass `inputs` to check the value"
                )
    return None


def rewires_paged_cache(step: Step, kernels: KernelCache) -> bool:
    """Whether the cache is now given other kernels, which have no namesakes to be compared with."""
    old, new = _given_to_paged_cache(step.before), _given_to_paged_cache(step.after)
    if old == new or not (old and new):
        return False
    before, after = kernels.kernels(step.before), kernels.kernels(step.after)
    return list(map(before.get, old)) != list(map(after.get, new))


def _given_to_paged_cache(module: IRModule) -> list[str]:
    """In order, the kernels that the functions which create a cache pass on without calling them."""
    found = []
    for _, function in sorted(module.relax_functions().items()):
        bindings = list(nested_bindings(function))
        if any(packed_callee(binding.value) == CREATE_PAGED_CACHE for binding in bindings):
            passing = (binding for binding in bindings if not kernel_call(module.functions, binding.value))
            found += [name for binding in passing for name in callees(binding)]
    return found


def touches(step: Step, entries: Sequence[str]) -> bool:
    """Whether the step changes one of these functions, or anything that they call."""
    used = reachable(step.before, [name for name in entries if name in step.before])
    return not all(
        name in step.after and structural_equal(step.before[name], step.after[name]) for name in used
    )
