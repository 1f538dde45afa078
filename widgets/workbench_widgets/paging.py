"""Long lists go to the browser a page at a time. `paged.js` is the other end."""

from collections.abc import Sequence
from typing import TypeVar

PAGE_ROWS = 100

Row = TypeVar("Row")


def page_of(rows: Sequence[Row], number: int) -> Sequence[Row]:
    return rows[number * PAGE_ROWS : (number + 1) * PAGE_ROWS]


def pages_holding(start: int, stop: int) -> range:
    return range(start // PAGE_ROWS, -(-stop // PAGE_ROWS))
