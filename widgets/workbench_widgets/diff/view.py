"""The view of a diff."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.redaction import without_folders
from workbench.tracing import Diff
from workbench.tracing.steps import Step
from workbench_widgets import assets
from workbench_widgets.diff.comparing import STYLES, Between, ComparingView
from workbench_widgets.diff.comparison import Comparison
from workbench_widgets.diff.preview import Preview
from workbench_widgets.markup import Html, panel
from workbench_widgets.view import Question


class DiffView(ComparingView):
    """A diff, or a trace's step: changed tokens are marked, relatives linked and unchanged runs folded."""

    _esm = assets.script("diff.js")
    _css = assets.styles(*STYLES)

    @bulk_work()
    def __init__(self, diff: Diff | Step, **traits: Any) -> None:
        if not isinstance(diff, Diff | Step):
            raise WorkbenchError(f"a DiffView shows the result of wb.diff(a, b), not {type(diff).__name__}")
        self._change, self._excerpt = diff, Preview.of(diff)
        self._title = without_folders(diff.pass_name) if isinstance(diff, Step) else "Diff"
        subject = diff if self._excerpt is None else self._excerpt
        super().__init__(subject, {"title": self._title, "between": self._shown}, **traits)

    @cached_property
    def _only(self) -> Comparison:
        return Comparison(self._change.diff if isinstance(self._change, Step) else self._change)

    def _comparison(self, between: Between) -> Comparison:
        return self._only

    def _stand_in(self) -> Preview | None:
        return self._excerpt

    @property
    def _shown(self) -> Between:
        return 0, 1

    def _all_questions(self) -> Iterator[Question]:
        return self._questions_about(self._shown)

    def _static_form(self) -> Html:
        return panel(self._title, self._first_rows().summary, self._static_rows())
