"""One function of a module or of a diff, as nodes and edges that fold."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import cast, get_args

from workbench.builder import Workspace
from workbench.errors import WorkbenchError
from workbench.graphs.changes import overlaid
from workbench.graphs.colours import ColourBy, Colouring
from workbench.graphs.dataflow import dataflow
from workbench.graphs.folding import folded
from workbench.graphs.layout import to_svg
from workbench.graphs.measures import Measure, Quantity, cost_of, divergence_of
from workbench.graphs.nodes import Edge, Fold, GraphNode, Item, attached_to, nodes_in, walk
from workbench.graphs.scene import Scene
from workbench.graphs.shading import Shading
from workbench.ir import DTensorStructInfo, Function, IRModule, as_module, leaves
from workbench.ir.foreign import native
from workbench.ir.node import Displayable
from workbench.planning import Plan, plan
from workbench.script.printer import listing
from workbench.script.printer.query import matcher, search_key
from workbench.tracing import Diff
from workbench.tracing.alignment import pair_functions
from workbench.tracing.deviations import Deviations, deviations

MOST_IN_SIGHT = 300
MOST_IN_OPEN_MODULE = 40


class Graph(Displayable):
    """The dataflow of one function: its `nodes` and `edges`, and in `outline` the nodes grouped in folds.

    `dot` and `svg` open the folds whose ids are in `unfolded`: by default, the branches and local functions,
    and a submodule that holds most of the function.
    """

    def __init__(self, subject: IRModule | Diff, function: str | None = None) -> None:
        self.subject = subject
        self.global_infos = (subject.after if isinstance(subject, Diff) else subject).global_infos
        self.functions = _functions_of(subject)
        """The functions that have a graph. In a diff, those that differ come first."""
        if not self.functions:
            raise WorkbenchError("there is no Relax function to draw a graph of")
        if function is not None and function not in self.functions:
            raise WorkbenchError(f"there is no Relax function {function!r}, only {', '.join(self.functions)}")
        self.function = self.functions[0] if function is None else function
        self.outline = folded(_items_of(subject, self.function))
        placed = nodes_in(self.outline)
        self.nodes = [*placed, *attached_to(placed)]
        self.ids: dict[Item, str] = {node: f"n{index}" for index, node in enumerate(self.nodes)}
        folds = (item for item in walk(self.outline) if isinstance(item, Fold))
        self.folds = {f"f{index}": fold for index, fold in enumerate(folds)}
        self.ids.update((fold, name) for name, fold in self.folds.items())
        self._parents = {member: fold for fold in self.folds.values() for member in fold.members}
        self._colourings: dict[ColourBy, Colouring] = {}

    @property
    def edges(self) -> list[Edge]:
        return [edge for node in self.nodes for edge in node.inputs]

    def node(self, name: str) -> GraphNode | None:
        """The node that makes the variable with this printed name."""
        return self._by_name.get(name)

    @cached_property
    def _by_name(self) -> dict[str, GraphNode]:
        nodes = sorted(self.nodes, key=lambda node: node.change == "removed")
        return {name: node for node in reversed(nodes) for name in node.names}

    def search(self, query: str) -> list[GraphNode]:
        """The nodes that match by name, operator, shape, dtype or module path, in the program's order."""
        is_match = matcher(query)
        return [node for node, key in self._search_keys.items() if is_match(key)]

    @cached_property
    def _search_keys(self) -> dict[GraphNode, str]:
        """A weight comes just before its first use, which is where it is drawn."""
        nodes = (each for node in nodes_in(self.outline) for each in (*attached_to([node]), node))
        return {node: search_key(node.names, node.struct_info, node.binding) for node in nodes}

    def __repr__(self) -> str:
        return f"<graph of {self.function}: {len(self.nodes):,} nodes, {len(self.edges):,} edges>"

    # Folds

    def folds_around(self, node: GraphNode) -> list[str]:
        """The folds that must be open for a node to be in sight, outermost first."""
        return [self.ids[fold] for fold in self._around(self.first_uses.get(node, node))][::-1]

    @cached_property
    def first_uses(self) -> dict[GraphNode, GraphNode]:
        """For each weight and constant, the first node that takes it."""
        return {edge.source: edge.target for edge in reversed(self.edges) if edge.source.is_attached}

    def _around(self, item: Item) -> Iterator[Fold]:
        while item in self._parents:
            item = self._parents[item]
            yield item

    def open_folds(self, unfolded: Iterable[str] | None = None) -> tuple[str, ...]:
        """`unfolded` and the folds around them, less the earliest if too many nodes would be visible."""
        if unfolded is None:
            unfolded = [self.ids[fold] for fold in _open_at_first(self.outline, len(nodes_in(self.outline)))][
                ::-1
            ]
        kept: dict[Fold, None] = {}
        in_sight = len(self.outline)
        for name in reversed(list(unfolded)):
            if name not in self.folds:
                raise WorkbenchError(f"the graph of {self.function} has no fold {name!r}")
            needed = [
                fold for fold in (self.folds[name], *self._around(self.folds[name])) if fold not in kept
            ]
            more = sum(len(fold.members) for fold in needed)
            if not kept or in_sight + more <= MOST_IN_SIGHT:
                kept.update(dict.fromkeys(needed))
                in_sight += more
        return tuple(self.ids[fold] for fold in reversed(kept))

    def scene(self, unfolded: Iterable[str] | None = None) -> Scene:
        names = self.open_folds(unfolded)
        return Scene(self.outline, {self.folds[name] for name in names})

    # Pictures

    @cached_property
    def default_colouring(self) -> ColourBy:
        types = (leaf for node in self.nodes for leaf in leaves(node.struct_info))
        return "placement" if any(isinstance(leaf, DTensorStructInfo) for leaf in types) else "device"

    def colouring(self, by: ColourBy | None = None) -> Colouring:
        by = by or self.default_colouring
        if by not in self._colourings:
            paints = isinstance(self.subject, IRModule)
            self._colourings[by] = Colouring(self.nodes, by, self.global_infos, paints=paints)
        return self._colourings[by]

    def measure(self, quantity: Quantity, source: Plan | Deviations | None = None) -> Measure:
        """Each node's "time", "memory" or "bytes sent" in a plan, or its "divergence".

        With no `source`, this function is planned for the default hardware, or a diff's modules are run.
        """
        subject = self.subject
        if quantity not in get_args(Quantity):
            raise WorkbenchError(f"a graph measures one of {', '.join(get_args(Quantity))}; not {quantity!r}")
        if quantity == "divergence":
            if source is None and isinstance(subject, Diff):
                source = deviations(subject)
            if not isinstance(source, Mapping):
                raise WorkbenchError("it takes two modules to diverge, so draw a trace, a step or a diff")
            return divergence_of(self, source)
        if source is None:
            source = plan(subject.after if isinstance(subject, Diff) else subject, function=self.function)
        if not isinstance(source, Plan):
            raise WorkbenchError(f"the {quantity} comes from a plan, not from {type(source).__name__}")
        return cost_of(self, source, quantity)

    def dot(
        self, *, unfolded: Iterable[str] | None = None, colour_by: ColourBy | Measure | None = None
    ) -> str:
        """The picture as DOT source. `colour_by` is as for `GraphView`, or is a `measure`."""
        from workbench.graphs.dot import to_dot  # so that `import workbench` does not load Graphviz

        scene = self.scene(unfolded)
        if colour_by in get_args(Quantity):
            colour_by = self.measure(cast(Quantity, colour_by))
        if isinstance(colour_by, Measure):
            return to_dot(scene, self.ids, self.colouring("none"), Shading(colour_by, scene.parts))
        return to_dot(scene, self.ids, self.colouring(colour_by), None)

    def svg(
        self, *, unfolded: Iterable[str] | None = None, colour_by: ColourBy | Measure | None = None
    ) -> str:
        """The picture as SVG, with the options of `dot`. It needs no Graphviz on the system."""
        return to_svg(self.dot(unfolded=unfolded, colour_by=colour_by))


