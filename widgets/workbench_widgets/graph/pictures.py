"""A graph as what `graph_pane.js` shows: the SVG, and what is known about each of its parts."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.graphs import Graph
from workbench.graphs.colours import HEAT, HEAT_STRENGTHS, TINT_STRENGTH, ColourBy, Rgb, on_white
from workbench.graphs.dot import CHANGE_COLOURS, INK, SIGNS, contents, hex_colour, tally
from workbench.graphs.labels import shortened
from workbench.graphs.layout import to_svg
from workbench.graphs.measures import Measure
from workbench.graphs.nodes import Fold, GraphNode, Item, walk
from workbench.graphs.shading import Shading
from workbench.ir import Binding, IRModule
from workbench.redaction import redacted, without_folders
from workbench.script.printer.spelling import ModuleSpelling, Spelling
from workbench_widgets.code import provenance
from workbench_widgets.markup import Html, counted, div, joined, span, svg_image

_CARD_WIDTH = 320


class LegendEntry(NamedTuple):
    label: str
    colour: Rgb
    strength: float
    """How much of the colour is mixed into the page's."""


class Pictures:
    """Draws any function of the module or the diff that `first` is a graph of."""

    def __init__(self, first: Graph) -> None:
        self.first = first
        self._graphs = {first.function: first}

    def graph(self, function: str | None = None) -> Graph:
        if function is None:
            return self.first
        if function not in self._graphs:
            self._graphs[function] = Graph(self.first.subject, function)
        return self._graphs[function]

    def matches(self, function: str, query: str) -> list[tuple[list[str], list[str]]]:
        """The ids of the matching nodes in runs, each after the ids of the folds around it."""
        graph = self.graph(function)
        runs = groupby(graph.search(query), graph.folds_around)
        return [(folds, [graph.ids[node] for node in nodes]) for folds, nodes in runs]

    def picture(
        self,
        function: str | None = None,
        unfolded: Sequence[str] | None = None,
        colour_by: ColourBy | Measure | None = None,
    ) -> dict[str, Any]:
        graph = self.graph(function)
        unfolded = graph.open_folds(unfolded)
        scene = graph.scene(unfolded)
        dot = graph.dot(unfolded=unfolded, colour_by=colour_by)
        try:
            svg, problem = to_svg(dot), None
        except WorkbenchError as error:
            svg, problem = None, without_folders(error.message)
        parts = {part: _about(part, graph, unfolded) for part in (*scene.parts, *scene.opened)}
        if isinstance(colour_by, Measure):
            shading = Shading(colour_by, scene.parts)
            summary, legend = f"{_summary(graph)}; {shading.summary}", _scale(shading)
            for part, about in parts.items():
                about["figure"] = shading.sentence(part)
        else:
            summary, legend = _summary(graph), _legend(graph, colour_by)
        return {
            "function": graph.function,
            "functions": graph.functions,
            "unfolded": unfolded,
            "summary": summary,
            "legend": legend,
            "dot": dot,
            "svg": svg,
            "problem": problem,
            "parts": {graph.ids[part]: about for part, about in parts.items()},
        }


def _summary(graph: Graph) -> str:
    if isinstance(graph.subject, IRModule):
        return f"{counted(len(graph.nodes), 'node')}, {counted(len(graph.edges), 'edge')}"
    return f"{counted(len(graph.nodes), 'node')}: {tally(graph.nodes) or 'none differs'}"


def _legend(graph: Graph, colour_by: ColourBy | None) -> list[LegendEntry]:
    changes = {node.change for node in graph.nodes}
    entries = [(f"{sign} {kind}", CHANGE_COLOURS[kind]) for kind, sign in SIGNS.items() if kind in changes]
    entries += graph.colouring(colour_by).legend
    return [LegendEntry(label, colour, TINT_STRENGTH) for label, colour in entries]


def _scale(shading: Shading) -> list[LegendEntry]:
    return [LegendEntry(label, HEAT, HEAT_STRENGTHS[level]) for level, label in enumerate(shading.legend)]


def _about(part: Item, graph: Graph, unfolded: Sequence[str]) -> dict[str, Any]:
    if isinstance(part, Fold):
        within = {graph.ids[item] for item in walk([part])}
        is_open = graph.ids[part] in unfolded
        toggled = [name for name in unfolded if name not in within] + [graph.ids[part]] * (not is_open)
        return {"heading": part.title, "detail": contents(part), "isOpen": is_open, "toggled": toggled}
    origin = part.source.origin if isinstance(part.source, Binding) else None
    return {
        "heading": part.name,
        "detail": _struct_info(part, graph),
        "names": part.names,
        "text": shortened(part.text, _CARD_WIDTH),
        "was": part.was and _before(part.was, part, graph),
        "origin": provenance(origin) if origin else part.kind,
        "source": origin
        and origin.location
        and shortened(redacted(origin.location).text.strip(), _CARD_WIDTH),
        "callee": part.callee if part.callee in graph.functions else None,
    }


def _struct_info(node: GraphNode, graph: Graph) -> str:
    spelling = Spelling(ModuleSpelling(graph.global_infos))
    return shortened(spelling.struct_info(node.struct_info), _CARD_WIDTH)


def _before(was: GraphNode, node: GraphNode, graph: Graph) -> str:
    return _struct_info(was, graph) if was.text == node.text else shortened(was.text, _CARD_WIDTH)


def static_picture(picture: Mapping[str, Any]) -> Html:
    """The picture and its legend, for a page that runs no script."""
    if picture["svg"] is None:
        return div(picture["problem"], style="padding:6px 10px")
    image = svg_image(picture["svg"], alt=f"The dataflow of {picture['function']}", style="max-width:100%")
    legend = (_static_key(*entry) for entry in picture["legend"])
    style = "padding:6px;text-align:center;max-height:60em;overflow:auto"
    problem = div(picture["problem"], style="padding:6px 10px") if picture["problem"] else ""
    return joined(problem, div(image, style=style), div(*legend, style=style))


def _static_key(label: str, colour: Rgb, strength: float) -> Html:
    """It is filled as the boxes of the picture are, which do not follow the theme."""
    paint = f"border:1px solid {hex_colour(colour)};background-color:{hex_colour(on_white(colour, strength))}"
    box = "display:inline-block;margin:2px;padding:0 6px;border-radius:4px"
    return span(label, style=f"{box};color:{INK};{paint}")
