"""A trace as plain data, which is how a file holds it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import IRModule
from workbench.runtime.values import Shape, is_tensor
from workbench.tracing.checking import ValueChecker
from workbench.tracing.findings import Findings
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance
from workbench.tracing.traces import Trace


@dataclass(frozen=True, slots=True, eq=False)
class TraceRecord:
    """A trace that was given inputs has compared its values already, so the inputs are not kept."""

    original: IRModule
    steps: tuple[Step, ...]
    error: WorkbenchError | None
    function: str
    checks_all: bool
    sizes: dict[str, int]
    tolerance: Tolerance
    findings: Findings | None
    """None until the values are compared."""

    @classmethod
    def of(cls, trace: Trace) -> "TraceRecord":
        checker, findings = trace._checker, None
        if trace.is_checked:
            if found := trace.first_divergence:
                found = replace(found, expected=_data(found.expected), actual=_data(found.actual))
            findings = Findings(found, dict(trace.unchecked), tuple(trace.blind_spots))
        check = checker.function, checker.checks_all, dict(checker.sizes), checker.tolerance
        return cls(trace.original, trace.steps, trace.error, *check, findings)

    def trace(self) -> Trace:
        checker = ValueChecker(self.function, None, self.sizes, self.tolerance, checks_all=self.checks_all)
        trace = Trace(self.original, self.steps, self.error, checker)
        if self.findings:
            trace.first_divergence = self.findings.divergence
            checker.unchecked, checker.blind_spots = self.findings.unchecked, list(self.findings.blind_spots)
        return trace


def _data(value: Any) -> Any:
    """A run-time value, with None for whatever cannot be saved, such as a closure."""
    if isinstance(value, Shape | str | int | float):
        return value
    if isinstance(value, tuple):
        return tuple(map(_data, value))
    return np.asarray(value) if is_tensor(value) else None
