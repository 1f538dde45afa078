"""Network layers in older opsets and with symbolic sizes, against ONNX Runtime."""

import os
import random

import numpy as np
import onnx
import pytest
from corpus_cases import assert_same
from frontends.onnx.onnx_models import assert_as_runtime, model_of, on_runtime

import workbench as wb

SEEDS = range(200 if os.environ.get("WORKBENCH_SWEEP") == "full" else 30)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def constant(name, values, kind="float"):
    array = np.asarray(values)
    shape = str(list(array.shape)) if array.ndim else ""
    return f" {name} = Constant<value = {kind}{shape} {{{', '.join(map(str, array.flat))}}}>() "


def weight(name, *shape):
    return constant(name, np.random.default_rng(list(name.encode())).uniform(0.2, 1, shape).round(3))


def ints(name, *values):
    return constant(name, values, "int64")


def on_image(body, opset, result="float", image="n, 4, h, w"):
    return model_of(f"g (float[{image}] x) => ({result}[] y) {{ {body} }}", opset)


IMAGES = [normal(2, 4, 7, 6)], [normal(1, 4, 4, 9)]
AFFINE = weight("s", 4) + weight("b", 4)
STATISTICS = AFFINE + weight("m", 4) + weight("v", 4)
QUANTIZED = constant("s", [0.02, 0.1, 0.05, 1]) + constant("z", [0, 3, -5, 100], "int8")
HALF = "s = Shape(x)" + ints("i", 3) + "w = Gather(s, i)" + ints("two", 2) + "k = Div(w, two)"

ON_SYMBOLS = {
    "softmax of rows": (11, "y = Softmax(x)"),
    "log softmax of rows": (9, "y = LogSoftmax<axis=2>(x)"),
    "hardmax of rows": (11, "y = Hardmax<axis=-2>(x)"),
    "softmax along an axis": (13, "y = Softmax<axis=1>(x)"),
    "sum by attribute": (11, "y = ReduceSum<axes=[-1, 1], keepdims=0>(x)"),
    "sum by input": (13, ints("a", 2) + "y = ReduceSum(x, a)"),
    "L2 by attribute": (13, "y = ReduceL2<axes=[2]>(x)"),
    "log sum exp of large values": (
        18,
        constant("c", 200) + "l = Mul(x, c) y = ReduceLogSumExp<keepdims=0>(l)",
    ),
    "last argmax": (12, "r = Round(x) a = ArgMax<axis=2, select_last_index=1>(r) y = Cast<to=1>(a)"),
    "reversed exclusive sum": (11, constant("a", -1, "int64") + "y = CumSum<reverse=1, exclusive=1>(x, a)"),
    "top by attribute": (9, "v, i = TopK<k=3, axis=2>(x) f = Cast<to=1>(i) y = Add(v, f)"),
    "least half": (11, HALF + "v, j = TopK<largest=0>(x, k) f = Cast<to=1>(j) y = Add(v, f)"),
    "gemm": (9, "f = Flatten(x)" + weight("c", 1) + "y = Gemm<transA=1, alpha=0.5, beta=2.0>(f, f, c)"),
    "einsum": (12, 'y = Einsum<equation="...ik,...jk->...ij">(x, x)'),
    "batch norm by stored statistics": (9, STATISTICS + "y = BatchNormalization<epsilon=0.1>(x, s, b, m, v)"),
    "batch norm in training": (
        15,
        STATISTICS + "t, rm, rv = BatchNormalization<training_mode=1, momentum=0.7>(x, s, b, m, v)"
        "y = BatchNormalization(t, s, b, rm, rv)",
    ),
    "instance norm": (9, AFFINE + "y = InstanceNormalization(x, s, b)"),
    "layer norm": (17, AFFINE + "t = Transpose<perm=[0, 2, 3, 1]>(x) y = LayerNormalization(t, s)"),
    "group norm by group": (
        18,
        weight("s", 2) + weight("b", 2) + "y = GroupNormalization<num_groups=2>(x, s, b)",
    ),
    "local response": (9, "y = LRN<size=3, alpha=0.5>(x)"),
    "mean and variance": (9, "y = MeanVarianceNormalization(x)"),
    "conv kept in size": (9, weight("k", 6, 2, 3, 2) + 'y = Conv<group=2, auto_pad="SAME_LOWER">(x, k)'),
    "strided conv kept in size": (
        11,
        weight("k", 2, 4, 3, 4) + 'y = Conv<strides=[2, 3], auto_pad="SAME_UPPER">(x, k)',
    ),
    "transposed conv kept in size": (
        11,
        weight("k", 4, 2, 3, 4) + 'y = ConvTranspose<strides=[2, 3], auto_pad="SAME_UPPER">(x, k)',
    ),
    "max pool kept in size": (
        12,
        'y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
    ),
    "average kept in size": (
        11,
        'y = AveragePool<kernel_shape=[3, 4], strides=[2, 2], auto_pad="SAME_LOWER">(x)',
    ),
    "average rounded up": (
        19,
        "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1>(x)",
    ),
    "global norm": (9, "y = GlobalLpPool<p=3>(x)"),
    "upsample": (9, constant("s", [1, 1, 2, 3]) + "y = Upsample(x, s)"),
    "upsample linearly": (9, constant("s", [1, 1, 1.5, 2]) + 'y = Upsample<mode="linear">(x, s)'),
    "resize both ways": (10, constant("s", [1, 1, 0.6, 1.7]) + "y = Resize(x, s)"),
    "resize to its own sizes swapped": (
        13,
        "s = Shape(x)" + ints("i", 0, 1, 3, 2) + 't = Gather(s, i) y = Resize<mode="linear">(x, , , t)',
    ),
    "resize with antialiasing": (
        18,
        ints("t", 3, 3) + 'y = Resize<mode="linear", antialias=1, axes=[2, 3]>(x, , , t)',
    ),
    "quantize by channel": (13, QUANTIZED + "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"),
    "quantize to the range": (11, "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)"),
    "causal attention": (23, "y = Attention<is_causal=1>(x, x, x)"),
    "capped attention with a cache": (
        23,
        "a, k, v = Attention<is_causal=1, softcap=2.0>(x, x, x, , x, x) y = Concat<axis=2>(a, k, v)",
    ),
    "branch on a size": (
        13,
        HALF
        + ints("three", 3)
        + """c = Greater(k, three) r = Relu(x)
        a, b = If(c) <then_branch = t () => (float[] p, float[] q) { p = Neg(r) q = Concat<axis=2>(x, r) },
                      else_branch = e () => (float[] u, float[] v) { u = Exp(x) v = Identity(r) }>
        y = Concat<axis=2>(a, b)""",
    ),
}


