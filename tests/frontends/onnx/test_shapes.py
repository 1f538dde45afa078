"""Shapes, layout and indexing in older opsets and with symbolic sizes, against ONNX Runtime."""

import random

import numpy as np
import pytest
from corpus_cases import assert_same
from frontends.onnx.onnx_models import assert_as_runtime, model_of, on_runtime

import workbench as wb


def ints(name, *values):
    return f"{name} = Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>()\n"


def index(name, value):
    return f"{name} = Constant<value = int64 {{{value}}}>()\n"


SIZES = "s = Shape(x)\n" + index("i0", 0) + index("i1", 1) + "n = Gather(s, i0)\n m = Gather(s, i1)\n"
VECTORS = "s = Shape(x)\n" + ints("v0", 0) + ints("v1", 1) + "n = Gather(s, v0)\n m = Gather(s, v1)\n"


def model(body, opset):
    return model_of(f"g (float[n, m, 4] x) => (float[] y) {{ {body} }}", opset)


def inputs(*sizes):
    return [[np.random.default_rng(0).normal(size=(*each, 4)).astype("float32")] for each in sizes]


ON_SYMBOLS = {
    "reshape": (9, ints("to", 0, -1, 2) + "y = Reshape(x, to)"),
    "reshape by a product": (
        11,
        SIZES
        + "p = Mul(n, m) u = Unsqueeze<axes=[0]>(p)"
        + ints("r", -1)
        + "c = Concat<axis=0>(u, r) y = Reshape(x, c)",
    ),
    "reshape by ReduceProd": (18, "s = Shape(x) p = ReduceProd(s) y = Reshape(x, p)"),
    "reshape by a reversed shape": (
        13,
        "s = Shape(x)"
        + ints("a", -1)
        + ints("b", -9)
        + ints("c", 0)
        + "r = Slice(s, a, b, c, a) y = Reshape(x, r)",
    ),
    "reshape by a split shape": (
        11,
        "s = Shape(x) a, b = Split<split=[1, 2]>(s) c = Concat<axis=0>(b, a) d = Cast<to=6>(c) "
        "e = Cast<to=7>(d) y = Reshape(x, e)",
    ),
    "expand as torch exports it": (
        13,
        VECTORS + ints("k", -1) + "t = Concat<axis=0>(m, n, k, k) l = Shape(t)"
        "ones = ConstantOfShape<value = int64[1] {1}>(l) minus = Mul(ones, k) e = Equal(t, minus)"
        "w = Where(e, ones, t) y = Expand(x, w)",
    ),
    "flatten": (11, "y = Flatten<axis=-1>(x)"),
    "flatten at the end": (9, "y = Flatten<axis=3>(x)"),
    "squeeze": (11, "u = Unsqueeze<axes=[-1, 0]>(x) y = Squeeze<axes=[0]>(u)"),
    "slice by attributes": (9, "y = Slice<starts=[1, -3], ends=[1000, -1], axes=[0, 2]>(x)"),
    "slice by a size": (11, VECTORS + ints("a", 2) + "y = Slice(x, v1, n, a)"),
    "slice from minus a size": (13, VECTORS + "b = Neg(n)" + ints("e", 2**31 - 1) + "y = Slice(x, b, e, v1)"),
    "slice by a difference": (13, VECTORS + "b = Sub(n, m) y = Slice(x, b, m, v1)"),
    "slice by a negative quotient": (
        13,
        VECTORS + ints("t", 2) + "d = Sub(n, m) b = Div(d, t) y = Slice(x, b, m, v1)",
    ),
    "split a symbol": (18, "a, y = Split<num_outputs=2, axis=1>(x)"),
    "split by sizes": (13, VECTORS + "r = Sub(m, v1) c = Concat<axis=0>(v1, r) a, y = Split<axis=1>(x, c)"),
    "split evenly": (9, "a, y = Split<axis=2>(x)"),
    "tile": (9, VECTORS + "r = Concat<axis=0>(m, v1, n) y = Tile(x, r)"),
    "pad by attributes": (9, "y = Pad<pads=[1, 0, -1, 0, 2, 1], value=1.5>(x)"),
    "pad after cropping": (19, ints("p", 0, 0, -1, 0, 0, 2) + 'y = Pad<mode="wrap">(x, p)'),
    "pad to a multiple": (
        18,
        VECTORS + ints("w", 4) + "r = Mod(m, w) d = Sub(w, r) p = Concat<axis=0>(v0, d) y = Pad(x, p, , v1)",
    ),
    "crop and pad": (18, ints("to", 3, 7) + "y = CenterCropPad<axes=[1, -1]>(x, to)"),
    "range": (11, SIZES + "r = Range(n, m, i1) y = Cast<to=1>(r)"),
    "range downward": (11, SIZES + index("d", -2) + "r = Range(m, i0, d) y = Cast<to=1>(r)"),
    "sizes as data": (
        13,
        SIZES + "d = Sub(n, m) z = Size(x) t = Max(d, z) e = Min(d, t) f = Cast<to=1>(e) y = Mul(x, f)",
    ),
    "open comparison": (13, SIZES + "l = Less(n, m) z = Neg(x) y = Where(l, x, z)"),
    "last row": (13, SIZES + "l = Sub(m, i1) y = Gather<axis=1>(x, l)"),
    "triangle": (14, SIZES + "k = Sub(n, m) y = Trilu<upper=0>(x, k)"),
    "one hot": (
        11,
        SIZES + ints("at", 0, -1, 9) + "v = Constant<value = float[2] {2, 5}>() y = OneHot<axis=0>(at, m, v)",
    ),
    "filled": (9, "s = Shape(x) y = ConstantOfShape<value = float[1] {3}>(s)"),
    "a size picked by data": (13, SIZES + "l = Less(n, m) w = Where(l, n, m) y = Cast<to=1>(w)"),
    "scatter": (
        11,
        SIZES + "r = Range(i0, n, i1) at = Unsqueeze<axes=[1]>(r) z = Neg(x) y = ScatterND(x, at, z)",
    ),
}


