"""Choosing the view for an object that ends a cell, and closing the views of outputs that are gone."""

import os
from collections.abc import Callable
from contextlib import closing
from types import UnionType
from typing import Any

from workbench import limits
from workbench.builder import Workspace
from workbench.builder.workspace.notebook import CellRun, Notebook
from workbench.errors import WorkbenchError, ipython_shell
from workbench.graphs import Graph
from workbench.ir import BaseFunc, Handle, IRModule, StructInfo, Var
from workbench.planning import Plan
from workbench.planning.search import ShardingSearch
from workbench.tracing import Diff, Trace, Values
from workbench.tracing.steps import Step
from workbench_widgets.diff import DiffView
from workbench_widgets.explorer import ExplorerView
from workbench_widgets.graph import GraphView
from workbench_widgets.mesh_view import MeshView, is_on_a_mesh
from workbench_widgets.module_view import ModuleView, WorkspaceView
from workbench_widgets.plan import PlanView
from workbench_widgets.search import SearchView
from workbench_widgets.static_output import publish
from workbench_widgets.struct_info import StructInfoView
from workbench_widgets.trace import TraceView
from workbench_widgets.values import ValuesView
from workbench_widgets.view import View, plain_text


class Outputs:
    """The views that `display` made. One that the user made is the user's to close.

    ipywidgets keeps every widget, and so its module and weights, until it is closed, and a notebook does not
    tell the kernel when it clears an output. A closed view gives way to its static form.
    """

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


_outputs = Outputs()
_VIEWS: dict[type | UnionType, Callable[[Any], View]] = {
    Workspace: WorkspaceView,
    IRModule | BaseFunc: ModuleView,
    Graph: GraphView,
    Trace: TraceView,
    Values: ValuesView,
    Diff | Step: DiffView,
    Plan: PlanView,
    ShardingSearch: SearchView,
}


def display(obj: object) -> None:
    """Show `obj` in the notebook: as its view if it has one, and otherwise as its repr."""
    if ipython_shell() is None:
        print(plain_text(obj))
    elif isinstance(form := _output_for(obj), View):
        form._ipython_display_()
    else:
        publish({"text/plain": form})


def mimebundle(obj: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `display` shows, as the one output that a caller of `_repr_mimebundle_` expects."""
    form = _output_for(obj)
    return form._repr_mimebundle_() if isinstance(form, View) else ({"text/plain": form}, {})


def explore(subject: Any, inputs: Any, **options: Any) -> ExplorerView:
    """It is an output like any other, so it closes when its cell is run again."""
    view = ExplorerView(subject, inputs, **options)
    if ipython_shell() is not None:
        _outputs.add(view)
    return view


def save_html(obj: Diff | Step | Trace, path: str | os.PathLike[str]) -> None:
    with closing(TraceView(obj) if isinstance(obj, Trace) else DiffView(obj)) as view:
        view.save_html(path)


def _output_for(obj: object) -> View | str:
    form = _form_of(obj)
    if isinstance(form, View) and form is not obj:
        _outputs.add(form)
    return form


def _form_of(obj: object) -> View | str:
    if isinstance(obj, Handle):
        try:
            obj.current()
        except WorkbenchError as gone:  # its cell is stale or deleted, which needs saying but no traceback
            return gone.message
    if isinstance(obj, View):
        return obj
    for kind, view in _VIEWS.items():
        if isinstance(obj, kind):
            return view(obj)
    if is_on_a_mesh(obj):
        return MeshView(obj)
    return StructInfoView(obj) if isinstance(obj, StructInfo | Var | Handle) else plain_text(obj)
