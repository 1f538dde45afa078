"""The view of a graph."""

import json
import os
from typing import Any, get_args

import traitlets

from workbench.builder import Workspace
from workbench.errors import WorkbenchError
from workbench.filesystem import as_path, save_text
from workbench.graphs import Graph, graph
from workbench.graphs.colours import ColourBy
from workbench.graphs.layout import to_svg
from workbench.graphs.nodes import GraphNode
from workbench.ir import Function, IRModule
from workbench.tracing import Diff
from workbench_widgets import assets
from workbench_widgets.graph.pictures import Pictures, static_picture
from workbench_widgets.markup import Html, panel
from workbench_widgets.view import SelectsVariable, View, compact, rpc


class GraphView(SelectsVariable, View):
    """The dataflow of one function of `subject`, with its repeated layers folded."""

    _esm = assets.script("graph.js")
    _css = assets.styles("code.css", "graph.css")
    _depends_on = ("function", "colour_by")

    function = traitlets.Unicode(help="The function that is drawn.").tag(sync=True)
    colour_by = traitlets.Enum(get_args(ColourBy), help="What the nodes' colours say.").tag(sync=True)
    _picture = traitlets.Unicode().tag(sync=True)

    def __init__(self, subject: Graph | IRModule | Function | Workspace | Diff, **traits: Any) -> None:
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

    def dot(self) -> str:
        """The picture as it is now, in Graphviz's language."""
        return self.graph.dot(unfolded=self.unfolded, colour_by=self.colour_by)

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
        self._picture = compact(self._pictures.picture(self.function, self.unfolded, self.colour_by))

    def _static_form(self) -> Html:
        picture = json.loads(self._picture)
        return panel(f"Graph of {self.function}", picture["summary"], static_picture(picture))
