"""The random operators: their distributions, and that a seed decides the numbers."""

import numpy as np
import pytest
import tvm
from frontends.onnx.onnx_models import model_of, node_model
from scipy import stats
from tvm_oracle import to_tvm

import workbench as wb
from workbench.frontends.common.folding import folded
from workbench.frontends.common.randomness import splitmix64
from workbench.ir import Constant
from workbench.ir.expr import emitter

MANY = np.zeros(20_000, "float32")


def drawn(operator, inputs, outputs=1, **attributes):
    model, fed = node_model(operator, inputs, outputs, **attributes)
    return wb.interpret(wb.from_onnx(model))["main"](*fed)


def test_the_generator_gives_the_published_numbers():
    token = emitter.set(folded)
    try:
        words = splitmix64(Constant.of(np.array(1234567, "uint64")), Constant.of(np.arange(3)))
    finally:
        emitter.reset(token)
    assert words.data.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize("like", [False, True])
def test_distributions(like):
    suffix, inputs, options = ("Like", [MANY], {}) if like else ("", [], {"shape": MANY.shape})
    uniform = drawn(f"RandomUniform{suffix}", inputs, low=2.0, high=5.0, **options)
    normal = drawn(f"RandomNormal{suffix}", inputs, mean=1.0, scale=3.0, **options)
    assert uniform.dtype == normal.dtype == "float32"
    assert stats.kstest(uniform, stats.uniform(2, 3).cdf).pvalue > 0.001
    assert stats.kstest(normal, stats.norm(1, 3).cdf).pvalue > 0.001


def test_rounding_does_not_reach_the_upper_bound():
    assert drawn("RandomUniformLike", [MANY], dtype=10).max() == np.float16(1 - 2**-11)


def test_bernoulli_and_multinomial():
    chances = np.float32([0, 0.25, 0.75, 1])
    np.testing.assert_allclose(drawn("Bernoulli", [chances + MANY[:, None]]).mean(0), chances, rtol=0.05)
    logits = np.float32([[-np.inf, 3, 3 + np.log(3), -np.inf]])
    (classes,) = drawn("Multinomial", [logits], sample_size=20_000)
    assert classes.dtype == "int32"
    np.testing.assert_allclose(np.bincount(classes) / 20_000, chances[:3], rtol=0.05)


@pytest.mark.parametrize(("is_training", "kept"), [(True, 0.75), (False, 1)])
def test_dropout(is_training, kept):
    y, mask = drawn("Dropout", [MANY + 3, np.array(0.25, "float32"), np.array(is_training)], 2)
    assert mask.mean() == pytest.approx(kept, abs=0.01)
    np.testing.assert_array_equal(y, mask * 3 / kept)


def test_every_executor_draws_the_same_and_each_node_step_and_seed_draws_others():
    model = model_of(
        """g (float[n] x) => (float[n] a, float[n] b, float[2, n] c) {
            a = RandomNormalLike(x)
            b = RandomNormalLike(x)
            two = Constant<value_int = 2>()
            c = Loop(two)
            <body = step (int64 i, bool go) => (bool go, float[n] z) { z = RandomNormalLike(x) }>
        }""",
        22,
    )
    x, module = MANY[:50], wb.from_onnx(model)
    on_numpy = np.vstack(wb.interpret(module)["main"](x))
    np.testing.assert_array_equal(np.vstack(wb.compile(module)["main"](x)), on_numpy)
    machine = tvm.relax.VirtualMachine(tvm.compile(to_tvm(module), "llvm"), tvm.cpu())
    np.testing.assert_array_equal(
        np.vstack([y.numpy() for y in machine["main"](tvm.runtime.tensor(x))]), on_numpy
    )
    others = np.vstack(wb.interpret(wb.from_onnx(model, seed=1))["main"](x))
    assert len(np.unique([on_numpy, others])) == 2 * on_numpy.size
    wb.assert_structural_equal(wb.from_onnx(model, seed=0), module)


def test_a_seed_is_a_whole_number():
    with pytest.raises(wb.WorkbenchError, match="`seed` is a whole number"):
        wb.from_onnx(node_model("RandomNormalLike", [MANY])[0], seed="1")
