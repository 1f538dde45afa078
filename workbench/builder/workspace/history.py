"""A workspace's log over time: which block a new one replaces, undo, and what happens when a cell ends."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any

from workbench import limits
from workbench.builder.frames import forget_frames, performing
from workbench.builder.site import location_of, user_frame
from workbench.builder.workspace.appending import InsertionPoint
from workbench.builder.workspace.log import Cell, LogBlock, Observation, TypeRead, Value
from workbench.builder.workspace.namespace import values_held
from workbench.builder.workspace.notebook import CellRun, DependencyGraph, Notebook
from workbench.builder.workspace.observations import ModuleRead, ModuleTypesRead, ScriptObservations
from workbench.builder.workspace.outcome import ReplayOutcome
from workbench.builder.workspace.recording import LogPosition, Recording
from workbench.builder.workspace.replay import NO_CONTEXT, Replay
from workbench.builder.workspace.reports import ChangeReporter, order_doubt
from workbench.builder.workspace.staleness import StalenessAnalysis
from workbench.errors import WorkbenchError
from workbench.ir import Expr, StructInfo, Var

_serials = itertools.count()


class History:
    """Owns the log of one workspace, and keeps the replayed draft up to date with it."""

    def __init__(self, workspace: object) -> None:
        self._log: list[LogBlock] = []
        self._appending: InsertionPoint | None = None
        """While blocks are appended, this has the log, and `_log` is from before them."""
        self._observed = 0
        """How many observations the running cell had made when its last block began."""
        self.replay = Replay()
        self.recording: Recording | None = None
        self.reporter = ChangeReporter()
        self._forwards_module = False
        """Whether the running cell, on its last run, fed what it read of the module to a later cell."""
        self._identity, self._serial = id(workspace), next(_serials)
        self._outcome = ReplayOutcome(self.log, None)
        self._is_complete = self._is_catching_up = False
        self._undoable: list[list[LogBlock]] = []
        self._at_cell_start = self.log, self._undoable
        self._changed_in: CellRun | None = None
        """The run of a notebook cell that the last entry of `_undoable` precedes."""
        self._script_observations = ScriptObservations()
        self._frozen: DependencyGraph | None = None
        """The notebook's dependency graph at the time when a new workspace replaced this one."""
        self.notebook = notebook = Notebook.current()
        self._maker = notebook.run if notebook else None
        if notebook:
            notebook.watch(workspace)
            others = [each for each in notebook.listeners if isinstance(each, History)]
            notebook.start_again_below({cell_id for each in others for cell_id in each._cells_in_use()})
            notebook.listeners.add(self)

    @property
    def log(self) -> list[LogBlock]:
        """Never changed in place, so its identity stands for a version of the workspace."""
        self._stop_appending()
        return self._log

    def _stop_appending(self) -> None:
        if point := self._appending:
            # However many blocks a notebook cell has, one undo takes back all of them.
            steps = 0 if point.last.cell.run else limits.UNDO_STEPS.most
            *earlier, log = self._log, *point.versions(steps + 1)
            undoable = [*self._undoable, *earlier][-steps:] if steps else self._undoable
            self._log, self._undoable, self._appending = log, undoable, None

    def _cells_in_use(self) -> list[str]:
        """The ids of the cells that feed this workspace. It is frozen if its maker has been rerun."""
        assert self.notebook is not None
        maker = self._maker
        if maker and maker.cell_id and not self._frozen:
            dependencies = self.notebook.dependencies()
            self._frozen = None if dependencies.of(maker) else dependencies
        staleness = None if self._frozen else self._staleness()
        return [each.cell.cell_id for each in staleness.sources] if staleness else []

    @property
    def run(self) -> CellRun | None:
        """The run of the current notebook cell, if that cell has an id."""
        return self.notebook.run if self.notebook and self.notebook.cell_id else None

    # The draft

    def _dependencies(self, *, afresh: bool = False) -> DependencyGraph | None:
        if self._frozen or not self.notebook:
            return self._frozen
        dependencies = self.notebook.dependencies(afresh=afresh)
        return dependencies if dependencies.nodes else None

    def _staleness(self, log: list[LogBlock] | None = None) -> StalenessAnalysis | None:
        dependencies = self._dependencies()
        if self.notebook is None or dependencies is None:
            return None
        log = self.log if log is None else log
        return StalenessAnalysis(self.notebook, dependencies, log, self._identity, self._serial)

    def catch_up(self, *, afresh: bool = False) -> ReplayOutcome:
        """Bring the draft to the end of the log, unless a block is open or being replayed."""
        if self.recording or self.replay.replaying or self._is_catching_up:
            return self._outcome
        self._stop_appending()
        dependencies, outcome = self._dependencies(afresh=afresh), self._outcome
        analysed = outcome.staleness.dependencies if outcome.staleness else None
        if self._is_complete and outcome.log is self.log and analysed is dependencies:
            outcome.replay(self.replay)
            return outcome
        try:
            self._is_catching_up, self._is_complete = True, False
            self._outcome = ReplayOutcome(self.log, self._staleness())
            self._outcome.check(self.replay)
            self._is_complete = True
        finally:
            self._is_catching_up = False
        return self._outcome

    # Resolving handles, and recording what Python reads

    def resolve(self, value: Value) -> Var:
        recording = self.recording
        is_own = recording and recording.is_performing and value.cell is recording.block.cell
        if is_own and (var := self.replay.vars.get(value)) is not None:  # as for nearly every operand
            return var
        other = performing()
        if other is not recording and isinstance(other, Recording):
            age = "an earlier" if other.history._serial > self._serial else "a later"
            raise WorkbenchError(
                f"`{value.hint or 'a value'}` is from {age} workspace, so it belongs to another function. "
                f"Run {value.cell} and the cells between again, to define it in this one."
            )
        if self.replay.replaying:
            return self.replay.resolve(value, self.replay.replaying)
        if recording:
            return recording.resolve(value)
        point = self._insertion_point()
        if not (point and point.shows_final_types and value in self.replay.vars):
            self.catch_up()
        return self.replay.resolve(value, None)

    def check(self, value: Value, computation: Expr) -> None:
        if self.recording or self.replay.replaying or isinstance(performing(), Recording):
            return
        try:
            var = self.resolve(value)
            for builder in self.replay.draft.module.builders():
                if var in builder.visible:
                    with self.replay.tentatively():
                        self.replay.draft.module.touch(builder.header.name or "")
                        _ = builder.normalize(computation).struct_info
        except WorkbenchError as error:
            raise error.at(location_of(user_frame())).with_traceback(None) from error.__cause__

    def read(self, value: Value, aspect: Callable[[StructInfo], Any]) -> Any:
        caller = user_frame()
        var = self.recording.resolve_for_user(value) if self.recording else self.resolve(value)
        read = TypeRead(value, aspect, aspect(var.struct_info), location_of(caller))
        if self.recording:
            self.recording.block.reads.append(read)
        if not self.replay.replaying:
            self._note(read)
        return read.seen

    def show_module(self, *, skips_stale_cells: bool = True) -> tuple[ReplayOutcome, int | None]:
        """Rewinds the draft to the module that the running cell should see.

        That is the module of the cells above it if cells below depend on this one, as in a fresh run. The
        same holds if cells below are stale, so that a run down the page gets past this cell. Returns the
        outcome, and the cell's position if the draft stops there.
        """
        outcome = self.catch_up(afresh=True)
        notebook, run, running = self.notebook, self.run, outcome.staleness and outcome.staleness.running
        blocks, end = self.recording.place.earlier if self.recording else outcome.blocks, None
        if notebook and run and running and not self.recording:
            feeds_module = notebook.follows_page and (self._forwards_module or not run.has_built)
            is_stale_below = any(each.position[0] > running.position for each in outcome.stale)
            if feeds_module or (is_stale_below and skips_stale_cells and notebook.knows_order):
                above = {*outcome.blocks_above(run.cell_id)}
                blocks = [each for each in blocks if each in above or each.cell.run is run]
                end = running.position
                outcome.replay(self.replay, blocks)
        self._note_module(blocks)
        return outcome, end

    def _note_module(self, blocks: list[LogBlock]) -> None:
        location = location_of(user_frame())
        observation: Observation
        if run := self.run:
            seen = [block for block in blocks if block.cell.run is not run and block.steps]
            observation = ModuleRead(self, run.cell_id, seen, location)
        else:
            observation = ModuleTypesRead(self, self.replay.types_by_slot(), location)
        if self.recording:
            self.recording.block.observations.append(observation)
        self._note(observation)

    def _note(self, observation: Observation) -> None:
        (self.run.observations if self.run else self._script_observations).append(observation)

    # Blocks

    def open_block(self, function: str | None, key: str | None, caller: FrameType) -> Recording:
        run, self._frozen = self.run, None
        if run and key is not None:
            run.keys.add((self._serial, (function, key)))
        point = self._insertion_point()
        if (
            point
            and point.takes(function, key)
            and (function, key) not in self._script_observations.other_slots
        ):
            cell = point.last.cell if run and key is None else self._new_cell(function, key, caller)
            follows = point.last if point.last.observations else point.last.follows
            block, place = LogBlock(cell, function, follows=follows, is_new=run is not None), point.place
            block.observations = (
                run.observations[self._observed :] if run else self._script_observations.take_new()
            )
        else:
            block, place = self._place(function, key, caller)
            place.reach(self.replay)
        self._observed = len(run.observations) if run else 0
        self.recording = Recording(self, self.replay, block, place, caller)
        if run:
            run.has_built = True
        return self.recording

    def _insertion_point(self) -> InsertionPoint | None:
        """Where blocks are being appended, if neither the page nor the draft has changed since the last."""
        dependencies = self._dependencies() if self._appending else None  # which may take in a new page
        point = self._appending
        is_current = point and point.dependencies is dependencies and point.last.cell.run is self.run
        return point if point and is_current and self.replay.is_after(point.last) else None

    def _place(
        self, function: str | None, key: str | None, caller: FrameType
    ) -> tuple[LogBlock, LogPosition]:
        """A new block, and its place in the log."""
        run = self.run
        # Between the blocks of one cell nothing above it changes, and nothing below it needs replaying.
        is_same_run = run is not None and self._changed_in is run
        outcome = self._outcome if is_same_run else self.catch_up()
        cell = self._cell_for(function, key, caller)

        def is_replaced(other: Cell) -> bool:
            return other is not cell and (other.slot == cell.slot or self._is_earlier_run(other))

        log = self.log if is_same_run else outcome.blocks
        position = next((index for index, block in enumerate(log) if is_replaced(block.cell)), None)
        if position is None:
            own = (index + 1 for index, block in enumerate(log) if run and block.cell.run is run)
            position = max(own, default=len(log))
        block = LogBlock(cell, function)
        log = [*log[:position], block, *(each for each in log[position:] if not is_replaced(each.cell))]
        staleness = self._staleness(log)
        ordered = ReplayOutcome(log, staleness)
        left_out = {each: context for each, context in outcome.contexts.items() if context.stale_reason}
        log, contexts = ordered.blocks, ordered.contexts | left_out
        position = log.index(block)
        earlier = log[:position]
        block.observations += run.observations if run else self._script_observations.of_blocks(earlier)
        is_on_page = staleness is not None and staleness.is_on_page(block) and not cell.is_rerun
        context = contexts.get(block, NO_CONTEXT)
        return block, LogPosition(earlier, log[position + 1 :], contexts, context, is_on_page)

    def _cell_for(self, function: str | None, key: str | None, caller: FrameType) -> Cell:
        cell = self._new_cell(function, key, caller)
        same_slot = (block.cell for block in self.log if block.cell.slot == cell.slot)
        previous = next((each for each in same_slot if not self._is_earlier_run(each)), None)
        if previous and key is not None:
            cell.rank = previous.rank
        return previous if previous and key is None and not previous.is_removed else cell

    def _new_cell(self, function: str | None, key: str | None, caller: FrameType) -> Cell:
        run, serial = self.run, next(_serials)
        cell_id = run.cell_id if run else None
        slot = (function, key) if key is not None else cell_id or object()
        return Cell(slot, key, run, serial, serial, caller.f_code.co_qualname, location_of(caller, cell_id))

    def close_block(self, succeeded: bool) -> None:
        recording, self.recording = self.recording, None
        assert recording is not None
        if not succeeded:
            recording.abandon()
            return
        recording.commit()
        block, place, point = recording.block, recording.place, self._appending
        if point and point.place is place and point.append(block):
            if not self._is_in_a_cell:
                self.reporter.announce_change()
            return
        block.is_new = True
        while shared := block.follows:  # it may have changed what those blocks saw, which must not count
            block.observations[:0], block.follows = shared.observations, shared.follows
        self._change_to([*place.earlier, block, *place.later])
        log = self._log
        self._report_unless_in_a_cell()
        # A block that brings back what a script has read gives the next block more to depend on.
        awaited = self._script_observations.other_slots
        if block.cell.slot not in awaited and (self.run or not self.catch_up().stale) and self._log is log:
            self._appending = InsertionPoint.after(block, place, self._dependencies(), self.replay)

    def remove(self, matches: Callable[[Cell], bool]) -> bool:
        has_removed = self._remove_cells(matches)
        self._report_unless_in_a_cell()
        return has_removed

    def _remove_cells(self, matches: Callable[[Cell], bool]) -> bool:
        cells = {block.cell for block in self.log if not block.cell.is_removed and matches(block.cell)}
        emptied = {
            cell: LogBlock(replace(cell, names={}, params={}, unnamed_result=None, is_removed=True), None)
            for cell in cells
        }
        if cells:
            self._change_to(list(dict.fromkeys(emptied.get(block.cell, block) for block in self.log)))
        return bool(cells)

    def undo(self) -> None:
        self._stop_appending()
        if not self._undoable:
            raise WorkbenchError("there is nothing to undo")
        self._log, self._undoable, self._changed_in = self._undoable[-1], self._undoable[:-1], None
        for block in self.log:
            if self.notebook and block.cell.run and not block.cell.is_removed and not self._frozen:
                self.notebook.reinstate(block.cell.run)
        if not self._is_in_a_cell:
            self.reporter.announce(self.catch_up())

    def _change_to(self, log: list[LogBlock]) -> None:
        self._stop_appending()
        # However many blocks a notebook cell has, one undo takes back all of them.
        if self._changed_in is None or self._changed_in is not self.run:
            self._undoable = [*self._undoable[1 - limits.UNDO_STEPS.most :], self.log]
        self._log, self._changed_in = log, self.run

    def _is_earlier_run(self, cell: Cell) -> bool:
        run = self.run
        return run is not None and cell.cell_id == run.cell_id and cell.run is not run

    @property
    def _is_in_a_cell(self) -> bool:
        return bool(self.notebook and self.notebook.run)

    def _report_unless_in_a_cell(self) -> None:
        if not self._is_in_a_cell:
            self.reporter.announce(self.catch_up())
            self.reporter.warn_of_stale_cells(self.catch_up())

    # Notebook events

    def page_changed(self) -> None:
        notebook = self.notebook
        if notebook and not self._frozen and not self.recording:
            self._changed_in = None
            self._remove_cells(lambda cell: cell.cell_id is not None and not notebook.has(cell.cell_id))
            self.reporter.announce(self.catch_up())

    def cell_starting(self, run: CellRun) -> None:
        staleness = self._outcome.staleness
        self._forwards_module = staleness is not None and run.cell_id in staleness.module_readers
        self._changed_in, self._at_cell_start = None, (self.log, self._undoable)

    def cell_ended(self, run: CellRun, succeeded: bool) -> None:
        assert self.notebook is not None
        if self._frozen:
            return
        if succeeded:
            self._record_python_names(run, self.notebook)
            is_new = not any(block.cell.cell_id == run.cell_id for block in self._at_cell_start[0])
            if is_new and not self.notebook.knows_order and (doubt := order_doubt(run, self.log)):
                run.warn_of_guess(doubt)
            self._remove_cells(self._is_earlier_run)  # a cell that was edited may have no block any more
        else:
            self._appending, (self._log, self._undoable) = None, self._at_cell_start
            if self.recording:
                self.recording = None
                forget_frames()
        self.reporter.announce(self.catch_up())
        if self.notebook.is_held(self._identity):
            self.reporter.warn_of_stale_cells(self.catch_up())

    def _record_python_names(self, run: CellRun, notebook: Notebook) -> None:
        cells = {block.cell for block in self.log} - {block.cell for block in self._at_cell_start[0]}
        names = {*run.code.reads, *run.code.may_set, *run.outputs}
        for path, value in values_held(notebook.namespace, names).items() if cells else ():
            if value.cell in cells:
                value.cell.names[path] = value
        self.replay.forget_names()
