"""A workspace's log through time: which block a new one replaces, undo, and the ends of notebook cells."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

from workbench import limits
from workbench.builder.frames import forget_frames
from workbench.builder.site import location_of, user_frame
from workbench.builder.workspace.log import Block, Cell, Read, Reading, Value
from workbench.builder.workspace.namespace import values_held
from workbench.builder.workspace.notebook import Dependencies, Notebook, Run
from workbench.builder.workspace.outcome import Outcome, arranged, complete, first_outcome
from workbench.builder.workspace.readings import BlocksRead, ScriptReadings, TypesRead
from workbench.builder.workspace.recording import Recording, performer
from workbench.builder.workspace.replay import Replay
from workbench.builder.workspace.reports import Reporter, doubt_of_place
from workbench.builder.workspace.staleness import Review
from workbench.errors import WorkbenchError
from workbench.ir import Expr, StructInfo, Var

_serials = itertools.count()


class History:
    def __init__(self, workspace: object) -> None:
        self.log: list[Block] = []
        """Never changed in place, so its identity stands for a version of the workspace."""
        self.replay = Replay()
        self.recording: Recording | None = None
        self.reporter = Reporter()
        self._passes_on_module = False
        """Whether the module is built from what the cell in progress took from it on its last run."""
        self._identity, self._serial = id(workspace), next(_serials)
        self._outcome = first_outcome(self.log, None)
        self._is_complete = self._is_catching_up = False
        self._undoable: list[list[Block]] = []
        self._at_cell_start = self.log, self._undoable
        self._changed_in: Run | None = None
        """The run of a notebook cell that the last entry of `_undoable` precedes."""
        self._script_readings = ScriptReadings()
        self._frozen: Dependencies | None = None
        """The notebook as it was when a new workspace took the place of this one."""
        self.notebook = notebook = Notebook.current()
        self._maker = notebook.run if notebook else None
        if notebook:
            notebook.watch(workspace)
            others = [each for each in notebook.listeners if isinstance(each, History)]
            notebook.start_again_below({cell_id for each in others for cell_id in each._cells_in_use()})
            notebook.listeners.add(self)

    def _cells_in_use(self) -> list[str]:
        """As another workspace is made. If the cell that made this one has been superseded, so is this."""
        assert self.notebook is not None
        maker = self._maker
        if maker and maker.cell_id and not self._frozen:
            dependencies = self.notebook.dependencies()
            self._frozen = None if dependencies.of(maker) else dependencies
        review = None if self._frozen else self._review()
        return [each.cell.cell_id for each in review.sources] if review else []

    @property
    def run(self) -> Run | None:
        """That of the cell in progress, if the cell has an id."""
        return self.notebook.run if self.notebook and self.notebook.cell_id else None

    # The draft

    def _dependencies(self, *, afresh: bool = False) -> Dependencies | None:
        if self._frozen or not self.notebook:
            return self._frozen
        dependencies = self.notebook.dependencies(afresh=afresh)
        return dependencies if dependencies.standings else None

    def _review(self, log: list[Block] | None = None) -> Review | None:
        dependencies = self._dependencies()
        if self.notebook is None or dependencies is None:
            return None
        return Review(
            self.notebook, dependencies, self.log if log is None else log, self._identity, self._serial
        )

    def catch_up(self, *, afresh: bool = False) -> Outcome:
        """Bring the draft to the end of the log, unless a block is open or being replayed."""
        if self.recording or self.replay.replaying or self._is_catching_up:
            return self._outcome
        dependencies, outcome = self._dependencies(afresh=afresh), self._outcome
        reviewed = outcome.review.dependencies if outcome.review else None
        if self._is_complete and outcome.log is self.log and reviewed is dependencies:
            outcome.replay(self.replay)
            return outcome
        try:
            self._is_catching_up, self._is_complete = True, False
            self._outcome = first_outcome(self.log, self._review())
            complete(self._outcome, self.replay)
            self._is_complete = True
        finally:
            self._is_catching_up = False
        return self._outcome

    # What values ask

    def resolve(self, value: Value) -> Var:
        if (other := performer.get()) and other is not self:
            age = "an earlier" if isinstance(other, History) and other._serial > self._serial else "a later"
            raise WorkbenchError(
                f"`{value.hint or 'a value'}` is from {age} workspace, so it belongs to another function. "
                f"Run {value.cell} and the cells between again, to define it in this one."
            )
        if self.replay.replaying:
            return self.replay.resolve(value, self.replay.replaying)
        if self.recording:
            return self.recording.resolve(value)
        self.catch_up()
        return self.replay.resolve(value, None)

    def check(self, value: Value, computation: Expr) -> None:
        if self.recording or self.replay.replaying or performer.get():
            return
        try:
            var = self.resolve(value)
            for builder in self.replay.draft.module.builders():
                if var in builder.visible:
                    self.replay.try_out(partial(lambda of: of.normalize(computation).struct_info, builder))
        except WorkbenchError as error:
            raise error.at(location_of(user_frame())).with_traceback(None) from error.__cause__

    def read(self, value: Value, aspect: Callable[[StructInfo], Any]) -> Any:
        caller = user_frame()
        var = self.recording.resolve_for_reading(value) if self.recording else self.resolve(value)
        read = Read(value, aspect, aspect(var.struct_info), location_of(caller))
        if self.recording:
            self.recording.block.reads.append(read)
        if not self.replay.replaying:
            self._note(read)
        return read.seen

    def show_module(self, *, skips_stale_cells: bool = True) -> tuple[Outcome, int | None]:
        """Make the draft the module that Python is to have. Returns also the position it stops at, if any.

        A cell has the module as a fresh run would have it there if cells below build on what it takes. So it
        does if they are stale: a run down the page must not stop at a cell that uses the module on the way.
        """
        outcome = self.catch_up(afresh=True)
        notebook, run, running = self.notebook, self.run, outcome.review and outcome.review.running
        blocks, end = self.recording.earlier if self.recording else outcome.blocks, None
        if notebook and run and running and not self.recording:
            feeds_module = notebook.follows_page and (self._passes_on_module or not run.has_built)
            is_stale_below = any(each.position[0] > running.position for each in outcome.stale)
            if feeds_module or (is_stale_below and skips_stale_cells and notebook.knows_order):
                above = {*outcome.blocks_above(run.cell_id)}
                blocks, end = (
                    [each for each in blocks if each in above or each.cell.run is run],
                    running.position,
                )
                outcome.replay(self.replay, blocks)
        self._note_module(blocks)
        return outcome, end

    def _note_module(self, blocks: list[Block]) -> None:
        location = location_of(user_frame())
        reading: Reading
        if run := self.run:
            seen = [block for block in blocks if block.cell.run is not run and block.steps]
            reading = BlocksRead(seen, partial(_built_above, self, run.cell_id), location)
        else:
            reading = TypesRead(self._types(), self._current_types, location)
        if self.recording:
            self.recording.block.readings.append(reading)
        self._note(reading)

    def _types(self) -> dict[Hashable, object]:
        return {done.block.cell.slot: done.types for done in self.replay.applied if done.block.steps}

    def _current_types(self) -> dict[Hashable, object]:
        self.catch_up()
        return self._types()

    def _note(self, reading: Reading) -> None:
        (self.run.readings if self.run else self._script_readings).append(reading)

    # Blocks

    def open_block(self, function: str | None, key: str | None, caller: FrameType) -> Recording:
        run, self._frozen = self.run, None
        if run and key is not None:
            run.keys.add((self._serial, (function, key)))
        # Between the blocks of one cell nothing above it changes, and nothing below it needs replaying.
        is_carrying_on = run is not None and self._changed_in is run
        outcome = self._outcome if is_carrying_on else self.catch_up()
        cell = self._cell_for(function, key, caller)

        def is_replaced(other: Cell) -> bool:
            return other is not cell and (other.slot == cell.slot or self._is_earlier_run(other))

        log = self.log if is_carrying_on else outcome.blocks
        position = next((index for index, block in enumerate(log) if is_replaced(block.cell)), None)
        if position is None:
            own = (index + 1 for index, block in enumerate(log) if run and block.cell.run is run)
            position = max(own, default=len(log))
        block = Block(cell, function)
        log = [*log[:position], block, *(each for each in log[position:] if not is_replaced(each.cell))]
        review = self._review(log)
        log, terms = arranged(log, review)
        terms |= {each: known for each, known in outcome.terms.items() if known.objection}
        position = log.index(block)
        earlier = log[:position]
        block.readings += run.readings if run else self._script_readings.of_blocks(earlier)
        is_on_page = review is not None and review.is_on_page(block) and not cell.is_rerun
        self.recording = Recording(
            self, self.replay, block, earlier, log[position + 1 :], caller, terms, is_on_page=is_on_page
        )
        if run:
            run.has_built = True
        return self.recording

    def _cell_for(self, function: str | None, key: str | None, caller: FrameType) -> Cell:
        run = self.run
        cell_id = run.cell_id if run else None
        slot = (function, key) if key is not None else cell_id or object()
        rivals = [block.cell for block in self.log if block.cell.slot == slot]
        rival = next((cell for cell in rivals if not self._is_earlier_run(cell)), None)
        if rival and key is None and not rival.is_removed:
            return rival
        serial = next(_serials)
        rank = rival.rank if rival and key is not None else serial
        return Cell(slot, key, run, serial, rank, caller.f_code.co_qualname, location_of(caller, cell_id))

    def close_block(self, succeeded: bool) -> None:
        recording, self.recording = self.recording, None
        assert recording is not None
        if not succeeded:
            recording.abandon()
            return
        self._change_to(recording.commit())
        self._report_unless_in_a_cell()

    def remove(self, doomed: Callable[[Cell], bool]) -> bool:
        has_removed = self._vacate(doomed)
        self._report_unless_in_a_cell()
        return has_removed

    def _vacate(self, doomed: Callable[[Cell], bool]) -> bool:
        cells = {block.cell for block in self.log if not block.cell.is_removed and doomed(block.cell)}
        vacated = {
            cell: Block(replace(cell, names={}, params={}, unnamed_result=None, is_removed=True), None)
            for cell in cells
        }
        if cells:
            self._change_to(list(dict.fromkeys(vacated.get(block.cell, block) for block in self.log)))
        return bool(cells)

    def undo(self) -> None:
        if not self._undoable:
            raise WorkbenchError("there is nothing to undo")
        self.log, self._undoable, self._changed_in = self._undoable[-1], self._undoable[:-1], None
        for block in self.log:
            if self.notebook and block.cell.run and not block.cell.is_removed and not self._frozen:
                self.notebook.reinstate(block.cell.run)
        if not (self.notebook and self.notebook.run):
            self.reporter.announce(self.catch_up())

    def _change_to(self, log: list[Block]) -> None:
        # However many blocks a notebook cell has, one undo takes back all of them.
        if self._changed_in is None or self._changed_in is not self.run:
            self._undoable = [*self._undoable[1 - limits.UNDO_STEPS.most :], self.log]
        self.log, self._changed_in = log, self.run

    def _is_earlier_run(self, cell: Cell) -> bool:
        run = self.run
        return run is not None and cell.cell_id == run.cell_id and cell.run is not run

    def _report_unless_in_a_cell(self) -> None:
        if not (self.notebook and self.notebook.run):
            self.reporter.announce(self.catch_up())
            self.reporter.warn_of_stale_cells(self.catch_up())

    # Notebook events

    def page_changed(self) -> None:
        notebook = self.notebook
        if notebook and not self._frozen and not self.recording:
            self._changed_in = None
            self._vacate(lambda cell: cell.cell_id is not None and not notebook.has(cell.cell_id))
            self.reporter.announce(self.catch_up())

    def cell_starting(self, run: Run) -> None:
        review = self._outcome.review
        self._passes_on_module = review is not None and run.cell_id in review.module_readers
        self._changed_in, self._at_cell_start = None, (self.log, self._undoable)

    def cell_ended(self, run: Run, succeeded: bool) -> None:
        assert self.notebook is not None
        if self._frozen:
            return
        if succeeded:
            self._note_what_python_holds(run, self.notebook)
            is_new = not any(block.cell.cell_id == run.cell_id for block in self._at_cell_start[0])
            if is_new and not self.notebook.knows_order and (doubt := doubt_of_place(run, self.log)):
                self.notebook.warn_of_order(doubt)
            self._vacate(self._is_earlier_run)  # a cell that was edited may have no block any more
        else:
            self.log, self._undoable = self._at_cell_start
            if self.recording:
                self.recording = None
                forget_frames()
                performer.set(None)
        self.reporter.announce(self.catch_up())
        if self.notebook.is_held(self._identity):
            self.reporter.warn_of_stale_cells(self.catch_up())

    def _note_what_python_holds(self, run: Run, notebook: Notebook) -> None:
        cells = {block.cell for block in self.log} - {block.cell for block in self._at_cell_start[0]}
        names = {*run.code.reads, *run.code.may_set, *run.left}
        for path, value in values_held(notebook.namespace, names).items() if cells else ():
            if value.cell in cells:
                value.cell.names[path] = value


def _built_above(history: History, cell_id: str | None) -> list[Block]:
    return [block for block in history.catch_up().blocks_above(cell_id) if block.steps]
