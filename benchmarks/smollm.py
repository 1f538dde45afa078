"""One decoding step of SmolLM2-135M in float32: built in frames, and written by hand in JAX."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download

import workbench as wb
from benchmarks.models import Array
from workbench.script import relax as R

LAYERS, HEADS, KV_HEADS, HEAD = 30, 9, 3, 64
EPSILON = 1e-5
FREQUENCIES = (100_000.0 ** (-np.arange(0, HEAD, 2) / HEAD)).astype("float32")

SPLIT_DIMS = {"*_[qkv]_proj": 0, "*_gate_proj": 0, "*_up_proj": 0, "*_o_proj": 1, "*_down_proj": 1}
SPLIT_DIMS |= {"embed_tokens": 0, "cache_*": 1}
"""Megatron's tensor parallelism: the dimension along which each parameter is split."""


def checkpoint(layers: int = LAYERS) -> dict[str, Array]:
    """By the names of `main`'s parameters. A matrix has a row for each output, as PyTorch stores it."""
    stored = wb.load_weights(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))
    names = {key: key.removeprefix("model.").removesuffix(".weight").split(".") for key in stored}
    return {
        "_".join(parts): stored[key].astype("float32")
        for key, parts in names.items()
        if parts[0] != "layers" or int(parts[1]) < layers
    }


def filled_cache(context: int, layers: int = LAYERS) -> dict[str, Array]:
    """Seeded keys and values for each layer, as (batch, head, position, feature)."""
    rng = np.random.default_rng(0)
    names = (f"cache_{layer}_{role}" for layer in range(layers) for role in ("keys", "values"))
    return {name: rng.standard_normal((1, KV_HEADS, context, HEAD), "float32") / 4 for name in names}


def decoder(weights: Mapping[str, Array], context: int | None, layers: int = LAYERS) -> wb.IRModule:
    """`main(token, position, *cache, **weights)` gives the logits and the new cache.

    The cache has room for `context` tokens. Without a context, it grows by one token at each step.
    """

    def linear(x: Any, name: str) -> Any:
        return R.linear(x, params[name])

    def norm(x: Any, name: str) -> Any:
        return R.nn.rms_norm(x, params[name], epsilon=EPSILON)

    def by_head(x: Any, name: str) -> Any:
        return R.reshape(linear(x, name), (1, -1, 1, HEAD))

    def rotated(x: Any) -> Any:
        halves = R.split(x, 2, axis=3)
        first, second = halves[0], halves[1]
        return R.concat([first * cos - second * sin, second * cos + first * sin], axis=3)

    def written(name: str, new: Any) -> Any:
        if context is None:
            cache[name] = R.concat([cache[name], new], axis=2)
        else:
            cache[name] = R.scatter_elements(cache[name], places, new, axis=2)
        return R.permute_dims(cache[name], (0, 2, 1, 3))

    def attention(x: Any, layer: int) -> Any:
        q, k, v = (by_head(x, f"layers_{layer}_self_attn_{role}_proj") for role in "qkv")
        keys, values = written(f"cache_{layer}_keys", rotated(k)), written(f"cache_{layer}_values", v)
        mixed = R.nn.attention(R.reshape(rotated(q), (1, 1, HEADS, HEAD)), keys, values, bias)
        return linear(R.reshape(mixed, (1, -1)), f"layers_{layer}_self_attn_o_proj")

    def mlp(x: Any, name: str) -> Any:
        hidden = R.nn.silu(linear(x, f"{name}_gate_proj")) * linear(x, f"{name}_up_proj")
        return linear(hidden, f"{name}_down_proj")

    ws = wb.Workspace()
    with ws.function("main"):
        token, position = (R.arg(name, R.Tensor((1,), "int32")) for name in ("token", "position"))
        cache_type = R.Tensor((1, KV_HEADS, context or "past", HEAD), "float32")
        cache = {name: R.arg(name, cache_type) for name in filled_cache(0, layers)}
        params = {name: R.arg(name, R.Tensor(array.shape, "float32")) for name, array in weights.items()}
        angles = R.astype(position, "float32") * R.const(FREQUENCIES)
        cos, sin, bias = R.cos(angles), R.sin(angles), None
        if context is not None:
            places = R.broadcast_to(position, (1, KV_HEADS, 1, HEAD))
            is_seen = R.reshape(R.arange(0, context, 1, "int32") <= position, (1, 1, 1, context))
            bias = R.where(is_seen, R.const(0.0), R.const(-np.inf))
        h = R.take(params["embed_tokens"], token, axis=0)
        for layer in range(layers):
            h = h + attention(norm(h, f"layers_{layer}_input_layernorm"), layer)
            h = h + mlp(norm(h, f"layers_{layer}_post_attention_layernorm"), f"layers_{layer}_mlp")
        R.func_ret_value((linear(norm(h, "norm"), "embed_tokens"), *cache.values()))
    return ws.module


def by_hand(
    weights: Mapping[str, jax.Array],
    token: jax.Array,
    position: jax.Array,
    cache: Sequence[jax.Array],
    axis: str | None = None,
) -> tuple[jax.Array, ...]:
    """The same step for a cache of fixed size, with no batch axis. With an `axis`, one device's part."""

    def summed(x: jax.Array) -> jax.Array:
        return jax.lax.psum(x, axis) if axis else x

    def embedded(table: jax.Array) -> jax.Array:
        row = token[0] - (jax.lax.axis_index(axis) * len(table) if axis else 0)
        return summed(jnp.where((row >= 0) & (row < len(table)), table[row], 0))

    def written(old: jax.Array, new: jax.Array) -> jax.Array:
        # Around a `dynamic_update_slice`, XLA's CPU compiler may make several copies of the cache.
        return jnp.put_along_axis(old, jnp.broadcast_to(position, new.shape), new, axis=1, inplace=False)

    def linear(x: jax.Array, name: str) -> jax.Array:
        return weights[name] @ x  # on the CPU, `x @ weights[name].T` takes twice as long

    def norm(x: jax.Array, name: str) -> jax.Array:
        return x * jax.lax.rsqrt((x * x).mean() + EPSILON) * weights[name]

    def rotated(x: jax.Array) -> jax.Array:
        first, second = jnp.split(x, 2, axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    cos, sin = jnp.cos(position * FREQUENCIES), jnp.sin(position * FREQUENCIES)
    is_seen = jnp.arange(cache[0].shape[1]) <= position
    h, new_cache = embedded(weights["embed_tokens"]), []
    for layer, (keys, values) in enumerate(zip(cache[::2], cache[1::2], strict=True)):
        name = f"layers_{layer}"
        x = norm(h, f"{name}_input_layernorm")
        q, k, v = (linear(x, f"{name}_self_attn_{role}_proj").reshape(len(keys), -1, HEAD) for role in "qkv")
        keys, values = written(keys, rotated(k)), written(values, v)
        new_cache += [keys, values]
        scores = jnp.einsum("hgd,hkd->hgk", rotated(q), keys) * HEAD**-0.5
        mixed = jax.nn.softmax(jnp.where(is_seen, scores, -np.inf)) @ values
        h += summed(linear(mixed.ravel(), f"{name}_self_attn_o_proj"))
        x = norm(h, f"{name}_post_attention_layernorm")
        hidden = jax.nn.silu(linear(x, f"{name}_mlp_gate_proj")) * linear(x, f"{name}_mlp_up_proj")
        h += summed(linear(hidden, f"{name}_mlp_down_proj"))
    return linear(norm(h, "norm"), "embed_tokens")[None], *new_cache
