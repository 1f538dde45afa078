"""Closing the views that cells have left behind.

ipywidgets keeps every widget, and so its module and weights, until it is closed, and a notebook does not tell
the kernel when it clears an output. A closed view gives way to its static form.
"""

from workbench import limits
from workbench.builder.workspace.notebook import CellRun, Notebook
from workbench_widgets.view import View


class Outputs:
    """The views that were made to show an object. One that the user made is the user's to close."""

    def __init__(self) -> None:
        self._cell_of: dict[View, str | None] = {}

    def add(self, view: View) -> None:
        if notebook := Notebook.current():
            notebook.listeners.add(self)
        self._cell_of[view] = notebook.cell_id if notebook else None
        while len(self._cell_of) > limits.LIVE_VIEWS.most:  # not every frontend names its cells
            self._close(next(iter(self._cell_of)))

    def page_changed(self) -> None:
        pass

    def cell_starting(self, run: CellRun) -> None:
        notebook = Notebook.current()
        for view, cell_id in list(self._cell_of.items()):
            if notebook and cell_id and (cell_id == run.cell_id or not notebook.has(cell_id)):
                self._close(view)

    def cell_ended(self, run: CellRun, succeeded: bool) -> None:
        pass

    def _close(self, view: View) -> None:
        del self._cell_of[view]
        view.close()
