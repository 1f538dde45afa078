"""Two small Llama-like models in TVM's `relax.frontend.nn`, written as an MLC-LLM engineer would.

Both have 4-bit group-quantised weights. `tensor_cache` is float32 and keeps its keys and values in
`nn.KVCache`. `paged_cache` is float16 and keeps them in TVM's paged cache.
"""

from functools import cache

import numpy as np
import tvm
from tvm import relax, te, tirx
from tvm.relax.backend.cpu_generic import pipeline as cpu_pipeline
from tvm.relax.backend.cuda import pipeline as cuda_pipeline
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn import op
from tvm.relax.frontend.nn.llm import kv_cache

VOCABULARY, WIDTH, HIDDEN, LAYERS = 48, 32, 64, 2
HEADS, KV_HEADS, HEAD = 4, 2, 16
GROUP, THETA = 16, 10_000
TARGETS = {
    "llvm": tvm.target.Target("llvm"),
    "cuda": tvm.target.Target("nvidia/nvidia-a100", host="llvm"),
}


class QuantisedLinear(nn.Module):
    """Eight 4-bit weights to a word, and one scale to a group."""

    def __init__(self, inputs, outputs, dtype):
        self.q_weight = nn.Parameter((outputs, inputs // 8), "uint32")
        self.q_scale = nn.Parameter((outputs, inputs // GROUP), dtype)

    def forward(self, x):
        def dequantise(words, scales):
            def element(row, column):
                nibble = (words[row, column // 8] >> (column % 8 * 4).astype("uint32")) & tirx.const(
                    15, "uint32"
                )
                return (nibble.astype(scales.dtype) - tirx.const(7, scales.dtype)) * scales[
                    row, column // GROUP
                ]

            return te.compute((words.shape[0], words.shape[1] * 8), element, name="dequantise")

        weight = op.tensor_expr_op(dequantise, "dequantise", [self.q_weight, self.q_scale])
        return op.matmul(x, op.permute_dims(weight))


class Layer(nn.Module):
    def __init__(self, dtype):
        self.attention_norm = nn.RMSNorm(WIDTH, -1, bias=False, dtype=dtype)
        self.qkv = QuantisedLinear(WIDTH, (HEADS + 2 * KV_HEADS) * HEAD, dtype)
        self.output = QuantisedLinear(HEADS * HEAD, WIDTH, dtype)
        self.mlp_norm = nn.RMSNorm(WIDTH, -1, bias=False, dtype=dtype)
        self.gate_up = QuantisedLinear(WIDTH, 2 * HIDDEN, dtype)
        self.down = QuantisedLinear(HIDDEN, WIDTH, dtype)

    def forward(self, x, attend):
        batch, length, _ = x.shape
        qkv = op.reshape(self.qkv(self.attention_norm(x)), (batch, length, HEADS + 2 * KV_HEADS, HEAD))
        x = x + self.output(op.reshape(attend(qkv), (batch, length, HEADS * HEAD)))
        gate, up = op.split(self.gate_up(self.mlp_norm(x)), 2, axis=-1)
        return x + self.down(op.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self, dtype):
        self.dtype = dtype
        self.embedding = nn.Embedding(VOCABULARY, WIDTH, dtype=dtype)
        self.layers = nn.ModuleList([Layer(dtype) for _ in range(LAYERS)])
        self.norm = nn.RMSNorm(WIDTH, -1, bias=False, dtype=dtype)
        self.head = QuantisedLinear(WIDTH, VOCABULARY, dtype)

    def logits(self, x, attend):
        for number, layer in enumerate(self.layers):
            x = layer(x, lambda qkv, number=number: attend(number, qkv))

        def last_token(x):
            return te.compute((x.shape[0], 1, WIDTH), lambda b, _, d: x[b, x.shape[1] - 1, d], name="last")

        return self.head(self.norm(op.tensor_expr_op(last_token, "last_token", [x]))).astype("float32")


def rotary(x, total):
    """Rotary embedding of the last tokens of `total`, with its angle in a `Let` as in TVM's own."""

    def element(b, token, head, d):
        angle, half = tirx.Var("angle", "float32"), HEAD // 2
        period = tirx.power(tirx.const(THETA, "float32"), (d % half).astype("float32") / half)
        partner = tirx.if_then_else(d < half, -x[b, token, head, d + half], x[b, token, head, d - half])
        turned = tirx.cos(angle) * x[b, token, head, d] + tirx.sin(angle) * partner
        return tirx.Let(angle, (token + total - x.shape[1]).astype("float32") / period, turned)

    return te.compute(x.shape, element, name="rotary")


class TensorCacheModel(Decoder):
    def __init__(self):
        super().__init__("float32")
        for layer in self.layers:
            layer.keys, layer.values = (nn.KVCache(16, (KV_HEADS, HEAD), self.dtype) for _ in range(2))

    def prefill(self, ids: nn.Tensor, total: tirx.Var):
        def mask(length, total):
            zero, lowest = tirx.const(0, self.dtype), tirx.min_value(self.dtype)
            return te.compute(
                (length, total), lambda i, j: tirx.Select(j <= i + total - length, zero, lowest)
            )

        def through_cache(cache, new):
            cache.append(op.squeeze(new, 0))
            return op.permute_dims(op.repeat(cache.view(total), HEADS // KV_HEADS, axis=1), (1, 0, 2))

        def attend(layer, qkv):
            q, k, v = op.split(qkv, [HEADS, HEADS + KV_HEADS], axis=2)
            q, k = (op.tensor_expr_op(rotary, "rotary", [each, total]) for each in (q, k))
            k, v = through_cache(self.layers[layer].keys, k), through_cache(self.layers[layer].values, v)
            scores = op.matmul(op.permute_dims(op.squeeze(q, 0), (1, 0, 2)), op.permute_dims(k, (0, 2, 1)))
            scores = scores * HEAD**-0.5 + op.tensor_expr_op(mask, "mask", [ids.shape[1], total])
            return op.permute_dims(op.matmul(op.softmax(scores, axis=-1), v), (1, 0, 2))

        return self.logits(self.embedding(ids), attend)

    def decode(self, ids: nn.Tensor, total: tirx.Var):
        return self.prefill(ids, total)

    def get_default_spec(self):
        modes = {"param_mode": "packed", "effect_mode": "packed"}
        return nn.spec.ModuleSpec.from_raw(
            {
                "prefill": {"ids": nn.spec.Tensor((1, "length"), "int32"), "total": int, "$": modes},
                "decode": {"ids": nn.spec.Tensor((1, 1), "int32"), "total": int, "$": modes},
            },
            self,
        )


class PagedCacheModel(Decoder):
    def __init__(self, target):
        super().__init__("float16")
        self.target = target

    def embed(self, ids: nn.Tensor):
        return self.embedding(ids)

    def prefill(self, embedded: nn.Tensor, cache: kv_cache.PagedKVCache):
        def attend(layer, qkv):
            return cache.attention_with_fused_qkv(layer, qkv, HEADS, sm_scale=HEAD**-0.5)

        return self.logits(embedded, attend), cache

    def decode(self, embedded: nn.Tensor, cache: kv_cache.PagedKVCache):
        return self.prefill(embedded, cache)

    def create_cache(
        self, sequences: tirx.Var, tokens: tirx.Var, chunk: tirx.Var, page: tirx.Var, slides: tirx.Var
    ):
        return kv_cache.TIRPagedKVCache(
            "mha",
            *(sequences, tokens, chunk, page, slides),
            layer_partition=relax.ShapeExpr([0, LAYERS]),
            num_hidden_layers=LAYERS,
            num_attention_heads=HEADS,
            num_key_value_heads=KV_HEADS,
            qk_head_dim=HEAD,
            v_head_dim=HEAD,
            mla_original_qk_head_dim=0,
            mla_original_v_head_dim=0,
            rope_mode=kv_cache.RopeMode.NORMAL,
            rope_scale=1,
            rope_theta=THETA,
            rope_scaling={},
            rope_ext_factors=relax.prim_value(0),
            rotary_dim=HEAD,
            enable_disaggregation=False,
            dtype=self.dtype,
            target=self.target,
        )

    def get_default_spec(self):
        packed = {"$": {"param_mode": "packed", "effect_mode": "none"}}
        cache = nn.spec.Object(object_type=kv_cache.PagedKVCache)
        sizes = dict.fromkeys(("sequences", "tokens", "chunk", "page", "slides"), int)
        return nn.spec.ModuleSpec.from_raw(
            {
                "embed": {"ids": nn.spec.Tensor(("length",), "int32"), **packed},
                "prefill": {
                    "embedded": nn.spec.Tensor((1, "length", WIDTH), self.dtype),
                    "cache": cache,
                    **packed,
                },
                "decode": {"embedded": nn.spec.Tensor((1, 1, WIDTH), self.dtype), "cache": cache, **packed},
                "create_cache": {**sizes, "$": {"param_mode": "none", "effect_mode": "none"}},
            },
            self,
        )


@cache
def exported(name, target="llvm"):
    """TVM's module for `tensor_cache` or `paged_cache`, and weights in the order of its packed parameter."""
    model = TensorCacheModel() if name == "tensor_cache" else PagedCacheModel(TARGETS[target])
    module, params = model.export_tvm(model.get_default_spec())
    random = np.random.default_rng(0)

    def weight(name, param):
        shape, dtype = [int(size) for size in param.shape], str(param.dtype)
        if dtype == "uint32":
            return random.integers(2**32, size=shape, dtype=dtype)
        mean, spread = (0.04, 0.01) if "q_scale" in name else (1, 0.1) if "norm" in name else (0, 1)
        return random.normal(mean, spread, shape).astype(dtype)

    return module, tuple(weight(*each) for each in params)


def default_passes(target):
    """The passes of TVM's default pipeline for a target. They are to be run inside `with TARGETS[target]`."""
    backend = cuda_pipeline if target == "cuda" else cpu_pipeline
    groups = ("library_dispatch", "legalize", "dataflow_lower", "finalize")
    return [each for group in groups for each in getattr(backend, f"{group}_passes")(TARGETS[target])]


@cache
def stages(name, target):
    """`(pass name, TVM's module)` for the original and each pass of TVM's default pipeline for a target."""
    found = [("original", module := exported(name, target)[0])]
    with TARGETS[target]:
        for each in default_passes(target):
            found.append((each.info.name, module := each(module.clone())))
    return found
