"""The notebook's variables: what each cell does to them, and lending it those of its place on the page."""

import random
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from workbench.builder.workspace.notebook.code import RANDOM_STATE
from workbench.builder.workspace.notebook.contents import contents_of, fill, merged
from workbench.builder.workspace.notebook.reach import assigned, may_leave, sharing_with, through_functions
from workbench.builder.workspace.notebook.runs import Run, State
from workbench.builder.workspace.notebook.snapshots import NOT_KEPT, Snapshot

_ABSENT = object()


class _Loan(NamedTuple):
    own: object
    snapshot: Snapshot | None
    """What the variable held before, and how that was."""
    lent: object
    refilled: list[tuple[object, object, object]]
    """Each object that was filled again, with its own contents and the lent ones."""


class Variables:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        # What `np.random.rand` and `random.random` draw from is followed as if a variable held it.
        self._unnamed = {RANDOM_STATE: (np.random.rand.__self__, random.random.__self__)}  # type: ignore[attr-defined]
        self._loans: dict[str, _Loan] = {}
        self._sharing: State = {}
        """The variables that share an object with one that the running cell reads, as it found them."""
        self.state: State = {}
        """As the last cell left them."""
        self.state = self._changes(self._names(), None)

    def _names(self) -> set[str]:
        """All but Python's and IPython's own, such as `__name__`, `Out` and `_3`."""
        namespace, hidden = self._shell.user_ns, self._shell.user_ns_hidden
        own = [name for name, held in list(namespace.items()) if hidden.get(name, _ABSENT) is not held]
        return {*self.state, *self._unnamed, *(name for name in own if name[-2:] != "__")}

    def _held(self, name: str) -> object:
        return self._unnamed[name] if name in self._unnamed else self._shell.user_ns.get(name, _ABSENT)

    def _take(self, name: str, cell_id: str | None) -> Snapshot | None:
        held = self._held(name)
        return None if held is _ABSENT else Snapshot(held, self._shell.user_ns, cell_id)

    def _changes(self, names: Iterable[str], cell_id: str | None) -> State:
        now = {name: self._take(name, cell_id) for name in names}
        return {name: each for name, each in now.items() if not is_unchanged(self.state.get(name), each)}

    def _worth_a_look(self, names: Iterable[str]) -> list[str]:
        """Without large objects that have not been replaced: only a cell that reaches one pays for it."""
        return [
            name
            for name in self._names().intersection(names)
            if not (known := self.state.get(name)) or known.is_quick or known.identity != id(self._held(name))
        ]

    def refresh(self, names: Iterable[str] | None = None) -> State:
        """Take in what has changed outside any cell of the page, as from a console or a widget's callback."""
        changes = self._changes(self._worth_a_look(self._names() if names is None else names), None)
        self.state |= changes
        return changes

    def adopt(self, runs: Sequence[Run]) -> State:
        """Fill in runs that were not watched, from their code. Returns the variables that none set."""
        written = [
            {*may_leave(run.code, run.code.reads & self.state.keys(), self.state)} for run in runs[:-1]
        ]
        written.append(runs[-1].code.may_set | (runs[-1].code.reads & {RANDOM_STATE}))
        last_setter = {name: run for run, names in zip(runs, written, strict=True) for name in names}
        before = {
            name: each for name, each in self.state.items() if name not in last_setter or name == RANDOM_STATE
        }
        above = dict(before)
        for run, names in zip(runs, written, strict=True):
            run.seen = {name: above.get(name) for name in through_functions(run.code.inputs, above)}
            # What a later cell has replaced is lost, so an object that equals nothing stands for it.
            run.left = {
                name: self.state.get(name) if last_setter[name] is run else Snapshot(object(), {})
                for name in names
            }
            above |= run.left
        return before

    # Lending

    def differs(self, name: str, wanted: Snapshot | None) -> bool:
        present = self.state.get(name)
        return not is_unchanged(present, wanted) or bool(
            present and wanted and not present.has_shape_of(wanted)
        )

    def can_lend(self, name: str, wanted: Snapshot | None) -> bool:
        if wanted is None or wanted.is_light or not self.differs(name, wanted):
            return True
        return wanted.held is not NOT_KEPT and wanted.held is not self._held(name)

    def lend(self, name: str, wanted: Snapshot | None) -> None:
        """Make a variable `wanted` while the cell runs. None hides it."""
        if not (self.differs(name, wanted) and self.can_lend(name, wanted)):
            return
        held, contents = (wanted.held, wanted.contents) if wanted else (_ABSENT, [])
        refilled = [(each, contents_of(each), lent) for each, lent in contents]
        self._loans[name] = _Loan(self._held(name), self.state.get(name), held, refilled)
        for each, lent in contents:
            fill(each, lent)
        self._put(name, held, wanted)
        self.state |= self._changes([name], None)  # a class, or a large array, cannot be filled again

    def hidden(self, name: str) -> bool:
        return name in self._loans and self._loans[name].lent is _ABSENT

    def _put(self, name: str, held: object, snapshot: Snapshot | None) -> None:
        self.state[name] = snapshot
        if held is _ABSENT:
            self._shell.user_ns.pop(name, None)
        elif name not in self._unnamed:
            self._shell.user_ns[name] = held

    def keep(self, snapshots: State) -> None:
        """Hold on to large objects that a module is built from, to lend once their names are reused."""
        for name, snapshot in snapshots.items():
            if snapshot and snapshot.identity == id(held := self._held(name)):
                snapshot.held = held

    # The running cell

    def begin(self, run: Run) -> None:
        """Note what a cell that is about to run can read, and what it can change along with that."""
        run.seen = {name: self.state.get(name) for name in through_functions(run.code.inputs, self.state)}
        self._sharing = {name: self.state[name] for name in sharing_with(run.seen.values(), self.state)}

    def set_by(self, run: Run, *, has_ended: bool) -> State:
        """What the running cell has set or changed so far, among the variables that it reaches."""
        reached = self._names().intersection([*run.seen, *run.code.may_set, *self._sharing])
        changes = self._changes(reached if has_ended else self._worth_a_look(reached), run.cell_id)
        for name in (run.code.may_set - run.code.reads) & changes.keys():
            run.seen.pop(name, None)  # it was set after all, as a loop's variable is
        # To assign an equal value is to set it all the same, and an iterator does not show that it has moved.
        touched = assigned(run.code, run.seen, self.state)
        touched |= {name for name, seen in run.seen.items() if seen and seen.is_consumed_by_use}
        touched.update(sharing_with(map(run.seen.get, touched - run.code.sets), self._sharing))
        left = changes | {name: self.state[name] for name in touched - changes.keys() if self.state.get(name)}
        run.seen |= {
            name: self._sharing[name] for name in (left.keys() & self._sharing.keys()) - run.code.sets
        }
        for name in left.keys() - changes.keys() if has_ended else ():
            left[name] = snapshot = self._take(name, run.cell_id)
            if snapshot and name in run.code.stores_into and isinstance(self._held(name), ModuleType):
                # As in `os.environ[...] = ...`, which a module's snapshot does not show.
                snapshot.is_exact = snapshot.is_light = False
        return left

    def settle(self, run: Run, *, succeeded: bool) -> State:
        """End the running cell: take back what it was lent, and return all that it set."""
        left = self.set_by(run, has_ended=succeeded)
        if RANDOM_STATE not in left:
            run.seen.pop(RANDOM_STATE, None)  # it drew nothing
        # A library can change a variable that the cell does not reach, through a reference of its own.
        left |= self._changes(self._worth_a_look(self._names() - left.keys()), run.cell_id)
        self.state |= left if succeeded else self._changes(left, run.cell_id)
        loans, self._loans = self._loans, {}
        for name, loan in reversed(loans.items()):
            for each, own, lent in loan.refilled:
                fill(each, merged(each, own, lent))
            if self._held(name) is loan.lent and not (succeeded and name in run.code.sets):
                self._put(
                    name,
                    loan.own,
                    self.state.get(name) if name in left and loan.own is loan.lent else loan.snapshot,
                )
        self.state |= self._changes(
            self._worth_a_look(loans) + [name for name in loans if loans[name].refilled], run.cell_id
        )
        return left


def is_unchanged(before: Snapshot | None, now: Snapshot | None) -> bool:
    return before is now or (before is not None and now is not None and now.shows_no_change_from(before))
