"""The propagation algorithm: it spreads meshes over the sharding graph, and then splits, along factors.

On each mesh axis a tensor keeps the first split that reaches it, so the worklist's order resolves conflicts.
Splits pass first through elementwise operators and only then through products, where they compete. They pass
forward before backward, and from the larger of two operands first, so that the smaller one is resharded.

A differentiated function's forward pass is settled first, as if it stood alone. Otherwise the split of a
gradient, or of an optimizer's state, would reach the activations before the split of the batch does.
"""

import heapq
from collections import deque
from collections.abc import Container, Hashable, Iterator
from enum import IntEnum
from functools import cache
from itertools import count
from typing import NamedTuple

from workbench.ir import DeviceMesh
from workbench.sharding.backward_pass import backward_start, primal_pairs
from workbench.sharding.graph import EdgeKind, ShardingEdge, ShardingGraph, TensorNode
from workbench.sharding.resharding import Axes, Sharding, dims_by_axis
from workbench.sharding.strategy import ShardedType, Strategy, best_strategy, typical_elements


class _Priority(IntEnum):
    DIRECT = 0
    """Through a call that reduces nothing, or along a factor that all of a call's tensors have."""
    COMPETING = 1
    """Along the rows or columns of a product, or from an operand that is broadcast."""
    REDUCED = 2
    """Along a contraction, which costs an all-reduce, or along a factor that needs a partition rule."""


def propagate_graph(graph: ShardingGraph) -> None:
    """Give every tensor a mesh and a sharding. At least one tensor must have a mesh already."""
    graph.fix_annotated_operands(sole_uses=False)  # an annotation on a computed tensor may ask for a reshard
    _flow_meshes_forward(graph)
    _fill_meshes(graph)
    start = backward_start(graph)
    _Worklist(range(start)).run(graph.tensors)
    if start < len(graph.edges):
        _propagate_backward_pass(graph, start)


def _propagate_backward_pass(graph: ShardingGraph, start: int) -> None:
    """The forward pass is settled, and each gradient starts with the splits of its primal."""
    settled = {tensor for edge in graph.edges[:start] for tensor in edge.tensors}
    for primal, tensor in primal_pairs(graph):
        if not (tensor.is_fixed or tensor.dims or tensor in settled) and tensor.mesh == primal.mesh:
            for axis, dim in primal.dims.items():
                tensor.split(axis, dim, primal)
    _Worklist(range(start, len(graph.edges)), settled).run(graph.tensors)


def _flow_meshes_forward(graph: ShardingGraph) -> None:
    """A call runs on its operands' mesh. Of several it takes the newest, which is the next pipeline stage."""
    since: dict[TensorNode, int] = {}
    for edge in graph.edges:
        if placed := [tensor for tensor in edge.operands if tensor.mesh]:
            source = max(placed, key=lambda tensor: since.setdefault(tensor, edge.order))
            edge.mesh = source.mesh
            for tensor in edge.tensors:
                if tensor.mesh is None:
                    tensor.mesh, since[tensor] = edge.mesh, since[source]


def _fill_meshes(graph: ShardingGraph) -> None:
    """A tensor that no mesh flowed into takes that of its nearest neighbour, or else the first mesh."""
    pending = deque(tensor for tensor in graph.tensors if tensor.mesh)
    first = pending[0].mesh
    while pending:
        source = pending.popleft()
        for edge, _ in source.edges:
            if edge.mesh is None:
                edge.mesh = source.mesh
                for tensor in edge.tensors:
                    if tensor.mesh is None:
                        tensor.mesh = edge.mesh
                        pending.append(tensor)
    for edge in graph.edges:
        edge.mesh = edge.mesh or first
    for tensor in graph.tensors:
        tensor.mesh = tensor.mesh or first


