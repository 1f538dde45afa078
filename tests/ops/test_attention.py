"""Attention in blocks, and its gradient, against PyTorch."""

from dataclasses import replace
from itertools import pairwise, product
from random import Random

import jax
import numpy as np
import pytest
from ops.attention_calls import Attention, assert_all_close
from ops.formulas import packed_attention
from ops.harness import FULL_SWEEP

import workbench as wb
from workbench.ops.nn.attention import blocks
from workbench.ops.nn.attention.masks import Band
from workbench.symbolic import Symbol, evaluate


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 4)


@pytest.mark.usefixtures("tiny_blocks")
class TestInBlocks:
    def test_on_numpy(self):
        for seed in range(400 if FULL_SWEEP else 25):
            call = Attention.drawn(Random(seed))
            inputs, main = call.inputs(), wb.interpret(call.module(with_gradients=True))["main"]
            assert_all_close(main(*inputs), call.by_pytorch(inputs))

    @pytest.mark.parametrize("seed", range(20))
    @pytest.mark.sliced(first=1, second=0)
    def test_on_jax(self, seed):
        call = Attention.drawn(Random(seed))
        inputs, main = call.inputs(), wb.compile(call.module(with_gradients=True))["main"]
        assert_all_close(main(*inputs), call.by_interpreter())

    @pytest.mark.parametrize("window_size", [None, 3])
    @pytest.mark.sliced(first=0, second=1)
    def test_under_the_users_grad(self, window_size):
        call = Attention(
            queries=8, keys=12, bias=(1, 1, 8), causal_mask="BottomRight", window_size=window_size
        )
        (*operands, seed), main = call.inputs(), wb.compile(call.module())["main"]
        gradients = jax.jit(jax.grad(lambda operands: (main(*operands, seed)[0] * seed).sum()))(operands)
        assert_all_close(gradients, call.by_interpreter()[1:])

    def test_the_users_grad_sums_the_blocks_in_float32(self):
        call = Attention(queries=2048, keys=1, heads=1, kv_heads=1, dtype="bfloat16")
        (q, k, v, seed), main = call.inputs(), wb.compile(call.module())["main"]
        assert (jax.jit(jax.grad(lambda v: main(q, k, v, seed)[0].sum()))(v) == 2048).all()

    @pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 3e-3), ("bfloat16", 3e-2)])
    def test_narrow_floats(self, dtype, tolerance):
        call = Attention(keys=27, bias=(1, 4, 1), causal_mask="BottomRight", dtype=dtype)
        inputs, main = call.inputs(), wb.interpret(call.module(with_gradients=True))["main"]
        assert_all_close(main(*inputs), call.by_pytorch(inputs), tolerance)

    @pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
    def test_what_is_not_finite_spreads_as_in_the_formula(self, executor):
        call = Attention(
            queries=12, keys=12, kv_heads=4, bias=(1, 1, 12), causal_mask="TopLeft", window_size=7
        )
        main, rng = executor(call.module())["main"], Random(0)
        for operand, odd in product(range(4), [np.nan, np.inf, -np.inf] * 3):
            q, k, v, bias, _ = inputs = call.inputs()
            bias[..., 5, :], bias[..., 9, :], bias[..., 10, :8] = -np.inf, np.finfo("float32").min, -np.inf
            inputs[operand].flat[rng.randrange(inputs[operand].size)] = odd
            with np.errstate(all="ignore"):
                scores = np.where(call.visible(), np.einsum("bihd,bjhd->bhij", q, k) / 3**0.5 + bias, -np.inf)
                weights = np.exp(scores - scores.max(-1, keepdims=True))
                expected = np.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v)
            assert_all_close(main(*inputs), [expected])

    def test_a_query_that_sees_no_key_passes_on_no_gradient(self):
        call = Attention(queries=9, keys=6, causal_mask="TopLeft", window_size=2)
        module, (q, k, v, seed) = call.module(with_gradients=True), call.inputs()
        _, *expected = call.by_pytorch([q, k, v, seed])
        for each in module, wb.transform.LegalizeOps()(module):
            result, *gradients = wb.interpret(each)["main"](q, k, v, seed)
            assert np.isnan(result[:, 7:]).all() and np.isfinite(result[:, :7]).all()
            assert_all_close(gradients, expected)

    def test_hidden_blocks_are_skipped(self, monkeypatch):
        call, products = Attention(queries=32, keys=32, causal_mask="TopLeft", window_size=4), []
        monkeypatch.setattr(np, "matmul", lambda x, y: products.append(x) or x @ y)
        wb.interpret(call.module())["main"](*call.inputs())
        assert len(products) == 2 * (8 + 7)  # the blocks on the diagonal, and those just below it

    def test_packed_sequences(self):
        call = Attention(queries=14, keys=19, causal_mask="TopLeft", window_size=3)
        (q, k, v, seed), starts = call.inputs(), ([0, 5, 5, 6, 14], [0, 7, 8, 11, 19])
        result, *gradients = wb.interpret(call.module(with_gradients=True, starts=starts))["main"](
            q, k, v, seed
        )
        expected = packed_attention(q, k, v, *starts, sees=lambda row, column: 0 <= row - column < 3)
        assert_all_close([result], [expected])
        for (top, left), (bottom, right) in pairwise(zip(*starts, strict=True)):
            cuts = slice(top, bottom), *[slice(left, right)] * 2, slice(top, bottom)
            alone = replace(call, queries=bottom - top, keys=right - left)
            expected = alone.by_pytorch([x[:, cut] for x, cut in zip((q, k, v, seed), cuts, strict=True)])
            assert_all_close([x[:, cut] for x, cut in zip(gradients, cuts, strict=False)], expected[1:])


def test_the_scores_that_are_counted_are_those_that_are_seen():
    symbols = Symbol("queries"), Symbol("keys")
    for mask in [(None, None), *product(["TopLeft", "BottomRight"], [None, 1, 3, 9])]:
        symbolic = Band.of(*symbols, *mask).scores(*symbols)
        for sizes in product([0, 1, 4, 7], repeat=2):
            seen = Attention(1, *sizes, causal_mask=mask[0], window_size=mask[1]).visible().sum()
            assert Band.of(*sizes, *mask).scores(*sizes) == seen
            assert evaluate(symbolic, dict(zip(symbols, sizes, strict=True))) == seen


def test_long_attention_needs_what_the_plan_says():
    call = Attention(queries=2**14, keys=2**14, causal_mask="TopLeft", dtype="bfloat16")
    plan, all_scores = wb.plan(call.module()), call.heads * call.queries * call.keys * 4
    assert plan.compiled().peak_bytes < 2 * plan.peak_bytes < all_scores / 100
