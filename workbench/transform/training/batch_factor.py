"""Following the batch through a function: which dimensions shrink with it, and which values sum over it.

Cutting a batch is what data parallelism does, so this is sharding propagation on a mesh of one axis.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable

from workbench.analysis import subexpressions, uses
from workbench.ir import Call, DeviceMesh, Expr, IRModule, Placement, Tuple, TupleGetItem, Var, tensor_of
from workbench.ir.dtypes import is_float
from workbench.ops import Operator
from workbench.ops.gradients import can_have_gradient, zero_gradient
from workbench.sharding.factor_propagation import propagate_graph
from workbench.sharding.graph import Instance, ShardingEdge, TensorNode, TensorTree, nodes_in
from workbench.sharding.graph_builder import graph_of

_MESH = DeviceMesh((1,), range(1))
"""One device divides every size, symbolic ones too. Whether the microbatches do is checked afterwards."""


class BatchFactor:
    def __init__(self, module: IRModule, name: str, batch: Collection[Var], weights: Collection[Var]) -> None:
        graph = graph_of(module, [name])
        self.root = graph.instances[0]
        graph.annotations.clear()  # the model's own layouts are another matter
        for tensor in graph.tensors:
            tensor.mesh, tensor.is_fixed, tensor.dims = _MESH, False, {}
        for params, placement in ((weights, "R"), (batch, "S[0]")):
            for param in params:
                for tensor in nodes_in(self.root.trees[param]):
                    tensor.fix(_MESH, Placement(placement))
        propagate_graph(graph)
        self._edges, self._tensors = graph.edges, graph.tensors
        self.weighted = self._reached(nodes_in(tuple(self.root.trees[x] for x in weights)))
        """What depends on a trainable weight. Anything else can be computed ahead, on the whole batch."""
        reducing = (edge for edge in graph.edges if self._reduces_weighted(edge))
        self.partial = self._reached(tensor for edge in reducing for tensor in edge.results)
        """What is, for the whole batch, the mean of its values for the microbatches."""

    def _reached(self, sources: Iterable[TensorNode]) -> set[TensorNode]:
        found = list(dict.fromkeys(sources))
        seen = set(found)
        for tensor in found:
            for edge, position in tensor.edges:
                new = [x for x in edge.results if x not in seen] if position < len(edge.operands) else []
                seen.update(new)
                found += new
        return seen

    def _reduces_weighted(self, edge: ShardingEdge) -> bool:
        labels = operand_labels(edge)
        return any(map(edge.factors.is_reduced, labels)) and not self.weighted.isdisjoint(edge.operands)

    def groups(self) -> int:
        """Into how many parts a static batch can be cut. A reshape to pairs of samples would halve that."""
        sizes = [
            (x.global_type.dims or ())[x.dims[0]] for x in self._tensors if x.dims and x.global_type.dims
        ]
        sizes += [edge.factors.sizes.get(label, 0) for edge in self._edges for label in operand_labels(edge)]
        return math.gcd(*(size for size in sizes if isinstance(size, int)))


def batch_dim(tensor: TensorNode | None) -> int | None:
    """The dimension that a microbatch has only a part of. A constant is always whole."""
    return tensor.dims.get(0) if tensor and tensor.constant is None else None


def operand_labels(edge: ShardingEdge) -> list[Hashable]:
    """The factors along which a call's operands are cut, each once. None is one that cannot be."""
    pairs = zip(edge.operands, edge.factors.operands, strict=True)
    return list(dict.fromkeys(labels[dim] for x, labels in pairs if (dim := batch_dim(x)) is not None))


def nodes_of(instance: Instance, expr: Expr) -> list[TensorNode | None]:
    """A node for each tensor of an operand or of a tuple's field, or None for one that has none."""

    def tree(part: Expr) -> TensorTree:
        if isinstance(part, TupleGetItem):
            fields = tree(part.tuple_value)
            return fields[part.index] if isinstance(fields, tuple) else None
        return instance.trees.get(part) if isinstance(part, Var) else None

    if isinstance(expr, Tuple):
        return [node for field in expr.fields for node in nodes_of(instance, field)]
    return [*nodes_in(tree(expr))] or ([None] if tensor_of(expr.struct_info) else [])


def is_affine(call: Call, varies: Callable[[Expr], bool]) -> bool:
    """Whether the call commutes with a mean over the operands that vary.

    It does if its gradient by those operands is the same for all of their values, and it has no jumps. A
    remainder has, which shows in its gradient by the divisor: that rounds.
    """
    op, result = call.op, Var("result", call.struct_info)
    assert isinstance(op, Operator)
    if op.linear == "jointly":
        return is_float(getattr(tensor_of(call.struct_info), "dtype", None) or "")
    if op.gradient_rule is None or not can_have_gradient(result):
        return False

    def reads_varying(expr: Expr) -> bool:
        return any(use is result or (isinstance(use, Var) and varies(use)) for use in uses(expr))

    def jumps(part: Expr) -> bool:
        is_step = isinstance(part, Call) and getattr(part.op, "gradient_rule", None) is zero_gradient
        return is_step and reads_varying(part)

    gradients = op.gradient(call, result, Var("result_grad", call.struct_info))
    for arg, gradient in zip(call.args, gradients, strict=True):
        if varies(arg) and (gradient is None or reads_varying(gradient)):
            return False
    return not any(jumps(part) for each in gradients if each is not None for part in subexpressions(each))