@pytest.mark.parametrize("name", ON_SYMBOLS)
@pytest.mark.sliced(second=10)
def test_shape_arithmetic_stays_symbolic(name):
    opset, body = ON_SYMBOLS[name]
    script = assert_as_runtime(model(body, opset), *inputs((2, 5), (6, 3))).script()
    assert "tensor_to_shape" not in script and "dynamic_strided_slice" not in script
    assert script.count("match_cast(") == script.count("match_cast(R.shape(")  # checks, and no new symbol


@pytest.mark.parametrize("seed", range(40))
def test_slices_by_constants_and_by_data(seed):
    rng = random.Random(seed)
    bounds = [[rng.randint(-8, 8)], [rng.randint(-8, 8)], [rng.randint(-2, 1)], [rng.choice([-3, -1, 1, 2])]]
    constant = model("".join(map(ints, "abcd", *zip(*bounds, strict=True))) + "y = Slice(x, a, b, c, d)", 13)
    signature = "float[n, m, 4] x, int64[1] a, int64[1] b, int64[1] c, int64[1] d"
    computed = model_of(f"g ({signature}) => (float[] y) {{ y = Slice(x, a, b, c, d) }}", 13)
    for (x,) in inputs((2, 5), (6, 3)):
        expected = on_runtime(constant, [x])
        assert_same(wb.interpret(wb.from_onnx(constant))["main"](x), expected, 0, 0)
        assert_same(wb.interpret(wb.from_onnx(computed))["main"](x, *map(np.array, bounds)), expected, 0, 0)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_that_come_from_data(mode):
    graph = f'g (float[n, m, 4] x, int64[6] p) => (float[] y) {{ y = Pad<mode="{mode}">(x, p) }}'
    ((x,),) = inputs((5, 6))
    assert_as_runtime(
        model_of(graph, 19), *([x, pads] for pads in np.random.default_rng(0).integers(-1, 3, (3, 6)))
    )


