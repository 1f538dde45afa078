"""Attention and its gradient on a mesh: the numbers are PyTorch's, and the collectives an expert's."""

from dataclasses import replace
from random import Random

import jax
import numpy as np
import pytest
from ops.attention_calls import Attention, assert_all_close
from ops.harness import FULL_SWEEP
from sharding.sharded_programs import random_mesh

import workbench as wb
from workbench.ops.nn.attention import blocks
from workbench.transform import AnnotateSharding, LowerDistIR

pytestmark = pytest.mark.filterwarnings("ignore:.*does not split evenly")
BY_POSITION = dict.fromkeys(["q", "k", "v", "seed"], "S[1]")


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 2)


def sharded(call, shape, placements, **options):
    mesh = wb.DeviceMesh(shape, range(np.prod(shape)))
    return AnnotateSharding(mesh, placements)(call.module(**options))


def drawn(seed):
    """Each mesh axis splits the batch, the heads, the queries, the keys, or all the positions."""
    rng = Random(seed)
    call, mesh = (
        Attention.drawn(rng),
        random_mesh(rng, rng.choice([(2,), (3,), (4,), (2, 2), (3, 2), (2, 4)])),
    )
    splits = [rng.choice([(0, 0), (2, None), (2, 2), (1, None), (None, 1), (1, 1)]) for _ in mesh.shape]
    rows, columns = map(wb.Placement, zip(*splits, strict=True))
    placements = {"q": rows, "seed": rows, "k": columns, "v": columns}
    return call, AnnotateSharding(mesh, placements)(call.module(with_gradients=True))


def collectives(module, **options):
    return [(each.kind, each.bytes) for each in wb.plan(module, **options).collectives]


@pytest.mark.usefixtures("tiny_blocks")
class TestNumbers:
    def test_on_numpy(self):
        for seed in range(500 if FULL_SWEEP else 12):
            call, module = drawn(seed)
            assert_all_close(wb.interpret(module)["main"](*call.inputs()), call.by_pytorch(call.inputs()))

    @pytest.mark.parametrize("seed", range(16))
    @pytest.mark.sliced(first=0, second=1)
    def test_on_jax(self, seed):
        call, module = drawn(seed)
        assert_all_close(wb.compile(module)["main"](*call.inputs()), call.by_interpreter())

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    def test_a_zigzag(self, dtype):
        call = Attention(queries=16, keys=16, bias=(1, 1, 1), causal_mask="TopLeft", dtype=dtype)
        module = LowerDistIR()(
            sharded(call, (2, 2), dict.fromkeys(BY_POSITION, "S[1], S[1]"), with_gradients=True)
        )
        assert "R.dist.mirror" in module.script()
        wb.assert_structural_equal(wb.parse(module.script()), module)
        found = wb.interpret(module)["main"](*call.inputs())
        assert_all_close(found, call.by_pytorch(call.inputs()), 2e-5 if dtype == "float32" else 4e-2)

    @pytest.mark.parametrize("keys", [0, 2, 7])
    def test_masked_rows_and_infinities_over_a_split_cache(self, keys):
        call = Attention(queries=3, keys=keys, bias=(1, 1, 3))
        _, _, v, bias, _ = inputs = call.inputs()
        bias[..., 0, :], bias[..., 1, :], bias[..., 2, :-1] = -np.inf, np.finfo("float32").min, -np.inf
        v[:, -1:, 0] = np.inf
        modules = sharded(call, (4,), {"[kv]": "S[1]"}), call.module()
        assert_all_close(*(wb.interpret(module)["main"](*inputs) for module in modules))


@pytest.mark.parametrize("split", ["[kv]", "[qkv]"])
@pytest.mark.sliced(first=1, second=0)
def test_under_the_users_grad(split):
    call = Attention(queries=8, keys=8, causal_mask="TopLeft")
    (*operands, seed), main = call.inputs(), wb.compile(sharded(call, (2,), {split: "S[1]"}))["main"]
    gradients = jax.jit(jax.grad(lambda operands: (main(*operands, seed)[0] * seed).sum()))(operands)
    assert_all_close(gradients, call.by_interpreter()[1:])


