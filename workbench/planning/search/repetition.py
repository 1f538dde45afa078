"""How often each part of a sharding graph runs, and which of its all-reduces SPMD lowering saves.

The body of a loop runs once for each trip. A partial sum is not all-reduced where it is computed, if it only
passes through linear calls: several that are added up share one all-reduce, and one that is summed over
microbatches has it after their loop.
"""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.loops import loop_of
from workbench.ir import Call, IRModule
from workbench.ops.microbatches import call_microbatched
from workbench.planning.search.cost_model import GraphSizes
from workbench.planning.sizes import bound
from workbench.sharding.graph import Instance, ShardingEdge, ShardingGraph, TensorNode, nodes_in


class Reduction(NamedTuple):
    """The all-reduce of a call's partial result. Calls with equal ones share it."""

    total: TensorNode
    repeats: int
    accumulator: TensorNode | None
    """The result of the loop over microbatches that it waits for."""


class Repetition:
    def __init__(self, module: IRModule, graph: ShardingGraph, sizes: GraphSizes) -> None:
        self._sizes = sizes
        self.calls = {graph.instances[0]: 1}
        """How often each function runs."""
        self.loops: dict[TensorNode, Instance] = {}
        """For each result of a loop over microbatches, the function of one microbatch."""
        self._linear: dict[ShardingEdge, str] = {}
        for instance in graph.instances:  # callers first
            for binding, callee in instance.callees.items():
                call = binding.value
                assert isinstance(call, Call)
                self.calls.setdefault(callee, self.calls[instance] * self._trips(module, call, callee))
                if call.op is call_microbatched:
                    self.loops |= dict.fromkeys(nodes_in(instance.trees[binding.var]), callee)
            for binding, edge in instance.edges.items():
                if linear := getattr(getattr(binding.value, "op", None), "linear", None):
                    self._linear[edge] = linear
        self._partial: set[TensorNode] = set()
        for edge in graph.edges:
            if self._starts_a_sum(edge) or self._passes_a_sum(edge):
                self._partial.update(edge.results)

    def runs(self, edge: ShardingEdge) -> int:
        """What passes between a loop and its caller is resharded outside the loop."""
        return min((self.calls[self._sizes.owners[tensor]] for tensor in edge.tensors), default=1)

    def reduction(self, edge: ShardingEdge) -> Reduction | None:
        """None unless the call may leave a partial sum, whose all-reduce may then wait."""
        if not self._starts_a_sum(edge):
            return None
        total, repeats, last = edge.results[0], self.runs(edge), edge.results[0]
        for later in self._chain(total):
            if len(later.operands) > 1 and self._linear.get(later) == "jointly":
                total = later.results[0]
            repeats, last = min(repeats, self.runs(later)), later.results[0]
        return Reduction(total, repeats, last if last in self.loops and repeats < self.runs(edge) else None)

    def _trips(self, module: IRModule, call: Call, callee: Instance) -> int:
        """A loop with no known count is planned as one step."""
        if call.op is call_microbatched:
            return int(call.attrs.microbatches)
        loop = loop_of(module, callee.name)
        trips = loop.trips(call.args) if loop else None
        known = None if trips is None else bound(trips, self._sizes.symbols[callee])
        return max(known, 1) if isinstance(known, int) else 1

    def _starts_a_sum(self, edge: ShardingEdge) -> bool:
        return edge.factors.reduction in ("sum", "avg") and len(edge.results) == 1 and edge.kind.reduces

    def _passes_a_sum(self, edge: ShardingEdge) -> bool:
        summed = [x for x in edge.operands if x in self._partial and x.use_count == 1]
        if not summed or len(edge.results) != 1:
            return False
        (result,) = edge.results
        if edge.is_data_flow:  # only on its way out of a function
            is_stacked = result.global_type.ndim != summed[0].global_type.ndim
            is_merged = len(result.edges) - result.use_count > 1
            return not (result.is_input or is_stacked or is_merged or summed[0] in self.loops)
        scales = [x for x in edge.operands if x.constant is not None and x.constant.data.size == 1]
        count = len(summed) + (0 if self._linear.get(edge) == "jointly" else len(scales))
        is_rounded = self._sizes.tensors[result].itemsize < self._sizes.tensors[summed[0]].itemsize
        return edge in self._linear and count == len(edge.operands) and not is_rounded

    def _chain(self, tensor: TensorNode) -> Iterator[ShardingEdge]:
        """The edges that a partial sum passes through."""
        while users := [edge for edge, at in tensor.edges if at < len(edge.operands)]:
            if not self._passes_a_sum(users[0]) or tensor.use_count > 1:
                return
            yield users[0]
            tensor = users[0].results[0]
