"""ONNX graphs that are valid for some sizes of their inputs and not for others.

Each has an opset, its inputs, and nodes that give `y`. An input is float unless it starts with another type.
`$m` is a vector that holds the size `m`, `$$m` the same as a scalar, and `$2` and `$$2` are constants.
`|a b|` joins vectors.
"""

import itertools
import re

import onnx
from frontends.onnx.onnx_models import model_of

GRAPHS = {
    # Shapes
    "expand": (13, "x[n]", "y = Expand(x, $m)"),
    "expand a fixed size": (13, "x[3]", "y = Expand(x, $m)"),
    "expand to a fixed size": (13, "x[n, 1]", "y = Expand(x, |$3 $m|)"),
    "expand by a difference": (13, "x[1]", "d = Sub($n, $m) y = Expand(x, d)"),
    "expand a shape": (13, "x[n, 2]", "s = Shape(x) y = Expand(s, $m)"),
    "expand a slice": (13, "x[3]", "s = Slice(x, $0, $n) y = Expand(s, $n)"),
    "expand by data": (13, "x[n], int64 s[1]", "y = Expand(x, s)"),
    "reshape": (13, "x[n, m]", "y = Reshape(x, |$k $l|)"),
    "reshape to fixed sizes": (13, "x[n, m]", "y = Reshape(x, |$2 $3|)"),
    "reshape with a rest": (13, "x[n, m]", "y = Reshape(x, |$k $-1|)"),
    "reshape into pairs": (13, "x[n]", "y = Reshape(x, |$-1 $2|)"),
    "reshape with a copy and a rest": (13, "x[n, m, 2]", "y = Reshape(x, |$0 $-1|)"),
    "reshape with its own size and a rest": (13, "x[n, m]", "y = Reshape(x, |$n $-1|)"),
    "reshape swapped": (13, "x[n, m, k]", "y = Reshape(x, |$n $k $m|)"),
    "reshape merged": (13, "x[n, m, 2]", "p = Mul($n, $m) r = Reshape(x, |p $-1|) y = Neg(r)"),
    "reshape merged and used": (13, "x[n, m, 2]", "p = Mul($n, $m) r = Reshape(x, |p $2|) y = Add(r, r)"),
    "reshape to a higher rank": (13, "x[n]", "y = Reshape(x, |$1 $n|)"),
    "reshape by a difference": (13, "x[n, 2]", "d = Sub($m, $k) y = Reshape(x, |d $2|)"),
    "reshape by two differences": (13, "x[n]", "d = Sub($m, $k) y = Reshape(x, |d d|)"),
    "reshape by a difference and a rest": (13, "x[n]", "d = Sub($m, $k) y = Reshape(x, |d $-1|)"),
    "reshape allowing zero": (14, "x[n, m]", "y = Reshape<allowzero=1>(x, |$k $m|)"),
    "reshape allowing zero with a rest": (14, "x[n, m]", "y = Reshape<allowzero=1>(x, |$k $-1|)"),
    "reshape by data": (13, "x[n, m], int64 s[2]", "d = Sub(s, $1) y = Reshape(x, d)"),
    "reshape by data to a higher rank": (13, "x[n], int64 s[2]", "d = Sub(s, $1) y = Reshape(x, d)"),
    "reshape a shape": (13, "x[n, m]", "s = Shape(x) y = Reshape(s, $k)"),
    "squeeze": (13, "x[n, m]", "y = Squeeze(x, $0)"),
    "squeeze by data": (13, "x[n, m, k], int64 a[1]", "y = Squeeze(x, a)"),
    "fill": (13, "", "d = Sub($n, $m) y = ConstantOfShape(d)"),
    "range": (13, "", "d = Sub($$n, $$m) y = Range($$0, $$k, d)"),
    "range of floats": (13, "", "d = Cast<to=1>($$n) e = Cast<to=1>($$m) z = Sub(d, d) y = Range(z, e, d)"),
    "one hot": (13, "int64 at[2], v[k]", "y = OneHot(at, $$m, v)"),
    "triangle": (14, "x[2, 2], int64 d[n]", "y = Trilu(x, d)"),
    "quotient": (13, "", "p = Mul($n, $m) y = Div(p, $m)"),
    "remainder": (13, "", "p = Mul($n, $m) y = Mod(p, $m)"),
    # Layout
    "split": (13, "x[n]", "y, z = Split(x)"),
    "split by sizes": (13, "x[n]", "y, z = Split(x, |$m $k|)"),
    "split by a difference": (13, "x[n]", "d = Sub($n, $m) y, z = Split(x, |$m d|)"),
    "split by fixed sizes": (13, "x[n]", "y, z = Split(x, |$1 $2|)"),
    "split by a count": (18, "x[n]", "y, z, w = Split<num_outputs=3>(x)"),
    "concat": (13, "x[2, n], w[k, m]", "y = Concat<axis=0>(x, w)"),
    "concat with a fixed size": (13, "x[2, n], w[1, 3]", "y = Concat<axis=0>(x, w)"),
    "tile": (13, "x[n]", "d = Sub($m, $k) y = Tile(x, d)"),
    "depth to space": (13, "x[1, n, m, 1]", "y = DepthToSpace<blocksize=2>(x)"),
    "space to depth": (13, "x[k, 1, n, m]", "y = SpaceToDepth<blocksize=2>(x)"),
    "reverse": (13, "x[n, m], int64 s[k]", "y = ReverseSequence(x, s)"),
    "slice by a step": (13, "x[4]", "y = Slice(x, $0, $4, $0, $n)"),
    "slice of a table": (13, "x[n], t[3]", "s = Slice(t, $0, $n) y = Add(x, s)"),
    "pad": (13, "x[n]", "d = Sub($m, $k) y = Pad(x, |d $0|)"),
    "crop and pad": (13, "x[n]", "d = Neg($m) y = Pad(x, |d $k|)"),
    "crop and pad by fixed widths": (13, "x[n]", "y = Pad(x, |$-2 $3|)"),
    "crop": (13, "x[n]", "y = Pad(x, |$-1 $-1|)"),
    "pad by a value": (13, "x[2], v[n]", "y = Pad(x, |$1 $1|, v)"),
    "reflect": (13, "x[n]", 'y = Pad<mode="reflect">(x, |$2 $0|)'),
    "reflect by a size": (13, "x[n]", 'y = Pad<mode="reflect">(x, |$m $k|)'),
    "repeat the edge": (13, "x[n]", 'y = Pad<mode="edge">(x, |$m $1|)'),
    "wrap": (19, "x[n]", 'y = Pad<mode="wrap">(x, |$1 $1|)'),
    # Indexing
    "gather a row": (13, "x[n, m]", "y = Gather(x, $$2)"),
    "gather by a size": (13, "x[3]", "y = Gather(x, $$n)"),
    "gather a range": (13, "x[3, 2]", "r = Range($$0, $$n, $$1) y = Gather(x, r)"),
    "gather a size": (13, "x[n, 2]", "s = Shape(x) y = Gather(s, $m)"),
    "gather elements": (13, "x[3, n], int64 at[2, m]", "y = GatherElements(x, at)"),
    "gather in batches": (13, "x[n, 3], int64 at[m, 1]", "y = GatherND<batch_dims=1>(x, at)"),
    "scatter elements": (16, "x[3, n], int64 at[1, m], u[k, l]", "y = ScatterElements(x, at, u)"),
    "scatter": (16, "x[3, n], int64 at[m, 1], u[k, l]", 'y = ScatterND<reduction="add">(x, at, u)'),
    "write to a cache": (24, "x[n, 3, m], u[k, l, 2]", "y = TensorScatter(x, u)"),
    "compress": (13, "x[n], bool c[m]", "y = Compress<axis=0>(x, c)"),
    "running sum": (14, "x[2, 2, 2], int64 a[n]", "y = CumSum(x, a)"),
    "top": (13, "x[n]", "y, at = TopK(x, $2)"),
    "top by a size": (13, "x[k, n]", "y, at = TopK(x, $m)"),
    "greatest's position": (13, "x[m, n]", "y = ArgMax<axis=1>(x)"),
    # Broadcasts and products
    "add": (13, "x[n], w[m]", "y = Add(x, w)"),
    "add a fixed size": (13, "x[n], w[3]", "y = Add(x, w)"),
    "add in a chain": (13, "x[n], w[m], v[k]", "a = Add(x, w) b = Add(a, v) c = Add(w, v) y = Add(b, c)"),
    "where": (16, "bool c[n], x[m], w[2]", "y = Where(c, x, w)"),
    "clip": (13, "x[2], low[n]", "y = Clip(x, low)"),
    "prelu": (16, "x[n], w[m]", "y = PRelu(x, w)"),
    "matmul": (13, "x[2, n], w[m, 2]", "y = MatMul(x, w)"),
    "matmul by weights": (13, "x[m, n], w[3]", "y = MatMul(x, w)"),
    "matmul in batches": (13, "x[n, 1, 2], w[m, 2, 1]", "y = MatMul(x, w)"),
    "gemm": (13, "x[n, m], w[2, 3], c[k, l]", "y = Gemm(x, w, c)"),
    "gemm without its sum": (13, "x[2, 2], w[2, n], c[m]", "y = Gemm<beta=0.0>(x, w, c)"),
    "einsum": (13, "x[2, n], w[m, 2]", 'y = Einsum<equation="ij,jk->ik">(x, w)'),
    "diagonal": (13, "x[n, m]", 'y = Einsum<equation="ii->i">(x)'),
    "integer matmul": (13, "uint8 x[2, n], uint8 w[2, m], uint8 z[k]", "y = MatMulInteger(x, w, , z)"),
    "quantize": (13, "x[2, n], s[m], uint8 z[k]", "y = QuantizeLinear(x, s, z)"),
    "dequantize": (13, "uint8 x[2, n], s[m]", "y = DequantizeLinear(x, s)"),
    "dequantize blocks": (21, "uint8 x[k, n], s[2, m]", "y = DequantizeLinear<block_size=2>(x, s)"),
    # Layers
    "conv": (13, "x[1, n, m], w[2, 2, 3]", "y = Conv(x, w)"),
    "conv with a bias": (13, "x[1, 1, 3], w[n, 1, m], b[k]", "y = Conv<kernel_shape=[2]>(x, w, b)"),
    "conv in groups": (13, "x[1, n, 2], w[m, k, 1]", "y = Conv<group=2>(x, w)"),
    "conv with a stride": (13, "x[1, 1, n], w[1, 1, 3]", "y = Conv<strides=[2]>(x, w)"),
    "transposed conv": (13, "x[1, n, m], w[2, 2, 2], b[k]", "y = ConvTranspose<pads=[1, 1]>(x, w, b)"),
    "max pool": (13, "x[1, 1, n]", "y = MaxPool<kernel_shape=[4]>(x)"),
    "pool with a stride": (13, "x[1, 1, n]", "y = MaxPool<kernel_shape=[4], strides=[2]>(x)"),
    "pool with padding": (13, "x[1, 1, n]", "y = MaxPool<kernel_shape=[2], pads=[1, 1]>(x)"),
    "global pool": (13, "x[m, 1, n]", "y = GlobalAveragePool(x)"),
    "average pool": (13, "x[1, 1, n]", "y = AveragePool<kernel_shape=[4]>(x)"),
    "batch norm": (15, "x[2, n], s[m], b[k]", "v = Abs(s) y = BatchNormalization(x, s, b, b, v)"),
    "instance norm": (13, "x[1, n, 3], s[m], b[k]", "y = InstanceNormalization(x, s, b)"),
    "layer norm": (17, "x[2, n], s[m], b[k]", "y = LayerNormalization(x, s, b)"),
    "layer norm by weights": (17, "x[2, n], s[3]", "y = LayerNormalization(x, s)"),
    "rms norm": (23, "x[2, n], s[m]", "y = RMSNormalization(x, s)"),
    "group norm": (21, "x[1, n, 3], s[m], b[k]", "y = GroupNormalization<num_groups=2>(x, s, b)"),
    "loss": (13, "x[n, 3], int64 t[m], w[k]", "y = SoftmaxCrossEntropyLoss(x, t, w)"),
    "attention": (23, "q[n, 1, 2, m], c[2, 1, k, 2], v[2, 1, l, 2]", "y = Attention(q, c, v)"),
    "attention's heads": (
        23,
        "q[1, 2, n], c[1, 2, m]",
        "y = Attention<q_num_heads=2, kv_num_heads=1>(q, c, c)",
    ),
    "attention's mask": (23, "q[n, 1, m, 2], c[n, 1, 3, 2], b[k, 1, l, 3]", "y = Attention(q, c, c, b)"),
    "capped attention": (
        23,
        "q[n, 1, 2, 2], c[m, 1, k, 2], v[l, 1, 2, 2]",
        "y = Attention<softcap=2.0>(q, c, v)",
    ),
    "rotary": (23, "x[n, 1, m, 4], c[k, 2, l]", "y = RotaryEmbedding(x, c, c)"),
    "resize": (13, "x[1, 1, n, 2]", "y = Resize(x, , , |$1 $1 $m $2|)"),
    "grid sample": (16, "x[n, 1, 2, 2], g[m, 1, 1, k]", "y = GridSample(x, g)"),
    "affine grid": (20, "t[n, 2, m]", "y = AffineGrid(t, |$k $1 $2 $2|)"),
}


