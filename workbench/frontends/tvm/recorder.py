"""`wb.tvm_recorder`: the trace of passes that TVM runs itself."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import WorkbenchError
from workbench.frontends.tvm.modules import read
from workbench.frontends.tvm.nesting import Instrument, Watcher, with_gaps, without_caught_errors
from workbench.frontends.tvm.passes import stages_of
from workbench.tracing.pipelines import trace_of
from workbench.tracing.tolerance import Tolerance
from workbench.tracing.traces import Trace

_OUTSIDE = "(between passes)"


class Recorder(Instrument):
    """An instrument of TVM's, which keeps the model after each pass."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(Watcher())

    def trace(
        self,
        inputs: Any = None,
        *,
        function: str | None = None,
        sizes: Mapping[str, int] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Trace:
        """The trace of the passes that have run. The arguments are those of `wb.trace`."""
        if not (runs := without_caught_errors(self._watcher.runs)):
            raise WorkbenchError(
                "the recorder has seen no pass. Run them in `with PassContext(instruments=[recorder]):`."
            )
        start = runs[0].before
        original = read(start, "TVM's module")
        leaves = (leaf for run in with_gaps(runs, _OUTSIDE, start, None) for leaf in run.leaves())
        stages = stages_of(leaves, original, self._watcher.failure)
        return trace_of(original, stages, inputs, function, sizes, Tolerance(rtol, atol))
