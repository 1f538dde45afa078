"""Which view an object gets when it ends a cell."""

import os
from contextlib import closing
from typing import Any

from workbench.builder import Workspace
from workbench.errors import WorkbenchError, ipython_shell
from workbench.graphs import Graph
from workbench.ir import BaseFunc, Handle, IRModule, StructInfo, Var
from workbench.planning import Plan
from workbench.planning.search import ShardingSearch
from workbench.tracing import Diff, Trace, Values
from workbench.tracing.steps import Step
from workbench_widgets.diff import DiffView
from workbench_widgets.graph import GraphView
from workbench_widgets.mesh_view import MeshView, is_on_a_mesh
from workbench_widgets.module_view import ModuleView, WorkspaceView
from workbench_widgets.outputs import Outputs
from workbench_widgets.plan import PlanView
from workbench_widgets.search import SearchView
from workbench_widgets.struct_info import StructInfoView
from workbench_widgets.trace import TraceView
from workbench_widgets.values import ValuesView
from workbench_widgets.view import View, plain_text, publish

_outputs = Outputs()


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
    if isinstance(obj, Workspace):
        return WorkspaceView(obj)
    if isinstance(obj, IRModule | BaseFunc):
        return ModuleView(obj)
    if isinstance(obj, Graph):
        return GraphView(obj)
    if isinstance(obj, Trace):
        return TraceView(obj)
    if isinstance(obj, Values):
        return ValuesView(obj)
    if isinstance(obj, Diff | Step):
        return DiffView(obj)
    if isinstance(obj, Plan):
        return PlanView(obj)
    if isinstance(obj, ShardingSearch):
        return SearchView(obj)
    if is_on_a_mesh(obj):
        return MeshView(obj)
    return StructInfoView(obj) if isinstance(obj, StructInfo | Var | Handle) else plain_text(obj)
