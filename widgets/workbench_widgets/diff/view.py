"""The view of a diff."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from workbench.collector import bulk_work
from workbench.redaction import without_folders
from workbench.tracing import Diff
from workbench.tracing.steps import Step
from workbench_widgets import assets
from workbench_widgets.diff.comparing import STYLES, ComparingView, ModulePair
from workbench_widgets.diff.comparison import Comparison
from workbench_widgets.diff.preview import Preview
from workbench_widgets.markup import Html, panel
from workbench_widgets.view import Request, require_type


class DiffView(ComparingView):
    """A diff or a trace's step, with changed tokens marked, merges linked and unchanged rows folded."""

    _esm = assets.script("diff.js")
    _css = assets.styles(*STYLES)

    @bulk_work()
    def __init__(self, diff: Diff | Step, **traits: Any) -> None:
        require_type(diff, Diff | Step, "a DiffView shows the result of wb.diff(a, b)")
        self._change, self._excerpt = diff, Preview.of(diff)
        self._title = without_folders(diff.pass_name) if isinstance(diff, Step) else "Diff"
        subject = diff if self._excerpt is None else self._excerpt
        super().__init__(subject, {"title": self._title, "between": self._shown}, **traits)

    @cached_property
    def _only(self) -> Comparison:
        return Comparison(self._change.diff if isinstance(self._change, Step) else self._change)

    def _comparison(self, between: ModulePair) -> Comparison:
        return self._only

    def _shown_preview(self) -> Preview | None:
        return self._excerpt

    @property
    def _shown(self) -> ModulePair:
        return 0, 1

    def _all_requests(self) -> Iterator[Request]:
        return self._requests_for(self._shown)

    def _static_form(self) -> Html:
        return panel(self._title, self._first_rows().summary, self._static_rows())
