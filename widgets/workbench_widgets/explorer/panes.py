"""What each pane of the explorer holds for one module."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from workbench.exploring.exploration import Exploration
from workbench.exploring.inspection import Inspection, Name
from workbench.ir import PrimFunc
from workbench.script.printer import Listing
from workbench.script.printer.excerpts import opening
from workbench_widgets.explorer.parts import NO_INPUTS, Children, Part
from workbench_widgets.graph import GraphView
from workbench_widgets.kernel_view import KernelView
from workbench_widgets.module_view import WorkspaceView
from workbench_widgets.module_view.module import ScriptView
from workbench_widgets.module_view.snapshot import ScriptSnapshot
from workbench_widgets.plan import PlanView
from workbench_widgets.values import ValuesView


@dataclass(frozen=True, repr=False, eq=False)
class InspectedScript(ScriptSnapshot):
    """It shares the printed lines with the inspector."""

    inspection: Inspection = field(kw_only=True)

    @classmethod
    def of(cls, inspection: Inspection) -> "InspectedScript":
        return cls(inspection.module, inspection=inspection)

    @cached_property
    def listing(self) -> Listing:
        return opening(self.node) if self.is_excerpt else self.inspection.listing


@dataclass(frozen=True)
class Panes:
    """Its public methods are named after the panes."""

    exploration: Exploration
    stage: int
    selection: Name | None
    children: Children
    may_run: bool
    colour_by: str | None

    @property
    def _inspection(self) -> Inspection:
        return self.exploration.stages[self.stage]

    @property
    def _function(self) -> str | None:
        """The Relax function that the selection is in."""
        function = self.selection and self.selection[0]
        return function if function in self._inspection.module.relax_functions() else None

    def listing(self) -> Part:
        if workspace := self.exploration.workspace:
            return Part(view=self.children.get("listing", None, lambda: WorkspaceView(workspace)))
        script = InspectedScript.of(self._inspection)
        view = self.children.get("listing", self._inspection, lambda: ScriptView("module", "Listing", script))
        return Part(view=view)

    def graph(self) -> Part:
        exploration, inspection = self.exploration, self._inspection

        def make() -> GraphView:
            traits: dict[str, Any] = {"colour_by": self.colour_by} if self.colour_by else {}
            if exploration.trace:
                traits["deviations"] = partial(exploration.deviations, exploration.stages.index(inspection))
            graph = inspection.graph(self._function)
            return GraphView(graph, plan=inspection.plan, selection=self.selection, **traits)

        return Part(view=self.children.get("graph", inspection, make))

    def kernel(self) -> Part:
        """The selection's, or else the one kernel of a module that has nothing else, as a schedule's has."""
        functions = self._inspection.module.functions
        only = next(iter(functions)) if len(functions) == 1 else None
        name = self._inspection.kernel(self.selection) if self.selection else only
        if name is None or not isinstance(kernel := functions[name], PrimFunc):
            return Part()
        sizes = self._inspection.sizes
        return Part(
            view=self.children.get("kernel", (kernel, name), lambda: KernelView(kernel, name, sizes=sizes))
        )

    def plan(self) -> Part:
        plan = self._inspection.plan(self._function)
        return Part(view=self.children.get("plan", plan, lambda: PlanView(plan)))

    def values(self) -> Part:
        if not self.may_run:
            return NO_INPUTS
        values = self._inspection.values(self._function)
        return Part(view=self.children.get("values", values, lambda: ValuesView(values)))
