"""What overlaps and what waits, against the textbook's formulas for pipelines."""

import pickle
from itertools import pairwise

import pytest
from sharding.sharded_programs import draw

import workbench as wb
from workbench.script import ir as I, relax as R

SIDE = 64
PRODUCT = 2 * SIDE**3
"""The operations of a product of two square matrices, which take a second on this hardware."""
MATRIX = 4 * SIDE**2
LINE = wb.DeviceMesh((2,), range(2))


def hardware(link_seconds=1e-12, **options):
    """Sending a matrix takes `link_seconds`."""
    links = {"link_bandwidth": MATRIX / link_seconds, "link_latency": 0}
    return wb.Hardware(compute_rate=PRODUCT, memory_bandwidth=1e20, **links, **options)


def on_a_line(body, *placements, rows=SIDE):
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": [LINE]})
    with ws.function("main"):
        shapes = [(rows, SIDE), *[(SIDE, SIDE)] * (len(placements) - 1)]
        types = [R.DTensor(shape, "float32", LINE, at) for shape, at in zip(shapes, placements, strict=True)]
        R.func_ret_value(body(*(R.arg(f"x{at}", each) for at, each in enumerate(types))))
    return ws.module


def whole(x):
    return R.dist.redistribute(x, LINE, "R")


def test_a_collective_that_the_next_step_needs_overlaps_nothing():
    module = on_a_line(lambda x, w, v: whole(x @ w) @ v, "S[1]", "S[0]", "R")
    for overlap in (False, True):
        plan = wb.plan(module, hardware(0.25, overlap=overlap))
        assert (plan.seconds, plan.communication_seconds) == pytest.approx((0.5 + 0.25 + 1, 0.25))
        assert plan.utilisation == pytest.approx(2 / (2 * 1.75))  # both devices repeat the second product


def test_a_reduction_runs_behind_independent_work():
    module = on_a_line(lambda x, w, v: (whole(x @ w), v @ v), "S[1]", "S[0]", "R")
    serial, hidden, partly = (
        wb.plan(module, hardware(link, overlap=overlap))
        for link, overlap in ((0.25, False), (0.25, True), (3, True))
    )
    assert serial.seconds == pytest.approx(sum(step.seconds for step in serial.steps)) == pytest.approx(1.75)
    assert (hidden.seconds, hidden.communication_seconds) == pytest.approx((1.5, 0))
    assert (partly.seconds, partly.communication_seconds) == pytest.approx((3.5, 2))
    assert "computing hides 250 ms of communication" in repr(hidden)


def test_what_finishes_a_reduction_does_not_hold_up_other_work():
    module = on_a_line(lambda x, w, v: (R.astype(whole(x @ w), "float16"), v @ v), "S[1]", "S[0]", "R")
    assert wb.plan(module, hardware(0.25, overlap=True)).seconds == pytest.approx(1.5)


def test_weights_are_gathered_one_use_ahead_and_take_memory_meanwhile():
    def layers(x, *weights):
        for weight in weights:
            x = x @ whole(weight)
        return x

    module = on_a_line(layers, "S[0]", *["S[0]"] * 6, rows=2 * SIDE)
    serial, ahead = (wb.plan(module, hardware(1, overlap=overlap)) for overlap in (False, True))
    assert (serial.seconds, ahead.seconds) == pytest.approx((6 * 1.5, 0.5 + 6))
    assert ahead.peak_bytes == serial.peak_bytes + MATRIX
    gathers = [span.start for span in ahead.timeline.lanes[0].spans if span.stream == "communication"]
    assert gathers == pytest.approx([0, 0.5, 1.5, 2.5, 3.5, 4.5])


