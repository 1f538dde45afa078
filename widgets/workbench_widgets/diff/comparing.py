"""What the views of a diff and of a trace have in common. `comparison.js` is the other end."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import traitlets

from workbench.ir import Var
from workbench_widgets.diff.comparison import Comparison
from workbench_widgets.diff.folds import RowFold
from workbench_widgets.diff.preview import Preview
from workbench_widgets.diff.static import static_rows
from workbench_widgets.graph.pictures import static_picture
from workbench_widgets.markup import Html
from workbench_widgets.paging import PAGE_ROWS, pages_holding
from workbench_widgets.searching import Searchable, matching_rows
from workbench_widgets.view import Request, SavableView, SelectsVariable, rpc

ModulePair: TypeAlias = Sequence[int]
"""The positions of two modules among those that a view has."""

STYLES = ("code.css", "search.css", "graph.css", "diff.css")
_ROWS_IN_SIGHT = 60
_MOST_PAGES_SENT_AHEAD = 4


class ComparingView(SelectsVariable, Searchable, SavableView):
    mode = traitlets.Enum(["side-by-side", "unified", "graph"], "side-by-side").tag(sync=True)
    show_struct_info = traitlets.Bool(
        False, help="Whether every binding shows its annotation. One that changed always does."
    ).tag(sync=True)
    show_details = traitlets.Bool(False, help="Whether the differences are listed in words.").tag(sync=True)

    def _comparison(self, between: ModulePair) -> Comparison:
        raise NotImplementedError

    def _shown_preview(self) -> Preview | None:
        """A preview of the comparison that is shown, or None if the modules are small."""
        raise NotImplementedError

    def _first_rows(self) -> Preview | Comparison:
        """The rows of the first paint. A graph or a selection needs the complete comparison."""
        needs_all = self.mode == "graph" or self.selection
        preview = None if needs_all else self._shown_preview()
        return self._comparison(self._shown) if preview is None else preview

    @property
    def _shown(self) -> ModulePair:
        raise NotImplementedError

    @property
    def selected(self) -> Var | None:
        """The variable that `selection` names, in the later module if both have one."""
        return self._comparison(self._shown).variable(*self.selection) if self.selection else None

    @rpc
    def _preview(self, between: ModulePair) -> Any:
        preview = self._shown_preview()
        return None if preview is None else preview.first_page()

    @rpc
    def _outline(self, between: ModulePair) -> Any:
        return self._comparison(between).outline()

    @rpc
    def _page(self, between: ModulePair, number: int) -> Any:
        return self._comparison(between).page(number)

    @rpc
    def _details(self, between: ModulePair, number: int) -> Any:
        return self._comparison(between).details(number)

    @rpc
    def _row_of(self, between: ModulePair, function: str, name: str) -> int | None:
        return self._comparison(between).row_of(function, name)

    @rpc
    def _picture(self, between: ModulePair, function: str | None, unfolded: Sequence[str] | None) -> Any:
        return self._comparison(between).picture(function, unfolded)

    @rpc
    def _matches(self, between: ModulePair, query: str) -> list[int]:
        return matching_rows(self._comparison(between).searched_rows, query)

    @rpc
    def _searched_rows(self, between: ModulePair) -> Any:
        """For a saved page, which searches by itself."""
        return self._comparison(between).searched_rows

    @rpc
    def _matching_nodes(self, between: ModulePair, function: str, query: str) -> Any:
        return self._comparison(between).matching_nodes(function, query)

    def _initial_requests(self) -> Iterator[Request]:
        between, rows = self._shown, self._first_rows()
        if isinstance(rows, Preview):
            yield "preview", between
            return
        in_sight = rows.shown_rows()[:_ROWS_IN_SIGHT]
        pages = sorted({row // PAGE_ROWS for row in in_sight if not isinstance(row, RowFold)})
        yield "outline", between
        yield from (("page", between, number) for number in pages[:_MOST_PAGES_SENT_AHEAD])
        yield "details", between, 0
        if self.mode == "graph":
            yield "picture", between, None, None
        if self.selection and (row := self._row_of(between, *self.selection)) is not None:
            yield "row_of", between, *self.selection
            yield "page", between, row // PAGE_ROWS

    def _requests_for(self, between: ModulePair) -> Iterator[Request]:
        comparison = self._comparison(between)
        yield "outline", between
        yield "searched_rows", between
        for name, length in ("page", len(comparison)), ("details", len(comparison.diff.details)):
            yield from ((name, between, number) for number in pages_holding(0, length))
        if self.selection:
            yield "row_of", between, *self.selection
        if between == self._shown:  # a layout takes too long to make one for every step
            yield "picture", between, None, None

    def _static_rows(self) -> Html:
        if self.mode == "graph" and (picture := self._comparison(self._shown).picture()):
            return static_picture(picture)
        return static_rows(
            self._first_rows(), annotated=self.show_struct_info, unified=self.mode == "unified"
        )