class _Worklist:
    """Propagates splits along the edges with these `orders`, to the tensors that are not `settled`."""

    def __init__(self, orders: range, settled: Container[TensorNode] = ()) -> None:
        self._orders, self._settled, self._arrival = orders, settled, count()
        self._queue: list[tuple[tuple[int, ...], TensorNode, int, ShardingEdge, Hashable]] = []
        self._passed: dict[tuple[ShardingEdge, int], int] = {}
        """For an edge and a mesh axis: how many of its first tensors are known to take no further split."""
        self._priorities, self._allows = cache(_priorities), cache(_allows)
        self._communicates = cache(_communicates)

    def run(self, tensors: list[TensorNode]) -> None:
        for tensor in tensors:
            for axis in tensor.dims:
                self._enqueue(tensor, axis)
        # A tensor that has refused a split refuses it again, so each of a call's many operands need not ask.
        offered = set[Hashable]()
        while self._queue:
            _, source, axis, edge, factor = heapq.heappop(self._queue)
            source_axes = source.axes_splitting(source.dims[axis])
            if (offer := (edge, axis, factor, source_axes)) not in offered:
                offered.add(offer)
                for tensor in self._split_along(source, *offer):
                    self._enqueue(tensor, axis)

    def _enqueue(self, source: TensorNode, axis: int) -> None:
        for edge, position in source.edges:
            if edge.order not in self._orders or not self._is_open(edge, axis):
                continue  # as for the edge that the split came along
            is_result = position >= len(edge.operands)
            factor = edge.kind.dim_factors[position][source.dims[axis]]
            if is_result and self._is_cheaper_to_slice(source, axis, edge, factor):
                continue
            if factor is not None and _can_cross(source, edge, is_result):
                order, size = -edge.order if is_result else edge.order, typical_elements(source.global_type)
                priority = self._priorities(edge.kind, factor)[position]
                rank = priority, is_result, order, -size, position, axis, next(self._arrival)
                heapq.heappush(self._queue, (rank, source, axis, edge, factor))

    def _is_open(self, edge: ShardingEdge, axis: int) -> bool:
        """Whether one of its tensors has yet to be split along `axis`."""
        for position in range(self._passed.get((edge, axis), 0), len(edge.tensors)):
            if not (axis in (tensor := edge.tensors[position]).dims or tensor.is_fixed):
                self._passed[edge, axis] = position
                return True
        self._passed[edge, axis] = len(edge.tensors)
        return False

    def _is_cheaper_to_slice(
        self, result: TensorNode, axis: int, edge: ShardingEdge, factor: Hashable
    ) -> bool:
        """Whether only a later use wants this split, and it makes the call communicate, as in a norm."""
        if factor not in edge.factors.needs_rule or result.is_fixed or result.mesh != edge.mesh:
            return False
        if any(use.is_data_flow and use.results[0].is_fixed for use, _ in result.edges):  # its annotation
            return False
        return self._communicates(edge.kind, edge.mesh, factor, axis)

    def _split_along(
        self, source: TensorNode, edge: ShardingEdge, axis: int, factor: Hashable, source_axes: Axes
    ) -> Iterator[TensorNode]:
        """Copy the split of `source` to the edge's other tensors that can take it, and yield those."""
        kind, mesh = edge.kind, edge.mesh
        assert mesh is not None
        for tensor, factors, labels in zip(edge.tensors, kind.dim_factors, kind.labels, strict=True):
            if tensor.is_fixed or axis in tensor.dims or factor not in factors or tensor in self._settled:
                continue
            assert tensor.mesh is not None
            dim = factors.index(factor)
            axes = tuple(sorted((*tensor.axes_splitting(dim), axis))) if tensor.dims else (axis,)
            # Two annotations that split one dimension along different axes disagree; they do not add up.
            if tensor.mesh.shape != mesh.shape or not set(axes).issubset(source_axes):
                continue
            if self._allows(kind, mesh, labels[dim], axes) and not _comes_from_unknown_rank(tensor):
                tensor.split(axis, dim, source)
                yield tensor


def _can_cross(source: TensorNode, edge: ShardingEdge, is_result: bool) -> bool:
    """A split also propagates forward to another mesh of the same shape, to which shards are sent as is."""
    assert source.mesh is not None and edge.mesh is not None
    return source.mesh == edge.mesh or (not is_result and source.mesh.shape == edge.mesh.shape)


def _communicates(kind: EdgeKind, mesh: DeviceMesh, factor: Hashable, axis: int) -> bool:
    strategy = Strategy(mesh, kind.factors, {factor: (axis,)})
    return kind.rule is not None and strategy.is_valid(kind.types) and bool(kind.rule.bytes_sent(strategy))


def _allows(kind: EdgeKind, mesh: DeviceMesh, label: Hashable, axes: Axes) -> bool:
    strategy = Strategy(mesh, kind.factors, {kind.factors.factor_of(label): axes})
    return kind.is_data_flow or (strategy.is_valid(kind.types) and strategy.axes(label) == axes)


