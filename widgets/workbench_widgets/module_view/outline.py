"""A listing as rows that fold. Which folds are open is the browser's to remember, as a set of keys."""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import NamedTuple

from workbench.script.printer import Line, Listing
from workbench.script.printer.query import SearchIndex
from workbench_widgets.code import around_parameters, is_long_signature, one_parameter_a_line
from workbench_widgets.searching import SearchedRow, matching_rows

LONG_SIGNATURE = 12
"""A signature with more parameters starts with all but the first few folded."""
_FEW_PARAMETERS = 4


class OutlineFold(NamedTuple):
    key: str
    """Counted within its function, so that a change to another function leaves it as it was."""
    start: int
    header: int
    """The one row of `start:stop` that stays in sight. A function's decorator comes before it."""
    stop: int
    starts_closed: bool
    noun: str
    """What the rows after the header are."""
    closed_header: Line | None = None
    """What the header says while the fold is closed, if that differs."""

    def is_closed(self, toggled: Set[str]) -> bool:
        return self.starts_closed != (self.key in toggled)


class Outline:
    def __init__(self, listing: Listing, closed_functions: Set[str], *, split_all_signatures: bool) -> None:
        self.rows: list[Line] = []
        self.folds: dict[int, OutlineFold] = {}
        """By header."""
        self._listing, self._closed_functions = listing, closed_functions
        self._keys: Counter[str | None] = Counter()
        self._last_visible: tuple[Set[str], list[int]] | None = None
        self._index, self._searched = SearchIndex(listing), dict[bool, list[SearchedRow]]()
        enclosing: list[tuple[Line, int, str]] = []
        lines = listing.lines
        for line, following in zip(lines, [*lines[1:], Line(0, "")], strict=True):
            if following.depth > line.depth and line.function is not None:
                enclosing.append((line, len(self.rows), self._new_key(line)))
            if split_all_signatures or is_long_signature(line):
                self._add_split(line)
            else:
                self.rows.append(line)
            while enclosing and enclosing[-1][0].depth >= following.depth:
                self._add_fold(*enclosing.pop())

    def _new_key(self, line: Line) -> str:
        self._keys[line.function] += 1
        return f"{line.function}:{self._keys[line.function]}"

    def _add_split(self, line: Line) -> None:
        header = len(self.rows) + _FEW_PARAMETERS
        self.rows += one_parameter_a_line(line)
        if len(line.parameters) > LONG_SIGNATURE:
            closing = len(self.rows) - 1
            self.folds[header] = OutlineFold(self._new_key(line), header, header, closing, True, "parameter")

    def _add_fold(self, line: Line, header: int, key: str) -> None:
        fold = OutlineFold(key, header, header, len(self.rows), False, "line")
        if line.text.startswith("def "):
            is_spaced = header > 1 and not self.rows[header - 2].text
            fold = fold._replace(
                start=header - 1 - is_spaced,
                starts_closed=line.binding is None and line.function in self._closed_functions,
                closed_header=_without_types(line),
            )
        self.folds[header] = fold

    def visible(self, toggled: Set[str]) -> list[int]:
        """The rows in sight when the folds with these keys are not as they started."""
        if (last := self._last_visible) and last[0] == toggled:
            return last[1]
        rows: list[int] = []
        next_row = 0
        for fold in sorted(self._closed(toggled), key=lambda fold: fold.header):
            if fold.header >= next_row:
                rows += [*range(next_row, fold.start), fold.header]
                next_row = fold.stop
        rows += range(next_row, len(self.rows))
        self._last_visible = toggled, rows
        return rows

    def opened_to(self, row: int, toggled: Set[str]) -> Set[str]:
        """`toggled`, changed as little as will bring the whole of `row` into sight."""
        around = (fold for fold in self._closed(toggled) if fold.start <= row < fold.stop)
        return toggled ^ {fold.key for fold in around if row != fold.header or fold.closed_header}

    def _closed(self, toggled: Set[str]) -> Iterator[OutlineFold]:
        return (fold for fold in self.folds.values() if fold.is_closed(toggled))

    def matches(self, query: str, *, annotated: bool) -> list[int]:
        if annotated not in self._searched:
            self._searched[annotated] = [
                SearchedRow.of(*row, self._index, annotated=annotated) for row in enumerate(self.rows)
            ]
        return matching_rows(self._searched[annotated], query)

    def definition_of(self, function: str, name: str) -> int | None:
        if (variable := self._listing.variables.get(function, {}).get(name)) is None:
            return None
        # Two functions may share a binding, or have parameters of one name.
        own = ((row, line) for row, line in enumerate(self.rows) if line.function == function)
        if variable.binding is not None:
            return next(row for row, line in own if line.binding is variable.binding)
        return next(row for row, line in own if name in map(parameter_name, line.parameters))

    def signature_of(self, identifier: str) -> int | None:
        """The row of the function that the script calls `cls.<identifier>`."""
        lines = ((row, self.rows[row]) for row in self.folds)
        opening = f"def {identifier}("
        return next((row for row, line in lines if not line.binding and line.text.startswith(opening)), None)


def parameter_name(parameter: str) -> str:
    return parameter.partition(":")[0]


def _without_types(signature: Line) -> Line:
    names = [parameter_name(parameter) for parameter in signature.parameters[:_FEW_PARAMETERS]]
    names += ["…"] * (len(signature.parameters) > _FEW_PARAMETERS)
    return replace(signature, text=f"{around_parameters(signature)[0]}{', '.join(names)}):", parameters=())
