"""Two text-to-speech models, whose lengths depend on their data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from frontends.onnx.onnx_models import on_runtime
from huggingface_hub import hf_hub_download
from ops.harness import FULL_SWEEP

import workbench as wb

pytestmark = pytest.mark.slow
__test__ = FULL_SWEEP


def with_noise_as_input(model):
    """Each random node takes the first numbers of one new input, since only the run tells its shape."""
    nodes, make = [], onnx.helper.make_node
    for node in model.graph.node:
        if node.op_type != "RandomNormalLike":
            nodes.append(node)
            continue
        (like,), (name,) = node.input, node.output
        nodes += [
            make("Shape", [like], [f"{name}_shape"]),
            make("ReduceProd", [f"{name}_shape"], [f"{name}_count"]),
            make("Constant", [], [f"{name}_start"], value_ints=[0]),
            make("Slice", ["noise", f"{name}_start", f"{name}_count"], [f"{name}_flat"]),
            make("Reshape", [f"{name}_flat", f"{name}_shape"], [name]),
        ]
    noise = onnx.helper.make_tensor_value_info("noise", onnx.TensorProto.FLOAT, [2**16])
    old = model.graph
    graph = onnx.helper.make_graph(nodes, "g", [*old.input, noise], old.output, old.initializer)
    return onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)


def with_spectrum_as_input(model):
    """What follows the STFT reads a new input, and the STFT's own result is a second output."""
    (node,) = (each for each in model.graph.node if each.op_type == "STFT")
    given = onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, [1, "frames", 11, 2])
    node.output[0] = "spectrum"
    model.graph.input.append(given)
    model.graph.output.append(onnx.ValueInfoProto(name="spectrum"))
    return model


def relative_error(got, expected):
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def test_piper(normal):
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    inputs = [phonemes, np.array([15]), np.float32([0.667, 1, 0.8]), normal(2**16)]
    model = with_noise_as_input(onnx.load(path))
    audio = wb.compile(wb.from_onnx(model))["main"](*inputs)
    np.testing.assert_allclose(audio, on_runtime(model, inputs), rtol=0, atol=1e-4, strict=True)
    assert 0.05 < np.abs(wb.interpret(wb.from_onnx(path))["main"](*inputs[:3])).max() <= 1


def test_kokoro(normal):
    """It has no random node, but takes the phase of frequencies that hold nothing but rounding errors.

    A change of 1e-7 in the style moves ONNX Runtime's own waveform by more than half its norm. So both sides
    are given the same spectrum to take that phase of.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    inputs = [np.array([[0, 50, 83, 54, 156, 31, 0]]), normal(1, 256) / 100, np.float32([1.5])]
    whole = wb.interpret(wb.from_onnx(model))["main"](*inputs)
    assert np.isfinite(whole).all()
    model = with_spectrum_as_input(model)
    _, spectrum = on_runtime(model, [*inputs, np.ones((1, whole.size // 5 + 1, 11, 2), "float32")])
    inputs.append(spectrum)
    ours, theirs = wb.compile(wb.from_onnx(model))["main"](*inputs), on_runtime(model, inputs)
    assert relative_error(ours[0], theirs[0]) < 1e-4
    assert relative_error(ours[1], theirs[1]) < 5e-3  # the sine of a long cumulative sum
