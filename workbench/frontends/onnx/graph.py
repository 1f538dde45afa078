"""Importing the nodes of a graph, one by one."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import onnx

from workbench.builder import FunctionBuilder
from workbench.builder.names import NameSupply
from workbench.errors import Location, UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import checked_cast
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.names import identifier
from workbench.frontends.common.randomness import RandomStream
from workbench.frontends.common.refusals import Refusals
from workbench.frontends.common.values import Sizes, Value, are_sizes, as_tensor, dtype_of, known
from workbench.frontends.onnx.containers import Container, EmptyOptional, TensorSequence
from workbench.frontends.onnx.converters import on_sizes
from workbench.frontends.onnx.lookup import converter_of
from workbench.frontends.onnx.narrow import Packed
from workbench.frontends.onnx.readers import Readers
from workbench.frontends.onnx.tensors import TensorReader
from workbench.ir import Expr, Origin, ShapeStructInfo, Tuple, Var
from workbench.progress import tracked
from workbench.script import relax as R
from workbench.symbolic import Symbol

Held: TypeAlias = Value | Packed | Container
"""What a name in a graph stands for."""


class _RefusedInside(Exception):
    """A node of a subgraph was refused, so the node around it has nothing more to report."""


@dataclass
class NodeContext:
    """What a converter can ask for, beyond its node's inputs and attributes."""

    graph: "GraphImporter"
    node: onnx.NodeProto

    @property
    def output_count(self) -> int:
        return len(self.node.output)

    def is_used(self, position: int) -> bool:
        """Whether the node has this output, and something reads it."""
        return position < self.output_count and self.node.output[position] in self.graph.readers.needed

    @property
    def is_combined(self) -> bool:
        """Whether the result goes on to meet other tensors, whose sizes must then be matched with its own."""
        return not self.graph.readers.combined.isdisjoint(self.node.output)

    def subgraph(
        self, graph: onnx.GraphProto, inputs: Sequence[Held] = (), step: Expr | None = None
    ) -> list[Value | Container]:
        """The outputs of one of the node's graphs. Random numbers in it differ from `step` to `step`."""
        if len(inputs) != len(graph.input):
            raise WorkbenchError(f"its graph takes {len(graph.input)} inputs, and is given {len(inputs)}")
        outer, inner = self.graph.random, self.graph.random.labelled(self.node.output[0])
        self.graph.random = inner if step is None else inner.at_step(step)
        try:
            with self.graph.scope():
                self.graph.values.update(zip((each.name for each in graph.input), inputs, strict=True))
                outputs = self.graph.imported(graph, graph.initializer)
        finally:
            self.graph.random = outer
        if len(outputs) < len(graph.output):
            raise _RefusedInside
        return outputs