def test_meshes_work_at_once_and_wait_for_what_is_sent():
    first, second = wb.DeviceMesh((1,), [0]), wb.DeviceMesh((1,), [1])
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": [first, second]})
    with ws.function("main"):
        x = R.arg("x", R.DTensor((SIDE, SIDE), "float32", first, "R"))
        y = R.arg("y", R.DTensor((SIDE, SIDE), "float32", second, "R"))
        R.func_ret_value(R.dist.redistribute(x @ x @ x, second, "R") @ (y @ y))
    plan = wb.plan(ws.module, hardware(0.5))
    assert plan.seconds == pytest.approx(2 + 0.5 + 1)
    sender, receiver = ([pytest.approx(each) for each in lane.bubbles()] for lane in plan.timeline.lanes)
    assert (sender, receiver) == ([(2.5, 3.5)], [(1, 2.5)])


def pipeline(stages, microbatches, schedule="1f1b", interleave=1):
    """Each chunk takes one product forward and keeps its result, and takes two backward."""
    chunks = range(stages * interleave)
    on = [f'R.DTensor(({SIDE}, {SIDE}), "float32", "mesh[{chunk % stages}]", "R")' for chunk in chunks]
    tasks, forward, backward = [], [], []
    for at in chunks:
        attrs = f'"pipeline_stage": {at % stages}, "pipeline_chunk": {at}'
        tasks.append(f"""
    @R.function(private=True)
    def forward{at}(x: {on[at]}, w: {on[at]}):
        R.func_attr({{{attrs}}})
        return R.matmul(x, w)
    @R.function(private=True)
    def backward{at}(dy: {on[at]}, y: {on[at]}, w: {on[at]}):
        R.func_attr({{{attrs}, "pipeline_backward": 1}})
        dx = R.matmul(dy, w)
        return dx, R.matmul(y, dy)""")
        sent = f'R.dist.redistribute(y{at - 1}, "mesh[{at % stages}]", "R")' if at else "w0"
        forward += [f"x{at} = {sent}", f"y{at} = Module.forward{at}(x{at}, w{at})"]
        sent = f'R.dist.redistribute(dx{at + 1}, "mesh[{at % stages}]", "R")' if at < chunks[-1] else f"y{at}"
        called = f"both{at} = Module.backward{at}(dy{at}, y{at}, w{at})"
        backward[:0] = [f"dy{at} = {sent}", called, f"dx{at} = both{at}[0]", f"dw{at} = both{at}[1]"]
    weights, params = ", ".join(f"w{at}" for at in chunks), ", ".join(f"w{at}: {on[at]}" for at in chunks)
    meshes = ", ".join(f"R.device_mesh((1,), [{stage}])" for stage in range(stages))
    body = "\n        ".join([*forward, *backward])
    return wb.parse(f"""
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [{meshes}]}}){"".join(tasks)}
    @R.function(private=True)
    def microbatch(index: R.Tensor((), "int32"), {params}):
        {body}
        return dx0, {weights.replace("w", "dw")}
    @R.function
    def main({params}):
        return R.call_microbatched(Module.microbatch, ({weights},), {microbatches}, schedule="{schedule}")
""")


@pytest.mark.parametrize(
    ("schedule", "interleave", "kept"),
    [("gpipe", 1, [8] * 4), ("1f1b", 1, [4, 3, 2, 1]), ("1f1b", 2, [11, 9, 7, 5])],
)
def test_a_pipeline_has_the_published_bubbles_and_microbatches_in_flight(schedule, interleave, kept):
    stages, microbatches = 4, 8
    plan = wb.plan(pipeline(stages, microbatches, schedule, interleave), hardware(overlap=True))
    assert plan.seconds == pytest.approx(3 * (microbatches * interleave + stages - 1))
    assert plan.bubble_seconds == pytest.approx(3 * (stages - 1))
    assert plan.utilisation == pytest.approx(1 - plan.bubble_seconds / plan.seconds)
    in_flight = [max(task.in_flight for task in lane.tasks) for lane in plan.timeline.lanes]
    assert in_flight == [min(count, microbatches) for count in kept]
    # A middle stage has its weights and their gradients, what it keeps, and dy and dx.
    assert [group.peak_bytes / MATRIX for group in plan.devices[1:3]] == [
        2 * interleave + count + 2 for count in kept[1:3]
    ]