@pytest.mark.parametrize("name", ON_SYMBOLS)
@pytest.mark.sliced(first=20, second=8)
def test_on_symbolic_sizes(name):
    opset, body = ON_SYMBOLS[name]
    assert_as_runtime(on_image(body, opset), *IMAGES)


def check_interpreted(node, opset, x, *constants):
    """With fixed sizes, and with symbolic ones."""
    expected = None
    for sizes in (x.shape, [*x.shape[:2], *"dhw"[: x.ndim - 2]]):
        graph = onnx.helper.make_graph(
            [node],
            "g",
            [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, sizes)],
            [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
            list(map(onnx.numpy_helper.from_array, constants, filter(None, node.input[1:]))),
        )
        model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10
        )
        expected = on_runtime(model, [x]) if expected is None else expected
        assert_same(wb.interpret(wb.from_onnx(model))["main"](x), expected, 1e-4, 1e-4)


def random_window(rng):
    rank = rng.randint(1, 3)
    taps = [rng.randint(2, 4) for _ in range(rank)]
    window = {"kernel_shape": taps, "strides": [rng.randint(1, count) for count in taps]}
    if rng.random() < 0.3:
        window["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        window["pads"] = [rng.randrange(count) for count in taps * 2]
        window["dilations"] = [rng.randint(1, 2) for _ in taps]
    return normal(2, 4, *(rng.randint(7, 10) for _ in taps)), window


@pytest.mark.parametrize("seed", SEEDS)
def test_random_convolutions(seed):
    x, window = random_window(rng := random.Random(seed))
    operator, group = rng.choice(["Conv", "ConvTranspose"]), rng.choice([1, 2, 4])
    channels = (8, 4 // group) if operator == "Conv" else (4, 8 // group)
    if operator == "ConvTranspose":
        window["output_padding"] = [rng.randrange(stride) for stride in window["strides"]]
    node = onnx.helper.make_node(operator, ["x", "w", "b"], ["y"], group=group, **window)
    check_interpreted(node, rng.choice([9, 11, 22]), x, normal(*channels, *window["kernel_shape"]), normal(8))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pools(seed):
    x, window = random_window(rng := random.Random(seed))
    operator = rng.choice(["MaxPool", "AveragePool", "LpPool"])
    window["ceil_mode"] = rng.randint(0, 1)
    if operator == "AveragePool" and rng.random() < 0.5:
        window["count_include_pad"] = 1
        window.pop("dilations", None)
    check_interpreted(onnx.helper.make_node(operator, ["x"], ["y"], **window), 22, x)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_resizes(seed):
    rng = random.Random(seed)
    x, mode = normal(1, 2, rng.randint(4, 9), rng.randint(4, 9)), rng.choice(["nearest", "linear", "cubic"])
    transformations = [
        "half_pixel",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "half_pixel_symmetric",
    ]
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": rng.choice(transformations),
        "nearest_mode": rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "exclude_outside": rng.randint(0, mode == "cubic"),
    }
    if rng.random() < 0.5:
        names, given = ["", "s"], np.float32([1, 1, *rng.sample([0.5, 0.7, 1, 1.5, 2, 2.3, 3], 2)])
    else:
        names, given = ["", "", "s"], np.int64([1, 2, rng.randint(1, 14), rng.randint(1, 14)])
    check_interpreted(onnx.helper.make_node("Resize", ["x", *names], ["y"], **attributes), 19, x, given)


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("upsample", "R.image.resize2d"),
        ("layer norm", "R.nn.layer_norm"),
        ("causal attention", "R.nn.attention"),
        ("conv kept in size", "R.nn.conv2d"),
    ],
)
def test_a_layer_becomes_the_operator_that_relax_has_for_it(name, operator):
    opset, body = ON_SYMBOLS[name]
    text = wb.from_onnx(on_image(body, opset)).script()
    assert text.count(operator) == 1 and "R.take" not in text and "R.match_cast" not in text


