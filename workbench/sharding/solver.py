"""Spreading the annotations over a graph: first the meshes, then the splits, along factors."""

import math
from collections import deque
from collections.abc import Hashable, Iterator

from workbench.ir import DeviceMesh
from workbench.ops.factors import Labels
from workbench.sharding.graph import Edge, Graph, Tensor


def solve(graph: Graph) -> None:
    """Give every tensor a mesh and its splits. The graph must have a fixed tensor."""
    # An annotation on a parameter or a constant says where it lives. One on a computed tensor may also be
    # a move to the next stage of a pipeline, so it waits until the meshes have flowed forward.
    _adopt_annotations(graph, computed=False)
    _spread_meshes(graph)
    _adopt_annotations(graph, computed=True)
    _spread_splits(graph)


def _adopt_annotations(graph: Graph, *, computed: bool) -> None:
    for given, annotated in graph.annotations:
        if given.is_computed == computed and not given.is_fixed and given.mesh in (None, annotated.mesh):
            assert annotated.mesh is not None
            given.fix(annotated.mesh, annotated.placement)


def _spread_meshes(graph: Graph) -> None:
    def visit(edge: Edge) -> None:
        tensors = (*edge.operands, *edge.results)
        # Where operands disagree, the computation follows the activations and the weights are moved.
        edge.mesh = edge.mesh or next(
            (t.mesh for t in sorted(tensors, key=lambda t: not t.is_computed) if t.mesh), None
        )
        for tensor in tensors:
            tensor.mesh = tensor.mesh or edge.mesh

    edges = list(graph.edges.values())
    for edge in edges:
        visit(edge)
    for given, annotated in graph.annotations:
        given.mesh = given.mesh or annotated.mesh
    for edge in (*reversed(edges), *edges):
        visit(edge)
    default = next(tensor.mesh for tensor in graph.tensors if tensor.is_fixed)
    for edge in edges:
        edge.mesh = edge.mesh or default
    for tensor in graph.tensors:
        tensor.mesh = tensor.mesh or default


def _spread_splits(graph: Graph) -> None:
    """Breadth first from the fixed tensors. On each mesh axis, an edge passes the first factor that comes."""
    passing: dict[Edge, dict[int, Hashable]] = {edge: {} for edge in graph.edges.values()}
    pending = deque(tensor for tensor in graph.tensors if tensor.splits)
    while pending:
        source = pending.popleft()
        for edge in source.edges:
            for labels in [labels for tensor, labels in labelled(edge) if tensor is source]:
                for axis, dim in sorted(source.splits.items()):
                    if choose(edge, passing[edge], axis, labels[dim]):
                        pending += _split_along(edge, axis, labels[dim])


def labelled(edge: Edge) -> Iterator[tuple[Tensor, Labels]]:
    """The edge's tensors that are on its mesh, each with its factors."""
    pairs = zip(
        (*edge.operands, *edge.results), (*edge.factors.operands, *edge.factors.results), strict=False
    )
    return ((tensor, labels) for tensor, labels in pairs if tensor.mesh == edge.mesh)


def choose(edge: Edge, chosen: dict[int, Hashable], axis: int, factor: Hashable | None) -> bool:
    """Let mesh `axis` split `factor` in this call, if the axis is free and the factor can take it."""
    mesh = edge.mesh
    assert isinstance(mesh, DeviceMesh)
    if factor is None or axis in chosen:
        return False
    parts = mesh.shape[axis] * math.prod(
        mesh.shape[other] for other, taken in chosen.items() if taken == factor
    )
    if edge.factors.allows(factor, parts):
        chosen[axis] = factor
    return axis in chosen


def _split_along(edge: Edge, axis: int, factor: Hashable) -> list[Tensor]:
    changed = []
    for tensor, labels in labelled(edge):
        if not tensor.is_fixed and axis not in tensor.splits and factor in labels:
            tensor.splits[axis] = list(labels).index(factor)
            changed.append(tensor)
    return changed
