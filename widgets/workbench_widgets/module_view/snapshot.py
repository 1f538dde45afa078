"""What a script view shows at one moment. Taking it is cheap: nothing is printed until somebody looks."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from workbench.builder.workspace import StaleCell, WorkspaceCell
from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, Function, IRModule, PrimFunc
from workbench.redaction import redacted_error, without_folders
from workbench.script.printer import Listing, Variable, listing
from workbench.script.printer.excerpts import MOST_PARAMETERS, is_large, opening
from workbench_widgets.code import CodeLine, Highlighter
from workbench_widgets.markup import counted
from workbench_widgets.module_view.outline import Outline
from workbench_widgets.module_view.owners import owners
from workbench_widgets.module_view.tiers import Note, tier_notes
from workbench_widgets.view import opening_text

_MOST_NOTICES = 20


class Notice(NamedTuple):
    heading: str
    sequel: str
    problem: str


class ScriptRow(NamedTuple):
    number: int
    code: CodeLine
    fold: str | None
    """The key of the fold that it heads."""
    hidden: str
    """What that fold hides, if it is closed."""
    notes: Sequence[Note]
    owner: str
    starts_run: bool
    """Whether the row in sight above it has another owner."""


@dataclass(frozen=True, repr=False, eq=False)
class ScriptSnapshot:
    node: IRModule | BaseFunc
    stale: Sequence[StaleCell] = ()
    cells: Sequence[WorkspaceCell] = ()
    to_run: Sequence[str] = ()
    is_excerpt: bool = False
    _notes: dict[str, dict[int, list[Note]]] = field(default_factory=dict, init=False)

    @property
    def initial(self) -> "ScriptSnapshot":
        """What can be shown at once: all of a small script, and the opening of a large one."""
        return self._excerpt or self

    @cached_property
    def _excerpt(self) -> "ScriptSnapshot | None":
        return replace(self, is_excerpt=True) if is_large(self.node) else None

    @cached_property
    def listing(self) -> Listing:
        return opening(self.node) if self.is_excerpt else listing(self.node)

    @cached_property
    def outline(self) -> Outline:
        has_others = isinstance(self.node, IRModule) and len(self.node.functions) > 1
        closed = {name for name in self._kernels if has_others}
        return Outline(self.listing, closed, split_all_signatures=bool(self.cells))

    @cached_property
    def owners(self) -> list[str]:
        rows = self.outline.rows
        return list(owners(rows, self.listing, self.cells)) if self.cells else [""] * len(rows)

    @cached_property
    def _kernels(self) -> dict[str, PrimFunc]:
        node = self.node
        functions = (
            node.functions if isinstance(node, IRModule) else {self.listing.lines[-1].function or "": node}
        )
        return {name: function for name, function in functions.items() if isinstance(function, PrimFunc)}

    @cached_property
    def summary(self) -> str:
        kernels = len(self._kernels)
        counts = {
            "function": len(self.node.functions) - kernels if isinstance(self.node, IRModule) else 0,
            "kernel": kernels,
            "binding": 0 if self.is_excerpt else sum(line.binding is not None for line in self.listing.lines),
            "cell": len(self.cells),
        }
        parts = [counted(count, noun) for noun, count in counts.items() if count]
        parts += [f"{len(self.stale):,} stale"] * bool(self.stale)
        return ", ".join(parts) or ("" if self.is_excerpt else "empty")

    @property
    def notices(self) -> list[Notice]:
        notices = [_stale_notice(index, cell) for index, cell in enumerate(self.stale[:_MOST_NOTICES])]
        if (others := len(self.stale) - _MOST_NOTICES) > 0:
            notices.append(Notice(f"{others:,} more are stale", "", "ws.stale lists them all."))
        return notices

    def overview(self, toggled: Set[str]) -> dict[str, Any]:
        return {
            "summary": self.summary,
            "notices": self.notices,
            "toRun": self.to_run,
            "count": len(self.outline.visible(toggled)),
            "gutter": max(map(len, self.owners)),
        }

    def variable(self, function: str, name: str) -> Variable | None:
        return self.listing.variables.get(function, {}).get(name)

    def rows(self, toggled: Set[str], start: int, stop: int) -> list[ScriptRow]:
        """The visible rows from `start` to `stop`."""
        visible = self.outline.visible(toggled)
        return [
            self.row(number, toggled, above=visible[position - 1] if position else None)
            for position, number in enumerate(visible[start:stop], start)
        ]

    def row(self, number: int, toggled: Set[str], above: int | None) -> ScriptRow:
        line, fold, hidden = self.outline.rows[number], self.outline.folds.get(number), ""
        if fold and fold.is_closed(toggled):
            line, hidden = fold.closed_header or line, counted(fold.stop - number - 1, fold.noun)
            if fold.closed_header and line.function in self._kernels:
                hidden = f"kernel, {hidden}"
            if self.is_excerpt and fold.noun == "parameter" and self._is_signature_cut(line.function):
                hidden = f"over {hidden}"
        is_collapsed = line is not self.outline.rows[number]  # a folded kernel is not worth planning
        notes = [] if is_collapsed else self._notes_in(line.function).get(number, [])
        owner = self.owners[number]
        starts_run = above is None or self.owners[above] != owner
        code = Highlighter(self.listing).line(line)
        return ScriptRow(number, code, fold and fold.key, hidden, notes, owner, starts_run)

    def _is_signature_cut(self, name: str | None) -> bool:
        function = self.node[name or ""] if isinstance(self.node, IRModule) else self.node
        return isinstance(function, Function) and len(function.params) > MOST_PARAMETERS

    def _notes_in(self, function: str | None) -> dict[int, list[Note]]:
        if function is None or function not in self._kernels:
            return {}
        if function not in self._notes:
            lines = ((row, self.outline.rows[row]) for row in self.outline.folds)
            rows = {row: line.text for row, line in lines if line.function == function}
            self._notes[function] = tier_notes(self._kernels[function], rows)
        return self._notes[function]

    def __repr__(self) -> str:
        script = self.listing.script(show_meta=False)
        if self.is_excerpt:
            return opening_text("\n".join([*map(str, self.stale), script]))
        return "\n".join([script, *map(str, self.stale)])


def _stale_notice(index: int, cell: StaleCell) -> Notice:
    problem = redacted_error(WorkbenchError(cell.reason, cell.location))
    effect = ". The module does not run while a cell is stale." if index == 0 else ""
    return Notice(f"Stale: {without_folders(cell.name)}", effect, problem)
