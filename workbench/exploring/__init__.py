"""`wb.explore`, and the plain data behind it.

An `exploration` is a row of modules. `inspection` answers the questions about the variables of one,
`following` carries a variable across a pass, and `pasting` writes the line that keeps a tried placement.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from workbench.builder import Workspace
from workbench.ir import BaseFunc, IRModule
from workbench.ir.node import views
from workbench.planning import Hardware
from workbench.tracing import Trace

if TYPE_CHECKING:
    from workbench_widgets import ExplorerView


def explore(
    subject: IRModule | BaseFunc | Workspace | Trace,
    inputs: Any = None,
    *,
    sizes: Mapping[str, int] | None = None,
    hardware: Hardware | None = None,
    **traits: Any,
) -> "ExplorerView":
    """The listing, the graph and an inspector of a module, a workspace or a trace, linked in one widget.

    With `inputs`, as `wb.values` takes them, the inspector shows values. `sizes` and `hardware` are those of
    `wb.plan`. The other keywords set the widget's traits, such as `selection=("main", "hidden")`.
    """
    view: ExplorerView = views().explore(subject, inputs, sizes=sizes, hardware=hardware, **traits)
    return view
