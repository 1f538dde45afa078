"""What differs between two modules: as bindings, and as the rows of a side-by-side listing."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal

from workbench.analysis import structural_equal
from workbench.ir import Binding, Function, IRModule, as_module
from workbench.ir.node import Displayable
from workbench.script.printer import Line, Listing, listing
from workbench.tracing.alignment import Alignment

_CONTEXT_LINES = 2
_MATCHED_BY_PREFIX = (
    "def ",
    "return ",
    "R.output(",
    "R.func_attr(",
    "I.module_attrs(",
    "I.module_global_infos(",
    "@R.function",
)


@dataclass(frozen=True, slots=True, repr=False)
class Change:
    """A binding that was added (no `before`), removed (no `after`) or changed."""

    function: str
    name: str
    before: Binding | None
    after: Binding | None

    def __repr__(self) -> str:
        return f"{self.function}.{self.name}"


@dataclass(frozen=True, slots=True)
class Row:
    kind: Literal["same", "changed", "added", "removed"]
    before: Line | None
    after: Line | None


class Diff(Displayable):
    """False when nothing differs. A rename is no difference; a signature or an attribute is one."""

    def __init__(self, before: IRModule, after: IRModule) -> None:
        self.before, self.after = before, after
        self.added: list[Change] = []
        self.removed: list[Change] = []
        self.changed: list[Change] = []
        self._earlier: dict[Binding, Binding] = {}
        old_functions, new_functions = before.relax_functions(), after.relax_functions()
        for name in {**old_functions, **new_functions}:
            self._compare(name, old_functions.get(name), new_functions.get(name))

    def _compare(self, name: str, old: Function | None, new: Function | None) -> None:
        alignment = Alignment(old, new) if old and new else None
        earlier = alignment.earlier if alignment else {}
        self._earlier.update(earlier)
        paired = set(earlier.values())
        self.removed += [
            Change(name, b.var.name, b, None) for b in (old.body.bindings if old else ()) if b not in paired
        ]
        for binding in new.body.bindings if new else ():
            if alignment is None or binding not in earlier:
                self.added.append(Change(name, binding.var.name, None, binding))
            elif alignment.is_changed(binding):
                self.changed.append(Change(name, binding.var.name, earlier[binding], binding))

    @cached_property
    def _differs(self) -> bool:
        return not structural_equal(self.before, self.after)

    def __bool__(self) -> bool:
        return self._differs

    @cached_property
    def listings(self) -> tuple[Listing, Listing]:
        return listing(self.before), listing(self.after)

    @cached_property
    def rows(self) -> list[Row]:
        """Both listings whole, with each line beside its counterpart."""
        old, new = (each.lines for each in self.listings)
        changed = {change.after for change in self.changed}
        themselves = {binding: binding for binding in self._earlier.values()}
        matcher = SequenceMatcher(
            None,
            [self._key(line, themselves) for line in old],
            [self._key(line, self._earlier) for line in new],
            autojunk=False,
        )
        rows = []
        for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            if tag != "equal":
                rows += [Row("removed", line, None) for line in old[old_start:old_end]]
                rows += [Row("added", None, line) for line in new[new_start:new_end]]
                continue
            for left, right in zip(old[old_start:old_end], new[new_start:new_end], strict=True):
                differs = (
                    right.binding in changed if right.binding in self._earlier else left.text != right.text
                )
                rows.append(Row("changed" if differs and self else "same", left, right))
        return rows

    @staticmethod
    def _key(line: Line, identities: dict[Binding, Binding]) -> Hashable:
        if line.binding in identities:
            return identities[line.binding]
        if line.function is None and "= TypeVar(" in line.text:
            return "TypeVar"
        return line.function, next(
            (prefix for prefix in _MATCHED_BY_PREFIX if line.text.startswith(prefix)), line.text
        )

    def summary(self) -> str:
        counts = {"added": self.added, "removed": self.removed, "changed": self.changed}
        parts = [f"{len(changes)} {kind}" for kind, changes in counts.items() if changes]
        return ", ".join(parts) or (
            "the bindings are the same, but the modules differ" if self else "no differences"
        )

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *self._unified()])

    def _unified(self) -> Iterator[str]:
        differing = [index for index, row in enumerate(self.rows) if row.kind != "same"]
        shown = {
            index + offset for index in differing for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
        }
        for index, row in enumerate(self.rows):
            if index not in shown:
                yield from ["  ..."] * (index - 1 in shown)
            elif row.kind == "same":
                yield f"  {row.after}"
            else:
                yield from (f"{sign} {line}" for sign, line in (("-", row.before), ("+", row.after)) if line)


def diff(a: IRModule, b: IRModule) -> Diff:
    """What changed from `a` to `b`."""
    return Diff(as_module(a), as_module(b))