def test_a_branch_that_is_never_taken_is_left_out():
    body = """s = Shape(x) i = Constant<value_int=1>() c = Gather(s, i) big = Greater(c, i)
    y = If(big) <then_branch = t () => (float[] p) { p = Neg(x) },
                 else_branch = e () => (float[] q) { text = Cast<to=8>(x) q = Cast<to=1>(text) }>"""
    assert "if " not in assert_as_runtime(on_image(body, 13), *IMAGES).script()


def with_function(body):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[n, 4, h, w] x) => (float[] y) {{ t = local.f<along=1>(x) y = local.f<along=2>(t) }}
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        f <along> (a) => (b) {{ {body} }}""")


def test_local_functions_are_inlined():
    assert_as_runtime(with_function("s = Softmax<axis: int = @along>(a) b = Add(a, s)"), *IMAGES)


def test_a_recursive_function_is_refused():
    with pytest.raises(wb.WorkbenchError, match="local functions"):
        wb.from_onnx(with_function("b = local.f<along=1>(a)"))


BRANCH = (
    "<then_branch = t () => (float[] p) { p = ImageDecoder(x) },"
    " else_branch = e () => (float[] q) { q = Neg(x) }>"
)


@pytest.mark.parametrize(
    ("opset", "body", "cause"),
    [
        (9, STATISTICS + "y, p, q, r, t = BatchNormalization(x, s, b, m, v)", "training"),
        (12, "v, i = SimplifiedLayerNormalization(x, x) y = Neg(i)", "optional output 2"),
        (12, "y = MaxPool<kernel_shape=[2]>(x)", "2 spatial axes"),
        (12, "y = MaxPool<kernel_shape=[2, 2], strides=[0, 1]>(x)", "strides"),
        (11, weight("k", 2, 4, 3, 3) + 'y = Conv<auto_pad="SAME">(x, k)', "auto_pad"),
        (11, weight("k", 2, 4, 3, 3) + "y = Conv<kernel_shape=[2, 2]>(x, k)", "kernel_shape"),
        (11, weight("k", 4, 2, 3, 3) + "y = ConvTranspose<output_shape=[9, 9]>(x, k)", "symbolic size"),
        (13, "y = Resize(x)", "scales"),
        (13, constant("s", [1, 1, -2, 2]) + "y = Resize(x, , s)", "positive"),
        (11, ints("k", 5) + "y, i = TopK<axis=1>(x, k)", "5 of 4"),
        (
            13,
            "m = ReduceMax(x) c = Cast<to=9>(m) y = If(c)" + BRANCH,
            "ImageDecoder: the operator is not supported",
        ),
    ],
)
def test_refusals_name_their_cause(opset, body, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.from_onnx(on_image(body, opset))
