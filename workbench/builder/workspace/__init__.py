"""The workspace: a module that is built across notebook cells. It logs what each cell did, and replays the
log.

log, recording, replay     A log of blocks: its entries, how a block is recorded, and how the log is replayed.
history                    The current log, undo, and where in the log a new block goes.
appending                  The short cut for a block that goes right after the last one.
notebook/                  The cells of the page, and the dataflow between them through Python variables.
staleness, observations    Which cells are stale: their inputs, or something that their Python read, changed.
ordering, outcome          The order of the replay, and its result.
cells, reports             What views and users are told.
"""

import sys
from contextlib import AbstractContextManager
from typing import Any

from workbench.analysis import reachable
from workbench.builder.frames import Frame, Frames
from workbench.builder.site import location_of, user_frame
from workbench.builder.workspace.cells import Overview, StaleCell, WorkspaceCell, cells_of
from workbench.builder.workspace.history import History
from workbench.builder.workspace.log import Value
from workbench.builder.workspace.notebook import OrderWarning
from workbench.builder.workspace.outcome import ReplayOutcome, refusing
from workbench.builder.workspace.reports import Observer, StaleWarning
from workbench.errors import WorkbenchError, is_user_frame
from workbench.ir import Expr, Function, GlobalVar, IRModule, StructInfo
from workbench.ir.node import Displayable

__all__ = ["OrderWarning", "Overview", "StaleCell", "StaleWarning", "Workspace", "WorkspaceCell"]


class Workspace(Displayable):
    """A module that is built cell by cell.

        ws = Workspace()
        with ws.function("main"):
            x = R.arg("x", R.Tensor(("n", 8), "float32"))
        with ws.function("main"):       # in any later cell
            R.func_ret_value(R.nn.relu(x))

    A cell that runs again replaces what it built. `ws.module` is the result.
    """

    def __init__(self) -> None:
        self._history = History(self)
        self._built: tuple[object, IRModule] | None = None
        self._entered: list[AbstractContextManager[None]] = []

    def function(
        self, name: str, *, key: str | None = None, pure: bool | None = None, private: bool | None = None
    ) -> AbstractContextManager[None]:
        """A `with` block that starts the function `name`, or continues it.

        A block with a `key` replaces the function's earlier block with that key, as a rerun cell replaces
        itself.
        """
        if not isinstance(name, str) or not name:
            raise WorkbenchError(f"a function's name is a string, not {name!r}", location_of(user_frame()))
        changes = {
            field: value for field, value in (("is_pure", pure), ("is_private", private)) if value is not None
        }
        frame = Frame(
            lambda draft: draft.resume_function(name, changes), lambda draft: draft.suspend_function()
        )
        return _BlockFrame(self._history, name, key, frame)

    def cell(self, key: str | None = None) -> AbstractContextManager[None]:
        """As `with ws:`, but with a key: a block for attributes, global infos and complete functions."""
        return _BlockFrame(self._history, None, key, None)

    def __enter__(self) -> "Workspace":
        block = self.cell()
        block.__enter__()
        self._entered.append(block)
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(*error)

    @property
    def module(self) -> IRModule:
        """The current module. While a cell is stale or a result is missing, it can be shown but not run."""
        outcome, end = self._history.show_module()
        if self._history.recording:
            return self._history.replay.draft.module.finish()
        is_sound = end is not None and all(each.position[0] > end for each in outcome.stale)
        return self._finished(outcome, only_unfinished=is_sound)

    def _finished(self, outcome: ReplayOutcome, *, only_unfinished: bool = False) -> IRModule:
        replay = self._history.replay
        state = list(replay.applied), [each.cell for each in outcome.stale], only_unfinished
        if self._built is None or self._built[0] != state:
            module = replay.draft.module.finish()
            self._built = state, refusing(module, outcome.stale, only_unfinished=only_unfinished)
        return self._built[1]

    def upto(self, *values: Expr) -> IRModule:
        """The module in which the function of `values` ends with them and returns them."""
        history = self._history
        handles = [value for value in values if isinstance(value, Value)]
        if not values or len(handles) < len(values):
            raise WorkbenchError("ws.upto takes one or more values that the workspace's blocks have bound")
        history.catch_up(afresh=True)
        results = [value.current() for value in handles]
        outcome, end = history.show_module(skips_stale_cells=False)
        if end is not None:  # the draft has been rewound
            results = [history.replay.resolve(value, None) for value in handles]
        stale = outcome.stale_before({value.cell.slot for value in handles})
        module = history.replay.draft.module
        for builder in module.builders():
            if builder.header.name and all(var in builder.visible for var in results):
                return refusing(
                    _with_cut(module.finish(), builder.header.name, builder.cut_at(results)), stale
                )
        raise WorkbenchError("these values are not all at the top level of one function of this workspace")

    def global_var(self, name: str) -> GlobalVar:
        """A function of the module, to call from another: `ws.global_var("helper")(x)`."""
        self._history.catch_up()
        if self._history.recording:
            self._history.recording.require_function(name)
        return _Callee(self._history, self._history.replay.draft.module.global_var(name))

    @property
    def stale(self) -> list[StaleCell]:
        """The cells that have to be run before the module can be, in the order of the page."""
        return [each.cell for each in self._history.catch_up(afresh=True).stale]

    @property
    def cells(self) -> list[WorkspaceCell]:
        """What each cell has put in the module, in the order of the page."""
        history = self._history
        history.show_module(skips_stale_cells=False)
        return cells_of(history.replay, history.recording.before if history.recording else None)

    def overview(self) -> Overview:
        """The module, its cells and the stale ones. Unlike `ws.module`, reading it makes no cell stale."""
        history = self._history
        outcome, recording = history.catch_up(afresh=True), history.recording
        staleness = outcome.staleness if history.notebook and history.notebook.knows_order else None
        return Overview(
            history.replay.draft.module.finish() if recording else self._finished(outcome),
            [each.cell for each in outcome.stale],
            cells_of(history.replay, recording.before if recording else None),
            staleness.with_readers(each.cell_id for each in outcome.stale) if staleness else [],
        )

    def observe(self, observer: Observer) -> None:
        """Call `observer.workspace_changed()` after each cell, removal or undo that changes the workspace.

        The observer is held weakly. However many blocks a notebook cell has, it hears once, at the end.
        """
        self._history.reporter.observers.add(observer)

    def unobserve(self, observer: Observer) -> None:
        self._history.reporter.observers.discard(observer)

    def remove(self, key: str) -> None:
        """Remove the blocks with this key or cell id, as deleting a cell in JupyterLab does."""
        self._require_no_open_block("remove")
        if not self._history.remove(lambda cell: key is not None and key in (cell.key, cell.cell_id)):
            raise WorkbenchError(f"no block has the key {key!r}")

    def undo(self) -> None:
        """Take back the last run or removal of a cell."""
        self._require_no_open_block("undo")
        self._history.undo()

    def _require_no_open_block(self, method: str) -> None:
        if self._history.recording:
            raise WorkbenchError(f"ws.{method}() cannot be called inside one of the workspace's own blocks")

    def __repr__(self) -> str:
        overview = self.overview()
        return "\n".join([repr(overview.module), *map(str, overview.stale)])


