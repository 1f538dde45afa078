"""What each section of the inspector holds for one variable."""

from dataclasses import dataclass

from workbench.exploring.exploration import Exploration
from workbench.exploring.inspection import Inspection, Name
from workbench.script.printer import Variable
from workbench_widgets.explorer import sections
from workbench_widgets.explorer.parts import NO_INPUTS, Children, Part
from workbench_widgets.figures import note
from workbench_widgets.mesh_view import MeshView, is_on_a_mesh
from workbench_widgets.module_view.history import HistoryEntry, history
from workbench_widgets.trace.lineage import forms
from workbench_widgets.trace.timeline import stage_names


@dataclass(frozen=True)
class Inspector:
    """Its public methods are named after the sections."""

    inspection: Inspection
    name: Name
    variable: Variable
    children: Children
    may_run: bool

    def struct_info(self) -> Part:
        variable = self.variable
        return Part(sections.struct_info(variable.var.struct_info, variable.struct_info, self.inspection))

    def origin(self) -> Part:
        binding = self.variable.binding
        steps = history(binding.origin) if binding else [HistoryEntry("A parameter", f"of {self.name[0]}")]
        return Part(data={"steps": steps})

    def layout(self) -> Part:
        inspection = self.inspection
        sharding = inspection.sharding(self.name)
        if sharding is None or not is_on_a_mesh(sharding.struct_info):
            return Part(note("It has no placement of its own."))
        view = self.children.get(
            "layout",
            (inspection, self.name),
            lambda: MeshView(sharding.struct_info, sizes=inspection.sizes, hardware=inspection.hardware),
        )
        return Part(sections.reasons(sharding), view)

    def cost(self) -> Part:
        """The controls stay when the plan fails, because other sizes may mend it."""
        stated = self.variable.var.struct_info
        priced = Part.attempt(lambda: Part(sections.cost(self.inspection, self.name, stated)))
        return priced._replace(data={"symbols": self.inspection.symbols(self.name[0])})

    def value(self) -> Part:
        return Part(sections.value(self.inspection, self.name)) if self.may_run else NO_INPUTS


def through_the_passes(exploration: Exploration, stage: int, name: Name) -> Part:
    trace, variable = exploration.trace, exploration.stages[stage].variable(name)
    if trace is None or variable is None or variable.binding is None:
        return Part(note("A parameter is followed through the passes by its name."))
    lineage = trace.follow(variable.binding, at=stage, function=name[0])
    found = forms(lineage, name[1], lambda position: exploration.stages[position].listing)
    return Part(sections.history(stage_names(trace), found))
