"""A workspace's script, which follows it as cells run."""

import weakref
from typing import Any

from workbench.builder import Workspace
from workbench.errors import WorkbenchError
from workbench_widgets.module_view.module import ScriptView
from workbench_widgets.module_view.snapshot import Snapshot
from workbench_widgets.view import plain_text


class WorkspaceView(ScriptView):
    """The script of `workspace`, with the cell that owns each line, and the cells that are stale."""

    _workspace: "weakref.ref[Workspace] | None" = None

    def __init__(self, workspace: Workspace, **traits: Any) -> None:
        if not isinstance(workspace, Workspace):
            raise WorkbenchError(f"a WorkspaceView shows a workspace, not {type(workspace).__name__}")
        super().__init__("workspace", "Workspace", _snapshot_of(workspace), **traits)
        # ipywidgets keeps every open widget, which must not keep a workspace that the user has let go of.
        self._workspace = weakref.ref(workspace)
        workspace.observe(self)

    def workspace_changed(self) -> None:
        # JupyterLab may have questions answered on another thread while a cell is changing the workspace.
        # So the snapshot is taken here. It is printed there, and only if the view is in sight.
        if workspace := self._workspace and self._workspace():
            self._snapshot = _snapshot_of(workspace)
            self._revision += 1

    def close(self) -> None:
        if workspace := self._workspace and self._workspace():
            workspace.unobserve(self)
        super().close()

    def _ipython_display_(self) -> None:
        if self._revision:
            self._plain_text = plain_text(self._snapshot.at_first)
            self._ready_answers = self._answered(self._first_questions())
        super()._ipython_display_()


def _snapshot_of(workspace: Workspace) -> Snapshot:
    return Snapshot(*workspace.overview())
