"""The backward pass in a sharding graph: where it starts, and which forward tensor each gradient belongs to.

Both are read from the names that `Gradient` gives, so that a module is sharded alike after it was printed.
"""

from collections.abc import Iterator

from workbench.analysis.training import ADJOINT, BACKWARD_CALL, FORWARD_CALL, primal_name
from workbench.sharding.graph import Instance, ShardingGraph, TensorNode, nodes_in


def backward_start(graph: ShardingGraph) -> int:
    """How many of the edges are the forward pass. Without a gradient, that is all of them."""
    computing = (edge.order for edge in graph.edges if any(ADJOINT in x.name for x in edge.results))
    return next(computing, len(graph.edges))


def primal_pairs(graph: ShardingGraph) -> Iterator[tuple[TensorNode, TensorNode]]:
    """Each gradient and each recomputed value, after the forward tensor whose layout it should have."""
    forward: dict[Instance, Instance] = {}
    """For a call in the backward pass: the call whose work it repeats or differentiates."""
    for instance in graph.instances:  # callers first
        primals = forward.get(instance, instance)
        trees = {var.name: tree for var, tree in primals.trees.items()}
        for var, tree in instance.trees.items():
            if (name := primal_name(var.name)) != var.name:
                pairs = zip(nodes_in(trees.get(name)), nodes_in(tree), strict=False)
                yield from ((x, y) for x, y in pairs if x.global_type == y.global_type)
        calls = {
            _result_of(binding.var.name): callee for binding, callee in reversed(primals.callees.items())
        }
        for binding, callee in instance.callees.items():
            if (first := calls.get(_result_of(primal_name(binding.var.name)), callee)) is not callee:
                forward[callee] = first


def _result_of(call: str) -> str:
    """`y`, for `y_forward` and `y_backward`."""
    return call.removesuffix(FORWARD_CALL).removesuffix(BACKWARD_CALL)
