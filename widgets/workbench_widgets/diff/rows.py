"""Two listings as numbered rows, each of which is tokenized only when it is asked for."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from workbench.script.printer import Line, Listing
from workbench.script.printer.query import SearchIndex
from workbench.tracing.rows import Row
from workbench_widgets.code import Highlighter, is_long_signature, one_parameter_a_line
from workbench_widgets.diff.folds import RowFold, unchanged_runs
from workbench_widgets.diff.pairs import Pair, by_parameter, marked
from workbench_widgets.searching import SearchedRow


class PairedRows:
    def __init__(self, listings: tuple[Listing, Listing], rows: Iterable[Row]) -> None:
        self._highlighters = [Highlighter(listing) for listing in listings]
        self._rows: list[Row] = []
        self._signature_parts: dict[int, Pair] = {}
        for row in rows:
            self._add(row)
        self.folds = list(unchanged_runs(self._rows))

    def _add(self, row: Row) -> None:
        sides = row.before, row.after
        if not any(line and is_long_signature(line) for line in sides):
            self._rows.append(row)
            return
        old, new = (
            list(map(highlighter.line, one_parameter_a_line(line))) if line else []
            for highlighter, line in zip(self._highlighters, sides, strict=True)
        )
        for part in by_parameter(row.kind, old, new):
            self._signature_parts[len(self._rows)] = part
            before, after = row.before if part.before else None, row.after if part.after else None
            self._rows.append(replace(row, kind=part.kind, before=before, after=after))

    def _highlighted(self, row: Row) -> Pair:
        old, new = self._highlighters
        before, after = row.before, row.after
        return Pair(row.kind, old.line(before) if before else None, new.line(after) if after else None)

    def __len__(self) -> int:
        return len(self._rows)

    def pair(self, index: int) -> Pair:
        return marked(self._signature_parts.get(index) or self._highlighted(self._rows[index]))

    @cached_property
    def searched_rows(self) -> list[SearchedRow]:
        """Both sides of each row. Struct info counts by its shape and dtype, and not as text."""
        indices = [SearchIndex(highlighter.listing) for highlighter in self._highlighters]
        return [
            SearchedRow.of(number, line, index, annotated=False)
            for number in range(len(self))
            for line, index in zip(self._lines(number), indices, strict=True)
            if line
        ]

    def _lines(self, index: int) -> list[Line | None]:
        """The two sides of a row, each cut down to its own part if the row is part of a signature."""
        row, part = self._rows[index], self._signature_parts.get(index)
        if part is None:
            return [row.before, row.after]
        return [
            replace(line, text=code.text(), parameters=(code.text(),)) if line and code else None
            for line, code in ((row.before, part.before), (row.after, part.after))
        ]

    def shown_rows(self) -> list[int | RowFold]:
        """What is in sight before any fold is opened."""
        shown: list[int | RowFold] = []
        start = 0
        for fold in self.folds:
            shown += [*range(start, fold.start), fold]
            start = fold.stop
        return [*shown, *range(start, len(self))]
