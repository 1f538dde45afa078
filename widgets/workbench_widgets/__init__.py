"""The workbench's notebook views. They only draw: whatever they show is also plain data in `workbench`.

view, showing, standalone, assets   The base widget and its RPC, which view an object gets, and saved pages.
markup, code, figures, heat_map     What the views draw with: HTML, highlighted script, figures and images.
Each subpackage is one view. Its JavaScript and CSS are in `frontend/`.
"""

from workbench_widgets.diff import DiffView
from workbench_widgets.explorer import ExplorerView
from workbench_widgets.graph import GraphView
from workbench_widgets.kernel_view import KernelView
from workbench_widgets.mesh_view import MeshView
from workbench_widgets.module_view import ModuleView, WorkspaceView
from workbench_widgets.plan import PlanView
from workbench_widgets.search import SearchView
from workbench_widgets.showing import display
from workbench_widgets.struct_info import StructInfoView
from workbench_widgets.trace import TraceView
from workbench_widgets.values import ValuesView

__all__ = [
    "DiffView",
    "ExplorerView",
    "GraphView",
    "KernelView",
    "MeshView",
    "ModuleView",
    "PlanView",
    "SearchView",
    "StructInfoView",
    "TraceView",
    "ValuesView",
    "WorkspaceView",
    "display",
]
