"""The search against exhaustive search, and against plans written by hand."""

import math
import os

import pytest
from sharding import hand_plans
from sharding.small_programs import draw_small, frontier

import workbench as wb

IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
MODELS = [hand_plans.mlp, hand_plans.transformer, hand_plans.convolutional]


def searched(small, limit):
    plan = wb.plan(wb.auto_shard(small.module(), small.mesh, limit, hardware=small.hardware), small.hardware)
    assert plan.peak_bytes <= limit
    return plan


def least_memory(small):
    with pytest.raises(wb.DoesNotFitError) as refusal:
        searched(small, 1)
    return refusal.value.least_bytes


@pytest.mark.parametrize("seed", range(30) if IS_FULL else [4, 5, 6, 12, 20, 27])
def test_it_equals_exhaustive_search_at_every_limit_where_the_answer_changes(seed):
    small = draw_small(seed)
    best = frontier(small.every_strategy())
    assert least_memory(small) == best[0].peak_bytes
    for leaner, plan in zip([None, *best], best, strict=False):
        assert searched(small, plan.peak_bytes).seconds == pytest.approx(plan.seconds, rel=1e-7)
        if leaner:
            assert searched(small, plan.peak_bytes - 1).seconds == pytest.approx(leaner.seconds, rel=1e-7)


@pytest.mark.parametrize("seed", range(60, 90) if IS_FULL else [63, 68])
def test_no_way_to_annotate_the_tensors_does_better(seed):
    small = draw_small(seed)
    for plan in frontier(small.every_annotation()):
        assert searched(small, plan.peak_bytes).seconds <= plan.seconds * (1 + 1e-7)


@pytest.mark.parametrize("shape", [(8,), (2, 4)], ids=str)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_it_is_no_slower_than_any_hand_written_plan_that_fits(model, shape):
    mesh = wb.DeviceMesh(shape, range(math.prod(shape)))
    slow_links = wb.Hardware(link_bandwidth=[1e10, 2e11], compute_rate=2e13)
    for hardware in [wb.Hardware(), slow_links] if IS_FULL else [wb.Hardware()]:
        by_hand = frontier(wb.plan(model(mesh, each), hardware) for each in hand_plans.hand_layouts(mesh))
        for rival in by_hand if IS_FULL else [by_hand[0], by_hand[-1]]:
            plan = wb.plan(wb.auto_shard(model(), mesh, rival.peak_bytes, hardware=hardware), hardware)
            assert plan.peak_bytes <= rival.peak_bytes
            assert plan.seconds <= rival.seconds * (1 + 1e-7)
