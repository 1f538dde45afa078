"""Which variables a cell reaches beyond those that it names: through functions and shared objects."""

from collections.abc import Iterable

from workbench.builder.workspace.notebook.code import EVERYTHING, CellCode
from workbench.builder.workspace.notebook.runs import State
from workbench.builder.workspace.notebook.snapshots import Snapshot


def through_functions(names: Iterable[str], state: State) -> list[str]:
    """`names`, and the globals that the functions in those variables use."""
    found = dict.fromkeys(sorted(names))
    waiting = list(found)
    while waiting:
        name = waiting.pop()
        snapshot = state.get(name)
        used = state.keys() if name == EVERYTHING else snapshot.globals.used if snapshot else set()
        waiting += (more := sorted(used - found.keys()))
        found.update(dict.fromkeys(more))
    return list(found)


def sharing_with(snapshots: Iterable[Snapshot | None], state: State) -> list[str]:
    """The variables that change when these do, as a model does with the configuration that it holds."""
    objects = {identity for snapshot in snapshots if snapshot for identity in snapshot.mutable}
    return (
        [name for name, each in state.items() if each and not objects.isdisjoint(each.mutable)]
        if objects
        else []
    )


def assigned(code: CellCode, read: Iterable[str], state: State) -> set[str]:
    """What a cell may assign, itself or through the functions that it reads."""
    return code.may_set.union(*(snapshot.globals.stored for name in read if (snapshot := state.get(name))))


def may_leave(code: CellCode, read: Iterable[str], state: State) -> State:
    """The variables that a cell may set or change, by its text, as they are before it runs."""
    read = list(read)
    changed = state if EVERYTHING in read else sharing_with(map(state.get, read), state)
    return {name: state.get(name) for name in (*assigned(code, read, state), *changed)}


def opened(code: CellCode, state: State) -> list[Snapshot]:
    """What a cell would open blocks on, where these hold workspaces."""
    reached = list(filter(None, map(state.get, through_functions(code.opens, state))))
    if EVERYTHING in code.opens or any(snapshot.globals.opens_blocks for snapshot in reached):
        return reached
    return list(filter(None, map(state.get, code.opens)))
