"""Operators that become many of Relax's, on inputs that ONNX's own cases do not have."""

import numpy as np
import pytest
from frontends.onnx.onnx_models import assert_node, model_of, node_model, on_reference, on_runtime

import workbench as wb


@pytest.mark.parametrize("threshold", [0.0, 0.25, 0.5])
@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_keeps_a_box_that_overlaps_by_just_the_threshold(threshold, centred, random, normal):
    boxes = random.integers(1, 5, (2, 30, 4)).astype("float32")
    limits = [np.array([9]), np.array([threshold], "float32"), np.array([-1], "float32")][: 2 + centred]
    inputs = [boxes, normal(2, 3, 30), *limits]
    assert_node("NonMaxSuppression", inputs, center_point_box=centred, symbolic={0: "b n", 1: "b c n"})


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("opset", "ratio"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(mode, opset, ratio, normal):
    regions = np.array([[0, 1, 9, 13], [-5, -3, 4, 4], [3, 3, 3.5, 3], [7, 2, 19, 17]], "float32")
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.5}
    inputs = [normal(2, 3, 7, 6), regions, np.array([1, 0, 0, 1])]
    assert_node("RoiAlign", inputs, mode=mode, opset=opset, symbolic={1: "r", 2: "r"}, **options)


def test_roi_pool(normal):
    regions = np.array([[1, 0, 1, 9, 11], [0, -5, -3, 5, 5]], "float32")
    assert_node("MaxRoiPool", [normal(2, 3, 7, 6), regions], pooled_shape=[2, 3], spatial_scale=0.5, opset=21)


@pytest.mark.parametrize(
    "options",
    [
        {"pads": [1, 0, 1, 1], "strides": [2, 1]},
        {"ceil_mode": 1, "strides": [2, 2], "dilations": [1, 2], "storage_order": 1},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
    ],
)
def test_the_indices_of_max_pool(options, normal):
    x = normal(2, 3, 6, 7).round()  # with ties
    assert_node("MaxPool", [x], 2, kernel_shape=[3, 2], symbolic={0: "b c h w"}, **options)


def test_unpooling(normal):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = on_runtime(*node_model("MaxPool", [normal(2, 3, 4, 6)], 2, **window))
    assert_node("MaxUnpool", pooled, symbolic={0: "b c h w", 1: "b c h w"}, **window)


def test_columns_to_image(normal):
    inputs = [normal(2, 12, 15), np.array([5, 6]), np.array([2, 3])]
    assert_node("Col2Im", inputs, strides=[2, 1], pads=[1, 2, 0, 1], dilations=[1, 2], symbolic={0: "b"})


def test_deformable_convolution(normal):
    inputs = [normal(2, 4, 5, 6), normal(6, 2, 2, 3), 2 * normal(2, 24, 3, 4), normal(6), normal(2, 12, 3, 4)]
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 1, 0, 1], "dilations": [1, 2]}
    assert_node("DeformConv", inputs, symbolic={0: "b c h w"}, **options)


def test_quantized_convolution_by_channel(random, normal):
    x, weight = random.integers(0, 256, (2, 2, 5, 5), "uint8"), random.integers(-60, 60, (3, 2, 2, 2), "int8")
    scale, zero = np.array(0.5, "float32"), np.array(120, "uint8")
    inputs = [x, scale, zero, weight, abs(normal(3)) / 99, np.zeros(3, "int8"), scale, zero]
    assert_node("QLinearConv", [*inputs, np.array([99, -500, 7], "int32")], pads=[1, 0, 0, 1])


@pytest.mark.parametrize("size", [1, 2, 7])
def test_determinants(size, normal):
    x = normal(4, size, size)
    x[0], x[1, :, 0] = np.eye(size)[::-1], 0
    assert_node("Det", [x], symbolic={0: "b n n"}, reference=lambda *_: np.linalg.det(x))


