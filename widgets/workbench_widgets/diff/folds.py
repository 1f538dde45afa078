"""Which rows of a diff are folded at first, and which runs of them count as one change."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from workbench.tracing import Diff
from workbench.tracing.rows import Row
from workbench_widgets.markup import counted

CONTEXT_ROWS = 2
_SHORTEST_FOLD = 3
"""A fold takes a row itself, so hiding fewer would save nothing worth a click."""

Key = TypeVar("Key")


class RowFold(NamedTuple):
    start: int
    stop: int
    label: str


def unchanged_runs(rows: Sequence[Row]) -> Iterator[RowFold]:
    owners = _functions(rows)
    near_a_change = {
        near
        for index, row in enumerate(rows)
        if row.kind != "same"
        for near in range(max(index - CONTEXT_ROWS, 0), min(index + CONTEXT_ROWS + 1, len(rows)))
        if owners[near] == owners[index]
    }
    for is_near, start, stop in _runs(index in near_a_change for index in range(len(rows))):
        if not is_near and stop - start >= _SHORTEST_FOLD:
            # The fold may hide the signature of what follows it.
            function = owners[stop] if stop < len(rows) else None
            where = f", up to a change in {function}" if function else ""
            yield RowFold(start, stop, counted(stop - start, "unchanged line") + where)


def kernel_runs(rows: Sequence[Row], diff: Diff) -> Iterator[RowFold]:
    """Runs of several kernels that came or went. Lowering makes so many that they would bury the calls."""
    kernels = {name for m in (diff.before, diff.after) for name in m.functions.keys() - m.relax_functions()}
    owners = _functions(rows)
    is_hidden = (r.kind in ("added", "removed") and f in kernels for r, f in zip(rows, owners, strict=True))
    for hidden, start, stop in _runs(is_hidden):
        heads = {(rows[i].kind, owners[i]) for i in range(start, stop) if hidden and _is_signature(rows[i])}
        if len(heads) > 1:
            kinds = Counter(kind for kind, _ in heads)
            counts = (counted(kinds[kind], f"{kind} kernel") for kind in sorted(kinds))
            yield RowFold(start, stop, " and ".join(counts))


def change_starts(rows: Sequence[Row]) -> list[int]:
    """The first row of each run that differs. A run ends with its function."""
    keys = ((row.kind != "same", name) for row, name in zip(rows, _functions(rows), strict=True))
    return [start for (differs, _), start, _ in _runs(keys) if differs]


def _is_signature(row: Row) -> bool:
    return any(line and line.text.startswith("def ") for line in (row.before, row.after))


def _functions(rows: Sequence[Row]) -> list[str | None]:
    """The function that each row is in. A blank line goes with what follows it."""
    names, name = [], None
    for row in reversed(rows):
        if (line := row.after or row.before) and line.text:
            name = line.function
        names.append(name)
    return names[::-1]


def _runs(keys: Iterable[Key]) -> Iterator[tuple[Key, int, int]]:
    start = 0
    for key, run in groupby(keys):
        stop = start + sum(1 for _ in run)
        yield key, start, stop
        start = stop