def sized_model(name, *, shape_only=False):
    """With `shape_only`, nothing is read of `y` but its shape, which is known without running it."""
    opset, inputs, body = GRAPHS[name]
    inputs = [
        each if " " in each.partition("[")[0] else f"float {each}"
        for each in re.findall(r"\w[\w ]*\[.*?\]", inputs)
    ]
    inputs = [re.sub(r"(\w+) (\w+)(\[.*\])", r"\1\3 \2", each) for each in inputs]
    nodes = []
    for size in dict.fromkeys(re.findall(r"\$(-?\w)", body)):
        vector = "v_" + size.replace("-", "minus")
        if size.isalpha():
            inputs.append(f"float[{size}] of_{size}")
            nodes.append(f"{vector} = Shape(of_{size}) s{vector} = Size(of_{size})")
        else:
            nodes.append(f"{vector} = Constant<value = int64[1] {{{size}}}>()")
            nodes.append(f"s{vector} = Constant<value = int64 {{{size}}}>()")
    body = body.replace("$$", "s$").replace("$-", "$minus").replace("$", "v_")
    for node in re.findall(r"\w.*?\)", body):
        if joined := re.search(r"\|(.*)\|", node):
            nodes.append(f"joined = Concat<axis=0>({joined[1].replace(' ', ', ')})")
        nodes.append(node.replace(joined[0], "joined") if joined else node)
    last = "same = Identity(y) out = Shape(same)" if shape_only else "out = Identity(y)"
    model = model_of(f"g ({', '.join(inputs)}) => (float[] out) {{ {' '.join(nodes)} {last} }}", opset)
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="out"))
    return model


def all_inputs(model, rng):
    """For every choice of small sizes, in a random order."""
    types = [each.type.tensor_type for each in model.graph.input]
    symbols = sorted({dim.dim_param for each in types for dim in each.shape.dim} - {""})
    choices = list(itertools.product(range(5 if len(symbols) < 4 else 4), repeat=len(symbols)))
    for choice in rng.permutation(choices).tolist():
        sizes = dict(zip(symbols, choice, strict=True))
        yield sizes, [_array(each, sizes, rng) for each in types]


def _array(tensor, sizes, rng):
    shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return (rng.uniform(0.5, 2, shape) if dtype.kind == "f" else rng.integers(3, size=shape)).astype(dtype)
