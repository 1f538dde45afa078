"""The notebook's variables: what each cell does to them, and lending it those of its place on the page."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from workbench.builder.workspace.notebook.dependencies import may_leave, through_functions
from workbench.builder.workspace.notebook.runs import Run, State
from workbench.builder.workspace.notebook.snapshots import Snapshot

_ABSENT = object()


class Variables:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.state: State = {}
        """As the last cell left them."""
        self._loans: dict[str, tuple[object, Snapshot | None, list[Callable[[], object]]]] = {}
        """For each variable that is lent: what it held before, and how to undo what was filled in again."""
        self.refresh(self._names())

    def _names(self) -> list[str]:
        """All but IPython's own, such as `Out` and `_3`."""
        namespace, hidden = self._shell.user_ns, self._shell.user_ns_hidden
        own = [name for name, held in list(namespace.items()) if hidden.get(name, _ABSENT) is not held]
        return list({*self.state, *(name for name in own if not name.startswith("__") and name != "_")})

    def _take(self, name: str, cell_id: str | None) -> Snapshot | None:
        namespace = self._shell.user_ns
        return Snapshot(namespace[name], namespace, cell_id) if name in namespace else None

    def _changes(self, names: Iterable[str], cell_id: str | None) -> State:
        now = {name: self._take(name, cell_id) for name in names}
        return {name: each for name, each in now.items() if not is_unchanged(self.state.get(name), each)}

    def refresh(self, names: Iterable[str] | None = None) -> State:
        """Take in what has changed outside any cell of the page, as from a console or a widget's callback."""
        known = self._names()
        self.state |= (changes := self._changes(known if names is None else {*names} & {*known}, None))
        return changes

    def adopt(self, runs: Sequence[Run]) -> State:
        """Fill in runs that were not watched, from their code. Returns the variables that none set."""
        written = [{*may_leave(run.code, run.code.reads, self.state.get)} for run in runs[:-1]]
        written.append(runs[-1].code.may_set)
        last_setter = {name: run for run, names in zip(runs, written, strict=True) for name in names}
        before = {name: snapshot for name, snapshot in self.state.items() if name not in last_setter}
        above = dict(before)
        for run, names in zip(runs, written, strict=True):
            run.seen = {name: above.get(name) for name in through_functions(run.code.inputs, above.get)}
            # What a later cell has replaced is lost, so an object that equals nothing stands for it.
            run.left = {
                name: self.state.get(name) if last_setter[name] is run else Snapshot(object(), {})
                for name in names
            }
            above |= run.left
        return before

    def differs(self, name: str, wanted: Snapshot | None) -> bool:
        present = self.state.get(name)
        return not is_unchanged(present, wanted) or bool(
            present and wanted and not present.has_shape_of(wanted)
        )

    def can_lend(self, name: str, wanted: Snapshot | None) -> bool:
        return wanted is None or wanted.is_exact or not self.differs(name, wanted)

    def lend(self, name: str, wanted: Snapshot | None) -> None:
        """Make a variable `wanted` while the cell runs. None hides it."""
        if self.differs(name, wanted) and self.can_lend(name, wanted):
            held, undo = wanted.restore() if wanted else (_ABSENT, [])
            self._loans[name] = self._shell.user_ns.get(name, _ABSENT), self.state.get(name), undo
            self._put(name, held, wanted)
            self.refresh([name])  # a class, or an array that is read-only, cannot be filled in again

    def hidden(self, name: str) -> Snapshot | None:
        """What a variable was before it was hidden from the running cell."""
        return self._loans[name][1] if name in self._loans and name not in self._shell.user_ns else None

    def _put(self, name: str, held: object, snapshot: Snapshot | None) -> None:
        self.state[name] = snapshot
        if held is _ABSENT:
            self._shell.user_ns.pop(name, None)
        else:
            self._shell.user_ns[name] = held

    def read_by(self, run: Run) -> State:
        """What a cell that is about to run can read."""
        code = run.code
        names = self.state if code.is_opaque else code.inputs
        return {name: self.state.get(name) for name in through_functions(names, self.state.get)}

    def set_by(self, run: Run, *, has_ended: bool) -> State:
        """What the running cell has set or changed so far, among the variables that it names."""
        changes = self._changes({*run.seen, *run.code.may_set} & {*self._names()}, run.cell_id)
        for name in (run.code.may_set - run.code.reads) & changes.keys():
            run.seen.pop(name, None)  # it was set after all, as a loop's variable is
        # To assign an equal value is to set it all the same, and an iterator does not show that it has moved.
        consumed = [name for name, seen in run.seen.items() if seen and seen.is_consumed_by_use]
        unchanged = {*run.code.may_set, *consumed} - changes.keys()
        present = [name for name in unchanged if self.state.get(name)]
        return changes | {
            name: self._take(name, run.cell_id) if has_ended else self.state[name] for name in present
        }

    def settle(self, run: Run, *, succeeded: bool) -> State:
        """End the running cell: take back the loans that it left unchanged, and return all that it set."""
        left = self.set_by(run, has_ended=succeeded)
        loans, self._loans = self._loans, {}
        for name, (held, snapshot, undo) in reversed(loans.items()):
            if name not in left or left[name] is self.state[name]:
                for step in undo:
                    step()
                self._put(name, held, snapshot)
        # It can also change a variable that it does not name, through another name for the same object.
        left |= self._changes({*self._names()} - left.keys(), run.cell_id)
        self.state |= left if succeeded else self._changes(left, run.cell_id)
        return left


def is_unchanged(before: Snapshot | None, now: Snapshot | None) -> bool:
    return before is now or (before is not None and now is not None and now.shows_no_change_from(before))
