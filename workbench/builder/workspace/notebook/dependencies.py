"""Which cell reads which variable from which, and which cells would now do something else than they did.

The rule: a cell is out of date if its text has changed, or if a variable that it names, itself or through a
function that it names, is not what the cells above it now leave. The one thing that may differ is which
values of a workspace the variable holds, because its blocks are replayed on the new ones.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.builder.workspace.log import Value
from workbench.builder.workspace.notebook.reach import may_leave, opened, through_functions
from workbench.builder.workspace.notebook.runs import PageCell, Run, State
from workbench.builder.workspace.notebook.snapshots import Snapshot


class Definition(NamedTuple):
    """A variable as the cells above some cell leave it."""

    setter: "Standing | None"
    snapshot: Snapshot | None


@dataclass(eq=False, slots=True)
class Standing:
    """A cell in its place on the page."""

    cell: PageCell
    position: int
    inputs: dict[str, Definition]
    left: State
    opened: list[Snapshot]
    """What it would open blocks on, where these hold workspaces."""
    problem: str = ""
    """Why it has to be run again."""
    followed: dict[Value, Value] = field(default_factory=dict)
    """The values that it took, where the cells above now leave others in the same variables."""

    @property
    def setters(self) -> list["Standing"]:
        return [each.setter for each in self.inputs.values() if each.setter]

    def may_build_on(self, identity: int) -> bool:
        return any(identity in snapshot.opaque for snapshot in self.opened)


def upstream(standings: Iterable[Standing]) -> set[Standing]:
    """These cells, and all that they take variables from."""
    found, waiting = set(), list(standings)
    while waiting:
        if (standing := waiting.pop()) not in found:
            found.add(standing)
            waiting += standing.setters
    return found


class Dependencies:
    """`before` has the variables that no cell is known to set."""

    def __init__(self, cells: Sequence[PageCell], before: State, *, is_guessed: bool) -> None:
        self.is_guessed = is_guessed
        # A guessed order does not prove a variable to be undefined.
        self._anywhere = {name for cell in cells if is_guessed and cell.run for name in cell.run.left}
        self._before, self._state = dict(before), dict(before)
        self._setters: dict[str, Standing] = {}
        self.standings = {cell.cell_id: self._visit(cell, position) for position, cell in enumerate(cells)}

    def __iter__(self) -> Iterator[Standing]:
        return iter(self.standings.values())

    def of(self, run: Run) -> Standing | None:
        standing = self.standings.get(run.cell_id or "")
        return standing if standing and standing.cell.run is run else None

    def above(self, standing: Standing) -> State:
        """All variables, as the cells above this one leave them."""
        left = (each.left for each in self if each.position < standing.position)
        return {name: snapshot for state in (self._before, *left) for name, snapshot in state.items()}

    def _visit(self, cell: PageCell, position: int) -> Standing:
        run, code, state = None if cell.lag else cell.run, cell.code, self._state
        # The functions that a cell is about to be lent may read other globals than those at hand.
        names = (
            run.seen if run and run.has_ended else through_functions(run.seen if run else code.inputs, state)
        )
        inputs = {name: Definition(self._setters.get(name), state.get(name)) for name in names}
        left = run.left if run else may_leave(code, inputs, state) | (cell.run.left if cell.run else {})
        standing = Standing(cell, position, inputs, left, opened(code, state))
        standing.problem = self._problem(standing, run) if run else cell.lag
        self._state |= left
        self._setters.update(dict.fromkeys(left, standing))
        return standing

    def _problem(self, standing: Standing, run: Run) -> str:
        taken: dict[Value, Value] = {}
        for name, (setter, now) in standing.inputs.items():
            seen = run.seen.get(name)
            if setter and setter.problem:
                return f"it reads `{name}` from {setter.cell.name}, which is stale"
            if now is None and (seen is None or name in self._anywhere):
                continue
            if now is None:
                return f"it reads `{name}`, which no cell above it sets"
            label = f"`{name}`" + (f", from {setter.cell.name}," if setter else "")
            if seen is None or not seen.has_shape_of(now):
                return f"{label} has changed since this cell read it"
            for old, new in zip(seen.values, now.values, strict=True):
                is_same = old.is_succeeded_by(new) or new.is_succeeded_by(old)
                if not is_same and _passes_on(run, old):
                    return f"{label} is another value than this cell passed on"
                if not taken.setdefault(old, new).is_succeeded_by(new):
                    return f"{label} and another variable were one value, and now differ"
                if not is_same:
                    standing.followed[old] = new
        return ""


def _passes_on(run: Run, value: Value) -> bool:
    """Whether the run may have put the value in a variable, where no replay reaches it."""
    return any(
        not each.is_exact or any(held is value for held in each.values) for each in run.left.values() if each
    )
