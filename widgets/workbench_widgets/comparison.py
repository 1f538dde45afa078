"""A diff's rows as tokens, with the ones that changed marked and the unchanged runs set apart."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from workbench.tracing import Diff
from workbench_widgets.code import (
    CodeLine,
    Highlighter,
    Token,
    is_long_signature,
    one_parameter_a_line,
    text_of,
)

CONTEXT_ROWS = 2
_SHORTEST_FOLD = 3
"""A fold takes a row itself, so hiding fewer would save nothing worth a click."""


class Pair(NamedTuple):
    kind: Literal["same", "changed", "added", "removed"]
    before: CodeLine | None
    after: CodeLine | None
    is_retyped: bool = False
    """Whether the annotations differ, and so must be shown even where annotations are left out."""


class Run(NamedTuple):
    is_folded: bool
    pairs: list[Pair]


def compare(diff: Diff) -> list[Run]:
    old, new = map(Highlighter, diff.listings)
    pairs: list[Pair] = []
    for row in diff.rows:
        before = old.line(row.before) if row.before else None
        after = new.line(row.after) if row.after else None
        pair = Pair(row.kind, before, after)
        is_long = any(line and is_long_signature(line) for line in (before, after))
        pairs += map(_marked, _by_parameter(pair) if is_long else [pair])
    return _runs(pairs)


def _by_parameter(signatures: Pair) -> Iterator[Pair]:
    """Two signatures as a row for each parameter, matched by name where possible and else by position."""
    old, new = (one_parameter_a_line(line) if line else [] for line in (signatures.before, signatures.after))
    first_words = ([line.head[0].text for line in lines] for lines in (old, new))
    for _, old_start, old_stop, new_start, new_stop in _edits(*first_words):
        before, after = old[old_start:old_stop], new[new_start:new_stop]
        if len(before) != len(after):
            yield from (Pair("removed", line, None) for line in before)
            yield from (Pair("added", None, line) for line in after)
            continue
        for left, right in zip(before, after, strict=True):
            yield Pair("same" if left.text() == right.text() else signatures.kind, left, right)


def _marked(pair: Pair) -> Pair:
    kind, before, after, _ = pair
    if kind != "changed" or before is None or after is None:
        return pair
    old_parts, new_parts = zip(
        _marked_tokens(before.head, after.head),
        _marked_tokens(before.annotation, after.annotation),
        _marked_tokens(before.tail, after.tail),
        strict=True,
    )
    is_retyped = text_of(before.annotation) != text_of(after.annotation)
    return Pair(kind, CodeLine(before.depth, *old_parts), CodeLine(after.depth, *new_parts), is_retyped)


def _marked_tokens(before: Sequence[Token], after: Sequence[Token]) -> tuple[list[Token], list[Token]]:
    old: list[Token] = []
    new: list[Token] = []
    texts = ([token.text for token in tokens] for tokens in (before, after))
    for edit, old_start, old_stop, new_start, new_stop in _edits(*texts):
        left, right = before[old_start:old_stop], after[new_start:new_stop]
        old += left if edit == "equal" else _as_changed(left)
        new += right if edit == "equal" else _as_changed(right)
    return old, new


def _as_changed(tokens: Sequence[Token]) -> Iterator[Token]:
    """A new argument brings a comma with it, which is not what the reader is looking for."""
    ends = (0, len(tokens) - 1)
    for index, token in enumerate(tokens):
        yield token._replace(changed=not (token.text == ", " and index in ends))


def _edits(before: Sequence[str], after: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, before, after).get_opcodes()


def _runs(pairs: Sequence[Pair]) -> list[Run]:
    near_a_change = {
        index + offset
        for index, pair in enumerate(pairs)
        if pair.kind != "same"
        for offset in range(-CONTEXT_ROWS, CONTEXT_ROWS + 1)
    }
    runs = []
    for is_near, indices in groupby(range(len(pairs)), near_a_change.__contains__):
        run = [pairs[index] for index in indices]
        runs.append(Run(not is_near and len(run) >= _SHORTEST_FOLD, run))
    return runs
