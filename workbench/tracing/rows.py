"""Two listings side by side, and as the unified text that terminals show."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.ir import Binding
from workbench.script.printer import Line, Listing
from workbench.tracing.alignment import Alignment

CONTEXT_LINES = 2
_MATCHED_BY_PREFIX = (
    "def ",
    "return ",
    "R.output(",
    "R.func_attr(",
    "T.func_attr(",
    "I.module_attrs(",
    "I.module_global_infos(",
    "@R.function",
)
_NAME = re.compile(r"(?:(?<![\w.])|(?<=cls\.))[^\W\d]\w*(?![\w=.])")
"""An identifier that is no keyword argument, no namespace and no member of one."""


@dataclass(frozen=True, slots=True)
class Row:
    kind: Literal["same", "changed", "added", "removed"]
    before: Line | None
    after: Line | None


class SideBySide:
    """`function_names` and `alignments` are by new name. `unchanged` holds both names of such a function."""

    def __init__(
        self,
        listings: tuple[Listing, Listing],
        function_names: Mapping[str, str],
        alignments: Mapping[str, Alignment],
        unchanged: Container[str],
    ) -> None:
        self._old, self._new = listings
        self._function_names, self._alignments, self._unchanged = function_names, alignments, unchanged
        self._earlier = {new: old for each in alignments.values() for new, old in each.earlier.items()}
        self._spellings: dict[str | None, dict[str, str]] = {
            name: self._old_spellings(name, each) for name, each in alignments.items()
        }
        self._spellings[None] = {
            new.name: old.name for each in alignments.values() for new, old in each.new.symbols.items()
        }

    def rows(self) -> Iterator[Row]:
        old, new = self._old.lines, self._new.lines
        positions = {key: index for index, key in enumerate(self._keys(old, is_new=False))}
        matches = [(positions[k], j) for j, k in enumerate(self._keys(new, is_new=True)) if k in positions]
        old_start = new_start = 0
        for i, j in [*_in_order(matches), (len(old), len(new))]:
            yield from (Row(self._alone(line, "removed"), line, None) for line in old[old_start:i])
            yield from (Row(self._alone(line, "added"), None, line) for line in new[new_start:j])
            if i < len(old):
                yield Row("changed" if self._differs(old[i], new[j]) else "same", old[i], new[j])
            old_start, new_start = i + 1, j + 1

    def _alone(self, line: Line, kind: Literal["added", "removed"]) -> Literal["same", "added", "removed"]:
        """Functions are listed by name, so a rename can move one past another."""
        return "same" if line.function in self._unchanged else kind

    def _keys(self, lines: Sequence[Line], *, is_new: bool) -> Iterator[Hashable]:
        """What each line is, in the old module's terms. Lines that are alike are numbered."""
        seen: Counter[Hashable] = Counter()
        owners: dict[int, Binding | None] = {}
        for position, line in enumerate(lines):
            function = line.function if line.text else lines[position + 1].function
            is_unchanged = function in self._unchanged
            binding = (
                line.binding and self._earlier.get(line.binding, line.binding) if is_new else line.binding
            )
            if is_new and function is not None:
                function = self._function_names.get(function, function)
            owners[line.depth] = binding or (owners.get(line.depth) if line.text == "else:" else None)
            key: Hashable
            if is_unchanged or binding:
                key = function, None if is_unchanged else binding
            else:
                text = self._as_before(line) if is_new else line.text
                prefix = next((prefix for prefix in _MATCHED_BY_PREFIX if text.startswith(prefix)), text)
                owner = owners.get(line.depth - (text != "else:"))
                key = function, owner, "result" if line.annotation else prefix
            seen[key] += 1
            yield key, seen[key]

    def _differs(self, old: Line, new: Line) -> bool:
        if new.function in self._unchanged:
            return False
        if new.binding is not None and new.function is not None:
            return new.binding in self._alignments[new.function].changed
        return old.text != (new.text if "_attr" in new.text.partition("(")[0] else self._as_before(new))

    def _as_before(self, line: Line) -> str:
        spellings = self._spellings.get(line.function)
        if not spellings or line.text.startswith("I."):
            return line.text
        return _NAME.sub(lambda name: spellings.get(name[0], name[0]), line.text)

    def _old_spellings(self, name: str, alignment: Alignment) -> dict[str, str]:
        old_name = self._function_names[name]
        printed = {each.var: text for text, each in self._old.variables[old_name].items()}
        return {
            name: old_name,
            **{new.name: old.name for new, old in alignment.new.symbols.items()},
            **{
                text: printed.get(alignment.new.variables.get(each.var, each.var), f"new {text}")
                for text, each in self._new.variables[name].items()
            },
        }


def _in_order(matches: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest subsequence of `matches` whose first positions increase, by patience sorting."""
    tops: list[int] = []
    ends: list[int] = []
    previous: list[int | None] = []
    for index, (position, _) in enumerate(matches):
        pile = bisect_left(tops, position)
        previous.append(ends[pile - 1] if pile else None)
        tops[pile : pile + 1], ends[pile : pile + 1] = [position], [index]
    chain, at = [], ends[-1] if ends else None
    while at is not None:
        chain.append(matches[at])
        at = previous[at]
    return chain[::-1]


def unified(rows: Sequence[Row]) -> Iterator[str]:
    """The rows that differ, with a few around them. Each run is headed by its function's name."""
    differing = [index for index, row in enumerate(rows) if row.kind != "same"]
    shown = {index + offset for index in differing for offset in range(-CONTEXT_LINES, CONTEXT_LINES + 1)}
    for index, row in enumerate(rows):
        if index not in shown or (line := row.after or row.before) is None:
            continue
        if index - 1 not in shown or index == 0:
            ahead = (each.after or each.before for each in rows[index : index + CONTEXT_LINES + 2])
            functions = [each.function for each in ahead if each and each.function]
            yield f"@@ {functions[-1] if functions else 'module'} @@"
        if row.kind == "same":
            yield f"  {line}".rstrip()
        else:
            sides = ("-", row.before), ("+", row.after)
            yield from (f"{sign} {side}".rstrip() for sign, side in sides if side)
