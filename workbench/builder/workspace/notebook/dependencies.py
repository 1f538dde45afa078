"""The dependency graph of a notebook: the reaching definition of each variable that each cell reads.

A cell is stale if its text has changed, or if a variable that it names, directly or through a function,
differs from what the cells above it now leave. The variable may hold other values of a workspace, because the
cell's blocks are replayed on the new ones.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.builder.workspace.log import Value
from workbench.builder.workspace.notebook.effects import (
    may_open,
    may_write,
    transitive_closure,
    with_globals_used,
)
from workbench.builder.workspace.notebook.runs import CellRun, PageCell, State
from workbench.builder.workspace.notebook.snapshots import Snapshot


class Definition(NamedTuple):
    """A reaching definition: the last cell above that sets a variable, and the value that it leaves."""

    setter: "CellNode | None"
    snapshot: Snapshot | None


@dataclass(eq=False, slots=True)
class CellNode:
    """A cell of the page, as a node of the dependency graph."""

    cell: PageCell
    position: int
    inputs: dict[str, Definition]
    outputs: State
    opened: list[Snapshot]
    """The objects on which it would open blocks, if they hold workspaces."""
    problem: str = ""
    """Why it has to be run again."""
    substitutions: dict[Value, Value] = field(default_factory=dict)
    """Maps each value that the cell used to the one that the same variable now holds."""

    @property
    def setters(self) -> list["CellNode"]:
        return [each.setter for each in self.inputs.values() if each.setter]

    def may_build_on(self, identity: int) -> bool:
        return any(identity in snapshot.opaque for snapshot in self.opened)


def upstream(nodes: Iterable[CellNode]) -> set[CellNode]:
    """These cells and their transitive dependencies."""
    return set(transitive_closure(nodes, lambda node: node.setters))


class DependencyGraph:
    """`before` has the variables that no cell is known to set."""

    def __init__(self, cells: Sequence[PageCell], before: State, *, is_guessed: bool) -> None:
        self.is_guessed = is_guessed
        # A guessed order does not prove a variable to be undefined.
        self._anywhere = {name for cell in cells if is_guessed and cell.run for name in cell.run.outputs}
        self._before, self._state = dict(before), dict(before)
        self._setters: dict[str, CellNode] = {}
        self.nodes = {cell.cell_id: self._visit(cell, position) for position, cell in enumerate(cells)}

    def __iter__(self) -> Iterator[CellNode]:
        return iter(self.nodes.values())

    def of(self, run: CellRun) -> CellNode | None:
        node = self.nodes.get(run.cell_id or "")
        return node if node and node.cell.run is run else None

    def above(self, node: CellNode) -> State:
        """All variables, as the cells above this one leave them."""
        outputs = (each.outputs for each in self if each.position < node.position)
        return {name: snapshot for state in (self._before, *outputs) for name, snapshot in state.items()}

    def _visit(self, cell: PageCell, position: int) -> CellNode:
        run, code, state = None if cell.outdated else cell.run, cell.code, self._state
        # The functions that are restored for a running cell may read other globals than the current ones.
        names = run.inputs if run else code.inputs
        reached = names if run and run.has_ended else with_globals_used(names, state)
        inputs = {name: Definition(self._setters.get(name), state.get(name)) for name in reached}
        outputs = (
            run.outputs if run else may_write(code, inputs, state) | (cell.run.outputs if cell.run else {})
        )
        node = CellNode(cell, position, inputs, outputs, may_open(code, state))
        node.problem = self._problem(node, run) if run else cell.outdated
        self._state |= outputs
        self._setters.update(dict.fromkeys(outputs, node))
        return node

    def _problem(self, node: CellNode, run: CellRun) -> str:
        taken: dict[Value, Value] = {}
        for name, (setter, now) in node.inputs.items():
            seen = run.inputs.get(name)
            if setter and setter.problem:
                return f"it reads `{name}` from {setter.cell.name}, which is stale"
            if now is None and (seen is None or name in self._anywhere):
                continue
            if now is None:
                return f"it reads `{name}`, which no cell above it sets"
            label = f"`{name}`" + (f", from {setter.cell.name}," if setter else "")
            if seen is None or not seen.equals_up_to_values(now):
                return f"{label} has changed since this cell read it"
            for old, new in zip(seen.values, now.values, strict=True):
                is_same = old.is_succeeded_by(new) or new.is_succeeded_by(old)
                if not is_same and _passes_on(run, old):
                    return f"{label} is another value than this cell passed on"
                if not taken.setdefault(old, new).is_succeeded_by(new):
                    return f"{label} and another variable were one value, and now differ"
                if not is_same:
                    node.substitutions[old] = new
        return ""


def _passes_on(run: CellRun, value: Value) -> bool:
    """Whether the run may have put the value in a variable, where no replay reaches it."""
    outputs = filter(None, run.outputs.values())
    return any(not each.is_exact or any(held is value for held in each.values) for each in outputs)
