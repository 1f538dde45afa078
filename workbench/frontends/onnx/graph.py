"""Importing the nodes of a graph, one by one."""

import re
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
from workbench.frontends.onnx import families  # noqa: F401 (declares the converters)
from workbench.frontends.onnx.checks import checked_cast, checking
from workbench.frontends.onnx.converters import NEWEST_OPSET, OLDEST_OPSET, Converter, converts, on_sizes
from workbench.frontends.onnx.folding import folded
from workbench.frontends.onnx.readers import Readers
from workbench.frontends.onnx.size_names import SizeNames
from workbench.frontends.onnx.tensors import TensorReader
from workbench.frontends.onnx.values import Sizes, Value, are_sizes, as_tensor, dtype_of, known
from workbench.ir import Expr, If, Origin, ShapeStructInfo, Var
from workbench.ir.expr import emitter
from workbench.progress import tracked
from workbench.script import relax as R
from workbench.symbolic import Symbol

DEFAULT_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True, slots=True)
class NodeFailure:
    node: str
    operator: str
    error: WorkbenchError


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
    stand_in: Callable[[str], Value | None]
    """A value of the right type for an output of a node that was refused, so that the rest can be checked."""
    symbols: NameSupply = field(default_factory=NameSupply)
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    """None for what depends on a refused node, and has no known type."""
    failures: list[NodeFailure] = field(default_factory=list)
    readers: Readers = field(default_factory=Readers)

    def outputs_of(
        self, graph: onnx.GraphProto, initializers: Iterable[onnx.TensorProto] | None = None
    ) -> list[Expr]:
        """Import a graph whose inputs are in `values`. The list is short if there are `failures`."""
        with self._scope(), checking(self.builder):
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
                name = node.name or f"{node.op_type}_{index}"
                text = f"{node.op_type}({', '.join(node.input)})"
                self.builder.origin = Origin(Location(name, 0, text))
                self._attempt(name, node.op_type, node.output, partial(self._convert, node))
            results = (self._lookup(output.name) for output in graph.output)
            return [as_tensor(value) for value in results if value is not None]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self.values, token = self.values.new_child(), emitter.set(self._emit)
        try:
            yield
        finally:
            self.builder.end_dataflow()
            self.values = self.values.parents
            emitter.reset(token)

    def _emit(self, expr: Expr) -> Expr:
        """Constants are folded, and sizes that inference cannot tell get symbols of their own."""
        value = self.builder.normalize(expr)
        if (constant := folded(value)) is not None:
            return constant
        if isinstance(value, If):
            self.builder.end_dataflow()
        elif not self.builder.scope.in_dataflow:
            self.builder.begin_dataflow()
        return self._size_names.bind(value)

    @cached_property
    def _size_names(self) -> SizeNames:
        return SizeNames(self.builder, partial(fresh_symbol, self.symbols))

    def _attempt(
        self, name: str, operator: str, outputs: Sequence[str], make: Callable[[], Sequence[Value] | None]
    ) -> None:
        results: Sequence[Value | None] | None = None
        try:
            results = make()
        except WorkbenchError as error:
            self.failures.append(NodeFailure(name, operator, error))
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            # Converters index and unpack what a valid node must have, without checking each length first.
            self.failures.append(NodeFailure(name, operator, WorkbenchError(f"it is not valid: {error}")))
        if results is None:
            results = [self.stand_in(output) for output in outputs]
        for output, value in zip(outputs, results, strict=False):
            self.values[output] = value
            if isinstance(value, Var) and not value.name:
                self.builder.rename(value, identifier(output))
            if isinstance(value, Var) and output in self.readers.only_measured:
                self._keep(value)

    def _keep(self, value: Var) -> None:
        """`Shape` is answered at import, so a pass would remove this tensor, and its checks with it."""
        has_symbols = any(isinstance(each, Symbol) for each in self.builder.visible)
        if has_symbols and value not in self.builder.params:
            checked_cast(R.shape_of(value), ShapeStructInfo(), f"{value.name}_is_valid")

    def _initializer(self, tensor: onnx.TensorProto) -> list[Value]:
        return [self.tensors.constant(tensor)]

    def _convert(self, node: onnx.NodeProto) -> Sequence[Value] | None:
        converter = self._converter(node)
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

    def _converter(self, node: onnx.NodeProto) -> Converter:
        if node.domain not in DEFAULT_DOMAINS:
            raise UnsupportedError(f'the domain "{node.domain}" is not supported')
        if (converter := converts.find(node.op_type, self.opset)) is None:
            raise UnsupportedError("the operator is not supported")
        if _version(node.op_type, self.opset) < _version(node.op_type, OLDEST_OPSET):
            raise UnsupportedError(f"its meaning before opset {OLDEST_OPSET} is not supported")
        if _version(node.op_type, self.opset) > NEWEST_OPSET:
            raise UnsupportedError(f"its meaning after opset {NEWEST_OPSET} is not known")
        if unknown := converter.unknown_attributes(node):
            raise UnsupportedError(
                f"the attribute {', '.join(f'`{name}`' for name in unknown)} is not supported"
            )
        _check_attribute_types(node, self.opset)
        return converter

    def _lookup(self, name: str) -> Value | None:
        if name not in self.values:
            raise WorkbenchError(f"`{name}` is used before any node, input or initializer gives it")
        return self.values[name]


def fresh_symbol(names: NameSupply, hint: str) -> Symbol:
    return Symbol.named(names.take(identifier(hint)))


def _version(operator: str, opset: int) -> int:
    """The opset in which the meaning that an operator has in `opset` came in; 0 if it has none yet."""
    return onnx.defs.get_schema(operator, opset).since_version if onnx.defs.has(operator, opset) else 0


def _check_attribute_types(node: onnx.NodeProto, opset: int) -> None:
    if not onnx.defs.has(node.op_type, opset):
        raise WorkbenchError(f"opset {opset} has no such operator")
    declared = onnx.defs.get_schema(node.op_type, opset).attributes
    for each in node.attribute:
        if each.name not in declared:
            raise WorkbenchError(f"it has no attribute `{each.name}` in opset {opset}")
        wanted: Any = declared[each.name].type
        if each.type != wanted.value:
            raise WorkbenchError(f"the attribute `{each.name}` must be of type {wanted.name}")


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def identifier(name: str) -> str:
    """`/encoder/layer.0/Add_output_0` as `encoder_layer_0_Add`."""
    name = re.sub(r"\W+", "_", name.removesuffix("_output_0")).strip("_")
    return name if name.isidentifier() else f"v{name}"
