"""A scene in Graphviz's language.

Boxes are opaque and lines are mid-grey on no background, so the picture reads on a light or a dark page.
Everything has an `id` and a `class`, by which a view restyles it and tells what was clicked.
"""

import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import graphviz

from workbench.graphs.colours import GREY, HEAT, HEAT_STRENGTHS, TINT_STRENGTH, Colouring, Rgb, on_white
from workbench.graphs.labels import short_type, shortened
from workbench.graphs.nodes import Change, Fold, GraphNode, Item, attached_to, nodes_in
from workbench.graphs.scene import Arrow, Scene
from workbench.graphs.shading import Shading

SIGNS: Mapping[Change, str] = {"added": "+", "removed": "\N{MINUS SIGN}", "changed": "~"}
CHANGE_COLOURS: Mapping[Change, Rgb] = {
    "added": (46, 160, 67),
    "removed": (229, 72, 77),
    "changed": (210, 140, 10),
}
FONT = "Courier"
"""Graphviz knows its widths without having it, and they are those of the common monospace fonts."""
INK, MUTED_INK = "#1f2328", "#59636e"

_LABEL_WIDTH = 44
_ROUNDED = {"shape": "box", "style": "filled,rounded"}
_HEAVY = {"style": "filled", "penwidth": "2.2", "margin": "0,0"}
_LOOKS: Mapping[str, Mapping[str, str]] = {
    "input": {"shape": "box", "style": "filled", "penwidth": "1.6"},
    "result": {"shape": "box", "style": "filled", "penwidth": "1.6"},
    "call": {"shape": "component", "style": "filled", "margin": "0.16,0.03"},
    "branch": {"shape": "diamond", "style": "filled", "margin": "0.02,0.02"},
    "collective": {"shape": "hexagon", **_HEAVY},
    "move": {"shape": "octagon", **_HEAVY},
}
_ECHO = {"style": "filled", "fontsize": "10", "height": "0.2", "margin": "0.04,0.01", "penwidth": "0.6"}


def to_dot(scene: Scene, ids: Mapping[Item, str], colouring: Colouring, shading: Shading | None) -> str:
    line = {"color": hex_colour(GREY), "fontcolor": hex_colour(GREY), "fontname": FONT}
    page = {"bgcolor": "transparent", "nodesep": "0.22", "ranksep": "0.2", "pad": "0.12", "newrank": "true"}
    graph = graphviz.Digraph(
        graph_attr={**page, **line, "fontsize": "11", "labeljust": "l"},
        node_attr={
            **_ROUNDED,
            **line,
            "fontcolor": INK,
            "fontsize": "12.5",
            "height": "0.3",
            "width": "0.3",
            "margin": "0.1,0.03",
        },
        edge_attr={**line, "fontsize": "10", "arrowsize": "0.6"},
    )
    _DotWriter(scene, ids, colouring, shading).write(graph)
    return str(graph.source)