def _priorities(kind: EdgeKind, factor: Hashable) -> list[_Priority]:
    """For a split of `factor` that comes from each of a call's tensors."""
    factors, count = kind.factors, len(kind.factors.operands)
    if factors.is_reduced(factor) or factor in factors.needs_rule:
        return [_Priority.REDUCED] * len(kind.types)
    is_shared = all(factor in each for each in kind.dim_factors[:count])
    usual = _Priority.DIRECT if is_shared or not kind.reduces else _Priority.COMPETING
    ranks = [_rank(x) for x in kind.types[:count]]
    highest = max(ranks, default=0)
    return [_Priority.COMPETING if x < highest else usual for x in ranks] + [usual] * len(factors.results)


def _rank(x: ShardedType) -> int:
    return sum(not isinstance(size, int) or size != 1 for size in x.tensor.dims or ())


def _comes_from_unknown_rank(tensor: TensorNode) -> bool:
    """Such a value has no dimension to split until it has been cast, so it is split only where it is used."""
    for edge, position in tensor.edges:
        if position and edge.kind.is_data_flow and edge.operands[0].global_type.ndim < 0:
            return True
    return False


class _Choice(NamedTuple):
    strategy: Strategy
    fits: bool
    """Whether the call's tensors are all sharded as the strategy reads and writes them."""


def needs_no_reshard(edge: ShardingEdge) -> bool:
    return _choice(edge).fits


def _choice(edge: ShardingEdge) -> _Choice:
    kind, mesh, count = edge.kind, edge.mesh, len(edge.operands)
    assert mesh is not None
    has_table = edge.factor_axes is None and kind.factors.disjoint and _is_stored(edge.operands[0])
    given = None if edge.factor_axes is None else tuple(edge.factor_axes.items())
    key = mesh, has_table, given, *[(x.mesh, *x.dims.items()) for x in edge.tensors]
    if (choice := kind.strategies.get(key)) is None:
        if edge.factor_axes is None:
            types = [ShardedType(tensor.global_type, _sharding_on(mesh, tensor)) for tensor in edge.tensors]
            tensors = types[:count], types[count:]
            strategy = best_strategy(
                mesh, kind.factors, *tensors, kind.rule, by_majority=True, has_table=has_table
            )
        else:
            strategy = Strategy(mesh, kind.factors, edge.factor_axes)
        fits = all(x.mesh == mesh and x.dims == dims_by_axis(strategy.sharding(y)) for x, y in edge.labelled)
        choice = kind.strategies[key] = _Choice(strategy, fits)
    return choice


def required_shardings(edge: ShardingEdge) -> tuple[list[TensorNode], list[TensorNode]]:
    """New nodes for a call's operands and results, sharded as its strategy reads and writes them."""
    strategy, mesh, count = _choice(edge).strategy, edge.mesh, len(edge.operands)
    sources = {
        axis: tensor
        for tensor, labels in reversed(edge.labelled)
        for axis, dim in tensor.dims.items()
        if axis in strategy.axes(labels[dim]) and axis in tensor.annotations
    }
    required = []
    for tensor, labels in edge.labelled:
        required.append(node := TensorNode(tensor.name, tensor.location, tensor.global_type, mesh))
        if edge.factor_axes is not None:
            node.reason = "a copy, resharded for a call that needs this placement"
        node.dims = dims_by_axis(strategy.sharding(labels))
        node.sources = {axis: sources[axis] for axis in node.dims if axis in sources}
        node.annotations = {axis: source.annotations[axis] for axis, source in sources.items()}
    return required[:count], required[count:]


def _is_stored(tensor: TensorNode) -> bool:
    """Whether it is a parameter or a constant, perhaps cast or annotated, and not an activation."""
    seen = set[TensorNode]()  # a recursive function passes its parameters to itself
    while tensor not in seen and len(tensor.edges) > tensor.use_count:
        seen.add(tensor)
        edge = next(x for x, at in tensor.edges if at >= len(x.operands))
        is_cast = len(edge.operands) == 1 and edge.operands[0].global_type.dtype != tensor.global_type.dtype
        if not (edge.is_data_flow or is_cast):
            return False
        tensor = edge.operands[0]
    return True


def _sharding_on(mesh: DeviceMesh, tensor: TensorNode) -> Sharding:
    """A tensor keeps its sharding on a mesh of the same shape, and is replicated on any other."""
    assert tensor.mesh is not None
    return tensor.sharding if tensor.mesh.shape == mesh.shape else ((),) * tensor.global_type.ndim
