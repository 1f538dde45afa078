"""The kinds of entry for traces."""

from typing import Any

from workbench.errors import Location, UnsupportedError, WorkbenchError
from workbench.files.kinds.kind import Kind
from workbench.runtime import Shape
from workbench.tracing.divergence import Divergence
from workbench.tracing.findings import Findings
from workbench.tracing.records import TraceRecord
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance


def _shape(sizes: tuple[int, ...]) -> Shape:
    return Shape(sizes)


def _error(
    message: str, location: Location | None, pass_name: str | None, binding: str | None, is_unsupported: bool
) -> WorkbenchError:
    error = (UnsupportedError if is_unsupported else WorkbenchError)(message, location)
    error.pass_name, error.binding = pass_name, binding
    return error


def _error_parts(error: WorkbenchError) -> list[Any]:
    return [
        error.message,
        error.location,
        error.pass_name,
        error.binding,
        isinstance(error, UnsupportedError),
    ]


KINDS = (
    Kind("Shape", Shape, "sizes", _shape, lambda shape: [tuple(shape)]),
    Kind(
        "Step",
        Step,
        "pass_name before after seconds",
        added="parents unread",
        prose="pass_name parents unread",
    ),
    Kind(
        "Error",
        WorkbenchError,
        "message location pass_name binding is_unsupported",
        _error,
        _error_parts,
        prose="message pass_name",
    ),
    Kind("Tolerance", Tolerance, "rtol atol"),
    Kind(
        "Divergence",
        Divergence,
        "pass_name binding reason function location step expected actual",
        added="suspects",
        prose="pass_name reason",
    ),
    Kind(
        "Findings",
        Findings,
        "divergence unchecked blind_spots",
        added="rounding",
        prose="unchecked blind_spots rounding",
    ),
    Kind(
        "Trace",
        TraceRecord,
        "original steps error function checks_all sizes tolerance findings",
        added="starts_after",
        prose="starts_after",
    ),
)
