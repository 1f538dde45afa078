"""MiniLM and distilgpt2 as a JAX user would write them. Weights are arguments, keyed by the models' names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.models import GPT2_HEADS, GPT2_LAYERS, Array

Weights: TypeAlias = Mapping[str, Any]

MINILM_LAYERS, MINILM_HEADS = 6, 12


def _layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + epsilon) * scale + bias


def _attention(q: jax.Array, k: jax.Array, v: jax.Array, bias: jax.Array) -> jax.Array:
    """On (..., position, head, feature)."""
    scores = jnp.einsum("...qhd,...khd->...hqk", q, k) * q.shape[-1] ** -0.5
    return jnp.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores + bias), v)


def minilm_weights(path: Path) -> dict[str, Array]:
    """The exporter gave the matrices numbers for names, so each is named after the node that reads it."""
    graph = onnx.load(path).graph
    names = {
        node.input[1]: node.name.strip("/").replace("/", ".").replace("MatMul", "weight")
        for node in graph.node
        if node.op_type == "MatMul"
    }
    return {names.get(each.name, each.name): onnx.numpy_helper.to_array(each) for each in graph.initializer}


def minilm(weights: Weights, ids: jax.Array, mask: jax.Array, types: jax.Array) -> jax.Array:
    def linear(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x: jax.Array, name: str) -> jax.Array:
        return _layer_norm(x, weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"], 1e-12)

    def embedding(kind: str) -> Any:
        return weights[f"embeddings.{kind}_embeddings.weight"]

    h = embedding("word")[ids] + embedding("token_type")[types] + embedding("position")[: ids.shape[1]]
    h = norm(h, "embeddings")
    bias = jnp.where(mask[:, None, None, :], 0, jnp.finfo(h.dtype).min)
    for layer in (f"encoder.layer.{n}" for n in range(MINILM_LAYERS)):
        q, k, v = (
            linear(h, f"{layer}.attention.self.{role}").reshape(*ids.shape, MINILM_HEADS, -1)
            for role in ("query", "key", "value")
        )
        mixed = _attention(q, k, v, bias).reshape(h.shape)
        h = norm(h + linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        hidden = jax.nn.gelu(linear(h, f"{layer}.intermediate.dense"), approximate=False)
        h = norm(h + linear(hidden, f"{layer}.output.dense"), f"{layer}.output")
    return h


def distilgpt2_sharded(weights: Mapping[str, Array], mesh: Mesh) -> dict[str, jax.Array]:
    """Megatron's layout over all of the mesh's axes, with the embedding split along its hidden dimension."""

    def spec(name: str) -> PartitionSpec:
        if name.endswith("c_proj_weight"):
            return PartitionSpec(mesh.axis_names)
        if any(part in name for part in ("attn_q", "attn_k", "attn_v", "c_fc", "wte")):
            return PartitionSpec(*[None] * (weights[name].ndim - 1), mesh.axis_names)
        return PartitionSpec()

    return {name: jax.device_put(array, NamedSharding(mesh, spec(name))) for name, array in weights.items()}


def distilgpt2(mesh: Mesh, weights: Weights, ids: jax.Array) -> jax.Array:
    def whole(x: jax.Array) -> jax.Array:
        return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec()))

    def linear(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}_weight"] + weights[f"{name}_bias"]

    def norm(x: jax.Array, name: str) -> jax.Array:
        return _layer_norm(x, weights[f"{name}_weight"], weights[f"{name}_bias"], 1e-5)

    h = whole(weights["wte_weight"][ids]) + weights["wpe_weight"][: len(ids)]
    causal = jnp.where(jnp.tri(len(ids), dtype=bool), 0, -np.inf)
    for layer in (f"h_{n}" for n in range(GPT2_LAYERS)):
        x = norm(h, f"{layer}_ln_1")
        q, k, v = (linear(x, f"{layer}_attn_{role}").reshape(len(ids), GPT2_HEADS, -1) for role in "qkv")
        h = whole(h + linear(_attention(q, k, v, causal).reshape(h.shape), f"{layer}_attn_c_proj"))
        hidden = jax.nn.gelu(linear(norm(h, f"{layer}_ln_2"), f"{layer}_mlp_c_fc"))
        h = whole(h + linear(hidden, f"{layer}_mlp_c_proj"))
    return whole(norm(h, "ln_f") @ weights["wte_weight"].T)
