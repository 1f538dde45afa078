"""The search against exhaustive search, and against plans written by hand."""

import math
import os
import threading

import pytest
import scipy.optimize
from sharding import hand_plans
from sharding.decoders import Decoder, Layout
from sharding.small_programs import draw_small, frontier

import workbench as wb
from workbench import transform as passes
from workbench.planning.search.mesh_search import MeshSearch
from workbench.planning.search.request import Request

pytestmark = pytest.mark.slow

IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
MODELS = [hand_plans.mlp, hand_plans.transformer, hand_plans.convolutional]


def shallow_mlp(*args):
    return hand_plans.mlp(*args, layers=2)


def searched(small, limit):
    plan = wb.plan(wb.auto_shard(small.module(), small.mesh, limit, hardware=small.hardware), small.hardware)
    assert plan.peak_bytes <= limit
    return plan


def least_memory(small):
    with pytest.raises(wb.DoesNotFitError) as refusal:
        searched(small, 1)
    return refusal.value.least_bytes


@pytest.mark.parametrize("seed", range(30) if IS_FULL else [4, 20])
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


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        *((model, (8,)) for model in MODELS),
        *((model, (2, 4)) for model in (MODELS if IS_FULL else [shallow_mlp])),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_it_is_no_slower_than_any_hand_written_plan_that_fits(model, shape):
    mesh = wb.DeviceMesh(shape, range(math.prod(shape)))
    slow_links = wb.Hardware(link_bandwidth=[1e10, 2e11], compute_rate=2e13)
    for hardware in [wb.Hardware(), slow_links] if IS_FULL else [wb.Hardware()]:
        by_hand = frontier(wb.plan(model(mesh, each), hardware) for each in hand_plans.hand_layouts(mesh))
        for rival in by_hand if IS_FULL else [by_hand[0], by_hand[-1]]:
            plan = wb.plan(wb.auto_shard(model(), mesh, rival.peak_bytes, hardware=hardware), hardware)
            assert plan.peak_bytes <= rival.peak_bytes
            assert plan.seconds <= rival.seconds * (1 + 1e-7)


def fused(module):
    stages = [passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()]
    return passes.Sequential(stages)(module)


ONE_LAYER = Decoder(layers=1, batch=2, length=64, width=1024, heads=8, hidden=4096, attention="matmul")
LINE = wb.DeviceMesh((4,), range(4))


def test_fused_kernels_are_no_slower_than_under_megatrons_layout():
    columns, rows = dict.fromkeys(["[qkv]0", "up0"], "S[1]"), dict.fromkeys(["out0", "down0"], "S[0]")
    kernels = fused(ONE_LAYER.module())
    rival = wb.plan(passes.AnnotateSharding(LINE, columns | rows)(kernels))
    assert wb.plan(wb.auto_shard(kernels, LINE, rival.peak_bytes)).seconds <= rival.seconds * (1 + 1e-7)


BRANCHING = """
@R.function
def main(
    c: R.Tensor((), "bool"), x: R.Tensor((64, 256), "float32"), z: R.Tensor((64, 256), "float32"),
    v: R.Tensor((256, 1000), "float32"), w: R.Tensor((256, 1000), "float32"),
):
    if c:
        y = R.matmul(x, w)
    else:
        y = R.nn.relu(R.matmul(R.exp(z), v))
    return R.mean(y, axis=[1])
"""


@pytest.mark.parametrize(
    "build",
    [
        ONE_LAYER.module,
        lambda: fused(ONE_LAYER.module()),
        hand_plans.convolutional,
        lambda: wb.parse(BRANCHING),
    ],
    ids=["operators", "fused", "convolutional", "branching"],
)
def test_the_integer_program_counts_as_the_plan_does(build):
    """Were it to count more memory, it would miss plans that fit, and no check of its answer could tell."""
    search = MeshSearch(Request.checked(build(), "main", wb.Hardware(compute_rate=1e12), None, None), LINE)
    program = search._formulation
    least = program.leanest(600).peak_bytes
    for limit in (least, least * 1.1, math.inf):
        solution = program.fastest(limit, [], 600)
        plan = search._candidate(solution.assignment).plan
        # Where a collective cuts a kernel, the program adds traffic that arithmetic may hide in the plan.
        assert plan.seconds == pytest.approx(solution.seconds, rel=1e-3)
        assert program.fastest(plan.peak_bytes, [], 600).seconds == pytest.approx(solution.seconds, rel=1e-6)


def test_out_of_time_it_is_no_slower_than_data_parallelism():
    mesh = wb.DeviceMesh((2, 4), range(8))
    with pytest.warns(UserWarning, match="time limit"):
        rushed = wb.auto_shard(hand_plans.transformer(), mesh, time_limit=1e-9)
    assert wb.plan(rushed).seconds <= wb.plan(hand_plans.transformer(mesh, Layout(data=(0, 1)))).seconds


def test_what_another_thread_prints_during_a_solve_arrives_at_once(capfd, monkeypatch):
    solve, arrived = scipy.optimize.milp, []

    def print_and_solve(*args, **options):
        os.write(1, b"meanwhile\n")
        arrived.append((threading.current_thread() is threading.main_thread(), capfd.readouterr().out))
        return solve(*args, **options)

    monkeypatch.setattr(scipy.optimize, "milp", print_and_solve)
    searched(draw_small(20), math.inf)
    assert arrived == [(False, "meanwhile\n")]


@pytest.mark.parametrize("seed", [12, 74, 80])
def test_a_limit_just_below_a_plans_peak_does_not_make_the_solver_print(seed, capfd):
    """One byte is within HiGHS's tolerance of these peaks, unless the limit is rounded down."""
    small = draw_small(seed)
    least, peak = least_memory(small), searched(small, math.inf).peak_bytes
    assert peak > least
    while peak > least:
        peak = searched(small, peak - 1).peak_bytes
    assert capfd.readouterr().out == ""
