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
from itertools import count

from workbench.ir import DeviceMesh
from workbench.sharding.backward_pass import backward_start, primal_pairs
from workbench.sharding.graph import ShardingEdge, ShardingGraph, TensorNode
from workbench.sharding.resharding import Sharding, dims_by_axis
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
    _propagate_splits(graph.tensors, range(start))
    if start < len(graph.edges):
        _propagate_backward_pass(graph, start)


def _propagate_backward_pass(graph: ShardingGraph, start: int) -> None:
    """The forward pass is settled, and each gradient starts with the splits of its primal."""
    settled = {tensor for edge in graph.edges[:start] for tensor, _ in edge.labelled}
    for primal, tensor in primal_pairs(graph):
        if not (tensor.is_fixed or tensor.dims or tensor in settled) and tensor.mesh == primal.mesh:
            for axis, dim in primal.dims.items():
                tensor.split(axis, dim, primal)
    _propagate_splits(graph.tensors, range(start, len(graph.edges)), settled)


def _flow_meshes_forward(graph: ShardingGraph) -> None:
    """A call runs on its operands' mesh. Of several it takes the newest, which is the next pipeline stage."""
    since: dict[TensorNode, int] = {}
    for edge in graph.edges:
        if placed := [tensor for tensor in edge.operands if tensor.mesh]:
            source = max(placed, key=lambda tensor: since.setdefault(tensor, edge.order))
            edge.mesh = source.mesh
            for tensor in (*edge.operands, *edge.results):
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
                for tensor in (*edge.operands, *edge.results):
                    if tensor.mesh is None:
                        tensor.mesh = edge.mesh
                        pending.append(tensor)
    for edge in graph.edges:
        edge.mesh = edge.mesh or first
    for tensor in graph.tensors:
        tensor.mesh = tensor.mesh or first


def _propagate_splits(tensors: list[TensorNode], orders: range, settled: Container[TensorNode] = ()) -> None:
    """Along the edges with these `orders`."""
    queue: list[tuple[tuple[int, ...], TensorNode, int, ShardingEdge, Hashable]] = []
    arrival = count()

    def enqueue(source: TensorNode, axis: int) -> None:
        for edge, position in source.edges:
            if edge.order not in orders:
                continue
            if all(axis in tensor.dims or tensor.is_fixed for tensor, _ in edge.labelled):
                continue  # as for the edge that the split came along
            is_result = position >= len(edge.operands)
            factor = edge.factors.factor_of(edge.labelled[position][1][source.dims[axis]])
            if is_result and _is_cheaper_to_slice(source, axis, edge, factor):
                continue
            if factor is not None and _can_cross(source, edge, is_result):
                order, size = -edge.order if is_result else edge.order, typical_elements(source.global_type)
                rank = _priority(edge, source, factor), is_result, order, -size, position, axis, next(arrival)
                heapq.heappush(queue, (rank, source, axis, edge, factor))

    for tensor in tensors:
        for axis in tensor.dims:
            enqueue(tensor, axis)
    while queue:
        _, source, axis, edge, factor = heapq.heappop(queue)
        for tensor in _split_along(edge, source, axis, factor, settled):
            enqueue(tensor, axis)


def _can_cross(source: TensorNode, edge: ShardingEdge, is_result: bool) -> bool:
    """A split also propagates forward to another mesh of the same shape, to which shards are sent as is."""
    assert source.mesh is not None and edge.mesh is not None
    return source.mesh == edge.mesh or (not is_result and source.mesh.shape == edge.mesh.shape)


def _is_cheaper_to_slice(result: TensorNode, axis: int, edge: ShardingEdge, factor: Hashable) -> bool:
    """Whether only a later use wants this split, and it would make the call communicate, as a norm does."""
    if factor not in edge.factors.needs_rule or edge.rule is None or edge.mesh is None or result.is_fixed:
        return False
    if any(use.is_data_flow and use.results[0].is_fixed for use, _ in result.edges):  # its annotation
        return False
    strategy = Strategy(edge.mesh, edge.factors, {factor: (axis,)})
    return result.mesh == edge.mesh and strategy.is_valid(edge.types) and bool(edge.rule.bytes_sent(strategy))


