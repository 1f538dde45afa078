"""A line beside its counterpart, with the tokens that differ marked."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple, TypeAlias

from workbench_widgets.code import CodeLine, Token, text_of

RowKind: TypeAlias = Literal["same", "changed", "added", "removed"]


class Pair(NamedTuple):
    kind: RowKind
    before: CodeLine | None
    after: CodeLine | None
    is_retyped: bool = False
    """Whether the annotations differ, and so must be shown even where annotations are left out."""


def by_parameter(kind: RowKind, old: Sequence[CodeLine], new: Sequence[CodeLine]) -> Iterator[Pair]:
    """The lines of two split signatures, matched by name where possible and else by position."""
    first_words = ([text_of(line.head[:1]) for line in lines] for lines in (old, new))
    for _, old_start, old_stop, new_start, new_stop in _edits(*first_words):
        before, after = old[old_start:old_stop], new[new_start:new_stop]
        if len(before) != len(after):
            yield from (Pair("removed", line, None) for line in before)
            yield from (Pair("added", None, line) for line in after)
            continue
        for left, right in zip(before, after, strict=True):
            yield Pair("same" if left.text() == right.text() else kind, left, right)


def marked(pair: Pair) -> Pair:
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
