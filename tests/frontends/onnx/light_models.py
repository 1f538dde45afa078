"""The light vision models that ship in the `onnx` package, with random weights."""

import math
from pathlib import Path

import numpy as np
import onnx

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def drawn(rng, shape, reader, position, is_residual):
    """A weight that keeps the activations at about the size that they had."""
    if (reader, position) in (("Conv", 1), ("Gemm", 1), ("Reshape", 0)):
        inputs = math.prod(shape[1:]) if reader == "Conv" else shape[-1]
        return rng.standard_normal(shape, "float32") * math.sqrt(2 / inputs)
    if (reader, position) == ("BatchNormalization", 4):
        return rng.uniform(0.7, 1.3, shape) * (2.5 if is_residual else 1.1)
    if (reader, position) in (("BatchNormalization", 1), ("Mul", 1)):
        return rng.uniform(0.7, 1.3, shape)
    return rng.normal(0, 0.1, shape)


def randomised(name):
    """The files hold each weight as one repeated value, which would hide any mix-up of channels."""
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    shapes = {name: array.shape for name, array in stored.items() if array.dtype == "float32"}
    shapes |= {n.output[0]: tuple(stored[n.input[0]]) for n in graph.node if n.op_type == "ConstantOfShape"}
    readers = {name: (node, at) for node in nodes for at, name in enumerate(node.input)}
    is_residual = any(node.op_type == "Sum" for node in nodes)
    for weight in [name for name in shapes if name in readers]:
        node, at = readers[weight]
        node, at = readers[node.output[0]] if node.op_type == "Unsqueeze" else (node, at)
        stored[weight] = drawn(rng, shapes[weight], node.op_type, at, is_residual).astype("float32")
    scores = nodes[-1].input[:1] if nodes[-1].op_type == "Softmax" else []
    graph = onnx.helper.make_graph(
        nodes,
        name,
        [each for each in graph.input if each.name not in stored],
        [
            *(onnx.helper.make_tensor_value_info(s, onnx.TensorProto.FLOAT, None) for s in scores),
            *graph.output,
        ],
        [onnx.numpy_helper.from_array(array, name) for name, array in stored.items() if name in readers],
    )
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=4)
