"""The notebook as the kernel sees it. The aim is the module that Restart and Run All would build.

kernel, page, runs                IPython's events, the order of the cells, and the latest run of each.
code, effects                     Which variables a cell may read and write, by static analysis.
dependencies                      Reaching definitions between cells. A cell whose inputs changed is stale.
snapshots, variables, contents    Detecting changes to variables, and restoring earlier states of them.
restoring                         Giving a cell that builds its variables as the cells above left them.
"""

from workbench.builder.workspace.notebook.dependencies import CellNode, DependencyGraph, upstream
from workbench.builder.workspace.notebook.kernel import Notebook
from workbench.builder.workspace.notebook.runs import CellRun, OrderWarning

__all__ = ["CellNode", "CellRun", "DependencyGraph", "Notebook", "OrderWarning", "upstream"]