@pytest.mark.parametrize("symbolic", [None, {0: "b n"}])
def test_running_log_sum_exp_keeps_small_prefixes(symbolic):
    x = np.array([[-900, -901, 0, 900, 1], [-np.inf, -np.inf, np.inf, np.inf, np.nan]], "float32")
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x, 1)
    assert_node("LogCumSumExp", [x], axis=1, opset=29, symbolic=symbolic, reference=lambda *_: expected)


@pytest.mark.parametrize(("rows", "used"), [(1, 5), (23, 5), (23, 1)])
def test_grouped_products_however_the_rows_are_routed(rows, used, normal, random):
    x, weights, groups = normal(rows, 3), normal(5, 3, 4), 4 - random.integers(0, used, (rows, 2))
    expected = np.einsum("mk,mskn->msn", x, weights[groups])
    assert_node(
        "GroupedMatMul",
        [x, weights, groups],
        opset=29,
        symbolic={0: "m", 2: "m"},
        reference=lambda *_: expected,
    )


def test_linear_attention_is_a_loop(normal):
    def imported(length, **options):
        inputs = [
            *normal(3, 2, length, 4) / 2,
            normal(2, 2, 2, 2),
            -abs(normal(2, length, 4)),
            normal(2, length, 1) / 9,
        ]
        return assert_node(
            "LinearAttention",
            inputs,
            2,
            q_num_heads=2,
            kv_num_heads=2,
            opset=29,
            reference=on_reference,
            **options,
        )

    assert imported(3).script().count("\n") == imported(30).script().count("\n")
    imported(4, symbolic={0: "b n", 1: "b n", 2: "b n", 3: "b", 4: "b n", 5: "b n"})


def test_the_mean_of_scattered_integers_does_not_overflow():
    large = 2**63 - 1
    inputs = [np.array([large, -large]), np.array([0, 0, 1]), np.array([large, large - 1, -large + 1])]
    expected = np.array([large - 1, -large])
    assert_node("ScatterElements", inputs, reduction="mean", opset=29, reference=lambda *_: expected)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_counting_ngrams(mode, random):
    pool = {"pool_int64s": [2, 0, 1, 2, 2, 1, 1, 1, 0, 1, 2, 2, 2, 0], "ngram_counts": [0, 2, 8]}
    options = {"ngram_indexes": [3, 0, 6, 1, 2, 5, 4], "weights": np.arange(1.0, 8).tolist(), "mode": mode}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    assert_node(
        "TfIdfVectorizer", [random.integers(0, 4, (3, 40))], symbolic={0: "b n"}, **pool, **options, **lengths
    )


def test_a_refusal_looks_inside_subgraphs_and_has_no_knock_on_errors():
    text = """g (float[n] x) => (float[m] y) {
        a = StringNormalizer(x) s = Shape(a) b = Reshape(a, s) c = Cast<to=9>(b)
        y = If(c) <then_branch = t () => (float[m] u) { u = ImageDecoder(x) },
            else_branch = e () => (float[m] v) { v = Relu(b) }>
    }"""
    with pytest.raises(wb.UnsupportedError) as caught:
        wb.from_onnx(model_of(text, 20))
    assert [line.split(":")[0].strip() for line in caught.value.message.splitlines()[1:]] == [
        "StringNormalizer",
        "ImageDecoder",
    ]


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "reflection"])
def test_sampling_a_line(mode, align, padding, normal):
    options = {"mode": mode, "align_corners": align, "padding_mode": padding}
    assert_node("GridSample", [normal(2, 2, 5), normal(2, 4, 1)], reference=on_reference, **options)


@pytest.mark.parametrize(("real", "codes"), [("bfloat16", "int8"), ("float32", "float8_e5m2")])
def test_quantizing_where_relax_has_no_operator(real, codes, normal):
    x = (normal(3, 4) * [1, 30, 1e3, 1e6]).astype(real)
    inputs = [x, np.array([0.5, 2, 4], real), np.zeros(3, codes)]
    assert_node("QuantizeLinear", inputs, axis=0, saturate=0, reference=on_reference)