class _Callee(GlobalVar):
    """A function of a workspace. A cell that reads its struct info depends on the module."""

    __slots__ = ("_history", "_plain")
    _history: History
    _plain: GlobalVar

    def __init__(self, history: History, plain: GlobalVar) -> None:
        for field, value in ("name", plain.name), ("_history", history), ("_plain", plain):
            object.__setattr__(self, field, value)

    @property
    def struct_info(self) -> StructInfo:
        if not is_user_frame(sys._getframe(1)):
            return self._plain.struct_info
        self._history.show_module(skips_stale_cells=False)
        return self._history.replay.draft.module.global_var(self.name).struct_info


def _with_cut(module: IRModule, name: str, cut: Function) -> IRModule:
    """`module` with `name` replaced by `cut`, less the callers of `name`, which expect its real result."""
    kept = {other: module[other] for other in module if name not in reachable(module, [other])}
    cut_module = IRModule({**module.functions, name: cut})
    needed = {other: cut_module[other] for other in reachable(cut_module, [name])}
    return IRModule({**kept, **needed}, module.attrs, module.global_infos)


class _BlockFrame(AbstractContextManager[None]):
    def __init__(self, history: History, function: str | None, key: str | None, frame: Frame | None) -> None:
        self._history, self._function, self._key, self._frame = history, function, key, frame
        self._recording: Frames | None = None

    def __enter__(self) -> None:
        # A block inside another is part of the outer one.
        if self._history.recording is None:
            self._recording = self._history.open_block(self._function, self._key, user_frame())
            self._recording.activate()
        try:
            if self._frame:
                self._frame.__enter__()
        except BaseException:
            self._close(succeeded=False)
            raise

    def __exit__(self, *error: Any) -> None:
        succeeded = False
        try:
            if self._frame:
                self._frame.__exit__(*error)
            succeeded = error[0] is None
        finally:
            self._close(succeeded)

    def _close(self, succeeded: bool) -> None:
        recording, self._recording = self._recording, None
        if recording:
            recording.deactivate()
            self._history.close_block(succeeded)
