"""The workbench's notebook views. They only draw: whatever they show is also plain data in `workbench`."""

from workbench_widgets.diff import DiffView
from workbench_widgets.mesh_view import MeshView
from workbench_widgets.module_view import ModuleView
from workbench_widgets.showing import display
from workbench_widgets.trace import TraceView

__all__ = ["DiffView", "MeshView", "ModuleView", "TraceView", "display"]