def _priority(edge: ShardingEdge, source: TensorNode, factor: Hashable) -> _Priority:
    factors = edge.factors
    if factors.is_reduced(factor) or factor in factors.needs_rule:
        return _Priority.REDUCED
    is_broadcast = source not in edge.results and _rank(source) < max(map(_rank, edge.operands))
    is_shared = all(factor in map(factors.factor_of, labels) for labels in factors.operands)
    return _Priority.DIRECT if not is_broadcast and (is_shared or not edge.reduces) else _Priority.COMPETING


def _rank(tensor: TensorNode) -> int:
    return sum(not isinstance(size, int) or size != 1 for size in tensor.global_type.dims or ())


def _split_along(
    edge: ShardingEdge, source: TensorNode, axis: int, factor: Hashable, settled: Container[TensorNode]
) -> Iterator[TensorNode]:
    """Copy the split of `source` to the edge's other tensors that can take it, and yield those."""
    assert edge.mesh is not None
    source_axes = source.axes_splitting(source.dims[axis])
    for tensor, labels in edge.labelled:
        factors = list(map(edge.factors.factor_of, labels))
        if tensor.is_fixed or tensor in settled or axis in tensor.dims or factor not in factors:
            continue
        if _comes_from_unknown_rank(tensor):
            continue
        assert tensor.mesh is not None
        dim = factors.index(factor)
        axes = tuple(sorted((*tensor.axes_splitting(dim), axis)))
        # Two annotations that split one dimension along different axes disagree; they do not add up.
        if tensor.mesh.shape != edge.mesh.shape or not set(axes) <= set(source_axes):
            continue
        strategy = Strategy(edge.mesh, edge.factors, {factor: axes})
        if edge.is_data_flow or (strategy.is_valid(edge.types) and strategy.axes(labels[dim]) == axes):
            tensor.split(axis, dim, source)
            yield tensor


def _comes_from_unknown_rank(tensor: TensorNode) -> bool:
    """Such a value has no dimension to split until it has been cast, so it is split only where it is used."""
    makers = (edge for edge, position in tensor.edges if edge.is_data_flow and position)
    return any(edge.operands[0].global_type.ndim < 0 for edge in makers)


def required_shardings(edge: ShardingEdge) -> tuple[list[TensorNode], list[TensorNode]]:
    """New nodes for a call's operands and results, sharded as its strategy reads and writes them."""
    mesh, count = edge.mesh, len(edge.operands)
    assert mesh is not None
    types = [ShardedType(tensor.global_type, _sharding_on(mesh, tensor)) for tensor, _ in edge.labelled]
    if edge.factor_axes is None:
        has_table = edge.factors.disjoint and _is_stored(edge.operands[0])
        strategy = best_strategy(
            mesh, edge.factors, types[:count], types[count:], edge.rule, by_majority=True, has_table=has_table
        )
    else:
        strategy = Strategy(mesh, edge.factors, edge.factor_axes)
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
    while tensor not in seen and (makers := [x for x, at in tensor.edges if at >= len(x.operands)]):
        seen.add(tensor)
        edge = makers[0]
        is_cast = len(edge.operands) == 1 and edge.operands[0].global_type.dtype != tensor.global_type.dtype
        if not (edge.is_data_flow or is_cast):
            return False
        tensor = edge.operands[0]
    return True


def _sharding_on(mesh: DeviceMesh, tensor: TensorNode) -> Sharding:
    """A tensor keeps its sharding on a mesh of the same shape, and is replicated on any other."""
    assert tensor.mesh is not None
    return tensor.sharding if tensor.mesh.shape == mesh.shape else ((),) * tensor.global_type.ndim
