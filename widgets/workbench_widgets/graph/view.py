"""The view of a graph."""

import json
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, get_args

import traitlets

from workbench.builder import Workspace
from workbench.errors import WorkbenchError
from workbench.filesystem import as_path, save_text
from workbench.graphs import Graph, graph
from workbench.graphs.colours import ColourBy
from workbench.graphs.layout import to_svg
from workbench.graphs.measures import Measure, Quantity
from workbench.graphs.nodes import GraphNode
from workbench.ir import Function, IRModule
from workbench.planning import Plan
from workbench.redaction import without_folders
from workbench.tracing import Diff, Trace
from workbench.tracing.deviations import Deviations, deviations
from workbench.tracing.steps import Step
from workbench_widgets import assets
from workbench_widgets.graph.pictures import Pictures, static_picture
from workbench_widgets.markup import Html, panel
from workbench_widgets.searching import Searchable
from workbench_widgets.view import SelectsVariable, View, compact, rpc


class GraphView(SelectsVariable, Searchable, View):
    """The dataflow of one function of `subject`, with its repeated layers folded.

    `plan` gives the costs, and `deviations` the divergence. Either may be a function that is called when its
    colouring is chosen; that for `plan` is given the name of the function that is drawn. A trace is drawn
    after its first divergence, or else at its end.
    """

    _esm = assets.script("graph.js")
    _css = assets.styles("code.css", "search.css", "graph.css")
    _depends_on = ("function", "colour_by")

    function = traitlets.Unicode(help="The function that is drawn.").tag(sync=True)
    colour_by = traitlets.Enum(get_args(ColourBy), help="What the nodes' colours say.").tag(sync=True)
    _picture = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        subject: Graph | IRModule | Function | Workspace | Diff | Step | Trace,
        *,
        plan: Plan | Callable[[str], Plan] | None = None,
        deviations: Deviations | Callable[[], Deviations] | None = None,
        **traits: Any,
    ) -> None:
        if isinstance(subject, Step | Trace):
            subject, compare = _compared(subject)
            deviations = compare if deviations is None else deviations
            traits.setdefault("colour_by", "divergence")
        self._plan, self._deviations = plan, cache(deviations) if callable(deviations) else deviations
        self._measures: dict[tuple[str, str], Measure | WorkbenchError] = {}
        first = subject if isinstance(subject, Graph) else graph(subject, traits.get("function"))
        self._pictures = Pictures(first)
        self._unfolded: dict[str, tuple[str, ...]] = {}
        # The first picture must be in the widget's opening message, or the page may render without it.
        self.function = traits.pop("function", first.function)
        self.colour_by = traits.pop("colour_by", first.default_colouring)
        self.selection = traits.pop("selection", None)
        self._reveal_selection()
        self._draw()
        super().__init__(first, {}, **traits)
        self.observe(self._draw, ["function", "colour_by"])
        self.observe(self._reveal_selection, "selection")

    @property
    def graph(self) -> Graph:
        """The nodes and edges of the function that is drawn."""
        return self._pictures.graph(self.function)

    @property
    def selected(self) -> GraphNode | None:
        """The node that makes the variable that `selection` names."""
        if self.selection is None or self.selection[0] not in self.graph.functions:
            return None
        function, name = self.selection
        return self._pictures.graph(function).node(name)

    @property
    def unfolded(self) -> tuple[str, ...]:
        """The ids in `graph.folds` of the folds that are open."""
        return self.graph.open_folds(self._unfolded.get(self.function))

    @property
    def measure(self) -> Measure | None:
        """The number that each node is coloured by, if it is coloured by one."""
        if self.colour_by not in get_args(Quantity):
            return None
        if (key := (self.function, self.colour_by)) not in self._measures:
            try:
                self._measures[key] = self.graph.measure(self.colour_by, self._source())
            except WorkbenchError as error:  # kept, so that it is not tried again for every fold
                self._measures[key] = error
        if isinstance(found := self._measures[key], WorkbenchError):
            raise found.with_traceback(None)
        return found

    def _source(self) -> Plan | Deviations | None:
        if self.colour_by == "divergence":
            return self._deviations() if callable(self._deviations) else self._deviations
        return self._plan(self.function) if callable(self._plan) else self._plan

    def recolour(self) -> None:
        """Ask `plan` for the costs again, as is needed when its sizes or its hardware have changed."""
        self._measures.clear()
        if self.colour_by in get_args(Quantity):
            self._draw()

    def dot(self) -> str:
        """The picture as it is now, in Graphviz's language."""
        return self.graph.dot(unfolded=self.unfolded, colour_by=self.measure or self.colour_by)

    def svg(self) -> str:
        """The picture as it is now."""
        return to_svg(self.dot())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as SVG or DOT, as the path ends in `.svg`, or in `.dot` or `.gv`."""
        file = as_path(path)
        write = {".svg": self.svg, ".dot": self.dot, ".gv": self.dot}.get(file.suffix.lower())
        if write is None:
            raise WorkbenchError(f"a graph is saved as .svg, .dot or .gv, and {file.name!r} is none of these")
        save_text(file, write())

    @traitlets.validate("function")
    def _require_a_relax_function(self, proposal: Any) -> str:
        return self._pictures.graph(proposal.value).function

    @rpc
    def _visit(self, function: str, unfolded: list[str] | None) -> None:
        if unfolded is not None:
            self._unfolded[function] = self._pictures.graph(function).open_folds(unfolded)
        if function == self.function:
            self._draw()
        self.function = function

    @rpc
    def _matches(self, function: str, query: str) -> Any:
        return self._pictures.matches(function, query)

    def _reveal_selection(self, _: object = None) -> None:
        if (node := self.selected) is None:
            return
        function = self.selection[0]
        graph = self._pictures.graph(function)
        unfolded = graph.open_folds(self._unfolded.get(function))
        is_in_sight = any(arrow.source is node for arrow in graph.scene(unfolded).arrows)
        closed = [] if is_in_sight else [name for name in graph.folds_around(node) if name not in unfolded]
        if closed or function != self.function:
            self._visit(function, [*unfolded, *closed])

    def _draw(self, _: object = None) -> None:
        try:
            colouring, problem = self.measure or self.colour_by, None
        except WorkbenchError as error:
            colouring, problem = "none", f"Not coloured by {self.colour_by}: {without_folders(error.message)}"
        picture = self._pictures.picture(self.function, self.unfolded, colouring)
        picture |= {"problem": picture["problem"] or problem, "colourings": self._offered_colourings()}
        self._picture = compact(picture)

    def _offered_colourings(self) -> list[str]:
        has_places = bool(self.graph.colouring("device").legend)
        is_offered = {
            "placement": has_places,
            "device": has_places,
            "divergence": self._deviations is not None or isinstance(self.graph.subject, Diff),
        }
        return [name for name in get_args(ColourBy) if is_offered.get(name, True)]

    def _static_form(self) -> Html:
        picture = json.loads(self._picture)
        return panel(f"Graph of {self.function}", picture["summary"], static_picture(picture))


def _compared(subject: Step | Trace) -> tuple[IRModule, Callable[[], Deviations]]:
    """The module to draw, and what compares it with an earlier one."""
    if isinstance(subject, Step):
        return subject.after, partial(deviations, subject)
    found = subject.first_divergence
    if found is None or found.step is None:
        return subject.modules[-1], partial(deviations, subject)
    before, after = (subject.modules.index(each) for each in (found.step.before, found.step.after))
    return found.step.after, partial(deviations, subject, before, after)
