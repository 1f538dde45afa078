"""Weights and codes of fewer than eight bits."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from corpus_cases import assert_same
from frontends.onnx.onnx_models import assert_node, model_of, node_model, on_reference, on_runtime
from onnx.numpy_helper import from_array

import workbench as wb
from workbench.analysis import subexpressions
from workbench.frontends.onnx.families.gguf import _FORMATS
from workbench.ir import Constant


def narrow(random, name, *shape):
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
    return from_array(random.integers(0, min(2**bits, 127), shape, "uint8").view(dtype))


def constant_bytes(module):
    return sum(x.data.nbytes for x in subexpressions(module["main"].body) if isinstance(x, Constant))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["none", "packed", "real"])
def test_matmul_n_bits(bits, zeros, normal, random):
    inputs = [normal(2, 3, 40), random.integers(0, 256, (5, 3, 2 * bits), "uint8"), normal(15) / 2**bits]
    packed = random.integers(0, 256, 5 * -(-3 * bits // 8), "uint8")
    real = normal(5, 3) if bits == 4 else None  # ONNX Runtime has these only for four bits
    inputs += [{"none": None, "packed": packed, "real": real}[zeros], None, normal(5)]
    options = {"K": 40, "N": 5, "bits": bits, "block_size": 16}
    assert_node("com.microsoft.MatMulNBits", inputs, constants=[1, 2], symbolic={0: "b n"}, **options)


def test_matmul_n_bits_with_reordered_columns(normal, random):
    inputs = [normal(3, 32), random.integers(0, 256, (5, 2, 8), "uint8"), normal(10), None]
    groups = random.permutation(np.arange(32, dtype="int32") % 2)
    assert_node("com.microsoft.MatMulNBits", [*inputs, groups], K=32, N=5, block_size=16)


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_stay_packed_and_shard(bits, normal, random):
    inputs = [normal(2, 256), random.integers(0, 256, (64, 4, 8 * bits), "uint8"), normal(64, 4) / 99]
    options = {"K": 256, "N": 64, "bits": bits, "block_size": 64, "constants": [1, 2]}
    model, fed = node_model("com.microsoft.MatMulNBits", inputs, **options)
    assert inputs[1].nbytes < constant_bytes(wb.from_onnx(model)) < 1.2 * inputs[1].nbytes
    annotate = wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x1": "S[0]"})
    sharded = wb.transform.PropagateSharding()(annotate(wb.from_onnx(model, weights="parameters")))
    assert str(sharded["main"].ret_struct_info.placement) == "S[1]"
    if bits == 4:
        assert_same(
            wb.compile(sharded)["main"](*fed, **wb.onnx_weights(model)), on_runtime(model, fed), 1e-4, 1e-4
        )


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2"])
@pytest.mark.parametrize(
    ("shape", "scales", "options"),
    [((3, 5), (), {}), ((3, 8), (3,), {"axis": 0}), ((5, 4), (3, 4), {"axis": 0, "block_size": 2})],
)
def test_dequantizing_narrow_integers(name, shape, scales, options, normal, random):
    inputs = [narrow(random, name, *shape), normal(*scales), narrow(random, name, *scales)]
    assert_node("DequantizeLinear", inputs, opset=25, reference=on_reference, **options)


@pytest.mark.parametrize(
    "name", ["int4", "float4_e2m1fn", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
)
def test_casting_narrow_constants(name, random):
    tensor = narrow(random, name, 7, 9)
    assert_node(
        "Cast",
        [tensor],
        to=11,
        opset=25,
        reference=lambda *_: onnx.numpy_helper.to_array(tensor).astype(float),
    )


def test_int4_weights_are_bytes_in_every_form(tmp_path, normal, random):
    weight = narrow(random, "int4", 128, 128)
    model, fed = node_model("DequantizeLinear", [weight, normal(128, 2)], axis=1, block_size=64)
    expected, path = on_runtime(model, fed), tmp_path / "model.onnx"
    assert 8192 <= constant_bytes(wb.from_onnx(model)) < 8300
    onnx.save(model, path, save_as_external_data=True)
    weights = wb.onnx_weights(path)
    assert (weights["x0"].shape, weights["x0"].dtype) == ((128, 64), np.uint8)
    assert_same(
        wb.interpret(wb.from_onnx(path, weights="parameters"))["main"](*fed, **weights), expected, 0, 0
    )


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_quantizing_to_four_bits_and_back(name, normal, random):
    model = model_of(
        """g (float[3, 5] x, float s) => (float[3, 5] y) {
               q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)
           }""",
        21,
    )
    model.graph.initializer.append(narrow(random, name))
    model.graph.initializer[0].name = "z"
    inputs = normal(3, 5), np.array(0.1, "float32")
    assert_same(wb.interpret(wb.from_onnx(model))["main"](*inputs), on_runtime(model, inputs), 0, 0)


@pytest.mark.parametrize("operator", ["Identity", "Transpose", "QuantizeLinear"])
def test_other_uses_of_narrow_types_are_refused(operator, normal, random):
    inputs = [normal(2), normal()] if operator == "QuantizeLinear" else []
    with pytest.raises(wb.UnsupportedError, match="element type INT4"):
        wb.from_onnx(node_model(operator, [*inputs, narrow(random, "int4")])[0])


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("kind", "axis"), [("int4", 0), ("uint4", 0), ("int4", 1), (2, 0), (4, 0), (8, 0)])
def test_gathering_quantized_rows(kind, axis, has_zeros, normal, random):
    if isinstance(kind, str):
        table, zeros, bits = narrow(random, kind, 5, 48), narrow(random, kind, 5, 3), 4
    else:
        table, zeros = (random.integers(0, 256, (5, -(-size * kind // 8)), "uint8") for size in (48, 3))
        bits = kind
    inputs = [table, np.array([[4, -1], [0, 2]]), normal(5, 3), *[zeros][:has_zeros]]
    assert_node("com.microsoft.GatherBlockQuantized", inputs, bits=bits, block_size=16, gather_axis=axis)


@pytest.mark.parametrize("name", _FORMATS)
def test_gguf_blocks(name, random):
    elements, size, _ = _FORMATS[name]
    data = random.integers(0, 256, 6 * size, "uint8")
    options = {"format": f"gguf:{name}", "shape": [3, 2 * elements], "opset": 29}
    with np.errstate(all="ignore"):
        assert_node("DequantizePacked", [data], constants=[0], reference=on_reference, **options)


@pytest.mark.parametrize("code", [{"bits": 1}, {"bits": 7}, {"radix": 5, "group_size": 27}])
@pytest.mark.parametrize("word", [2, 12])
def test_packing_rows_of_any_length(code, word, random):
    codes = random.integers(0, code.get("radix") or 2 ** code["bits"], (59, 2), "uint8")
    options = {"axis": 0, "opset": 29, "symbolic": {0: "n"}, **code}
    assert_node("Pack", [codes], output_type=word, reference=on_reference, **options)
    words = on_reference(*node_model("Pack", [codes], output_type=word, **options))
    assert_node("Unpack", [words, np.array(59)], reference=lambda *_: codes, **options)
