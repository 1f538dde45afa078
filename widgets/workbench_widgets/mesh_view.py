"""A device mesh, and how a tensor lies on it."""

from typing import Any, TypeAlias, TypeGuard

import traitlets

from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh, DTensorStructInfo, Handle, Var
from workbench.sharding.layout import Layout
from workbench_widgets import assets
from workbench_widgets.layout_text import bytes_text, placement_text, shape_text
from workbench_widgets.markup import Html, counted, panel, tag
from workbench_widgets.mesh_figures import mesh_figure, shard_table, tensor_figure
from workbench_widgets.view import View

OnAMesh: TypeAlias = DeviceMesh | DTensorStructInfo | Var | Handle


class MeshView(View):
    """A mesh's devices and, given a DTensor or its struct info, the part of it that each one holds."""

    _esm = assets.script("mesh.js")
    _css = assets.styles("mesh.css")

    selection = traitlets.Int(None, allow_none=True, help="The id of the selected device.").tag(sync=True)

    def __init__(self, subject: OnAMesh, **traits: Any) -> None:
        shown = _struct_info_or_itself(subject)
        if isinstance(shown, DeviceMesh):
            self._mesh, self._title = shown, "DeviceMesh"
            self._summary = f"{shown.shape}, {counted(len(shown.device_ids), 'device')}"
            caption, figures = "", [mesh_figure(shown)]
        elif isinstance(shown, DTensorStructInfo):
            layout = Layout(shown)
            variable = subject.current() if isinstance(subject, Handle) else subject
            self._mesh, self._title = layout.mesh, variable.name if isinstance(variable, Var) else "DTensor"
            self._summary = _summary(layout)
            caption = tag("div", placement_text(layout), style="margin-top:8px")
            figures = [mesh_figure(layout.mesh), tensor_figure(layout), shard_table(layout)]
        else:
            raise WorkbenchError(
                f"a MeshView shows a mesh, a DTensor or its struct info, not {type(shown).__name__}"
            )
        row = tag("div", *figures, style="display:flex;flex-wrap:wrap;align-items:flex-start")
        self._figures = tag("div", caption, row, style="padding:0 10px 8px")
        content = {"title": self._title, "summary": self._summary, "figures": self._figures}
        super().__init__(subject, content, **traits)

    @traitlets.validate("selection")
    def _require_a_device_of_the_mesh(self, proposal: Any) -> Any:
        if proposal.value is not None and proposal.value not in self._mesh.device_ids:
            raise WorkbenchError(f"this view's mesh has no device {proposal.value}")
        return proposal.value

    def _static_form(self) -> Html:
        return panel(self._title, self._summary, self._figures)


def is_on_a_mesh(obj: object) -> TypeGuard[OnAMesh]:
    """Whether there is a mesh to draw. Outside a module, "mesh[0]" is only a name."""
    shown = _struct_info_or_itself(obj)
    return isinstance(shown.device_mesh if isinstance(shown, DTensorStructInfo) else shown, DeviceMesh)


def _struct_info_or_itself(obj: object) -> object:
    # A workspace value's own `struct_info` counts as a read, which could later make the cell stale.
    obj = obj.current() if isinstance(obj, Handle) else obj
    return obj.struct_info if isinstance(obj, Var) else obj


def _summary(layout: Layout) -> str:
    shape = [split.size for split in layout.splits]
    tensor = f"{shape_text(layout, shape)} {layout.tensor.dtype or 'unknown dtype'}"
    size = bytes_text(layout.nbytes(shape))
    return f'{tensor}, {size}, placed "{layout.placement}" on a {layout.mesh.shape} mesh'
