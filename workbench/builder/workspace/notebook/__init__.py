"""A notebook as the kernel can know it: its page, the latest run of each cell, and what those depend on.

The aim is that a module is the one that Restart and Run All would give. Two things bring that about. A cell
that builds is lent its variables as the cells above it left them (`variables.py`). And a cell is stale once
it would read something else than it did (`dependencies.py`).
"""

from workbench.builder.workspace.notebook.dependencies import Dependencies, Standing, upstream
from workbench.builder.workspace.notebook.kernel import Notebook, OrderWarning
from workbench.builder.workspace.notebook.runs import Run

__all__ = ["Dependencies", "Notebook", "OrderWarning", "Run", "Standing", "upstream"]
