"""`wb.trace`: making a trace of passes, of dumps, or from a saved one."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.file_formats import check_format
from workbench.filesystem import as_path, opened
from workbench.ir import IRModule, as_module
from workbench.ir.foreign import is_foreign
from workbench.tracing.dumps import read_dumps
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance
from workbench.tracing.traces import Trace
from workbench.tracing.workloads import Request
from workbench.transform import Sequential
from workbench.transform.passes import stages_in_turn
from workbench.transform.stages import Stage


def trace(
    passes: Any,
    mod: IRModule | None = None,
    inputs: Any = None,
    *,
    function: str | None = None,
    sizes: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Trace:
    """Run passes on a module, keeping every step, and compare what each stage computes.

    The passes may be TVM's, or a `Schedule`. Instead of passes it takes modules that are already made: a
    list, a dictionary by pass name, or the path of a folder of dumps, a log or a saved trace. Without
    `inputs`, arguments are made up from the signatures and `sizes`, when the verdict is first asked for.
    """
    options = inputs, function, sizes, Tolerance(rtol, atol)
    if _is_meant_as_pass(passes):
        passes = [passes]
    elif isinstance(passes, Iterator) or (is_foreign(passes) and isinstance(passes, Sequence)):
        passes = list(passes)
    if not isinstance(passes, list | tuple | Mapping | str | os.PathLike):
        raise WorkbenchError(f"wb.trace takes passes, modules or a folder first; not {type(passes).__name__}")
    if isinstance(passes, list | tuple) and (not passes or any(map(_is_meant_as_pass, passes))):
        pipeline = Sequential(passes)
        if mod is None:
            raise WorkbenchError("expected an IRModule after the passes: the module that they start from")
        listed = [needed for each in pipeline for needed in (*each.prerequisites(), each)]
        return trace_of(original := as_module(mod), stages_in_turn(listed, original), *options)
    if isinstance(passes, str | os.PathLike) and _is_saved(as_path(passes)):
        return _reopened(passes, mod, *options)
    dumped = read_dumps(passes, None if mod is None else as_module(mod))
    return trace_of(dumped.original, dumped.stages, *options, starts_after=dumped.starts_after)


@bulk_work()
def trace_of(
    original: IRModule,
    stages: Iterable[Stage],
    inputs: Any,
    function: str | None,
    sizes: Mapping[str, int] | None,
    tolerance: Tolerance,
    starts_after: str | None = None,
) -> Trace:
    """The trace of a pipeline's stages. Given inputs are checked at once, so that a mistake in them shows."""
    request, steps, error, failed_pass = (
        Request.of(original, inputs, function, sizes),
        list[Step](),
        None,
        None,
    )
    for stage in stages:
        if stage.error:
            error, failed_pass = stage.error, stage.made_by
            break
        before = steps[-1].after if steps else original
        after = before if stage.unread else stage.result
        details = stage.seconds, stage.parents, stage.unread, stage.made_by, stage.index_map
        steps.append(Step(stage.name, before, after, *details))
    traced = Trace(original, steps, request, tolerance, error, failed_pass, starts_after)
    if request.is_given:
        _ = traced.findings
    return traced


def _is_meant_as_pass(item: Any) -> bool:
    is_schedule = is_foreign(item) and hasattr(item, "work_on")
    return is_schedule or (callable(item) and not hasattr(item, "script"))


def _is_saved(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with opened(path) as file:
        return check_format(path, file, "saved", "text") == "saved"


def _reopened(
    path: str | os.PathLike[str],
    mod: IRModule | None,
    inputs: Any,
    function: str | None,
    sizes: Mapping[str, int] | None,
    tolerance: Tolerance,
) -> Trace:
    """A saved trace with what it found, or, if any option is given, to be compared afresh."""
    from workbench.files import load

    if not isinstance(saved := load(path), Trace):
        raise WorkbenchError(f"{path} holds one module, and not a trace. Open it with wb.load.")
    if mod is not None:
        raise WorkbenchError(f"{path} is a saved trace, which has its original already")
    if inputs is None and function is None and not sizes and tolerance == Tolerance():
        return saved
    request = Request.of(
        saved.original, inputs, function or saved.request.function, sizes or saved.request.sizes
    )
    tolerance = saved.tolerance if tolerance == Tolerance() else tolerance
    return Trace(saved.original, saved.steps, request, tolerance, saved.error, None, saved.starts_after)
