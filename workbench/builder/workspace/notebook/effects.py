"""The variables that a cell may read or write without naming them: through functions, and through aliases."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from workbench.builder.workspace.notebook.code import EVERYTHING, CellCode
from workbench.builder.workspace.notebook.runs import State
from workbench.builder.workspace.notebook.snapshots import Snapshot

Item = TypeVar("Item")


def transitive_closure(roots: Iterable[Item], successors: Callable[[Item], Iterable[Item]]) -> list[Item]:
    found = dict.fromkeys(roots)
    waiting = list(found)
    while waiting:
        waiting += (new := [each for each in successors(waiting.pop()) if each not in found])
        found.update(dict.fromkeys(new))
    return list(found)


def with_globals_used(names: Iterable[str], state: State) -> list[str]:
    """`names`, and the globals that the functions in those variables use, transitively."""

    def used_by(name: str) -> list[str]:
        snapshot = state.get(name)
        return sorted(state if name == EVERYTHING else snapshot.globals.used if snapshot else ())

    return transitive_closure(sorted(names), used_by)


def aliases_of(snapshots: Iterable[Snapshot | None], state: State) -> list[str]:
    """The variables that share a mutable object with these, as a model shares its configuration."""
    objects = {identity for snapshot in snapshots if snapshot for identity in snapshot.mutable}
    return [name for name, each in state.items() if objects and each and not objects.isdisjoint(each.mutable)]


def assigned(code: CellCode, read: Iterable[str], state: State) -> set[str]:
    """What a cell may assign, itself or through the functions that it reads."""
    return code.may_set.union(*(snapshot.globals.stored for name in read if (snapshot := state.get(name))))


def may_write(code: CellCode, read: Iterable[str], state: State) -> State:
    """The variables that a cell may set or change, by its text, as they are before it runs."""
    read = list(read)
    changed = state if EVERYTHING in read else aliases_of(map(state.get, read), state)
    return {name: state.get(name) for name in (*assigned(code, read, state), *changed)}


def may_open(code: CellCode, state: State) -> list[Snapshot]:
    """The objects on which a cell would open blocks, if they hold workspaces."""
    reached = list(filter(None, map(state.get, with_globals_used(code.opens, state))))
    if EVERYTHING in code.opens or any(snapshot.globals.opens_blocks for snapshot in reached):
        return reached
    return list(filter(None, map(state.get, code.opens)))
