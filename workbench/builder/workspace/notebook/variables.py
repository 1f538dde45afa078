"""Tracking the notebook's variables: what each cell changes, and temporarily restoring earlier states."""

import random
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from workbench.builder.workspace.notebook.code import RANDOM_STATE
from workbench.builder.workspace.notebook.contents import contents_of, fill, merged
from workbench.builder.workspace.notebook.effects import aliases_of, assigned, may_write, with_globals_used
from workbench.builder.workspace.notebook.runs import CellRun, State
from workbench.builder.workspace.notebook.snapshots import NOT_KEPT, Snapshot

_ABSENT = object()


class _Override(NamedTuple):
    original: object
    snapshot: Snapshot | None
    """What the variable held before it was restored, and a snapshot of that."""
    restored: object
    refilled: list[tuple[object, object, object]]
    """Each object that was overwritten in place, with its original and its restored contents."""


class VariableTracker:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        # What `np.random.rand` and `random.random` draw from is followed as if a variable held it.
        self._unnamed = {RANDOM_STATE: (np.random.rand.__self__, random.random.__self__)}  # type: ignore[attr-defined]
        self._overrides: dict[str, _Override] = {}
        self._aliases: State = {}
        """The variables that share an object with one that the running cell reads, as it found them."""
        self.state: State = {}
        """The variables as the last cell left them."""
        self.state = self._changes(self._names(), None)

    def _names(self) -> set[str]:
        """The user's variables, without Python's and IPython's own, such as `__name__` and `_3`."""
        namespace, hidden = self._shell.user_ns, self._shell.user_ns_hidden
        users = [name for name, held in list(namespace.items()) if hidden.get(name, _ABSENT) is not held]
        return {*self.state, *self._unnamed, *(name for name in users if name[-2:] != "__")}

    def _held(self, name: str) -> object:
        return self._unnamed[name] if name in self._unnamed else self._shell.user_ns.get(name, _ABSENT)

    def _take(self, name: str, cell_id: str | None) -> Snapshot | None:
        held = self._held(name)
        return None if held is _ABSENT else Snapshot(held, self._shell.user_ns, cell_id)

    def _changes(self, names: Iterable[str], cell_id: str | None) -> State:
        now = {name: self._take(name, cell_id) for name in names}
        return {name: each for name, each in now.items() if not is_unchanged(self.state.get(name), each)}

    def _cheap_to_check(self, names: Iterable[str]) -> list[str]:
        """`names`, less the large objects that have not been rebound since their last snapshot."""
        return [
            name
            for name in self._names().intersection(names)
            if not (known := self.state.get(name)) or known.is_quick or known.identity != id(self._held(name))
        ]

    def refresh(self, names: Iterable[str] | None = None) -> State:
        """Take in what has changed outside any cell of the page, as from a console or a widget's callback."""
        changes = self._changes(self._cheap_to_check(self._names() if names is None else names), None)
        self.state |= changes
        return changes

    def adopt(self, runs: Sequence[CellRun]) -> State:
        """Fill in runs that were not watched, from their code. Returns the variables that none set."""
        written = [
            {*may_write(run.code, run.code.reads & self.state.keys(), self.state)} for run in runs[:-1]
        ]
        written.append(runs[-1].code.may_set | (runs[-1].code.reads & {RANDOM_STATE}))
        last_setter = {name: run for run, names in zip(runs, written, strict=True) for name in names}
        before = {
            name: each for name, each in self.state.items() if name not in last_setter or name == RANDOM_STATE
        }
        above = dict(before)
        for run, names in zip(runs, written, strict=True):
            run.inputs = {name: above.get(name) for name in with_globals_used(run.code.inputs, above)}
            # What a later cell has replaced is lost, so an object that equals nothing stands for it.
            run.outputs = {
                name: self.state.get(name) if last_setter[name] is run else Snapshot(object(), {})
                for name in names
            }
            above |= run.outputs
        return before

    # Restoring

    def differs(self, name: str, wanted: Snapshot | None) -> bool:
        present = self.state.get(name)
        may_differ = bool(present and wanted and not present.equals_up_to_values(wanted))
        return may_differ or not is_unchanged(present, wanted)

    def can_restore(self, name: str, wanted: Snapshot | None) -> bool:
        if wanted is None or wanted.is_light or not self.differs(name, wanted):
            return True
        return wanted.held is not NOT_KEPT and wanted.held is not self._held(name)

    def restore(self, name: str, wanted: Snapshot | None) -> None:
        """Makes a variable `wanted` while the cell runs. None hides it."""
        if not (self.differs(name, wanted) and self.can_restore(name, wanted)):
            return
        held, contents = (wanted.held, wanted.contents) if wanted else (_ABSENT, [])
        refilled = [(each, contents_of(each), restored) for each, restored in contents]
        self._overrides[name] = _Override(self._held(name), self.state.get(name), held, refilled)
        for each, restored in contents:
            fill(each, restored)
        self._put(name, held, wanted)
        self.state |= self._changes([name], None)  # a class, or a large array, cannot be filled again

    def hidden(self, name: str) -> bool:
        return name in self._overrides and self._overrides[name].restored is _ABSENT

    def _put(self, name: str, held: object, snapshot: Snapshot | None) -> None:
        self.state[name] = snapshot
        if held is _ABSENT:
            self._shell.user_ns.pop(name, None)
        elif name not in self._unnamed:
            self._shell.user_ns[name] = held

    def keep(self, snapshots: State) -> None:
        """Keeps large objects that a module is built from, to restore them after their names are reused."""
        for name, snapshot in snapshots.items():
            if snapshot and snapshot.identity == id(held := self._held(name)):
                snapshot.held = held

    # The running cell

    def begin(self, run: CellRun) -> None:
        """Note what a cell that is about to run can read, and what it can change along with that."""
        run.inputs = {name: self.state.get(name) for name in with_globals_used(run.code.inputs, self.state)}
        self._aliases = {name: self.state[name] for name in aliases_of(run.inputs.values(), self.state)}

    def set_by(self, run: CellRun, *, has_ended: bool) -> State:
        """What the running cell has set or changed so far, among the variables that it reaches."""
        reached = self._names().intersection([*run.inputs, *run.code.may_set, *self._aliases])
        changes = self._changes(reached if has_ended else self._cheap_to_check(reached), run.cell_id)
        for name in (run.code.may_set - run.code.reads) & changes.keys():
            run.inputs.pop(name, None)  # it was set after all, as a loop's variable is
        # To assign an equal value is to set it all the same, and an iterator does not show that it has moved.
        touched = assigned(run.code, run.inputs, self.state)
        touched |= {name for name, seen in run.inputs.items() if seen and seen.is_consumed_by_use}
        touched.update(aliases_of(map(run.inputs.get, touched - run.code.sets), self._aliases))
        outputs = changes | {
            name: self.state[name] for name in touched - changes.keys() if self.state.get(name)
        }
        run.inputs |= {
            name: self._aliases[name] for name in (outputs.keys() & self._aliases.keys()) - run.code.sets
        }
        for name in outputs.keys() - changes.keys() if has_ended else ():
            outputs[name] = snapshot = self._take(name, run.cell_id)
            if snapshot and name in run.code.stores_into and isinstance(self._held(name), ModuleType):
                # As in `os.environ[...] = ...`, which a module's snapshot does not show.
                snapshot.is_exact = snapshot.is_light = False
        return outputs

    def end(self, run: CellRun, *, succeeded: bool) -> State:
        """Ends the running cell: undoes `restore`, and returns all that the cell set."""
        outputs = self.set_by(run, has_ended=succeeded)
        if RANDOM_STATE not in outputs:
            run.inputs.pop(RANDOM_STATE, None)  # it drew nothing
        # A library can change a variable that the cell does not reach, through a reference of its own.
        outputs |= self._changes(self._cheap_to_check(self._names() - outputs.keys()), run.cell_id)
        self.state |= outputs if succeeded else self._changes(outputs, run.cell_id)
        overrides, self._overrides = self._overrides, {}
        for name, override in reversed(overrides.items()):
            for each, original, restored in override.refilled:
                fill(each, merged(each, original, restored))
            if self._held(name) is override.restored and not (succeeded and name in run.code.sets):
                is_changed = name in outputs and override.original is override.restored
                self._put(name, override.original, self.state.get(name) if is_changed else override.snapshot)
        refilled = [name for name, override in overrides.items() if override.refilled]
        self.state |= self._changes(self._cheap_to_check(overrides) + refilled, run.cell_id)
        return outputs


def is_unchanged(before: Snapshot | None, now: Snapshot | None) -> bool:
    return before is now or (before is not None and now is not None and now.shows_no_change_from(before))