def test_sizes_that_may_broadcast_get_one_symbol():
    graph = "g (float[n, 4] a, float[m, 4] b) => (float[] y) { c = Add(a, b) d = Mul(c, a) y = Sub(b, d) }"
    one, three = (np.arange(4 * n, dtype="float32").reshape(n, 4) for n in (1, 3))
    module = assert_as_runtime(model_of(graph, 13), [one, three], [three, one], [three, three])
    assert "(size, 4)" in module.script() and "size_1" not in module.script()


def test_attention_over_a_cache_needs_no_new_symbol():
    graph = f"""g (float[b, n, 4] x, float[b, past, 4] cache) => (float[] y) {{
        {ints("v0", 0) + ints("v1", 1) + ints("table", 8, 8) + ints("rows", -1, 4)}
        keys = Concat<axis=1>(cache, x) t = Transpose<perm=[0, 2, 1]>(keys) scores = MatMul(x, t)
        xs = Shape(x) ks = Shape(keys) n = Gather(xs, v1) all = Gather(ks, v1) first = Sub(all, n)
        ones = ConstantOfShape<value = bool[1] {{1}}>(table) causal = Trilu<upper=0>(ones)
        band = Slice(causal, first, all, v0) mask = Slice(band, v0, all, v1)
        low = Constant<value = float {{-1e9}}>() masked = Where(mask, scores, low)
        weights = Softmax(masked) mixed = MatMul(weights, keys)
        flat = Reshape(mixed, rows) back = Reshape(flat, xs) y = Add(back, x)
    }}"""
    (x,), (cache,), (empty,) = inputs((2, 3), (2, 5), (2, 0))
    module = assert_as_runtime(model_of(graph, 14), [x, cache], [x, empty])
    assert repr(module).count("TypeVar(") == 3
    with pytest.raises(wb.WorkbenchError):
        wb.interpret(module)["main"](cache, cache)


def test_either_size_of_an_expansion_may_be_one():
    graph = "g (float[n] a, float[m] b) => (float[] y) { s = Shape(b) y = Expand(a, s) }"
    one, three = np.ones(1, "float32"), np.arange(3, dtype="float32")
    assert_as_runtime(model_of(graph, 13), [one, three], [three, one], [three, three])


def test_results_whose_size_depends_on_data():
    body = """z = Constant<value = float {0}>() c = Greater(x, z) at = NonZero(c) t = Transpose(at)
              picked = GatherND(x, t) s = Shape(picked) ones = ConstantOfShape<value = float[1] {1}>(s)
              y = Add(picked, ones)"""
    assert_as_runtime(model(body, 13), *inputs((2, 5), (6, 3)))


@pytest.mark.parametrize(
    ("opset", "body", "complaint"),
    [
        (13, "y = Squeeze(x)", "rank of the result would depend"),
        (11, "y = Squeeze<axes=[2]>(x)", "axis 2 has size 4"),
        (13, ints("s", -1, -1) + "y = Reshape(x, s)", "only one size"),
        (13, ints("s", 0, 0, 0, 0) + "y = Reshape(x, s)", "not valid"),
        (13, "y = Flatten<axis=4>(x)", "no axis 4"),
        (13, "y = Flatten<axis=1.5>(x)", "must be of type INT"),
        (13, "y = Concat(x, x)", "not valid"),
        (13, "y = DepthToSpace<blocksize=0>(x)", "not valid"),
        (11, "a, y = Split<axis=2, split=[1, 1]>(x)", "do not make up"),
        (13, "a, b, y = Split<axis=2>(x)", "do not make up"),
        (13, ints("s", 4) + "y = Reshape<allowzero=1>(x, s)", "no attribute `allowzero` in opset 13"),
        (13, "y = Trilu(x)", "Trilu"),
        (13, 'y = Constant<value_string="a">()', "`value_string` is not supported"),
    ],
)
def test_bad_nodes_are_refused(opset, body, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.from_onnx(model(body, opset))
