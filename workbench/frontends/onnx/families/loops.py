"""Repeating a graph. Its body is imported as a function, whatever the number of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from workbench.errors import WorkbenchError
from workbench.frontends.common.loops import scan, while_loop
from workbench.frontends.common.shapes import moved_axis, reshaped
from workbench.frontends.common.values import (
    Value,
    as_tensor,
    elements_of,
    in_dtype,
    scalar,
    size_tensor,
    sizes_in,
)
from workbench.frontends.onnx.containers import (
    Container,
    Listed,
    Stacked,
    TensorSequence,
    flattened,
    require_same_layout,
    unflattened,
)
from workbench.frontends.onnx.converters import Anything, AsItIs, Tensor, converts
from workbench.frontends.onnx.readers import names_read
from workbench.ir import Constant, Expr
from workbench.ops.rules import larger
from workbench.script import relax as R
from workbench.symbolic import Dim

_TRUE = Constant.of(np.array(True))


@converts("Scan")
def scan_(
    *operands: Tensor,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    context: Any,
) -> list[Expr]:
    if not 0 < num_scan_inputs <= len(operands):
        raise WorkbenchError(f"it cannot scan {num_scan_inputs} of {len(operands)} inputs")
    count = len(operands) - num_scan_inputs

    def step(index: Expr, states: list[Expr], slices: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        results, _ = flattened(context.subgraph(body, [*states, *slices], step=index))
        return results[:count], results[count:]

    ways = _ways(operands[count:], scan_input_axes, scan_input_directions)
    sliced = [_flipped(moved_axis(x, axis, 0), is_reversed) for x, axis, is_reversed in ways]
    finals, stacked = scan(context.graph.emitter, step, operands[:count], sliced, name="scan")
    ways = _ways(stacked, scan_output_axes, scan_output_directions)
    return [*finals, *(moved_axis(_flipped(y, is_reversed), 0, axis) for y, axis, is_reversed in ways)]


def _ways(
    tensors: Sequence[Expr], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[Expr, int, int]]:
    zeros = [0] * len(tensors)
    if any(len(each) not in (0, len(tensors)) for each in (axes, directions)):
        raise WorkbenchError(f"it needs an axis and a direction for each of {len(tensors)} tensors")
    return list(zip(tensors, axes or zeros, directions or zeros, strict=True))


def _flipped(x: Expr, is_reversed: int) -> Expr:
    return R.flip(x, 0) if is_reversed else x


@converts("Loop")
def loop(
    limit: AsItIs | None = None,
    condition: Tensor | None = None,
    *initial: Anything,
    body: onnx.GraphProto,
    context: Any,
) -> list[Value | Container]:
    """To stack outputs, the count must be known. So a loop that may stop early first runs only to count."""
    if len(body.output) != context.output_count + 1 or context.output_count < len(initial):
        raise WorkbenchError(
            "the body must give a condition, the carried values, and the node's other outputs"
        )
    emitter, step = context.graph.emitter, _Step(body, initial, context)
    starts = _TRUE if condition is None else reshaped(condition, [])
    is_counted = limit is not None and _never_stops(body, context)

    if limit is not None and is_counted and (step.stacks or elements_of(limit) is not None):
        length = _count(limit, starts)
    else:
        most = None if limit is None else reshaped(as_tensor(limit), [])

        def goes_on(state: list[Expr]) -> Expr:
            return state[1] if most is None else R.logical_and(state[1], state[0] < most)

        def advance(state: list[Expr]) -> list[Expr]:
            again, carried, _ = step(state[0], state[2:])
            return [state[0] + size_tensor(1), reshaped(again, []), *carried]

        count, _, *finals = while_loop(emitter, goes_on, advance, [size_tensor(0), starts, *step.carried])
        if not step.stacks:
            return step.results(finals, [])
        (length,) = sizes_in(count)
    finals, stacked = scan(
        emitter, lambda index, state, _: step(index, state)[1:], step.carried, length=length
    )
    return step.results(finals, stacked)


class _Step:
    """The body of a Loop on plain tensors. A sequence that it only appends to is one more stacked output."""

    def __init__(self, body: onnx.GraphProto, initial: Sequence[Value | Container], context: Any) -> None:
        self._body, self._initial, self._context = body, initial, context
        self._appended = {
            at: value
            for at, value in enumerate(initial)
            if isinstance(value, TensorSequence) and _only_appends(body, at)
        }
        self.carried, self._layout = flattened(self._with_empty_appended(initial))
        self.stacks = bool(self._appended) or context.output_count > len(initial)

    def __call__(self, index: Expr, carried: list[Expr]) -> tuple[Expr, list[Expr], list[Expr]]:
        # The body runs only while its condition holds.
        inputs = [in_dtype(index, "int64"), _TRUE, *unflattened(carried, self._layout)]
        again, *results = self._context.subgraph(self._body, inputs, step=index)
        count = len(self._initial)
        tensors, layout = flattened(self._with_empty_appended(results[:count]))
        require_same_layout(self._layout, layout)
        outputs, _ = flattened([*(results[at] for at in self._appended), *results[count:]])
        return as_tensor(again), tensors, outputs

    def results(self, finals: list[Expr], stacked: list[Expr]) -> list[Value | Container]:
        values = list(unflattened(finals, self._layout))
        for (at, before), rows in zip(self._appended.items(), stacked, strict=False):
            values[at] = Stacked(rows if before.length == 0 else R.concat([before.rows, rows]))
        return [*values, *stacked[len(self._appended) :]]

    def _with_empty_appended(self, values: Sequence[Value | Container]) -> list[Value | Container]:
        return [Listed([]) if at in self._appended else value for at, value in enumerate(values)]


def _only_appends(body: onnx.GraphProto, position: int) -> bool:
    before, after = body.input[position + 2].name, body.output[position + 1].name
    match [node for node in body.node if {before, after} & set(names_read(node))]:
        case [node]:
            return node.op_type == "SequenceInsert" and [*node.input[::2], *node.output] == [before, after]
    return False


def _never_stops(body: onnx.GraphProto, context: Any) -> bool:
    """Whether the condition that the body gives is the one that it got, or is a constant true."""
    name, producers = body.output[0].name, {output: node for node in body.node for output in node.output}
    while (node := producers.pop(name, None)) and _keeps_truth(node):
        name = node.input[0]
    if name in (each.name for each in body.input):
        return bool(name == body.input[1].name)
    if node:
        tensors = [each.t for each in node.attribute if node.op_type == "Constant" and each.name == "value"]
    else:
        tensors = [tensor for tensor in body.initializer if tensor.name == name]
    outer = None if node else context.graph.values.get(name)
    value = context.graph.tensors.constant(tensors[0]) if tensors else outer
    return isinstance(value, Constant) and bool(value.data.all())


def _keeps_truth(node: onnx.NodeProto) -> bool:
    targets = [each.i for each in node.attribute if each.name == "to"]
    return node.op_type == "Identity" or (node.op_type, targets) == ("Cast", [onnx.TensorProto.BOOL])


def _count(limit: Value, starts: Expr) -> Dim:
    if isinstance(starts, Constant) and (elements := elements_of(limit)) is not None:
        return larger(elements.item(), 0) if starts.data else 0
    most = reshaped(as_tensor(limit), [])
    return sizes_in(R.where(starts, R.maximum(most, scalar(0, most)), scalar(0, most)))[0]
