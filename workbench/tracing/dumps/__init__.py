"""The stages of a pipeline that ran elsewhere: a list of modules, a folder of dumps, or a log.

sources, logs   Finding the dumps.
ordering        Which of them are stages of the model, and of which pass.
truncation      Which of them are cut short.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.ir import IRModule
from workbench.progress import tracked
from workbench.script.parser.sharing import SharedFunctions
from workbench.tracing.dumps.dump import Dump
from workbench.tracing.dumps.ordering import as_results, of_the_model
from workbench.tracing.dumps.sources import dumps_in
from workbench.tracing.dumps.truncation import why_cut_short
from workbench.tracing.steps import are_alike
from workbench.transform.stages import Stage


class Dumped(NamedTuple):
    original: IRModule
    stages: list[Stage]
    starts_after: str | None
    """The pass whose result stands in for the original, if the dumps say that there was one."""


def read_dumps(given: Any, original: IRModule | None) -> Dumped:
    """Without an `original`, the first dump is that."""
    start = [] if original is None else [Dump("the original", "the original", original)]
    dumps = list(as_results(of_the_model([*start, *dumps_in(given)])))
    if not dumps:
        raise WorkbenchError("wb.trace is given no module")
    first, *stages = _stages(dumps)
    return Dumped(first.result, stages, dumps[0].name if dumps[0].taken == "after" else None)


def _stages(dumps: Sequence[Dump]) -> Iterator[Stage]:
    shared, latest, before = SharedFunctions(), None, None
    for at, dump in enumerate(tracked("Reading dumps", dumps, lambda dump: dump.name)):
        after = next((dumps[later] for later in range(at + 1, len(dumps)) if dumps[later].members), None)
        try:
            if reason := why_cut_short(before, dump, after):
                raise WorkbenchError(f"the dump seems to be cut short: {reason}")
            module = dump.module(functions := SharedFunctions(shared))
        except WorkbenchError as error:
            if latest is None:
                raise WorkbenchError(f"cannot read {dump.source}: {error.message}", error.location) from None
            yield Stage(dump.name, parents=dump.parents, unread=_unread(dump, error))
            continue
        if dump.is_pass or latest is None or before is not dumps[at - 1] or not are_alike(latest, module):
            yield Stage(dump.name, module, parents=dump.parents)
        shared, latest, before = functions, module, dump


def _unread(dump: Dump, error: WorkbenchError) -> str:
    return f"cannot read {error.location or dump.source}: {error.message}"
