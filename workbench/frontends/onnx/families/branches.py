"""Control flow."""

from collections.abc import Sequence
from typing import Any

import onnx

from workbench.errors import WorkbenchError
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import dims_of
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.ir import Constant, Expr, If, SeqExpr, Tuple
from workbench.ir.expr import written


@converts("If")
def if_(
    condition: Tensor, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto, context: Any
) -> Sequence[Expr | None]:
    """If the condition is known, only the branch that it takes is imported."""
    builder, count = context.graph.builder, context.output_count
    if any(len(graph.output) != count for graph in (then_branch, else_branch)):
        raise WorkbenchError(f"each branch must have as many outputs as the node, which has {count}")
    refused = [None] * count

    if isinstance(condition, Constant):
        taken: list[Expr] = context.graph.outputs_of(then_branch if condition.data.item() else else_branch)
        return taken if len(taken) == count else refused

    def branch(graph: onnx.GraphProto) -> SeqExpr | None:
        builder.begin_branch()
        outputs = context.graph.outputs_of(graph)
        body: SeqExpr = builder.end_branch(outputs[0] if len(outputs) == 1 else Tuple(tuple(outputs)))
        return body if len(outputs) == count else None

    origin, test = builder.origin, reshaped(condition, []) if dims_of(condition) else condition
    when_true, when_false = branch(then_branch), branch(else_branch)
    if when_true is None or when_false is None:
        return refused
    builder.origin = origin
    result = written(If(test, when_true, when_false))
    return [result] if count == 1 else list(result)
