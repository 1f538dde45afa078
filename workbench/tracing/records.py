"""A trace as plain data, which is how a file holds it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import IRModule
from workbench.runtime.values import Shape, is_tensor
from workbench.tracing.findings import Findings
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance
from workbench.tracing.traces import Trace
from workbench.tracing.workloads import Request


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
    starts_after: str | None = None

    @classmethod
    def of(cls, trace: Trace) -> "TraceRecord":
        findings = trace.findings if trace.is_checked or trace.request.is_given else None
        if findings and (found := findings.divergence):
            found = replace(found, expected=_data(found.expected), actual=_data(found.actual))
            findings = replace(findings, divergence=found)
        request = trace.request
        options = request.function or "main", request.function is None, dict(request.sizes), trace.tolerance
        return cls(trace.original, trace.steps, trace.error, *options, findings, trace.starts_after)

    def trace(self) -> Trace:
        request = Request(None if self.checks_all else self.function, self.sizes)
        trace = Trace(self.original, self.steps, request, self.tolerance, self.error, None, self.starts_after)
        if self.findings:
            trace.findings = self.findings
        return trace


def _data(value: Any) -> Any:
    """A run-time value, with None for whatever cannot be saved, such as a closure."""
    if isinstance(value, Shape | str | int | float):
        return value
    if isinstance(value, tuple):
        return tuple(map(_data, value))
    return np.asarray(value) if is_tensor(value) else None
