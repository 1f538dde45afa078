"""Transformer decoders of any size, annotated as people lay them out. Only tiny ones should be run.

module = Decoder(layers=2).module(wb.DeviceMesh((2, 4), range(8)), Layout(data=(0,), tensor=(1,)))
"""

import math
from dataclasses import dataclass

import numpy as np

import workbench as wb
from workbench.script import ir as I, relax as R


@dataclass(frozen=True)
class Layout:
    """The mesh axes that each kind of parallelism uses."""

    data: tuple = ()
    """They split the batch."""
    tensor: tuple = ()
    """They split the attention heads and the MLP's hidden dimension: two annotations a layer."""
    sequence: tuple = ()
    """They split the residual stream by position."""
    weights: tuple = ()
    """They split each matrix where it is stored, as in fully sharded data parallelism."""


LAYOUTS = {
    "data": ((4,), Layout(data=(0,))),
    "tensor": ((4,), Layout(tensor=(0,))),
    "data_tensor": ((2, 4), Layout(data=(0,), tensor=(1,))),
    "sequence": ((4,), Layout(tensor=(0,), sequence=(0,))),
    "data_sequence": ((2, 4), Layout(data=(0,), tensor=(1,), sequence=(1,))),
    "fully_sharded": ((4,), Layout(data=(0,), weights=(0,))),
    "fully_sharded_tensor": ((2, 4), Layout(data=(0,), tensor=(1,), weights=(0,))),
}
"""Each with the shape of a mesh that suits the default sizes."""


@dataclass(frozen=True)
class Decoder:
    layers: int = 2
    batch: int | str = 4
    length: int | str = 8
    """A name makes a size symbolic."""
    width: int = 16
    heads: int = 4
    kv_heads: int | None = None
    hidden: int = 32
    vocabulary: int | None = None
    """With one, the decoder takes tokens and gives logits."""
    dtype: str = "float32"
    style: str = "gpt"
    """ "gpt" has biases, layer norms and GELU; "llama" has no biases, RMS norms and a gated MLP."""
    attention: str = "operator"
    """Or "matmul", which is written out, with a mask as a parameter."""
    qkv: str = "separate"
    """Or one matrix, its columns grouped "by_head" as in Megatron, or "by_role" as in GPT-2."""

    def module(self, mesh=None, layout=None):
        """Without a mesh, nothing is annotated."""
        ws = wb.Workspace()
        if mesh:
            with ws:
                I.module_global_infos({"mesh": [mesh]})
        with ws.function("main"):
            R.func_ret_value(_Writer(self, mesh, layout or Layout()).decoder())
        return ws.module

    def laid_out(self, name):
        shape, layout = LAYOUTS[name]
        return self.module(wb.DeviceMesh(shape, range(math.prod(shape))), layout)

    def inputs(self, seed=0, symbolic_size=4):
        rng, arrays = np.random.default_rng(seed), []
        for param in self.module()["main"].params:
            shape = [size if isinstance(size, int) else symbolic_size for size in param.struct_info.dims]
            drawn = rng.integers(self.vocabulary, size=shape) if param.name == "tokens" else None
            arrays.append(
                (rng.normal(0, 0.3, shape) if drawn is None else drawn).astype(param.struct_info.dtype)
            )
        return arrays


LLAMA_70B = Decoder(
    layers=80,
    batch=512,
    length=4096,
    width=8192,
    heads=64,
    kv_heads=8,
    hidden=28672,
    vocabulary=32000,
    dtype="float16",
    style="llama",
)