def test_sends_run_behind_the_next_microbatch():
    module = pipeline(2, 16, "gpipe")
    serial, hidden = (wb.plan(module, hardware(0.5, overlap=overlap)) for overlap in (False, True))
    assert serial.seconds == pytest.approx(16 * 1.5 + 1 + 16 * 2.5 + 2)
    # Only the first send forward and the last one backward are waited for.
    assert hidden.seconds == pytest.approx(3 * 17 + 2 * 0.5)
    assert [each.repeats for each in hidden.collectives] == [16, 16]


def test_a_plan_does_not_grow_with_the_microbatches():
    few, many = (wb.plan(pipeline(2, count), hardware()) for count in (2, 512))
    assert len(few.steps) == len(many.steps) and few.peak_bytes == many.peak_bytes
    assert pickle.loads(pickle.dumps(many)).seconds == many.seconds
    assert many.operations == 256 * few.operations
    assert [(len(task.spans), len(task.starts)) for task in many.timeline.lanes[0].tasks] == [
        (2, 512),
        (1, 512),
    ]


def test_a_step_has_eighteen_bytes_a_weight_and_recomputing_adds_no_model_flops():
    ws, shape = wb.Workspace(), (SIDE, SIDE)
    with ws.function("main"):
        x = R.arg("x", R.Tensor((1024, SIDE), "float32"))
        for at in range(4):
            x = R.nn.gelu(x @ R.arg(f"w{at}", R.Tensor(shape, "float32")))
        R.func_ret_value(R.mean(x))
    kept, recomputed = (
        wb.plan(
            wb.training_step(
                ws.module, trainable="w*", microbatches=4, compute_dtype="bfloat16", recompute=how
            ),
            hardware(),
        )
        for how in (None, "full")
    )
    held, weights = kept.bytes_by_kind, 4 * SIDE**2
    per_weight = [held[kind] / weights for kind in ("weights", "gradients", "optimizer state")]
    assert per_weight == pytest.approx([4 + 2, 4, 8], abs=0.01) and sum(held.values()) == kept.peak_bytes
    assert recomputed.fullest.most_bytes("activations") < held["activations"]
    # Each layer has three products, but the first needs no gradient of the batch.
    assert [plan.utilisation * plan.seconds for plan in (kept, recomputed)] == pytest.approx([11 * 16] * 2)
    assert kept.seconds < recomputed.seconds and kept.tokens_per_second == pytest.approx(1024 / kept.seconds)
    assert "optimizer state" in repr(kept) and "tokens a second" in repr(kept)


@pytest.mark.sliced(first=5)
@pytest.mark.parametrize("seed", range(200))
def test_overlap_only_saves_time_and_no_stream_does_two_things_at_once(seed):
    module, slow = (
        draw(seed).annotated,
        wb.Hardware.named("h100").replace(compute_rate=1e6, levels=[(2, 1e6, 0)]),
    )
    sizes = dict.fromkeys(wb.plan(module).symbols, 12)
    serial, plan = (wb.plan(module, slow.replace(overlap=each), sizes=sizes) for each in (False, True))
    assert plan.seconds <= serial.seconds * (1 + 1e-9)
    assert len(plan.devices) > 1 or serial.seconds == pytest.approx(sum(step.seconds for step in plan.steps))
    for lane in plan.timeline.lanes:
        assert lane.compute_seconds + lane.exposed_seconds + lane.idle_seconds == pytest.approx(plan.seconds)
        computing = sorted((span.start, span.end) for span in lane.spans if span.stream == "compute")
        assert all(end <= start for (_, end), (start, _) in pairwise(computing))
    assert pickle.loads(pickle.dumps(plan)).seconds == plan.seconds
