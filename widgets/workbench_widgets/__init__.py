"""The workbench's notebook views. They only draw: whatever they show is also plain data in `workbench`."""

from workbench_widgets.diff import DiffView
from workbench_widgets.graph import GraphView
from workbench_widgets.mesh_view import MeshView
from workbench_widgets.module_view import ModuleView, WorkspaceView
from workbench_widgets.showing import display
from workbench_widgets.trace import TraceView

__all__ = ["DiffView", "GraphView", "MeshView", "ModuleView", "TraceView", "WorkspaceView", "display"]