class _Writer:
    def __init__(self, model, mesh, layout):
        self.model, self.mesh, self.layout = model, mesh, layout
        self.has_biases = model.style == "gpt"

    def decoder(self):
        model = self.model
        if model.vocabulary:
            tokens = R.arg("tokens", R.Tensor((model.batch, model.length), "int32"))
            x = R.take(self.matrix("embedding", model.vocabulary, model.width), tokens, 0)
        else:
            x = self.param("x", model.batch, model.length, model.width)
        self.batch, self.length, _ = x.struct_info.dims
        self.mask = self.param("mask", self.length, self.length) if model.attention == "matmul" else None
        x = self.stream(x) if self.layout.sequence else self.marked(x, data=0)
        for n in range(model.layers):
            x = self.stream(x + self.attention(self.norm(x, f"norm{n}a"), n))
            x = self.stream(x + self.mlp(self.norm(x, f"norm{n}b"), n))
        if model.vocabulary:
            x = self.norm(x, "norm") @ self.matrix("unembedding", model.width, model.vocabulary)
        return x

    def attention(self, x, n):
        model, size = self.model, self.model.width // self.model.heads
        q, k, v = self.projections(x, n, size)
        q = self.marked(q, data=0, tensor=2) if self.layout.tensor else q
        if model.attention == "operator":
            mixed = R.nn.attention(q, k, v, causal_mask="TopLeft")
        else:
            if model.kv_heads:
                k, v = (R.repeat(each, model.heads // model.kv_heads, 2) for each in (k, v))
            scores = R.permute_dims(q, [0, 2, 1, 3]) @ R.permute_dims(k, [0, 2, 3, 1])
            weights = R.nn.softmax(scores * R.const(size**-0.5, model.dtype) + self.mask)
            mixed = R.permute_dims(weights @ R.permute_dims(v, [0, 2, 1, 3]), [0, 2, 1, 3])
        return self.linear(self.shaped(mixed, model.width), f"out{n}", model.width, by_column=False)

    def projections(self, x, n, size):
        model = self.model
        counts = [model.heads, *[model.kv_heads or model.heads] * 2]
        if model.qkv == "separate":
            flat = [
                self.linear(x, f"{role}{n}", count * size) for role, count in zip("qkv", counts, strict=True)
            ]
        else:
            fused = self.linear(x, f"qkv{n}", 3 * model.width)
            if model.qkv == "by_head":
                return R.split(self.shaped(fused, model.heads, 3 * size), 3, axis=3)
            flat = R.split(fused, 3, axis=2)
        return [self.shaped(each, count, size) for each, count in zip(flat, counts, strict=True)]

    def mlp(self, x, n):
        model = self.model
        hidden = self.linear(x, f"up{n}", model.hidden)
        if model.style == "gpt":
            hidden = R.nn.gelu(hidden)
        else:
            hidden = hidden * R.nn.silu(self.linear(x, f"gate{n}", model.hidden))
        hidden = self.marked(hidden, data=0, tensor=2) if self.layout.tensor else hidden
        return self.linear(hidden, f"down{n}", model.width, by_column=False)

    def norm(self, x, name):
        scale = self.param(f"{name}_scale", self.model.width)
        if self.has_biases:
            return R.nn.layer_norm(x, scale, self.param(f"{name}_bias", self.model.width), axes=[-1])
        return R.nn.rms_norm(x, scale, axes=[-1])

    def linear(self, x, name, size, by_column=True):
        y = x @ self.matrix(
            name, x.struct_info.dims[-1], size, tensor=int(by_column), weights=int(not by_column)
        )
        return y + self.param(f"{name}_bias", size) if self.has_biases else y

    def matrix(self, name, rows, columns, weights=0, **dims):
        stored = self.param(name, rows, columns)
        return self.marked(stored, weights=weights, **dims) if self.layout.weights else stored

    def param(self, name, *dims):
        return R.arg(name, R.Tensor(dims, self.model.dtype))

    def shaped(self, x, *dims):
        return R.reshape(x, (self.batch, self.length, *dims))

    def stream(self, x):
        return self.marked(x, data=0, sequence=1) if self.layout.sequence else x

    def marked(self, x, **dims):
        """`x`, with the mesh axes of each kind of parallelism splitting a dimension, if there are any."""
        splits = {axis: dim for kind, dim in dims.items() for axis in getattr(self.layout, kind)}
        if not splits:
            return x
        return R.dist.annotate_sharding(
            x, self.mesh, wb.Placement(map(splits.get, range(len(self.mesh.shape))))
        )
