"""Choosing one of two graphs."""

from functools import partial
from typing import Any

import onnx

from workbench.errors import WorkbenchError
from workbench.frontends.common.loops import cond
from workbench.frontends.common.values import Value
from workbench.frontends.onnx.containers import Container, Layout, flattened, require_same_layout, unflattened
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.ir import Constant, Expr


@converts("If")
def if_(
    condition: Tensor, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto, context: Any
) -> list[Value | Container]:
    """If the condition is known, only the branch that it takes is imported."""
    count = context.output_count
    if any(len(graph.output) != count for graph in (then_branch, else_branch)):
        raise WorkbenchError(f"each branch must have as many outputs as the node, which has {count}")
    if isinstance(condition, Constant):
        return list(context.subgraph(then_branch if condition.data.item() else else_branch))
    layouts: list[Layout] = []

    def branch(graph: onnx.GraphProto) -> list[Expr]:
        tensors, layout = flattened(context.subgraph(graph))
        layouts.append(layout)
        require_same_layout(layouts[0], layout)
        return tensors

    results = cond(
        context.graph.emitter, condition, partial(branch, then_branch), partial(branch, else_branch)
    )
    return list(unflattened(results, layouts[0]))
