"""The workspace: frames that span notebook cells.

It keeps a log of what each cell did. Running a cell again replaces its part of the log, and the later
parts are performed again on the new values.
"""

from contextlib import AbstractContextManager
from typing import Any

from workbench.analysis import reachable
from workbench.builder.frames import Frame, Frames
from workbench.builder.site import location_of, user_frame
from workbench.builder.workspace.cells import StaleCell, WorkspaceCell, cells_of, stale_cell
from workbench.builder.workspace.history import History, Observer, StaleWarning
from workbench.builder.workspace.log import Block, Value
from workbench.errors import WorkbenchError
from workbench.ir import Expr, Function, GlobalVar, IRModule
from workbench.ir.node import Displayable

__all__ = ["StaleCell", "StaleWarning", "Workspace", "WorkspaceCell"]


class Workspace(Displayable):
    """A module that is built cell by cell.

    ws = Workspace()
    with ws.function("main"):
        x = R.arg("x", R.Tensor(("n", 8), "float32"))
    with ws.function("main"):       # in any later cell
        R.func_ret_value(R.nn.relu(x))
    """

    def __init__(self) -> None:
        self._history = History()
        self._built: tuple[list[Block], IRModule] | None = None
        self._entered: list[AbstractContextManager[None]] = []

    def function(
        self, name: str, *, key: str | None = None, pure: bool | None = None, private: bool | None = None
    ) -> AbstractContextManager[None]:
        """A block that starts the function `name` or carries it on.

        It replaces the earlier block of this function with the same `key`, as a cell that is run again
        replaces itself.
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
        """`with ws:`, with a key: a block for attributes, global infos and whole functions."""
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
        """The module as it stands. A function that has no result yet can be shown, but not run."""
        history = self._history
        if history.recording:
            return history.replay.draft.module.finish()
        if self._built is None or self._built[0] is not history.log:
            history.catch_up()
            self._built = history.log, history.replay.draft.module.finish()
        return self._built[1]

    def upto(self, *values: Expr) -> IRModule:
        """The module in which the function of `values` ends with them and returns them."""
        self._history.catch_up()
        if not values or not all(isinstance(value, Value) for value in values):
            raise WorkbenchError("ws.upto takes one or more values that the workspace's blocks have bound")
        results = [value.current() for value in values if isinstance(value, Value)]
        module = self._history.replay.draft.module
        for builder in module.builders():
            if builder.header.name and all(var in builder.visible for var in results):
                return _with_cut(module.finish(), builder.header.name, builder.cut_at(results))
        raise WorkbenchError("these values are not all at the top level of one function of this workspace")

    def global_var(self, name: str) -> GlobalVar:
        """A function of the module, to call from another: `ws.global_var("helper")(x)`."""
        self._history.catch_up()
        if self._history.recording:
            self._history.recording.require_function(name)
        return self._history.replay.draft.module.global_var(name)

    @property
    def stale(self) -> list[StaleCell]:
        return [stale_cell(done.block.cell, done.problem) for done in self._history.stale() if done.problem]

    @property
    def cells(self) -> list[WorkspaceCell]:
        """What each cell has put in the module, in the order of their first runs."""
        history = self._history
        history.catch_up()
        return cells_of(history.replay, history.recording.before if history.recording else None)

    def observe(self, observer: Observer) -> None:
        """Call `observer.workspace_changed()` after each cell, removal or undo that changes the workspace.

        The observer is held weakly. However many blocks a notebook cell has, it hears once, at the end.
        """
        self._history.observers.add(observer)

    def unobserve(self, observer: Observer) -> None:
        self._history.observers.discard(observer)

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
        return "\n".join([repr(self.module), *map(str, self.stale)])


def _with_cut(module: IRModule, name: str, cut: Function) -> IRModule:
    """The other functions stay, except those that call this one and so expect its real result."""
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
