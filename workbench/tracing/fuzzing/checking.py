"""`wb.check_pass`: the search for a failure, and what the user is told of it."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from numbers import Integral
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ops import Operator
from workbench.tracing.fuzzing.calls import drawable_operators
from workbench.tracing.fuzzing.search import Search, lowering_stages
from workbench.tracing.isolation import isolated
from workbench.tracing.pipelines import trace
from workbench.tracing.shrinking import shrink
from workbench.tracing.tolerance import Tolerance
from workbench.tracing.traces import Trace
from workbench.tracing.workloads import Request
from workbench.transform import Pass, Sequential
from workbench.transform.passes import as_pass


def check_pass(
    a_pass: Any,
    examples: int = 200,
    seed: int = 0,
    *,
    operators: Iterable[Operator] | None = None,
    after: Any = None,
) -> Trace | None:
    """Try a pass, the workbench's or TVM's, on generated programs. None, or the shrunk trace of a failure.

    It compares the results of `examples` programs that the pass changes. A program on which the pass raises
    is reported if no program's results differ. The programs call `operators`, by default all of them, and
    first go through the pass or passes `after`.
    """
    if not isinstance(examples, Integral) or examples < 1:
        raise WorkbenchError(f"`examples` is a positive integer, not {examples!r}")
    if not isinstance(seed, Integral):
        raise WorkbenchError(f"`seed` is an integer, not {seed!r}")
    a_pass, chosen = _one_pass(a_pass), _drawable(operators)
    with ExitStack() as children:
        guarded = children.enter_context(isolated(a_pass))
        stages = lowering_stages() if after is None else [children.enter_context(isolated(_one_pass(after)))]
        search = Search(guarded, stages, chosen, int(seed))
        program = next(search.miscompiled(examples), None)
    if program:
        return _shrunk(trace([a_pass], program.module, program.inputs))
    if refusal := search.refusal():
        # Running the pass again here could crash, so the trace is put together from what is known.
        module, error = refusal
        return _shrunk(Trace(module, [], Request(), Tolerance(), error, a_pass))
    _say_what_was_missed(a_pass.name, search)
    return None


def _shrunk(failing: Trace) -> Trace:
    """A failure that does not repeat, as that of a pass with state may not, is still one."""
    with suppress(WorkbenchError):
        return shrink(failing)
    return failing


def _one_pass(passes: Any) -> Pass:
    return Sequential(passes) if isinstance(passes, list | tuple) else as_pass(passes)


def _drawable(operators: Iterable[Operator] | None) -> list[Operator]:
    drawable = drawable_operators()
    if operators is None:
        return drawable
    if not isinstance(operators, Iterable) or not (chosen := list(operators)):
        raise WorkbenchError(f"`operators` is a list such as [R.matmul, R.add], not {operators!r}")
    for op in chosen:
        if op not in drawable:
            raise WorkbenchError(
                f"`operators` takes operators that compute on tensors, and {op!r} is not one"
            )
    return chosen


def _say_what_was_missed(name: str, search: Search) -> None:
    checked, unchecked = search.checked.total(), search.unchecked
    if len(unchecked) > checked and (search.has_hits or 2 * len(unchecked) > search.tried):
        missed = f"{len(unchecked)} programs could not be checked. For the first, {unchecked[0]}"
        if not checked:
            raise WorkbenchError(f"{name} is not checked at all: {missed}")
        warnings.warn(f"{name} is checked on only {checked} programs: {missed}", stacklevel=3)
    elif not checked:
        warnings.warn(
            f"{name} is not checked: it changed none of {search.tried} programs. List the operators that "
            "it looks for in `operators=`, or the passes that must run before it in `after=`.",
            stacklevel=3,
        )
