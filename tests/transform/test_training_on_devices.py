"""Training steps that JAX runs, or that come from it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpt import Gpt, losses

import workbench as wb


@pytest.mark.slow
@pytest.mark.sliced(second=0)
def test_a_gpt_trains_alike_on_one_device_and_fully_sharded():
    model, options = Gpt(layers=1, hidden=8, calls=False), {"trainable": Gpt.trainable, "learning_rate": 0.01}
    expected, _ = losses(wb.training_step(model.module(), **options), model, 20, wb.interpret)
    step = wb.training_step(model.module(), zero=3, mesh=wb.DeviceMesh((4,), range(4)), **options)
    actual, _ = losses(step, model, 20)
    assert actual == pytest.approx(expected, rel=1e-4) and actual[-1] < 0.7 * actual[0]


@pytest.mark.sliced(second=0)
def test_dropout_has_the_same_masks_in_microbatches_and_when_it_is_recomputed():
    def loss(x, seed, w):
        h = jnp.tanh(x @ w)
        kept = jnp.where(jax.random.bernoulli(jax.random.key(seed), 0.5, h.shape), h, 0)
        return jnp.mean(kept @ w * jax.lax.stop_gradient(h))

    x, w = np.random.default_rng(0).standard_normal((2, 4, 4), "float32")
    module, options = wb.from_jax(loss, x, np.uint32(7), w), {"optimizer": "sgd", "learning_rate": 1}
    step = wb.training_step(module, trainable="w", microbatches=2, recompute="full", **options)
    expected = jax.jit(jax.grad(wb.compile(module)["main"], 2))
    with jax.enable_x64(True):
        gradient = np.asarray(expected(x, np.uint32(7), w))
    np.testing.assert_allclose(w - wb.interpret(step)["main"](x, np.uint32(7), w)[1], gradient, atol=1e-6)
