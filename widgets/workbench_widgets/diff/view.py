"""The view of a diff."""

from collections.abc import Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.tracing import Diff
from workbench.tracing.steps import Step
from workbench_widgets import assets
from workbench_widgets.diff.comparing import STYLES, Between, ComparingView
from workbench_widgets.diff.comparison import Comparison
from workbench_widgets.markup import Html, panel
from workbench_widgets.view import Question


class DiffView(ComparingView):
    """A diff, or a trace's step: changed tokens are marked, relatives linked and unchanged runs folded."""

    _esm = assets.script("diff.js")
    _css = assets.styles(*STYLES)

    def __init__(self, diff: Diff | Step, **traits: Any) -> None:
        if not isinstance(diff, Diff | Step):
            raise WorkbenchError(f"a DiffView shows the result of wb.diff(a, b), not {type(diff).__name__}")
        self._only = Comparison(diff.diff if isinstance(diff, Step) else diff)
        self._title = diff.pass_name if isinstance(diff, Step) else "Diff"
        super().__init__(diff, {"title": self._title, "between": self._shown}, **traits)

    def _comparison(self, between: Between) -> Comparison:
        return self._only

    @property
    def _shown(self) -> Between:
        return 0, 1

    def _all_questions(self) -> Iterator[Question]:
        return self._questions_about(self._shown)

    def _static_form(self) -> Html:
        return panel(self._title, self._only.diff.summary(), self._static_rows())
