"""How far each value of a module is from the value that it had before some passes."""

import math
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Binding
from workbench.progress import Progress
from workbench.runtime.values import tensors_in
from workbench.tracing.diffs import Diff
from workbench.tracing.recording import ValueRecorder, paired_sites
from workbench.tracing.runners import POISONED, Runner
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import median_magnitude, unequal
from workbench.tracing.traces import Trace
from workbench.tracing.workloads import Request, workloads

Deviations: TypeAlias = dict[tuple[str, str], float]
"""The `relative_error` of each variable that could be compared, by its function and its printed name."""


def deviations(subject: Trace | Step | Diff, before: int = 0, after: int = -1) -> Deviations:
    """Run two modules, and compare each variable of the later one with its counterpart in the earlier.

    For a trace, `before` and `after` are positions in its `modules`, and its inputs are used. A step or a
    diff gets made-up inputs. A variable has the largest error of all the runs.
    """
    if isinstance(subject, Trace):
        modules, request = subject.modules, subject.request
        pass_names = [step.pass_name for step in subject.steps]
        diff = Diff(modules[before], modules[after])
    else:
        diff = subject.diff if isinstance(subject, Step) else subject
        modules, request, pass_names = [diff.before, diff.after], Request(), []
    errors: dict[Binding, float] = {}
    problem: WorkbenchError | None = None
    with Progress("Comparing values"):
        for workload in workloads(modules, request, Runner, pass_names):
            if workload.is_extreme:  # the last digits of huge numbers would drown all else
                continue
            earlier, later = ValueRecorder(diff.before, POISONED), ValueRecorder(diff.after, POISONED)
            try:
                workload.run(earlier)
                workload.run(later)
            except WorkbenchError as error:  # the values up to there may hold the cause
                problem = problem or error
            _gather(errors, diff, earlier, later)
    if problem and not errors:
        raise problem
    return {
        (function or "", name): errors[variable.binding]
        for function, variables in diff.listings[1].variables.items()
        for name, variable in variables.items()
        if variable.binding in errors
    }


def _gather(errors: dict[Binding, float], diff: Diff, earlier: ValueRecorder, later: ValueRecorder) -> None:
    for site, old_site, is_only in paired_sites(diff, earlier, later):
        if site.aspect != "value":
            continue
        old, new = earlier.seen[old_site], later.seen[site]
        # Inlining and merging change how often a binding runs, so then the nearest of the old values counts.
        in_turn = is_only and len(old) == len(new)
        for turn, seen in enumerate(new):
            if list(tensors_in(seen.value)):
                candidates = old[turn : turn + 1] if in_turn else old
                error = min(relative_error(each.value, seen.value) for each in candidates)
                errors[site.binding] = max(error, errors.get(site.binding, 0))


def relative_error(expected: Any, actual: Any) -> float:
    """The largest error of an element, over its magnitude plus the tensor's median magnitude.

    It is infinite if the shapes differ, or if only one side has a NaN or an infinity.
    """
    old, new = ([np.asarray(each) for each in tensors_in(value)] for value in (expected, actual))
    if [each.shape for each in old] != [each.shape for each in new]:
        return math.inf
    return max(map(_in_tensor, old, new), default=0.0)


def _in_tensor(expected: Any, actual: Any) -> float:
    expected, actual = expected.astype(float), actual.astype(float)
    # Half of what a ReLU gives is zero, which is no scale.
    typical = median_magnitude(expected[expected != 0]) or median_magnitude(actual[actual != 0])
    differs = unequal(expected, actual)
    with np.errstate(all="ignore"):
        errors = np.abs(actual[differs] - expected[differs]) / (np.abs(expected[differs]) + typical)
    return float(errors.max(initial=0)) if np.isfinite(errors).all() else math.inf
