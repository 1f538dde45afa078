"""Two listings as numbered rows, each of which is tokenized only when it is asked for."""

from collections.abc import Iterable
from dataclasses import replace

from workbench.script.printer import Listing
from workbench.tracing.rows import Row
from workbench_widgets.code import Highlighter, is_long_signature, one_parameter_a_line
from workbench_widgets.diff.folds import RowFold, unchanged_runs
from workbench_widgets.diff.pairs import Pair, by_parameter, marked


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

    def shown_rows(self) -> list[int | RowFold]:
        """What is in sight before any fold is opened."""
        shown: list[int | RowFold] = []
        start = 0
        for fold in self.folds:
            shown += [*range(start, fold.start), fold]
            start = fold.stop
        return [*shown, *range(start, len(self))]
