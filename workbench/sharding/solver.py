"""Spreading the annotations over a graph: first the meshes, then the splits, along factors.

A tensor takes the first split that reaches it on each mesh axis, so the order is the policy. Splits go first
where no other is as good, as through an activation function, and only then through products, where they
compete. They go forward before backward, and from the larger of two operands, so the smaller is moved.
"""

import heapq
from collections import deque
from collections.abc import Hashable, Iterator
from enum import IntEnum
from itertools import count

from workbench.sharding.graph import Edge, Graph, Tensor
from workbench.sharding.strategy import ShardedType, Strategy, can_split, typical_elements


class _Turn(IntEnum):
    DIRECT = 0
    """Through a call that reduces nothing, or along a factor that all of a call's tensors have."""
    COMPETING = 1
    """Along the rows or columns of a product, or from an operand that is broadcast."""
    REDUCED = 2
    """Along a contraction, which costs an all-reduce."""


def solve(graph: Graph) -> None:
    """Give every tensor a mesh and its splits. The graph must have a fixed tensor."""
    tensors = [tensor for instance in graph.instances for tensor in instance.tensors]
    # An annotation on a parameter says where it lives. One on a computed tensor may ask for a move.
    for given, annotated in graph.annotations:
        if given.is_input and not given.is_fixed:
            given.fix(*annotated.layout, source=annotated)
    _flow_meshes_forward(graph)
    _fill_meshes(graph, tensors)
    _spread_splits(tensors)


def _flow_meshes_forward(graph: Graph) -> None:
    """A call runs on the mesh of its operands: of several, the one that came into use last, as stages do."""
    since: dict[Tensor, int] = {}
    for edge in graph.edges:
        if placed := [tensor for tensor in edge.operands if tensor.mesh]:
            leader = max(placed, key=lambda tensor: since.setdefault(tensor, edge.order))
            edge.mesh = leader.mesh
            for tensor in (*edge.operands, *edge.results):
                if tensor.mesh is None:
                    tensor.mesh, since[tensor] = edge.mesh, since[leader]


def _fill_meshes(graph: Graph, tensors: list[Tensor]) -> None:
    """What no mesh flows into joins its nearest neighbour, or else the first mesh."""
    pending = deque(tensor for tensor in tensors if tensor.mesh)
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
    for tensor in tensors:
        tensor.mesh = tensor.mesh or first


def _spread_splits(tensors: list[Tensor]) -> None:
    queue: list[tuple[tuple[int, ...], Tensor, int, Edge, Hashable]] = []
    arrival = count()

    def offer(source: Tensor, axis: int) -> None:
        for edge, position in source.edges:
            is_result = position >= len(edge.operands)
            factor = edge.labelled[position][1][source.dims[axis]]
            if factor is not None and _can_cross(source, edge, is_result):
                turn, place = _turn(edge, source, factor), -edge.order if is_result else edge.order
                rank = turn, is_result, place, -typical_elements(source.whole), position, axis, next(arrival)
                heapq.heappush(queue, (rank, source, axis, edge, factor))

    for tensor in tensors:
        for axis in tensor.dims:
            offer(tensor, axis)
    while queue:
        _, source, axis, edge, factor = heapq.heappop(queue)
        for tensor in _split_along(edge, source, axis, factor):
            offer(tensor, axis)


def _can_cross(source: Tensor, edge: Edge, is_result: bool) -> bool:
    """A split follows an operand to another mesh of the same shape, where its blocks go as they are."""
    assert source.mesh is not None and edge.mesh is not None
    return source.mesh == edge.mesh or (not is_result and source.mesh.shape == edge.mesh.shape)


def _turn(edge: Edge, source: Tensor, factor: Hashable) -> _Turn:
    factors = edge.factors
    if factors.is_reduced(factor):
        return _Turn.REDUCED
    is_broadcast = source not in edge.results and _rank(source) < max(map(_rank, edge.operands))
    is_shared = all(factor in labels for labels in factors.operands)
    return _Turn.DIRECT if not is_broadcast and (is_shared or not edge.reduces) else _Turn.COMPETING


def _rank(tensor: Tensor) -> int:
    return sum(not isinstance(size, int) or size != 1 for size in tensor.whole.dims or ())


def _split_along(edge: Edge, source: Tensor, axis: int, factor: Hashable) -> Iterator[Tensor]:
    """Split the edge's open tensors as `source` is, and yield them."""
    assert edge.mesh is not None
    cutting = source.axes_splitting(source.dims[axis])
    for tensor, labels in edge.labelled:
        if tensor.is_fixed or axis in tensor.dims or factor not in labels:
            continue
        assert tensor.mesh is not None
        dim = list(labels).index(factor)
        axes = tuple(sorted((*tensor.axes_splitting(dim), axis)))
        # Two annotations that split one dimension along different axes disagree; they do not add up.
        if (
            tensor.mesh.shape == edge.mesh.shape
            and set(axes) <= set(cutting)
            and _can_take(edge, factor, axes)
        ):
            tensor.split(axis, dim, source)
            yield tensor


def _can_take(edge: Edge, factor: Hashable, axes: tuple[int, ...]) -> bool:
    assert edge.mesh is not None
    labelled = [(ShardedType(tensor.whole, ()), labels) for tensor, labels in edge.labelled]
    return edge.is_handover or can_split(Strategy(edge.mesh, edge.factors, {factor: axes}), factor, labelled)
