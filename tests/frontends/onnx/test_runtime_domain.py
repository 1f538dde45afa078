"""The operators of ONNX Runtime's own domain, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from corpus_cases import assert_same
from frontends.onnx.onnx_models import assert_node, node_model, on_runtime

import workbench as wb

MS = "com.microsoft."


def ints(*numbers):
    return np.array(numbers, "int32")


@pytest.mark.parametrize(
    ("operator", "shapes", "options"),
    [
        (MS + "Gelu", [(2, 3)], {}),
        (MS + "FastGelu", [(2, 3), (3,)], {}),
        (MS + "BiasGelu", [(2, 3), (3,)], {}),
        (MS + "QuickGelu", [(2, 3)], {}),
        ("LayerNormalization", [(2, 3, 4), (4,), (4,)], {"opset": 11}),
        ("SimplifiedLayerNormalization", [(2, 3, 4), (4,)], {"epsilon": 0.1}),
        (MS + "SkipLayerNormalization", [(2, 3, 4), (2, 3, 4), (4,), (4,), (4,)], {"outputs": [0, 3]}),
        (MS + "SkipLayerNormalization", [(2, 3, 4), (3, 4), (4,)], {"epsilon": 0.1}),
        (MS + "SkipSimplifiedLayerNormalization", [(2, 3, 4), (2, 3, 4), (4,), (4,)], {"outputs": [0, 3]}),
        (MS + "FusedMatMul", [(2, 4, 3), (5, 4)], {"transA": 1, "transB": 1, "alpha": 0.3}),
        (MS + "FusedMatMul", [(3, 2, 4), (5, 2, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        (MS + "FusedGemm", [(2, 3), (3, 4), (4,)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
        (
            MS + "FusedConv",
            [(1, 2, 4, 4), (3, 2, 2, 2), (3,), (1, 3, 3, 3)],
            {"activation": "Clip", "activation_params": [0.0, 1.0]},
        ),
    ],
)
def test_fused_layers(operator, shapes, options, normal):
    assert_node(operator, [normal(*shape) for shape in shapes], **options)


def test_layers_that_only_run_on_gpus_match_their_parts(normal):
    x, weight, bias = normal(1, 2, 4), normal(4, 4), normal(4)
    assert_node(MS + "BiasAdd", [x, bias, x], reference=lambda *_: x + bias + x)
    expected = on_runtime(*node_model(MS + "FastGelu", [x @ weight, bias]))
    assert_node(MS + "GemmFastGelu", [x, weight, bias], reference=lambda *_: expected)
    gate = on_runtime(*node_model("Gelu", [(x + bias)[..., 2:]]))
    assert_node(MS + "BiasSplitGelu", [x, bias], reference=lambda *_: (x + bias)[..., :2] * gate)


def test_quantized_products(normal, random):
    a, b = random.integers(0, 99, (2, 3, 4), "uint8"), random.integers(-50, 50, (4, 5), "int8")
    scale, zero = abs(normal(5)) / 99, np.array(3, "int8")
    assert_node(MS + "DynamicQuantizeMatMul", [normal(2, 3, 4), b, scale, zero, normal(5)])
    assert_node(MS + "MatMulIntegerToFloat", [a, b, scale[:1], scale, np.array(9, "uint8"), zero, normal(5)])


@pytest.mark.parametrize("is_full", [True, False])
def test_embedding(is_full, normal):
    ids, flags = ints([1, 4, 2], [0, 3, 3]), ints([1, 1, 0], [1, 0, 0])
    inputs = [ids, None, normal(5, 4), normal(6, 4), None, normal(4), normal(4)]
    if is_full:
        inputs = [ids, flags, *inputs[2:4], normal(2, 4), *inputs[5:], flags, ids[::-1].copy()]
    assert_node(MS + "EmbedLayerNormalization", inputs, 3, symbolic={0: "b n"})


MASKS = {
    "none": None,
    "lengths": ints(2, 4),
    "ends and starts": ints(5, 4, 1, 0),
    "keys": ints([1, 1, 0, 1, 0], [1, 0, 1, 1, 1]),
    "pairs": np.tril(np.ones((2, 3, 5), "int32"), 1),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention_with_a_past(mask, unidirectional, normal):
    options = {"num_heads": 2, "unidirectional": unidirectional}
    inputs = [normal(2, 3, 5), normal(5, 24), normal(24), MASKS[mask], normal(2, 2, 2, 2, 4)]
    assert_node(MS + "Attention", inputs, 2, symbolic={0: "_ n", 4: "_ _ _ past"}, **options)
    if mask != "ends and starts":
        inputs = [*normal(3, 2, 3, 8), normal(24), MASKS[mask], normal(1, 2, 3, 5), *normal(2, 2, 2, 2, 4)]
        module = assert_node(MS + "MultiHeadAttention", inputs, 3, scale=0.3, **options)
        assert "R.nn.attention" in module.script()


def test_attention_with_narrower_values(normal):
    inputs = [
        normal(2, 3, 5),
        normal(5, 20),
        normal(20),
        ints([1, 1, 0], [0, 1, 1]),
        None,
        normal(2, 2, 3, 3),
    ]
    assert_node(MS + "Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 4], mask_filter_value=-2.0)


def test_cross_attention_reads_cached_heads(normal):
    assert_node(MS + "MultiHeadAttention", [normal(2, 3, 8), *normal(2, 2, 2, 5, 4), normal(24)], num_heads=2)


def test_packed_heads_match_separate_ones(normal):
    packed = normal(2, 3, 2, 3, 4)
    q, k, v = (packed[:, :, :, at].reshape(2, 3, 8) for at in range(3))
    expected = on_runtime(*node_model(MS + "MultiHeadAttention", [q, k, v], num_heads=2))
    for inputs in [packed], [q, packed[:, :, :, 1:]]:
        assert_node(MS + "MultiHeadAttention", inputs, num_heads=2, reference=lambda *_: expected)


@pytest.mark.parametrize(
    ("shape", "positions", "angles", "options"),
    [
        ((2, 3, 16), [[0, 1, 2], [4, 2, 3]], 4, {}),
        ((2, 2, 3, 8), [2], 4, {"interleaved": 1}),
        ((2, 3, 16), [1], 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(shape, positions, angles, options, normal):
    assert_node(
        MS + "RotaryEmbedding", [normal(*shape), np.array(positions), *normal(2, 6, angles)], **options
    )


STEPS = {
    "prompt": (3, 0, [2, 2]),
    "padded prompt": (3, 0, [1, 2]),
    "token": (1, 4, [4, 2]),
    "token in a static cache": (1, 8, [4, 2]),
    "second prompt": (2, 3, [4]),
}
VARIANTS = {
    "plain": {},
    "rotary": {"do_rotary": 1, "scale": 0.2},
    "window": {"local_window_size": 2, "do_rotary": 1, "rotary_interleaved": 1},
    "capped": {"softcap": 1.5, "smooth_softmax": 1},
    "packed": {},
    "sinks": {"do_rotary": 1},
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention(step, variant, normal, random):
    rows, past, last = STEPS[step]
    batch, total, options = len(last), max(last) + 1, VARIANTS[variant]
    inputs = [normal(batch, rows, 64), *normal(2, batch, rows, 32), *normal(2, batch, 2, past, 16)]
    inputs += [ints(*last), np.array(total, "int32")]
    if variant == "packed":
        inputs[:3] = np.concatenate(inputs[:3], 2), None, None
    if "do_rotary" in options:
        inputs += list(normal(2, 9, 8))
    if variant == "sinks":
        places = np.tile(np.arange(rows), (batch, 1)) + (past and random.integers(0, 5, (batch, 1)))
        inputs += [places, normal(batch, 1, rows, total), normal(4)]
    sizes = dict.fromkeys(range(3), "b n") | dict.fromkeys((3, 4), "b _ past") | {5: "b"}
    options = {"num_heads": 4, "kv_num_heads": 2, **options}
    module = assert_node(MS + "GroupQueryAttention", inputs, 3, symbolic=sizes, **options)
    assert ("R.nn.attention" in module.script()) == (variant not in ("capped", "sinks"))


def test_group_query_attention_normalises_heads_before_it_rotates_them(normal):
    q, k, v, weights = normal(1, 2, 32), normal(1, 2, 16), normal(1, 2, 16), normal(2, 16)
    rest = [v, None, None, ints(1), np.array(2, "int32"), *normal(2, 4, 8)]
    options = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
    normed = [
        on_runtime(
            *node_model("SimplifiedLayerNormalization", [x.reshape(-1, 16), weight], epsilon=1e-6)
        ).reshape(x.shape)
        for x, weight in zip((q, k), weights, strict=True)
    ]
    expected = on_runtime(*node_model(MS + "GroupQueryAttention", [*normed, *rest], 3, **options))
    inputs = [q, k, *rest, *[None] * 5, *weights]
    assert_node(MS + "GroupQueryAttention", inputs, 3, reference=lambda *_: expected, **options)


def test_half_precision(normal, random):
    def half(*shape):
        return normal(*shape).astype("float16")

    loose = {"rtol": 1e-2, "atol": 1e-2}
    inputs = [
        half(1, 1, 32),
        *half(2, 1, 1, 16),
        *half(2, 1, 1, 2, 16),
        ints(2),
        np.array(3, "int32"),
        *half(2, 4, 8),
    ]
    assert_node(MS + "GroupQueryAttention", inputs, 3, num_heads=2, kv_num_heads=1, do_rotary=1, **loose)
    inputs = [half(2, 16), random.integers(0, 256, (3, 1, 8), "uint8"), half(3) / 8]
    assert_node(MS + "MatMulNBits", inputs, K=16, N=3, block_size=16, **loose)
    assert_node(MS + "SkipSimplifiedLayerNormalization", [*half(2, 1, 2, 8), half(8)], **loose)


def test_a_sequence_cannot_be_longer_than_the_longest(normal):
    inputs = [*normal(3, 1, 1, 8), *normal(2, 1, 1, 6, 8), ints(3), np.array(3, "int32")]
    model, _ = node_model(MS + "GroupQueryAttention", inputs, 3, num_heads=1, kv_num_heads=1)
    with pytest.raises(wb.WorkbenchError, match="GroupQueryAttention"):
        wb.interpret(wb.from_onnx(model))["main"](*inputs)


DECODER = """
<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
decoder (int64[b, n] ids, int64[b, total] mask, float[b, 2, past, 16] keys, float[b, 2, past, 16] values)
    => (float[b, n, 64] y, float[b, 2, total, 16] new_keys, float[b, 2, total, 16] new_values)
    <int64[1] axis = {1}, int64 one = {1}> {
    lengths = ReduceSum(mask, axis) last = Sub(lengths, one) last32 = Cast<to=6>(last)
    shape = Shape(mask) longest = Gather(shape, one) longest32 = Cast<to=6>(longest)
    x = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, table_scales)
    h = SimplifiedLayerNormalization(x, norm)
    q = com.microsoft.MatMulNBits<K=64, N=64, block_size=32>(h, wq, sq)
    k = com.microsoft.MatMulNBits<K=64, N=32, block_size=32>(h, wk, sk)
    v = com.microsoft.MatMulNBits<K=64, N=32, block_size=32>(h, wv, sv)
    a, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
        q, k, v, keys, values, last32, longest32, cos, sin)
    o = com.microsoft.MatMulNBits<K=64, N=64, block_size=32>(a, wo, so)
    y = com.microsoft.SkipSimplifiedLayerNormalization(x, o, norm)
}"""


def test_a_quantized_decoder_runs_tensor_parallel_with_its_cache(normal, random):
    """The graph is laid out as ONNX Runtime's builder of language models writes it."""
    weights = {
        "table": random.integers(0, 256, (9, 32), "uint8"),
        "table_scales": normal(9, 2),
        "norm": normal(64),
    }
    weights |= {"cos": normal(8, 8), "sin": normal(8, 8)}
    for name, size in {"q": 64, "k": 32, "v": 32, "o": 64}.items():
        weights |= {
            f"w{name}": random.integers(0, 256, (size, 2, 16), "uint8"),
            f"s{name}": normal(size, 2) / 40,
        }
    model = onnx.parser.parse_model(DECODER)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    module = wb.from_onnx(model, weights="parameters")
    assert "tensor_to_shape" not in module.script()  # nothing is read on the host
    splits = {"w[qkv]": "S[0]", "wo": "S[1]", "keys": "S[1]", "values": "S[1]"}
    annotate = wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), splits)
    sharded = wb.transform.PropagateSharding()(annotate(module))
    assert [each.kind for each in wb.plan(sharded).collectives] == ["all_reduce"]
    cache = np.zeros((2, 1, 2, 0, 16), "float32")
    for ids, total, program in [([3, 1, 4], 3, wb.interpret(module)), ([5], 4, wb.compile(sharded))]:
        inputs = [np.array([ids]), np.ones((1, total), "int64"), *cache]
        _, *cache = expected = on_runtime(model, inputs)
        assert_same(program["main"](*inputs, **wb.onnx_weights(model)), expected, 1e-4, 1e-4)


def test_the_unused_part_of_a_static_cache_may_hold_anything(normal):
    inputs = [normal(1, 1, 16), *normal(2, 1, 1, 8), *normal(2, 1, 1, 4, 8), ints(1), np.array(4, "int32")]
    model, _ = node_model(MS + "GroupQueryAttention", inputs, 3, num_heads=2, kv_num_heads=1)
    main = wb.interpret(wb.from_onnx(model))["main"]
    expected = main(*inputs)
    inputs[3][:, :, 1:] = inputs[4][:, :, 1:] = np.nan
    assert_same(main(*inputs), expected, 0, 0)


def test_what_is_missing_is_named_with_its_domain(normal):
    with pytest.raises(wb.UnsupportedError, match=r"BeamSearch: the operator of com\.microsoft is not"):
        wb.from_onnx(node_model(MS + "BeamSearch", [normal(1)])[0])
    with pytest.raises(wb.UnsupportedError, match="`do_rotary`"):
        wb.from_onnx(node_model(MS + "Attention", list(normal(2, 1, 1)), num_heads=1, do_rotary=1)[0])