LLAMA = Attention(queries=2**17, keys=2**17, heads=32, kv_heads=8, causal_mask="TopLeft", dtype="bfloat16")


def nbytes(call, name, itemsize=2):
    return np.prod(call.shapes[name]) * itemsize


@pytest.mark.parametrize("kv_heads", [8, 32])
@pytest.mark.parametrize("window_size", [None, 4096])
def test_each_device_does_its_share_of_a_long_sequence(kv_heads, window_size):
    call = replace(LLAMA, kv_heads=kv_heads, window_size=window_size)
    plan = wb.plan(sharded(call, (8,), BY_POSITION, with_gradients=True))
    assert plan.operations / wb.plan(call.module(with_gradients=True)).operations == pytest.approx(
        1 / 8, 0.02
    )
    assert [(each.kind, each.bytes) for each in plan.collectives if each.kind != "permute"] == [
        *(("all_gather", nbytes(call, name) // 8) for name in "kv"),
        *(("reduce_scatter", nbytes(call, name, 4)) for name in "kv"),
    ]


@pytest.mark.parametrize("mask", [{"causal_mask": "BottomRight"}, {"causal_mask": None, "bias": (1, 1, 1)}])
def test_a_cache_split_by_position_stays_split(mask):
    call = replace(LLAMA, queries=1, **mask)
    module = sharded(call, (8,), {"[kv]": "S[1]"})
    assert collectives(module) == [("all_reduce", size) for size in (32 * 4, 32 * 4, nbytes(call, "seed", 4))]
    assert wb.plan(module).operations / wb.plan(call.module()).operations == pytest.approx(1 / 8, 0.01)


@pytest.mark.parametrize(
    ("shape", "heads", "kv_heads"), [((16,), "S[2]", "R"), ((8, 2), "S[2], S[2]", "S[2], R")]
)
def test_query_heads_stay_split_among_more_devices_than_kv_heads(shape, heads, kv_heads):
    module = sharded(LLAMA, shape, {"q": heads})
    _, k, v, _ = wb.transform.PropagateSharding()(module)["main"].params
    assert str(k.struct_info.placement) == str(v.struct_info.placement) == kv_heads
    assert collectives(module) == []
    assert wb.plan(module).operations / wb.plan(LLAMA.module()).operations == pytest.approx(1 / 16)
    backward = sharded(LLAMA, shape, {"q": heads}, with_gradients=True)
    assert [kind for kind, _ in collectives(backward)] == ["all_reduce"] * 2


def test_symbolic_lengths_stay_split():
    call = Attention(queries="n", keys="m", causal_mask="BottomRight")
    placements = {"q": "S[1], R", "[kv]": "R, S[1]"}
    forward, module = (sharded(call, (2, 2), placements, with_gradients=each) for each in (False, True))
    assert [kind for kind, _ in collectives(forward, sizes={"n": 8, "m": 64})] == ["all_reduce"] * 3
    for queries, keys in (1, 6), (3, 7):
        sized = replace(call, queries=queries, keys=keys)
        assert_all_close(wb.interpret(module)["main"](*sized.inputs()), sized.by_pytorch(sized.inputs()))


def test_packed_sequences_among_more_devices_than_kv_heads():
    call = Attention(heads=6, kv_heads=2)
    module = call.module(with_gradients=True, starts=[[0, 4, 11]] * 2)
    split = AnnotateSharding(wb.DeviceMesh((3,), range(3)), {"q": "S[2]"})(module)
    assert [kind for kind, _ in collectives(split)] == ["all_reduce"] * 2
    assert_all_close(*(wb.interpret(each)["main"](*call.inputs()) for each in (split, module)))


def test_split_keys_share_the_work_of_replicated_queries():
    plan = wb.plan(sharded(call := replace(LLAMA, causal_mask=None), (8,), {"q": "R", "[kv]": "S[1]"}))
    assert plan.operations / wb.plan(call.module()).operations == pytest.approx(1 / 8, 0.01)
