"""The views that show script: of a module as it is, and of a workspace as it changes."""

from workbench_widgets.module_view.module import ModuleView
from workbench_widgets.module_view.workspace import WorkspaceView

__all__ = ["ModuleView", "WorkspaceView"]