@dataclass
class GraphImporter:
    builder: FunctionBuilder
    opset: int
    tensors: TensorReader
    random: RandomStream
    symbols: NameSupply = field(default_factory=NameSupply)
    values: ChainMap[str, Held | None] = field(default_factory=ChainMap)
    """None for what depends on a refused node."""
    refusals: Refusals = field(default_factory=Refusals)
    readers: Readers = field(default_factory=Readers)
    weight_names: dict[str, str] = field(default_factory=dict)
    """For each initializer that is a weight, the name that it would have as a parameter."""

    def outputs_of(self, graph: onnx.GraphProto, initializers: Iterable[onnx.TensorProto]) -> list[Expr]:
        """Import the main graph, whose inputs are in `values`. The list is short if there are `refusals`."""
        results: list[Expr] = []
        with self.scope():
            constants = [tensor for tensor in initializers if tensor.name not in self.values]
            for output, value in zip(graph.output, self.imported(graph, constants), strict=False):
                with self.refusals.noting("output", output.name):
                    results.append(_as_result(value))
        return results

    def imported(
        self, graph: onnx.GraphProto, initializers: Iterable[onnx.TensorProto]
    ) -> list[Value | Container]:
        """The outputs that no refusal has left unknown."""
        for tensor in initializers:
            self._attempt(tensor.name, "initializer", [tensor.name], partial(self._initializer, tensor))
        self.readers.add(graph)
        for index, node in enumerate(tracked("Importing ONNX nodes", graph.node, lambda node: node.op_type)):
            name = _name(node, index)
            self.builder.origin = Origin(Location(name, 0, f"{node.op_type}({', '.join(node.input)})"))
            self._attempt(name, node.op_type, node.output, partial(self._convert, node))
            if self.refusals and any(self.values.get(output) is None for output in node.output):
                self._look_up_nested(node)
        outputs = []
        for output in graph.output:
            if isinstance(value := self._lookup(output.name), Packed):
                self.refusals.add("output", output.name, value.refusal())
            elif value is not None:
                outputs.append(value)
        return outputs

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.values = self.values.new_child()
        try:
            with self.emitter.scope():
                yield
        finally:
            self.values = self.values.parents

    @cached_property
    def emitter(self) -> Emitter:
        return Emitter(self.builder, self.symbols)

    def _attempt(
        self, name: str, operator: str, outputs: Sequence[str], make: Callable[[], Sequence[Held] | None]
    ) -> None:
        results: Sequence[Held | None] | None = None
        with self.refusals.noting(operator, name), suppress(_RefusedInside):
            results = make()
        for output, value in zip(outputs, results or [None] * len(outputs), strict=False):
            self.values[output] = value
            if isinstance(value, Var) and not value.name:
                self.builder.rename(value, identifier(output.removesuffix("_output_0")))
            if isinstance(value, Var) and output in self.readers.only_measured:
                self._keep(value)

    def _look_up_nested(self, node: onnx.NodeProto) -> None:
        """The subgraphs of a node that was not imported may lack operators too."""
        for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            for index, inner in enumerate(graph.node):
                with self.refusals.noting(inner.op_type, _name(inner, index)):
                    converter_of(inner, self.opset)
                self._look_up_nested(inner)

    def _keep(self, value: Var) -> None:
        """`Shape` is answered at import, so a pass would remove this tensor, and its checks with it."""
        has_symbols = any(isinstance(each, Symbol) for each in self.builder.visible)
        if has_symbols and value not in self.builder.params:
            checked_cast(R.shape_of(value), ShapeStructInfo(), f"{value.name}_is_valid")

    def _initializer(self, tensor: onnx.TensorProto) -> list[Held]:
        return [self.tensors.constant(tensor, self.weight_names.get(tensor.name))]

    def _convert(self, node: onnx.NodeProto) -> Sequence[Held] | None:
        converter = converter_of(node, self.opset)
        names = list(node.input)
        while names and not names[-1]:
            names.pop()
        inputs: list[Any] = [self._lookup(name) if name else None for name in names]
        if any(name and value is None for name, value in zip(names, inputs, strict=True)):
            return None
        attributes = {each.name: _attribute(each) for each in node.attribute}
        result = self._on_sizes(node, inputs, attributes)
        if result is NotImplemented:
            result = converter(inputs, attributes, NodeContext(self, node))
        results = list(result) if isinstance(result, list | tuple) else [result]
        for position, output in enumerate(node.output):
            if position >= len(results) and output in self.readers.needed:
                raise UnsupportedError(f"the optional output {position + 1} is not supported")
        return results

    def _on_sizes(self, node: onnx.NodeProto, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        given = [value for value in inputs if value is not None]
        rule = on_sizes.find(node.op_type, self.opset)
        if rule is None or rule.unknown_attributes(node) or not are_sizes(given):
            return NotImplemented
        if any("float" in dtype_of(value) for value in given):
            return NotImplemented
        elements = rule(inputs, attributes, NodeContext(self, node))
        if elements is NotImplemented or isinstance(elements, Sizes | Expr):
            return elements
        dtype = next(dtype for value in given if (dtype := dtype_of(value)) != "bool")
        return known(elements, "bool" if np.asarray(elements).dtype == bool else dtype)

    def _lookup(self, name: str) -> Held | None:
        if name not in self.values:
            raise WorkbenchError(f"`{name}` is used before any node, input or initializer gives it")
        return self.values[name]


def _as_result(value: Value | Container) -> Expr:
    if isinstance(value, EmptyOptional):
        raise UnsupportedError("an empty optional cannot be returned")
    return (
        Tuple(tuple(map(as_tensor, value.values))) if isinstance(value, TensorSequence) else as_tensor(value)
    )


def _name(node: onnx.NodeProto, index: int) -> str:
    return node.name or f"{node.op_type}_{index}"


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
