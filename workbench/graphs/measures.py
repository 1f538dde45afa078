"""A number for each node of a graph: its cost in a plan, or how far a pass has moved its value."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from workbench.errors import Location, WorkbenchError
from workbench.graphs.nodes import Fold, GraphNode, Item, attached_to, nodes_in
from workbench.ir import Var, leaves
from workbench.planning import Plan
from workbench.planning.sizes import bytes_of, numbers, total
from workbench.planning.steps import Collective, Computation, Site, Step
from workbench.planning.text import in_bytes, in_seconds
from workbench.symbolic import Dim
from workbench.tracing.deviations import Deviations

if TYPE_CHECKING:
    from workbench.graphs.graph import Graph

Quantity: TypeAlias = Literal["time", "memory", "bytes sent", "divergence"]


@dataclass(frozen=True)
class Measure:
    """`values` leaves out the nodes that cost nothing, or that could not be compared."""

    quantity: Quantity
    values: Mapping[GraphNode, float]
    first_uses: Mapping[GraphNode, GraphNode]

    def of(self, item: Item) -> float | None:
        """A fold has the sum of its costs, or the largest of its errors. A weight counts at its first use."""
        if not isinstance(item, Fold):
            return self.values.get(item)
        inside = dict.fromkeys(nodes_in(item.members))
        weights = (each for each in attached_to(inside) if self.first_uses[each] in inside)
        return self._combined(self.values[node] for node in (*inside, *weights) if node in self.values)

    @property
    def total(self) -> float | None:
        return self._combined(self.values.values())

    def _combined(self, values: Iterable[float]) -> float | None:
        if not (listed := list(values)):
            return None
        return max(listed) if self.quantity == "divergence" else math.fsum(listed)

    def text(self, value: float) -> str:
        if self.quantity == "divergence":
            return "same" if value == 0 else "NaN or shape" if value == math.inf else f"off by {value:.2g}"
        return in_seconds(value) if self.quantity == "time" else in_bytes(round(value))


def divergence_of(graph: "Graph", deviations: Deviations) -> Measure:
    values = {}
    for node in graph.nodes:
        keys = [(graph.function, name) for name in node.names if node.change != "removed"]
        if errors := [deviations[key] for key in keys if key in deviations]:
            values[node] = max(errors)
    return Measure("divergence", values, graph.first_uses)


def cost_of(graph: "Graph", plan: Plan, quantity: Quantity) -> Measure:
    def cost(positions: Sequence[int]) -> float:
        if quantity == "time":
            return math.fsum(plan.steps[at].seconds for at in positions)
        if quantity == "memory":
            return sum(numbers("the memory", *(plan.attribution.filled_bytes[at] for at in positions)))
        steps = (plan.steps[at] for at in positions)
        return sum(numbers("the traffic", *(x.bytes_sent for x in steps if isinstance(x, Collective))))

    owned = _positions_by_node(graph, plan)
    if not owned and graph.function != plan.function:
        raise WorkbenchError(f"the plan of `{plan.function}` has no step in `{graph.function}`")
    values = {node: cost(positions) for node, positions in owned.items()}
    if quantity == "memory":
        values |= {node: numbers("the memory", size)[0] for node, size in _given_bytes(graph, plan).items()}
    return Measure(quantity, {node: value for node, value in values.items() if value}, graph.first_uses)


def _given_bytes(graph: "Graph", plan: Plan) -> dict[GraphNode, Dim]:
    """The parameters and constants, which no step fills. A callee's parameters are its caller's tensors."""
    sizes = {node: total([bytes_of(node.struct_info)]) for node in graph.nodes if node.kind == "constant"}
    if graph.function == plan.function:
        types = {x.name: x.struct_info for x in plan.module.relax_functions()[plan.function].params}
        for node in graph.nodes:
            if isinstance(node.source, Var) and node.source.name in types and node.change != "removed":
                sizes[node] = total(map(bytes_of, leaves(types[node.source.name])))
    return sizes


def steps_by_node(graph: "Graph", plan: Plan) -> dict[GraphNode, list[Step]]:
    """The steps of `plan` that each node takes. A call has those of its callee, and no step has two nodes."""
    return {node: [plan.steps[at] for at in owned] for node, owned in _positions_by_node(graph, plan).items()}


def _positions_by_node(graph: "Graph", plan: Plan) -> dict[GraphNode, list[int]]:
    """A step belongs to the node that it is sited at, or else to the innermost call around it."""
    named: dict[tuple[str, Location | None], list[GraphNode]] = defaultdict(list)
    for node in graph.nodes:
        if node.binding and node.change != "removed":
            named[node.binding.var.name, node.binding.origin.location].append(node)

    def candidates(site: Site) -> Sequence[GraphNode]:
        nodes = named.get((site.binding, site.location)) or [x for x in [graph.node(site.binding)] if x]
        return [node for node in nodes if isinstance(site, Computation) and node.title == site.name] or nodes

    owners: dict[int, GraphNode] = {}
    turns: dict[GraphNode, int] = defaultdict(int)
    own_spans = ((step, range(at, at + 1)) for at, step in enumerate(plan.steps))
    for site, span in (*own_spans, *plan.attribution.calls):
        if site.function == graph.function and (nodes := candidates(site)):
            owner = nodes[turns[nodes[0]] % len(nodes)]  # namesakes from one line run in their order
            turns[nodes[0]] += 1
            for position in span:
                owners.setdefault(position, owner)
    positions: dict[GraphNode, list[int]] = defaultdict(list)
    for position in sorted(owners):
        positions[owners[position]].append(position)
    return positions
