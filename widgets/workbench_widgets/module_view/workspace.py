"""A workspace's script, which follows it as cells run."""

import weakref
from typing import Any

from workbench.builder import Workspace
from workbench_widgets.module_view.module import ScriptView
from workbench_widgets.module_view.snapshot import ScriptSnapshot
from workbench_widgets.view import plain_text, require_type


class WorkspaceView(ScriptView):
    """The script of `workspace`, with the cell that owns each line, and the cells that are stale."""

    _workspace: "weakref.ref[Workspace] | None" = None

    def __init__(self, workspace: Workspace, **traits: Any) -> None:
        require_type(workspace, Workspace, "a WorkspaceView shows a workspace")
        super().__init__("workspace", "Workspace", ScriptSnapshot(*workspace.overview()), **traits)
        # ipywidgets keeps every open widget, which must not keep a workspace that the user has let go of.
        self._workspace = weakref.ref(workspace)
        workspace.observe(self)

    def workspace_changed(self) -> None:
        # JupyterLab may send requests on another thread while a cell is changing the workspace.
        # So the snapshot is taken here. It is printed when the page or the static form needs it.
        if workspace := self._workspace and self._workspace():
            self._snapshot = ScriptSnapshot(*workspace.overview())
            self._revision += 1

    def close(self) -> None:
        if workspace := self._workspace and self._workspace():
            workspace.unobserve(self)
        super().close()

    def _as_text(self) -> str:
        return plain_text(self._snapshot.initial) if self._revision else super()._as_text()

    def _ipython_display_(self) -> None:
        if self._revision:
            self._ready_answers = self._answered(self._initial_requests())
        super()._ipython_display_()
