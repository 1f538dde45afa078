"""A complete diff as rows, with its links and its details."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from workbench.graphs import Graph
from workbench.ir import Binding, Var
from workbench.tracing import Diff
from workbench.tracing.diffs import Link
from workbench_widgets.diff import folds
from workbench_widgets.diff.pairs import Pair
from workbench_widgets.diff.rows import PairedRows
from workbench_widgets.graph import Pictures
from workbench_widgets.paging import page_of

_MOST_PER_SIDE = 16
_MOST_LINKS = 8
_LONGEST_DETAIL = 400


class LinkSide(NamedTuple):
    """One side of a link: how many bindings it has, and the name and the row of the first few."""

    total: int
    rows: list[tuple[str, int]]


class RowLink(NamedTuple):
    """A merge, a split or a move, as each of its rows shows it."""

    number: int
    kind: str
    before: LinkSide
    after: LinkSide


class Comparison(PairedRows):
    """Side 0 is the module before, and side 1 the module after."""

    def __init__(self, diff: Diff) -> None:
        super().__init__(diff.listings, diff.rows)
        self.diff = diff
        self._binding_rows: list[dict[Binding, int]] = [{}, {}]
        self._function_rows: dict[str | None, list[int]] = defaultdict(list)
        for index, row in enumerate(self._rows):
            for side, line in enumerate((row.before, row.after)):
                if line and line.binding:
                    self._binding_rows[side].setdefault(line.binding, index)
                if line and line.text.startswith("def "):
                    self._function_rows[line.function].append(index)
        self.folds = sorted([*self.folds, *folds.kernel_runs(self._rows, diff)])

    @property
    def summary(self) -> str:
        return self.diff.summary()

    # What the script asks for

    def outline(self) -> dict[str, Any]:
        diff = self.diff
        links = [f"{len(found):,} {kind}" for kind, found in self._links.items() if found]
        folded = {index for fold in self.folds for index in range(fold.start + 1, fold.stop)}
        return {
            "summary": "; ".join(filter(None, [self.summary, ", ".join(links)])),
            "length": len(self),
            "folds": self.folds,
            "changes": [start for start in folds.change_starts(self._rows) if start not in folded],
            "details": len(diff.details),
        }

    def page(self, number: int) -> list[tuple[Pair, list[list[RowLink]], list[str]]]:
        """Each row with the links of its two sides, and with what changed in it, in words."""
        return [
            (
                self.pair(index),
                [self._row_links.get((side, index), [])[:_MOST_LINKS] for side in (0, 1)],
                [_clipped(text) for text in self._descriptions.get(index, [])[:_MOST_PER_SIDE]],
            )
            for index in page_of(range(len(self)), number)
        ]

    def details(self, number: int) -> list[tuple[str, int | None]]:
        pages = (page_of(each, number) for each in (self.diff.details, self._detail_rows))
        return [(_clipped(repr(detail)), row) for detail, row in zip(*pages, strict=True)]

    def picture(self, function: str | None = None, unfolded: Sequence[str] | None = None) -> Any:
        """The graph form. It is None if the modules hold only kernels."""
        return self._pictures and self._pictures.picture(function, unfolded)

    def matching_nodes(self, function: str, query: str) -> Any:
        return self._pictures.matches(function, query) if self._pictures else []

    @cached_property
    def _pictures(self) -> Pictures | None:
        has_graph = self.diff.before.relax_functions() or self.diff.after.relax_functions()
        return Pictures(Graph(self.diff)) if has_graph else None

    def row_of(self, function: str, name: str) -> int | None:
        """Where a variable is defined: in the module after, or else in the one before."""
        for side in 1, 0:
            if variable := self.diff.listings[side].variables.get(function, {}).get(name):
                if variable.binding:
                    return self._binding_rows[side].get(variable.binding)
                return self._row_of_parameter(side, function, name)
        return None

    def variable(self, function: str, name: str) -> Var | None:
        found = (listing.variables.get(function, {}).get(name) for listing in reversed(self.diff.listings))
        return next((variable.var for variable in found if variable), None)

    def _row_of_parameter(self, side: int, function: str, name: str) -> int | None:
        for index in self._function_rows[function]:
            pair = self.pair(index)
            line = (pair.before, pair.after)[side]
            if line and any(token.kind == "definition" and token.text == name for token in line.head):
                return index
        return None

    # Links and details, by row

    @property
    def _links(self) -> dict[str, list[Link]]:
        return {"merged": self.diff.merged, "split": self.diff.split, "moved": self.diff.moved}

    @cached_property
    def _row_links(self) -> dict[tuple[int, int], list[RowLink]]:
        by_side_and_row = defaultdict(list)
        links = ((kind, link) for kind, found in self._links.items() for link in found)
        for number, (kind, link) in enumerate(links):
            row_link = RowLink(number, kind, self._link_side(0, link.before), self._link_side(1, link.after))
            for side, bindings in enumerate((link.before, link.after)):
                for binding in bindings:
                    by_side_and_row[side, self._binding_rows[side][binding]].append(row_link)
        return by_side_and_row

    def _link_side(self, side: int, bindings: Sequence[Binding]) -> LinkSide:
        rows = sorted(self._binding_rows[side][binding] for binding in bindings)[:_MOST_PER_SIDE]
        return LinkSide(len(bindings), [(self._printed_name(side, row), row) for row in rows])

    def _printed_name(self, side: int, index: int) -> str:
        row = self._rows[index]
        line = (row.before, row.after)[side]
        assert line is not None and line.binding is not None
        return self._printed_names[side].get(line.binding, line.binding.var.name)

    @cached_property
    def _printed_names(self) -> list[dict[Binding, str]]:
        return [
            {v.binding: name for names in each.variables.values() for name, v in names.items() if v.binding}
            for each in self.diff.listings
        ]

    @cached_property
    def _detail_rows(self) -> list[int | None]:
        """The row of each of the diff's details: its binding's, or else its function's signature."""
        rows: dict[tuple[str | None, str | None], int] = {
            (function, None): indices[0] for function, indices in self._function_rows.items() if indices
        }
        for change in self.diff.changed:
            if change.after in self._binding_rows[1]:
                rows[change.function, change.name] = self._binding_rows[1][change.after]
        return [rows.get((detail.function, detail.binding)) for detail in self.diff.details]

    @cached_property
    def _descriptions(self) -> dict[int | None, list[str]]:
        by_row = defaultdict(list)
        for detail, row in zip(self.diff.details, self._detail_rows, strict=True):
            by_row[row].append(detail.description)
        return by_row


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}…"
