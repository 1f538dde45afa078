"""A workspace's log through time: which block a new one replaces, undo, and the ends of notebook cells."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Number
from types import FrameType
from typing import Any, Protocol
from warnings import warn_explicit

import numpy as np

from workbench import limits
from workbench.builder.frames import forget_frames
from workbench.builder.site import location_of, user_frame
from workbench.builder.workspace.log import Block, Cell, Read, Value
from workbench.builder.workspace.namespace import values_held
from workbench.builder.workspace.notebook import CellEnd, Notebook
from workbench.builder.workspace.ordering import in_effect_order
from workbench.builder.workspace.recording import Recording
from workbench.builder.workspace.replay import Applied, Replay
from workbench.errors import WorkbenchError
from workbench.ir import Constant, StructInfo, Var

_MADE_OF_SIZES = (Number, tuple, list, StructInfo, Constant, np.ndarray)


class StaleWarning(UserWarning):
    """A change to one cell has made another stale."""


class Observer(Protocol):
    def workspace_changed(self) -> None: ...


class History:
    def __init__(self) -> None:
        self.log: list[Block] = []
        """Never changed in place, so its identity stands for a version of the workspace."""
        self.replay = Replay()
        self.recording: Recording | None = None
        self.observers: weakref.WeakSet[Observer] = weakref.WeakSet()
        self._has_news = False
        self._undoable: list[list[Block]] = []
        self._warned: set[Block] = set()
        self._serials = itertools.count()
        self._derived: dict[str, tuple[object, list[Read]]] = {}
        """Python variables that were set by a cell which read struct info: their values, and those reads."""
        self._changed_in: object = None
        """The execution of a notebook cell that the last entry of `_undoable` precedes."""
        self._notebook = Notebook.current()
        if self._notebook:
            self._notebook.listeners.add(self)
        self.cell_starting(())

    def catch_up(self) -> None:
        """Bring the draft to the end of the log, unless a block is open or being replayed."""
        if self.recording is None and self.replay.replaying is None:
            self.replay.advance_to(in_effect_order(self.log))

    def stale(self) -> list[Applied]:
        self.catch_up()
        return [done for done in self.replay.applied if done.problem]

    # What values ask

    def resolve(self, value: Value) -> Var:
        if self.replay.replaying:
            return self.replay.resolve(value, self.replay.replaying)
        if self.recording:
            return self.recording.resolve(value)
        self.catch_up()
        return self.replay.resolve(value, None)

    def read(self, value: Value, aspect: Callable[[StructInfo], Any]) -> Any:
        caller = user_frame()
        var = self.recording.resolve_for_reading(value) if self.recording else self.resolve(value)
        read = Read(value, aspect, aspect(var.struct_info), location_of(caller))
        if self.recording:
            self.recording.block.reads.append(read)
        if self._run is not None:
            self._reads_in_cell.append(read)
        return read.seen

    # Blocks

    @property
    def _run(self) -> object:
        return self._notebook and self._notebook.run

    def open_block(self, function: str | None, key: str | None, caller: FrameType) -> Recording:
        cell_id = self._notebook.cell_id if self._notebook else None
        slot = (function, key) if key is not None else cell_id or object()
        this_run = [
            block
            for block in self.log
            if cell_id and block.cell.run is self._run and not block.cell.is_removed
        ]
        cell = next((block.cell for block in this_run if key is None and block.cell.slot == slot), None)
        if cell is None:
            location = location_of(caller, cell_id)
            serial = next(self._serials)
            rank = next((block.cell.rank for block in self.log if block.cell.slot == slot), serial)
            cell = Cell(slot, key, cell_id, self._run, serial, rank, caller.f_code.co_qualname, location)

        def is_replaced(other: Cell) -> bool:
            return other is not cell and (other.slot == slot or self._is_earlier_run(other))

        position = next((index for index, block in enumerate(self.log) if is_replaced(block.cell)), None)
        if position is None:
            position = self.log.index(this_run[-1]) + 1 if this_run else len(self.log)
        later = [block for block in self.log[position:] if not is_replaced(block.cell)]
        block = Block(cell, function)
        self.recording = Recording(self, self.replay, block, self.log[:position], later, caller)
        # A size also reaches the block from before its `with` line, or through another cell's variable.
        variables = self.recording.variables
        reads = [
            *self._reads_in_cell,
            *self._reads_behind(variables.mentioned - variables.assigned, caller.f_globals),
        ]
        block.reads += [read for read in dict.fromkeys(reads) if self.replay.var_of(read.value) is not None]
        if self._notebook:
            self._notebook.built_with.append(self)
        return self.recording

    def _reads_behind(self, variables: Iterable[str], namespace: Mapping[str, Any]) -> list[Read]:
        derived = [(name, *self._derived[name]) for name in variables if name in self._derived]
        return [read for name, held, reads in derived if namespace.get(name) is held for read in reads]

    def close_block(self, succeeded: bool) -> None:
        recording, self.recording = self.recording, None
        assert recording is not None
        if not succeeded:
            recording.abandon()
            return
        self._change_to(recording.commit())
        if self._run is None:
            self._announce()
            self._warn_of_stale_cells()

    def remove(self, doomed: Callable[[Cell], bool]) -> bool:
        cells = {block.cell for block in self.log if not block.cell.is_removed and doomed(block.cell)}
        if not cells:
            return False
        vacated = {
            cell: Block(replace(cell, names={}, params={}, unnamed_result=None, is_removed=True), None)
            for cell in cells
        }
        self._change_to(list(dict.fromkeys(vacated.get(block.cell, block) for block in self.log)))
        if self._run is None:
            self._announce()
            self._warn_of_stale_cells()
        return True

    def undo(self) -> None:
        if not self._undoable:
            raise WorkbenchError("there is nothing to undo")
        self.log, self._undoable = self._undoable[-1], self._undoable[:-1]
        self._changed_in, self._has_news = None, True
        if self._run is None:
            self._announce()

    def _change_to(self, log: list[Block]) -> None:
        # However many blocks a notebook cell has, one undo takes back all of them.
        if self._changed_in is None or self._changed_in is not self._run:
            self._undoable = [*self._undoable[1 - limits.UNDO_STEPS.most :], self.log]
        self.log, self._changed_in = log, self._run if self._notebook and self._notebook.cell_id else None
        self._has_news = True

    def _is_earlier_run(self, cell: Cell) -> bool:
        cell_id = self._notebook.cell_id if self._notebook else None
        return cell_id is not None and cell.cell_id == cell_id and cell.run is not self._run

    def _announce(self) -> None:
        if self._has_news:
            self._has_news = False
            for observer in list(self.observers):
                observer.workspace_changed()

    def _warn_of_stale_cells(self) -> None:
        stale = self.stale()
        fresh = [done for done in stale if done.block not in self._warned]
        self._warned = {done.block for done in stale}
        if fresh:
            cells = ", ".join(dict.fromkeys(str(done.block.cell) for done in fresh))
            location = fresh[0].block.cell.location
            message = f"now stale, and left out of the module until run again: {cells}\n{fresh[0].problem}"
            warn_explicit(message, StaleWarning, location.source, location.line)

    # Notebook events

    def cell_starting(self, deleted: Sequence[str]) -> None:
        self._changed_in = None
        self.remove(lambda cell: cell.cell_id in deleted)
        self._changed_in = None
        self._reads_in_cell: list[Read] = []
        self._at_cell_start = self.log, self._undoable

    def cell_ended(self, end: CellEnd) -> None:
        if end.succeeded:
            self._note_what_python_holds(end)
            # A cell that was edited may have no block any more. One that now builds another workspace, as
            # when the notebook is run from the top, says nothing about this one.
            if not end.built_with or self in end.built_with:
                self.remove(self._is_earlier_run)
        else:
            self.log, self._undoable = self._at_cell_start
            if self.recording and self.recording.block.cell.run is self._run:
                self.recording = None
                forget_frames()
        self._announce()
        if self.log is not self._at_cell_start[0] or len(self._warned) != len(self.stale()):
            self._warn_of_stale_cells()

    def _note_what_python_holds(self, end: CellEnd) -> None:
        cells = {block.cell for block in self.log if block.cell.run is self._run}
        for path, value in values_held(end.namespace, end.mentioned).items() if cells else ():
            if value.cell in cells:
                value.cell.names[path] = value
        reads = [*self._reads_in_cell, *self._reads_behind(end.mentioned - end.assigned, end.namespace)]
        for name in end.assigned:
            self._derived.pop(name, None)
            held = end.namespace.get(name)
            if reads and isinstance(held, _MADE_OF_SIZES) and not values_held(end.namespace, [name]):
                self._derived[name] = held, reads