class _DotWriter:
    def __init__(
        self, scene: Scene, ids: Mapping[Item, str], colouring: Colouring, shading: Shading | None
    ) -> None:
        self._scene, self._ids, self._colouring, self._shading = scene, ids, colouring, shading
        self._echoes: dict[Item, list[Arrow]] = {}
        for arrow in scene.arrows:
            if arrow.is_echo:
                self._echoes.setdefault(arrow.target, []).append(arrow)

    def write(self, graph: graphviz.Digraph) -> None:
        self._items(graph, self._scene.items)
        for arrow in self._scene.arrows:
            self._arrow(graph, arrow)

    def _items(self, graph: graphviz.Digraph, items: Sequence[Item]) -> None:
        for item in items:
            name = self._ids[item]
            if isinstance(item, Fold) and item in self._scene.opened:
                look = {"id": name, "class": "wb-open", "style": "rounded,dashed", "margin": "10"}
                cluster = graphviz.Digraph(f"cluster_{name}", graph_attr=look)
                cluster.attr(label=f"<{_text(f'▾ {item.title}')}>")
                self._items(cluster, item.members)
                graph.subgraph(cluster)
                continue
            graph.node(
                name, id=name, **(self._node(item) if isinstance(item, GraphNode) else self._fold(item))
            )
            for arrow in self._echoes.get(item, ()):
                graph.node(self._tail(arrow), id=self._tail(arrow), **self._echo(arrow.source))
            if more := self._scene.left_out[item]:
                look = {**_ECHO, **_painted("wb-more", None)}
                graph.node(f"more_{name}", f"{more:,} more", **look)
                graph.edge(f"more_{name}", name)

    def _node(self, node: GraphNode) -> dict[str, str]:
        name = node.names[0] if node.names and node.kind != "input" else ""
        label = self._label(
            node, f"<B>{_text(_signed(node, node.title))}</B>", _dotted(name, self._note(node))
        )
        return {"label": label, **_LOOKS.get(node.kind, {}), **self._paint(node, f"wb-{node.kind}")}

    def _echo(self, source: Item) -> dict[str, str]:
        if isinstance(source, Fold) or (self._shading and not source.is_attached):  # a cost is shown once
            title = source.title if isinstance(source, Fold) else source.name
            return {"label": _label(_text(f"↑ {title}")), **_ECHO, **_painted("wb-echo", None)}
        name = source.title if source.is_attached else f"↑ {source.name}"
        note = _dotted(short_type(source.struct_info) * (source.kind == "weight"), self._note(source))
        return {
            "label": self._label(source, _text(_signed(source, name)), note),
            **_ECHO,
            **self._paint(source, "wb-echo"),
        }

    def _fold(self, fold: Fold) -> dict[str, str]:
        changes = tally(nodes_in(fold.members))
        if self._shading:
            figure, paint = self._shading.label(fold), _shaded("wb-closed", self._shading.level(fold))
        else:
            figure, paint = "", _painted("wb-closed", CHANGE_COLOURS["changed"] if changes else GREY)
        label = self._label(fold, f"<B>{_text(f'▸ {fold.title}')}</B>", contents(fold), changes, figure)
        return {"label": label, "shape": "box3d", "style": "filled", "margin": "0.2,0.12", **paint}

    def _label(self, item: Item, heading: str, *notes: str) -> str:
        """Muted ink is too faint on a shaded box."""
        is_shaded = self._shading and self._shading.level(item)
        return _label(heading, *notes, ink=INK if is_shaded else MUTED_INK)

    def _note(self, node: GraphNode) -> str:
        """What the node's colour says, in words."""
        if self._shading:
            return self._shading.label(node)
        tint = self._colouring.of(node)
        return tint.label if tint else ""

    def _paint(self, node: GraphNode, class_name: str) -> dict[str, str]:
        if self._shading and node.change != "removed":
            return _shaded(class_name, self._shading.level(node))
        if node.change is None:
            tint = self._colouring.of(node) if self._colouring.paints else None
            return _painted(class_name, tint.colour if tint else None)
        paint = _painted(f"{class_name} wb-node-{node.change}", CHANGE_COLOURS[node.change])
        return paint | ({"style": "filled,dashed"} if node.change == "removed" else {})

    def _tail(self, arrow: Arrow) -> str:
        source = self._ids[arrow.source]
        return f"{source}_at_{self._ids[arrow.target]}" if arrow.is_echo else source

    def _arrow(self, graph: graphviz.Digraph, arrow: Arrow) -> None:
        first, look = arrow.edges[0], {}
        if first.source.is_attached:
            label, look = first.role, {"penwidth": "0.6", "arrowsize": "0.45"}
        else:
            more = len({(edge.source, edge.struct_info) for edge in arrow.edges}) - 1
            label = (
                f"{first.role}: " * bool(first.role)
                + short_type(first.struct_info)
                + f" +{more:,}" * bool(more)
            )
            look = {"weight": "4"}  # so that the activations run straight, and the weights stand aside
        if first.change and all(edge.change == first.change for edge in arrow.edges):
            look["color"] = hex_colour(CHANGE_COLOURS[first.change])
            look["style"] = "dashed" if first.change == "removed" else "bold"
        if label:
            look["label"] = f"<{_text(f' {label} ')}>"
        graph.edge(self._tail(arrow), self._ids[arrow.target], **look)


def contents(fold: Fold) -> str:
    """What a fold holds, as in `138 nodes, 96 weights, 12 collectives`."""
    nodes = nodes_in(fold.members)
    kinds = Counter(node.kind for node in (*nodes, *attached_to(nodes)))
    counts = {
        "node": len(nodes),
        "weight": kinds["weight"],
        "collective": kinds["collective"],
        "move": kinds["move"],
    }
    return ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count)


def tally(nodes: Iterable[GraphNode]) -> str:
    """The count of each kind of change, as in `2 added, 1 changed`."""
    changes = Counter(node.change for node in nodes)
    return ", ".join(f"{changes[change]:,} {change}" for change in SIGNS if changes[change])


def _painted(class_name: str, colour: Rgb | None) -> dict[str, str]:
    if colour is None:
        return {"class": class_name, "fillcolor": "#ffffff"}
    return {
        "class": f"{class_name} wb-tinted",
        "color": hex_colour(colour),
        "fillcolor": hex_colour(on_white(colour, TINT_STRENGTH)),
    }


def _shaded(class_name: str, level: int) -> dict[str, str]:
    if not level:
        return _painted(class_name, None)
    return {
        "class": f"{class_name} wb-shaded wb-level-{level}",
        "color": hex_colour(HEAT),
        "fillcolor": hex_colour(on_white(HEAT, HEAT_STRENGTHS[level - 1])),
    }


def hex_colour(colour: Rgb) -> str:
    return f"#{bytes(colour).hex()}"


def _signed(node: GraphNode, text: str) -> str:
    return f"{SIGNS[node.change]} {text}" if node.change else text


def _dotted(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _label(heading: str, *notes: str, ink: str = MUTED_INK) -> str:
    """`heading` is markup. A table, because Graphviz sets plain lines so close that they touch."""
    small = (f'<FONT POINT-SIZE="10" COLOR="{ink}">{_text(note)}</FONT>' for note in notes if note)
    rows = "".join(f"<TR><TD>{line}</TD></TR>" for line in (heading, *small))
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{rows}</TABLE>>'


def _text(text: str) -> str:
    """Graphviz expands `\\N` and its kin even in an HTML label, and XML cannot hold control characters."""
    visible = "".join(
        each if each.isprintable() else repr(each)[1:-1] for each in shortened(text, _LABEL_WIDTH)
    )
    return html.escape(visible or " ").replace("\\", "\\\\")
