"""Importing the nodes of a graph, one by one."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from workbench.builder import FunctionBuilder
from workbench.builder.names import NameSupply
from workbench.errors import Location, UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import checked_cast
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.names import identifier
from workbench.frontends.common.refusals import Refusals
from workbench.frontends.common.values import Sizes, Value, are_sizes, as_tensor, dtype_of, known
from workbench.frontends.onnx.converters import on_sizes
from workbench.frontends.onnx.lookup import converter_of
from workbench.frontends.onnx.readers import Readers
from workbench.frontends.onnx.tensors import TensorReader
from workbench.ir import Expr, Origin, ShapeStructInfo, Var
from workbench.progress import tracked
from workbench.script import relax as R
from workbench.symbolic import Symbol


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


@dataclass
class GraphImporter:
    builder: FunctionBuilder
    opset: int
    tensors: TensorReader
    symbols: NameSupply = field(default_factory=NameSupply)
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    """None for what depends on a refused node."""
    refusals: Refusals = field(default_factory=Refusals)
    readers: Readers = field(default_factory=Readers)

    def outputs_of(
        self, graph: onnx.GraphProto, initializers: Iterable[onnx.TensorProto] | None = None
    ) -> list[Expr]:
        """Import a graph whose inputs are in `values`. The list is short if there are `refusals`."""
        with self._scope():
            _, outer, *further = self.values.maps
            for tensor in graph.initializer if initializers is None else initializers:
                if further or tensor.name not in outer:  # the main graph's weights may be parameters
                    self._attempt(
                        tensor.name, "initializer", [tensor.name], partial(self._initializer, tensor)
                    )
            self.readers.add(graph)
            for index, node in enumerate(
                tracked("Importing ONNX nodes", graph.node, lambda node: node.op_type)
            ):
                name = _name(node, index)
                text = f"{node.op_type}({', '.join(node.input)})"
                self.builder.origin = Origin(Location(name, 0, text))
                self._attempt(name, node.op_type, node.output, partial(self._convert, node))
                if self.refusals and any(self.values.get(output) is None for output in node.output):
                    self._look_up_nested(node)
            results = (self._lookup(output.name) for output in graph.output)
            return [as_tensor(value) for value in results if value is not None]

    @contextmanager
    def _scope(self) -> Iterator[None]:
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
        self, name: str, operator: str, outputs: Sequence[str], make: Callable[[], Sequence[Value] | None]
    ) -> None:
        results: Sequence[Value | None] | None = None
        with self.refusals.noting(operator, name):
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

    def _initializer(self, tensor: onnx.TensorProto) -> list[Value]:
        return [self.tensors.constant(tensor)]

    def _convert(self, node: onnx.NodeProto) -> Sequence[Value] | None:
        converter = converter_of(node, self.opset)
        names = list(node.input)
        while names and not names[-1]:
            names.pop()
        inputs = [self._lookup(name) if name else None for name in names]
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

    def _on_sizes(
        self, node: onnx.NodeProto, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> Any:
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

    def _lookup(self, name: str) -> Value | None:
        if name not in self.values:
            raise WorkbenchError(f"`{name}` is used before any node, input or initializer gives it")
        return self.values[name]


def _name(node: onnx.NodeProto, index: int) -> str:
    return node.name or f"{node.op_type}_{index}"


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
