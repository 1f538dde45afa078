"""What each section of the inspector holds for one variable."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.exploring.inspection import Inspection, Name
from workbench.script.printer import Variable
from workbench.tracing import Trace
from workbench_widgets.explorer import sections
from workbench_widgets.explorer.parts import Children, Part
from workbench_widgets.figures import note
from workbench_widgets.mesh_view import MeshView, is_on_a_mesh
from workbench_widgets.module_view.history import HistoryEntry, history
from workbench_widgets.trace.lineage import forms
from workbench_widgets.trace.timeline import stage_names


@dataclass(frozen=True)
class Inspector:
    """Its public methods are named after the sections."""

    inspections: Sequence[Inspection]
    stage: int
    name: Name
    variable: Variable
    children: Children
    trace: Trace | None
    may_run: bool

    @property
    def _inspection(self) -> Inspection:
        return self.inspections[self.stage]

    def struct_info(self) -> Part:
        variable = self.variable
        return Part(sections.struct_info(variable.var.struct_info, variable.struct_info, self._inspection))

    def origin(self) -> Part:
        binding = self.variable.binding
        steps = history(binding.origin) if binding else [HistoryEntry("A parameter", f"of {self.name[0]}")]
        return Part(data={"steps": steps})

    def layout(self) -> Part:
        inspection = self._inspection
        sharding = inspection.sharding(self.name)
        if sharding is None or not is_on_a_mesh(sharding.struct_info):
            return Part(note("It is not a tensor on a mesh."))
        view = self.children.get(
            "layout",
            (inspection, self.name),
            lambda: MeshView(sharding.struct_info, sizes=inspection.sizes, hardware=inspection.hardware),
        )
        return Part(sections.reasons(sharding), view)

    def cost(self) -> Part:
        inspection = self._inspection
        priced = Part.attempt(
            lambda: Part(sections.cost(inspection, self.name, self.variable.var.struct_info))
        )
        return priced._replace(data={"symbols": inspection.symbols(self.name[0])})

    def value(self) -> Part:
        if not self.may_run:
            return Part(note("Give wb.explore inputs to see values."), data={"offersRun": True})
        return Part(sections.value(self._inspection, self.name))

    def history(self) -> Part:
        if self.trace is None or (binding := self.variable.binding) is None:
            return Part(note("A parameter is followed through the passes by its name."))
        lineage = self.trace.follow(binding, at=self.stage, function=self.name[0])
        found = forms(lineage, self.name[1], lambda position: self.inspections[position].listing)
        return Part(sections.history(stage_names(self.trace), found, self.stage))