def _open_at_first(items: Sequence[Item], node_count: int) -> Iterator[Fold]:
    for fold in (item for item in items if isinstance(item, Fold)):
        is_short_module = fold.kind == "module" and len(fold.members) <= MOST_IN_OPEN_MODULE
        if fold.kind == "scope" or (is_short_module and 2 * len(nodes_in(fold.members)) > node_count):
            yield fold
            yield from _open_at_first(fold.members, node_count)


def _functions_of(subject: IRModule | Diff) -> list[str]:
    if isinstance(subject, IRModule):
        functions = subject.relax_functions()
        return sorted(functions, key=lambda name: (name != "main", functions[name].is_private))
    kept = set(pair_functions(subject.before, subject.after).values())
    names = [
        *_functions_of(subject.after),
        *(old for old in _functions_of(subject.before) if old not in kept),
    ]
    differing = {change.function for change in (*subject.added, *subject.removed, *subject.changed)}
    return sorted(dict.fromkeys(names), key=lambda name: name not in differing)


def _items_of(subject: IRModule | Diff, name: str) -> list[Item]:
    if isinstance(subject, IRModule):
        return dataflow(subject, listing(subject), name)
    old_name = pair_functions(subject.before, subject.after).get(name) if name in subject.after else name
    sides = zip((subject.before, subject.after), subject.listings, (old_name, name), strict=True)
    before, after = (
        dataflow(module, lines, each) if each is not None and each in module.relax_functions() else []
        for module, lines, each in sides
    )
    return overlaid(subject, before, after)


def graph(subject: IRModule | Function | Workspace | Diff, function: str | None = None) -> Graph:
    """The dataflow of one function, `main` unless another is named. A diff's graph marks what differs."""
    subject = subject.module if isinstance(subject, Workspace) else native(subject)
    if not isinstance(subject, IRModule | Function | Diff):
        raise WorkbenchError(
            f"a graph is of a module, a function, a workspace or a diff, not {type(subject).__name__}"
        )
    return Graph(subject if isinstance(subject, Diff) else as_module(subject), function)
