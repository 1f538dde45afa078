"""Importing an ONNX model: its file, its signature, its weights, and a report of the nodes that fail."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import EncodeError

from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.filesystem import as_path
from workbench.frontends.common.names import fresh_symbol, identifier
from workbench.frontends.common.randomness import RandomStream
from workbench.frontends.common.values import Array
from workbench.frontends.onnx.converters import NEWEST_OPSET
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.frontends.onnx.graph import GraphImporter
from workbench.frontends.onnx.lookup import DEFAULT_DOMAINS
from workbench.frontends.onnx.model_file import RawData, read_model
from workbench.frontends.onnx.tensors import TensorReader, held_in, stored_as
from workbench.ir import IRModule, TensorStructInfo, Tuple
from workbench.ir.arrays import read_only
from workbench.symbolic import Dim

_STEERING_ELEMENTS = 1024
"""A tensor with more is no list of sizes or axes, so the inliner does not need it."""


class Model:
    def __init__(self, source: Any) -> None:
        if isinstance(source, onnx.ModelProto):
            path, self._proto, raw_data = None, source, RawData()
        elif isinstance(source, str | os.PathLike):
            self._proto, raw_data = read_model(path := as_path(source))
        else:
            kind = type(source).__name__
            raise WorkbenchError(f"wb.from_onnx takes a path or an onnx.ModelProto, not {kind}")
        self._initializers, self._tensors = self._proto.graph.initializer, TensorReader(path, raw_data)
        _check_names(self._proto.graph)
        self._graph = self._proto.graph
        if self._proto.functions:
            self._graph = _inlined(_without_weights(self._proto)).graph
            _check_names(self._graph)
        if not self._graph.output:
            raise WorkbenchError("the ONNX model has no graph, or its graph has no output")
        opsets = [each.version for each in self._proto.opset_import if each.domain in DEFAULT_DOMAINS]
        if self._proto.opset_import and all(node.domain not in DEFAULT_DOMAINS for node in self._graph.node):
            opsets = opsets or [NEWEST_OPSET]
        if not opsets or not 0 < opsets[0] < 2**31:
            raise WorkbenchError("the ONNX model does not say which opset it uses")
        self._opset = opsets[0]
        if self._proto.graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        for tensor in self._initializers if path else ():  # a missing file is one fault, and not one a tensor
            if onnx.external_data_helper.uses_external_data(tensor):
                self._tensors.locate(tensor)
        # Before IR version 4 the initializers are listed among the inputs too.
        given = {tensor.name for tensor in self._initializers}
        self._inputs = [each for each in self._graph.input if each.name not in given]

    def weights(self) -> dict[str, Array]:
        return {name: read_only(self._tensors.array(tensor)) for name, tensor in self._weights.items()}

    def module(self, weights_are_parameters: bool, sizes: Mapping[str, int], seed: int) -> IRModule:
        builder = FunctionBuilder(module := ModuleBuilder(), Header("main"), strict=False)
        self._symbols = NameSupply()
        importer = GraphImporter(builder, self._opset, self._tensors, RandomStream((seed,)), self._symbols)
        named = {dim.dim_param for each in self._inputs for dim in each.type.tensor_type.shape.dim}
        if not isinstance(sizes, Mapping) or not all(isinstance(name, str) for name in sizes):
            raise WorkbenchError(f'`sizes` is a dictionary such as {{"batch": 1}}, not {sizes!r}')
        if unknown := sizes.keys() - named:
            raise WorkbenchError(
                f"no input has a dimension named {min(unknown)!r}; they are {sorted(named - {''})}"
            )
        for name, size in sizes.items():
            if not isinstance(size, Integral) or size < 0:
                raise WorkbenchError(f"the size of {name!r} must be a whole number, 0 or more, not {size!r}")
        self._dims: dict[str, Dim] = {name: int(size) for name, size in sizes.items()}
        for each, name in zip(self._inputs, self._parameter_names, strict=False):
            importer.values[each.name] = None
            with importer.refusals.noting("input", each.name):
                importer.values[each.name] = builder.add_param(name, self._type(each))
        for name, tensor in self._weights.items() if weights_are_parameters else ():
            param = builder.add_param(name, TensorStructInfo(*stored_as(tensor)))
            importer.values[tensor.name] = held_in(param, tensor)
        importer.weight_names = {tensor.name: name for name, tensor in self._weights.items()}
        outputs = importer.outputs_of(self._graph, self._initializers)
        importer.refusals.raise_if_any()
        builder.set_result(outputs[0] if len(outputs) == 1 else Tuple(tuple(outputs)))
        module.add("main", builder.finish())
        return module.finish()

    @cached_property
    def _weight_tensors(self) -> list[onnx.TensorProto]:
        """Scalars and integers stay constants: nodes must know their axes, shapes and bounds."""
        floats = (
            onnx.TensorProto.FLOAT,
            onnx.TensorProto.FLOAT16,
            onnx.TensorProto.BFLOAT16,
            onnx.TensorProto.DOUBLE,
        )
        steering = {
            name
            for node in self._graph.node
            if node.op_type in ("Resize", "Upsample")
            for name in node.input[1:]
        }
        return [
            tensor
            for tensor in self._initializers
            if tensor.name not in steering
            and (len(tensor.dims) > 1 or (tensor.dims and tensor.data_type in floats))
        ]

    @cached_property
    def _parameter_names(self) -> list[str]:
        names = NameSupply()
        return [names.take(identifier(each.name)) for each in (*self._inputs, *self._weight_tensors)]

    @property
    def _weights(self) -> dict[str, onnx.TensorProto]:
        return dict(zip(self._parameter_names[len(self._inputs) :], self._weight_tensors, strict=True))

    def _type(self, info: onnx.ValueInfoProto) -> TensorStructInfo:
        if not info.type.HasField("tensor_type"):
            raise UnsupportedError("only tensors are supported, and not sequences, maps or optionals")
        tensor = info.type.tensor_type
        dims = [self._dim(dim, f"{info.name}_{axis}") for axis, dim in enumerate(tensor.shape.dim)]
        return TensorStructInfo(dims if tensor.HasField("shape") else None, dtype_named(tensor.elem_type))

    def _dim(self, dim: Any, hint: str) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        if dim.dim_param in ("", "?", "None"):
            return fresh_symbol(self._symbols, hint)
        if dim.dim_param not in self._dims:
            self._dims[dim.dim_param] = fresh_symbol(self._symbols, dim.dim_param)
        return self._dims[dim.dim_param]


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which the large initializers are inputs. ONNX's tools cannot take a model above 2 GiB."""
    graph = model.graph
    inputs, small = {each.name: each for each in graph.input}, []
    for tensor in graph.initializer:
        if math.prod(tensor.dims) > _STEERING_ELEMENTS:
            inputs[tensor.name] = onnx.helper.make_tensor_value_info(
                tensor.name, tensor.data_type, tensor.dims
            )
        else:
            small.append(tensor)
    return onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=onnx.helper.make_graph(
            graph.node, "outline", list(inputs.values()), graph.output, small, value_info=graph.value_info
        ),
    )


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which the nodes of its local functions stand in place of their calls."""
    try:
        return onnx.inliner.inline_local_functions(model)
    except (EncodeError, RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise WorkbenchError(f"the ONNX model's local functions cannot be inlined: {error}") from None


def _check_names(graph: onnx.GraphProto) -> None:
    if not all(isinstance(name, str) for name in _names(graph)):
        raise WorkbenchError("the ONNX model is damaged: it has a name that is not UTF-8")


def _names(graph: onnx.GraphProto) -> Iterator[str | bytes]:
    """Protobuf gives bytes for text that it cannot decode."""
    yield from (each.name for each in (*graph.input, *graph.output, *graph.initializer))
    yield from (dim.dim_param for each in graph.input for dim in each.type.tensor_type.shape.dim)
    for node in graph.node:
        yield from (node.name, node.op_type, *node.input, *node.output)
        yield from (name for each in node.attribute if each.HasField("g") for name in _names(each.g))
