"""Naming the pass, and the binding that it was looking at, in whatever it raises."""

import traceback
from types import TracebackType

from workbench.errors import Location, WorkbenchError, is_user_frame, source_name
from workbench.ir import Binding


class blaming:
    """Turns an exception into a `WorkbenchError` that names the pass. The innermost context wins."""

    __slots__ = ("_binding", "_pass_name")

    def __init__(self, pass_name: str, binding: Binding | None = None) -> None:
        self._pass_name, self._binding = pass_name, binding

    def __enter__(self) -> None:
        return

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        if not isinstance(error, Exception) or getattr(error, "pass_name", None):
            return
        binding = self._binding
        culprit = self._pass_name if binding is None else f"{self._pass_name}, at `{binding.var.name}`"
        built_at = binding.origin.location if binding else None
        if isinstance(error, WorkbenchError):
            is_named = error.message.startswith((self._pass_name, f"the pass {self._pass_name}"))
            message = error.message if is_named and binding is None else f"{culprit}: {error.message}"
            blamed, cause = type(error)(message, error.location or built_at), error.__cause__
        else:
            message = f"{culprit}: the pass raised {type(error).__name__}: {error}"
            blamed, cause = WorkbenchError(message, _users_line(frames) or built_at), error
        blamed.pass_name = self._pass_name
        blamed.binding = binding.var.name if binding else getattr(error, "binding", None)
        raise blamed from cause


def _users_line(frames: TracebackType | None) -> Location | None:
    """The line that raised, if it is in a pass that the user wrote."""
    entries = zip(traceback.walk_tb(frames), traceback.extract_tb(frames), strict=True)
    lines = [summary for (frame, _), summary in entries if is_user_frame(frame)]
    return (
        Location(source_name(lines[0].filename), lines[0].lineno or 0, lines[0].line or "") if lines else None
    )
