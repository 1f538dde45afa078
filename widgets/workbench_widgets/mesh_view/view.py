"""The view of a mesh, or of a tensor on one."""

from typing import Any, TypeAlias, TypeGuard

import traitlets

from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh, DTensorStructInfo, Handle, Placement, Var
from workbench.planning import Hardware
from workbench.planning.moves import Move, moves
from workbench.planning.trials import at_sizes, size_names
from workbench.sharding.layout import Layout
from workbench_widgets import assets
from workbench_widgets.figures import FigureView, name_of, struct_info_or_itself
from workbench_widgets.layout_text import bytes_text, placement_text, shape_text
from workbench_widgets.markup import Html, counted, div, joined
from workbench_widgets.mesh_view.costs import cost_figure
from workbench_widgets.mesh_view.tiling import groups_figure, mesh_figure, shard_table, tensor_figure

OnAMesh: TypeAlias = DeviceMesh | DTensorStructInfo | Var | Handle

_MAX_AXES_GROUPED = 4


class MeshView(FigureView[Any]):
    """A mesh's devices and, given a DTensor or its struct info, the part of it that each one holds."""

    _esm = assets.script("mesh.js")
    _css = assets.styles("figures.css", "mesh.css")
    _depends_on = ("sizes", "placement", "axis", "hardware")

    selection = traitlets.Int(None, allow_none=True, help="The id of the selected device.").tag(sync=True)
    axis = traitlets.Int(None, allow_none=True, help="The mesh axis whose groups are shown.").tag(sync=True)
    placement = traitlets.CUnicode(None, allow_none=True, help='The one drawn, as "S[0], R".').tag(sync=True)
    hardware = traitlets.Instance(Hardware, (), help="What a change of placement is priced for.")

    def __init__(self, subject: OnAMesh, **traits: Any) -> None:
        shown = struct_info_or_itself(subject)
        if isinstance(shown, DeviceMesh):
            self._mesh, self._original = shown, None
            super().__init__(subject, "DeviceMesh", [], lambda _: None, {"shape": shown.shape}, **traits)
        elif isinstance(shown, DTensorStructInfo):
            self._mesh, self._original = shown.mesh, shown
            content = {"shape": shown.mesh.shape, "rank": shown.ndim, "original": str(shown.placement)}
            super().__init__(
                subject,
                name_of(subject) or "DTensor",
                size_names(shown),
                lambda sizes: at_sizes(shown, sizes),
                content,
                **{"placement": shown.placement, **traits},
            )
        else:
            raise WorkbenchError(
                f"a MeshView shows a mesh, a DTensor or its struct info, not {type(shown).__name__}"
            )

    @property
    def struct_info(self) -> DTensorStructInfo | None:
        """The tensor as it is drawn, with `placement` and `sizes`."""
        source = self._at(self.sizes)
        return source and DTensorStructInfo(source.tensor_sinfo, self._mesh, self.placement or "")

    @property
    def moves(self) -> list[Move]:
        """The collectives that take the tensor from its own placement to `placement`."""
        return moves(self._at(self.sizes), self.placement, self.hardware) if self.placement else []

    @traitlets.validate("selection")
    def _require_a_device_of_the_mesh(self, proposal: Any) -> Any:
        if proposal.value is not None and proposal.value not in self._mesh.device_ids:
            raise WorkbenchError(f"this view's mesh has no device {proposal.value}")
        return proposal.value

    @traitlets.validate("axis")
    def _require_an_axis_of_the_mesh(self, proposal: Any) -> Any:
        if proposal.value not in (None, *range(len(self._mesh.shape))):
            raise WorkbenchError(f"a mesh of shape {self._mesh.shape} has no axis {proposal.value}")
        return proposal.value

    @traitlets.validate("placement")
    def _require_a_placement_that_fits(self, proposal: Any) -> str:
        if self._original is None:
            raise WorkbenchError("this view shows a mesh alone, with no tensor to place")
        placement = Placement(proposal.value)
        placement.check(self._mesh, self._original.ndim)
        return str(placement)

    def _draw(self) -> tuple[str, Html]:
        mesh, tensor = self._mesh, self.struct_info
        groups = [] if self.axis is None else [groups_figure(mesh, self.axis)]
        if tensor is None or self._original is None:
            groups = groups or [groups_figure(mesh, a) for a in range(len(mesh.shape))[:_MAX_AXES_GROUPED]]
            summary = f"{mesh.shape}, {counted(len(mesh.device_ids), 'device')}"
            return summary, _row(mesh_figure(mesh), div(*groups, style="flex:1 1 260px"))
        layout, before = Layout(tensor), self._original.placement
        return _summary(layout), joined(
            div(placement_text(layout), style="margin-top:8px"),
            cost_figure(before, tensor.placement, self.moves) if before != tensor.placement else "",
            _row(mesh_figure(mesh), tensor_figure(layout), shard_table(layout), *groups),
        )


def is_on_a_mesh(obj: object) -> TypeGuard[OnAMesh]:
    """Whether there is a mesh to draw. Outside a module, "mesh[0]" is only a name."""
    shown = struct_info_or_itself(obj)
    return isinstance(shown.device_mesh if isinstance(shown, DTensorStructInfo) else shown, DeviceMesh)


def _row(*figures: Html) -> Html:
    return div(*figures, style="display:flex;flex-wrap:wrap;align-items:flex-start")


def _summary(layout: Layout) -> str:
    shape = [split.size for split in layout.splits]
    tensor = f"{shape_text(layout, shape)} {layout.tensor.dtype or 'unknown dtype'}"
    size = bytes_text(layout.nbytes(shape))
    return f'{tensor}, {size}, placed "{layout.placement}" on a {layout.mesh.shape} mesh'
