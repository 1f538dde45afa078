"""The search on loops, on training steps and with donation, where a call does not simply run once."""

import math

import numpy as np
import pytest
from corpus_cases import assert_same
from sharding import hand_plans

import workbench as wb
from workbench.planning.search.memory_constraints import _extremes
from workbench.planning.search.mesh_search import MeshSearch
from workbench.planning.search.request import Request
from workbench.transform import AnnotateSharding, LowerDistIR

LINE = wb.DeviceMesh((4,), range(4))
SLOW = wb.Hardware(compute_rate=1e9, memory_bandwidth=1e10, link_bandwidth=1e8, link_latency=0)


def solved(module, donate=None):
    """The integer program's own time, and the candidate that it leads to."""
    search = MeshSearch(Request.checked(module, "main", SLOW, None, None, donate), LINE)
    solution = search._formulation.fastest(math.inf, [], 600)
    return solution.seconds, search._candidate(solution.assignment)


def test_a_weight_is_gathered_before_a_loop_and_not_at_each_trip():
    module = wb.parse("""
        @I.ir_module
        class Module:
            @R.function(private=True)
            def loop(
                i: R.Tensor((), "int32"), x: R.Tensor((256, 64), "float32"), w: R.Tensor((64, 64), "float32")
            ) -> R.Tensor((256, 64), "float32"):
                if R.less(i, R.const(50, "int32")):
                    y = Module.loop(R.add(i, R.const(1, "int32")), R.matmul(x, w), w)
                else:
                    y = x
                return y

            @R.function
            def main(x: R.Tensor((256, 64), "float32"), w: R.Tensor((64, 64), "float32")):
                return Module.loop(R.const(0, "int32"), x, w)
    """)
    seconds, found = solved(AnnotateSharding(LINE, {"main:x": "S[1]", "main:w": "S[0]"})(module))
    assert sorted(each.kind for each in found.plan.collectives) == ["all_gather", "all_to_all"]
    assert seconds == pytest.approx(found.plan.seconds, rel=0.02)


def test_partial_sums_that_are_added_share_one_all_reduce():
    module = wb.parse("""
        @R.function
        def main(
            x: R.Tensor((32, 512), "float32"), y: R.Tensor((32, 512), "float32"),
            v: R.Tensor((512, 32), "float32"), w: R.Tensor((512, 32), "float32"),
        ):
            return R.cumsum(R.flatten(R.add(R.matmul(x, v), R.matmul(y, w))), 0)
    """)
    seconds, found = solved(AnnotateSharding(LINE, {"[xy]": "S[1]"})(module))
    assert [each.kind for each in found.plan.collectives] == ["all_reduce"]
    assert seconds == pytest.approx(found.plan.seconds, rel=0.02)


def test_a_training_step_is_no_slower_than_data_parallelism_with_sharded_state():
    loss = wb.parse("""
        @R.function
        def main(x: R.Tensor((512, 32), "float32"), w: R.Tensor((32, 32), "float32")):
            return R.mean(R.tanh(R.matmul(x, w)))
    """)
    options = {"trainable": ["w"], "optimizer": "sgd", "momentum": 0.9, "microbatches": 8}
    by_rows = AnnotateSharding(LINE, {"x": "S[0]"})(loss)
    by_hand = wb.plan(wb.training_step(by_rows, zero=1, mesh=LINE, data_axis=0, **options), SLOW)
    seconds, found = solved(step := wb.training_step(loss, **options))
    assert found.plan.seconds <= by_hand.seconds * (1 + 1e-9) and not found.plan.unplanned
    assert seconds == pytest.approx(found.plan.seconds, rel=0.05)
    inputs = hand_plans.random_inputs(step)
    assert_same(*(wb.interpret(x)["main"](*inputs) for x in (LowerDistIR()(found.module), step)), 1e-4, 1e-4)


def test_a_donated_cache_is_held_once_and_leaves_as_it_came():
    module = wb.parse("""
        @R.function
        def main(
            cache: R.Tensor((1024, 64), "float32"), at: R.Tensor((1, 1), "int64"),
            row: R.Tensor((1, 64), "float32")
        ):
            written = R.scatter_nd(cache, at, row)
            return (R.sum(written), written)
    """)
    limit = 1.1 * np.zeros((1024 // 4, 64), "float32").nbytes
    with pytest.raises(wb.DoesNotFitError):
        wb.auto_shard(module, LINE, limit)
    plan = wb.plan(sharded := wb.auto_shard(module, LINE, limit, donate=["cache"]), donate=["cache"])
    assert plan.peak_bytes <= limit and not plan.unplanned
    assert sharded["main"].ret_struct_info.fields[1] == sharded["main"].params[0].struct_info


def test_memory_that_grows_alike_in_every_layer_is_bounded_by_the_first_and_the_last():
    rng = np.random.default_rng(0)
    moments = [((7, n + extra), (8, 80 - n), (9, 1)) for n in range(1, 80) for extra in (0, 3)]
    kept = list(_extremes(moments))
    assert len(kept) == 4
    for sizes in rng.random((20, 10)):
        peaks = (
            max(sum(sizes[at] * times for at, times in held) for held in each) for each in (kept, moments)
        )
        assert next(peaks) == pytest.approx(next(peaks))
