"""The view of a search for shardings."""

from typing import Any

import traitlets

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.planning.search import Candidate, ShardingSearch
from workbench_widgets import assets
from workbench_widgets.markup import Html, div, panel, svg_image
from workbench_widgets.plan.column import ShowsColumns
from workbench_widgets.search.detail import CandidateDetail
from workbench_widgets.search.marks import marks_of
from workbench_widgets.search.overview import overview
from workbench_widgets.search.pasting import DESTINATIONS, pasted
from workbench_widgets.search.plot import Plot
from workbench_widgets.view import SelectsVariable, View, compact, require_type, rpc

_TITLE = "Shardings"
_INK = "rgb(128,128,128)"
"""An image cannot inherit the page's colour, and this one reads in both themes."""


class SearchView(SelectsVariable, ShowsColumns, View):
    """The candidates by predicted time and peak memory, and the one that is picked in full."""

    _esm = assets.script("shardings.js")
    _css = assets.styles("code.css", "figures.css", "plan.css", "shardings.css")
    _depends_on = ("picked",)

    picked = traitlets.Int(None, allow_none=True, help="A position in the search's candidates.").tag(
        sync=True
    )
    show_annotations = traitlets.Bool(False, help="Whether to find each pick's annotations.").tag(sync=True)
    code_for = traitlets.Enum(list(DESTINATIONS), "workbench", help="Where they are to be pasted.").tag(
        sync=True
    )
    _detail = traitlets.Unicode().tag(sync=True)

    def __init__(self, search: ShardingSearch, **traits: Any) -> None:
        require_type(search, ShardingSearch, "a SearchView shows what wb.search_shardings returns")
        self.search, self._marks = search, marks_of(search)
        self._plot = Plot(self._marks, [each.plan for each in search.frontier], search.memory_limit)
        traits.setdefault("picked", search.candidates.index(search.best) if search.best else None)
        content = {
            "title": _TITLE,
            "summary": search.summary,
            "overview": overview(self._marks, self._plot.svg()),
        }
        super().__init__(search, content, **traits)
        self.observe(self._redraw, "picked")

    @property
    def candidate(self) -> Candidate | None:
        """The candidate that `picked` names."""
        return None if self.picked is None else self.search.candidates[self.picked]

    def open(self) -> None:
        self._redraw()
        super().open()

    @traitlets.validate("picked")
    def _require_a_candidate(self, proposal: Any) -> Any:
        count = len(self.search.candidates)
        if proposal.value is not None and not 0 <= proposal.value < count:
            raise WorkbenchError(
                f"`picked` is None or a position from 0 to {count - 1}, not {proposal.value}"
            )
        return proposal.value

    @bulk_work()
    def _redraw(self, _: object = None) -> None:
        self._shown = CandidateDetail(self.search, self.candidate) if self.candidate else None
        self._columns = [self._shown.column] if self._shown else []
        self._detail = compact([self.picked, self._shown.markup(Html()) if self._shown else ""])

    @rpc
    def _annotations(self, index: int, destination: str) -> Html:
        return pasted(self.search.candidates[index], destination)

    def _static_form(self) -> Html:
        picture = svg_image(
            self._plot.svg(_INK), alt="Predicted time against peak memory", style="width:100%"
        )
        parts = [overview(self._marks, picture)]
        if self._shown and self.candidate:
            is_shown = self.show_annotations and self.candidate.is_found
            parts.append(self._shown.markup(pasted(self.candidate, self.code_for) if is_shown else Html()))
        return panel(_TITLE, self.search.summary, div(*parts, style="padding:0 10px 8px"))
