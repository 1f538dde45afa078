"""What the tests of `wb.from_jax` share: comparing with JAX itself, and a small transformer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import workbench as wb


def floats(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def as_array(x):
    is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x)


def assert_results(found, expected, rtol=2e-5, atol=2e-6):
    expected = list(map(as_array, jax.tree.leaves(expected)))
    assert isinstance(found, tuple) == (len(expected) != 1)
    for at, (ours, theirs) in enumerate(zip(jax.tree.leaves(found), expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"result {at}"
        if jnp.issubdtype(theirs.dtype, jnp.floating):
            np.testing.assert_allclose(
                ours.astype("f8"), theirs.astype("f8"), rtol, atol, err_msg=f"result {at}"
            )
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"result {at}")


def in_jax(function, *args):
    """Unoptimised, which compiles several times faster."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def check(function, *args, specs=None, executors=(wb.interpret,), **tolerances):
    """Imports a function, and compares its results with JAX's."""
    module = wb.from_jax(function, *(specs or args))
    wb.check_well_formed(module)
    expected = in_jax(function, *args)
    for executor in executors:
        found = executor(module)["main"](*map(as_array, jax.tree.leaves(args)))
        assert_results(found, expected, **tolerances)
    return module


def operators(module):
    calls = (part for function in module.functions.values() for part in wb.analysis.subexpressions(function))
    return [call.op.name for call in calls if isinstance(call, wb.ir.Call)]


def transformer_weights(layers, width=16, heads=4, vocabulary=32):
    shapes = {
        "qkv": (3, width, heads, width // heads),
        "out": (heads, width // heads, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
        "scale": (width,),
    }
    stack = {name: floats(layers, *shape, seed=at) / 4 for at, (name, shape) in enumerate(shapes.items())}
    return {"embedding": floats(vocabulary, width), "layers": stack}


def transformer_layer(x, weights):
    normed = jax.nn.standardize(x) * weights["scale"]
    with jax.named_scope("attention"):
        q, k, v = (jnp.einsum("bsd,dhk->bshk", normed, each) for each in weights["qkv"])
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + jnp.einsum("bshk,hkd->bsd", attended, weights["out"])
    with jax.named_scope("mlp"):
        hidden = jax.nn.gelu(x @ weights["up"])
        return x + hidden @ weights["down"], None


def transformer_loss(params, tokens, layer=transformer_layer):
    x, _ = lax.scan(layer, params["embedding"][tokens[:, :-1]], params["layers"])
    scores = jax.nn.log_softmax(x @ params["embedding"].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], -1).mean()
