"""Which cell reads which variable from which, and which cells would now do something else than they did.

The rule: a cell is out of date if its text has changed, or if a variable that it names, itself or through a
function that it names, is not what the cells above it now leave. The one thing that may differ is which
values of a workspace the variable holds, because its blocks are replayed on the new ones.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.builder.workspace.log import Value
from workbench.builder.workspace.notebook.code import CellCode
from workbench.builder.workspace.notebook.runs import PageCell, Run, State
from workbench.builder.workspace.notebook.snapshots import Snapshot


class Definition(NamedTuple):
    """A variable as the cells above some cell leave it."""

    setter: "Standing | None"
    snapshot: Snapshot | None


_UNDEFINED = Definition(None, None)


@dataclass(eq=False, slots=True)
class Standing:
    """A cell in its place on the page."""

    cell: PageCell
    position: int
    inputs: dict[str, Definition]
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
        return any(snapshot.holds(identity) for snapshot in self.opened)


def through_functions(names: Iterable[str], lookup: Callable[[str], Snapshot | None]) -> list[str]:
    """`names`, and the globals that the functions in those variables read."""
    found = dict.fromkeys(sorted(names))
    waiting = list(found)
    while waiting:
        snapshot = lookup(waiting.pop())
        waiting += (more := sorted(snapshot.globals - found.keys()) if snapshot else [])
        found.update(dict.fromkeys(more))
    return list(found)


def may_leave(code: CellCode, read: Iterable[str], lookup: Callable[[str], Snapshot | None]) -> State:
    """The variables that a cell may set or change, by its text, as `lookup` has them before it runs."""
    mutable = (name for name in read if (snapshot := lookup(name)) and snapshot.is_mutable)
    return {name: lookup(name) for name in (*code.may_set, *mutable)}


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
        # A guessed order does not prove a variable to be undefined.
        self._anywhere = {name for cell in cells if is_guessed and cell.run for name in cell.run.left}
        self._above = {name: Definition(None, snapshot) for name, snapshot in before.items()}
        self.standings = {cell.cell_id: self._visit(cell, position) for position, cell in enumerate(cells)}

    def __iter__(self) -> Iterator[Standing]:
        return iter(self.standings.values())

    def of(self, run: Run) -> Standing | None:
        standing = self.standings.get(run.cell_id or "")
        return standing if standing and standing.cell.run is run else None

    def _snapshot(self, name: str) -> Snapshot | None:
        return self._above.get(name, _UNDEFINED).snapshot

    def _names(self, names: Iterable[str], code: CellCode) -> list[str]:
        return through_functions([*names, *(self._above if code.is_opaque else ())], self._snapshot)

    def _visit(self, cell: PageCell, position: int) -> Standing:
        run, code = None if cell.lag else cell.run, cell.code
        if run is None:
            names = self._names(code.inputs, code)
        else:  # the functions that a cell is about to be lent may read other globals than those at hand
            names = list(run.seen) if run.has_ended else self._names(run.seen, code)
        inputs = {name: self._above.get(name, _UNDEFINED) for name in names}
        opened = list(filter(None, map(self._snapshot, self._names(code.opens, code))))
        standing = Standing(cell, position, inputs, opened)
        if run:
            standing.problem = self._problem(standing, run)
            left = run.left
        else:
            standing.problem = cell.lag
            left = may_leave(code, inputs, self._snapshot) | (cell.run.left if cell.run else {})
        self._above.update((name, Definition(standing, snapshot)) for name, snapshot in left.items())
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
