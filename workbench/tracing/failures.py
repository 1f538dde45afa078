"""The first divergence of a trace by itself: two modules, and the calls that tell them apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import IRModule, PrimFunc
from workbench.runtime.builtins import SequenceState, states_in
from workbench.tracing.divergence import Divergence
from workbench.tracing.runners import POISONED, Runner
from workbench.tracing.steps import Step
from workbench.tracing.traces import Trace
from workbench.tracing.workloads import SingleCall, Workload, kernel_workloads, workloads


@dataclass(eq=False)
class LoggedCall:
    function: str
    args: Sequence[Any]
    batches: Mapping[SequenceState[Any], Mapping[int, int]]
    """For each paged cache among the arguments, the tokens that this call adds to each sequence."""
    result: Any = None


class Witness(NamedTuple):
    """The calls of each module. They differ if the pass moved work into a function of its own."""

    before: list[LoggedCall]
    after: list[LoggedCall]
    fails_after: bool
    """Whether the module after the pass raises."""


@dataclass(frozen=True)
class Failure:
    trace: Trace
    divergence: Divergence
    steps: Sequence[Step]
    """The step at fault, after the unchecked ones that may be. There is none if the pass raised."""

    @classmethod
    def of(cls, trace: Trace) -> Self:
        if (found := trace.first_divergence) is None:
            raise WorkbenchError(f'the trace has no divergence: its verdict is "{trace.verdict}"')
        return cls(trace, found, (*found.suspects, found.step) if found.step else ())

    @property
    def before(self) -> IRModule:
        return self.steps[0].before if self.steps else self.trace.modules[-1]

    @property
    def after(self) -> IRModule | None:
        return self.steps[-1].after if self.steps else None

    @cached_property
    def witness(self) -> Witness:
        """The calls of the first workload whose results differ. A race may show in none; then any will do."""
        witnesses = []
        for workload in self._workloads():
            before, after = _Logger(self.before), _Logger(self.after or self.before)
            expected, actual = before.outcome(workload), after.outcome(workload)
            if isinstance(expected, Exception) or isinstance(actual, UnsupportedError):
                continue
            witnesses.append(Witness(before.calls, after.calls, isinstance(actual, Exception)))
            if witnesses[-1].fails_after or self.trace.tolerance.difference(expected, actual):
                return witnesses[-1]
        if not witnesses:
            raise UnsupportedError(f"no call runs on both sides of {self.divergence.pass_name}")
        return witnesses[0]

    def _workloads(self) -> Iterator[Workload]:
        modules, name = self.trace.modules, self.divergence.function or ""
        stages = modules[: self.trace.steps.index(self.steps[-1]) + 2] if self.steps else modules
        found = workloads(stages, self.trace.request, Runner, [step.pass_name for step in self.trace.steps])
        yield from sorted(found, key=lambda workload: name not in workload.functions)
        if self.after is not None and isinstance(self.before.functions.get(name), PrimFunc):
            yield from kernel_workloads([self.before, self.after], name, Runner)


class _Logger(Runner):
    def __init__(self, stage: IRModule) -> None:
        super().__init__(stage, POISONED._replace(as_written=True))
        self.calls: list[LoggedCall] = []

    def outcome(self, workload: Workload) -> Any:
        """The workload's result, or what it raised."""
        if isinstance(workload, SingleCall) and isinstance(
            self.stage.functions.get(workload.function), PrimFunc
        ):
            self.calls.append(LoggedCall(workload.function, workload.args, {}))
        try:
            return workload.run(self)
        except Exception as error:
            return error

    def run(self, function: str, args: Sequence[Any]) -> Any:
        paged = (cache for cache in states_in(args) if isinstance(cache, SequenceState) and cache.batch)
        self.calls.append(call := LoggedCall(function, args, {cache: dict(cache.batch) for cache in paged}))
        call.result = super().run(function, args)
        return call.result
