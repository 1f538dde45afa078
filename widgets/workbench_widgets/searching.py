"""What the views with a search box share. `search.js` is the other end."""

from collections.abc import Iterable
from typing import NamedTuple

import traitlets

from workbench.script.printer import Line
from workbench.script.printer.query import SearchIndex, matcher


class Searchable(traitlets.HasTraits):
    query = traitlets.Unicode(
        help="What is searched for. Setting it marks the matches, and does not go to one."
    ).tag(sync=True)


class SearchedRow(NamedTuple):
    """A line of a listing, as a search sees it."""

    number: int
    text: str
    """In lower case."""
    keys: list[str]
    """Of the variables that it defines."""

    @classmethod
    def of(cls, number: int, line: Line, index: SearchIndex, *, annotated: bool) -> "SearchedRow":
        start, stop = (0, 0) if annotated else line.annotation or (0, 0)
        return cls(number, (line.text[:start] + line.text[stop:]).lower(), index.keys_in(line))


def matching_rows(rows: Iterable[SearchedRow], query: str) -> list[int]:
    """The rows that define a variable which matches `query`, or that contain it as text."""
    is_match, text = matcher(query), query.lower()
    return list(dict.fromkeys(row.number for row in rows if text in row.text or any(map(is_match, row.keys))))
