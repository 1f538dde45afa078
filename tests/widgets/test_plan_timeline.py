"""What the plan view shows of a timeline, and of a training step."""

import json
import re
from base64 import b64decode
from collections import Counter
from html import unescape
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from gpt import Gpt
from planning.test_timeline import hardware, on_a_line, pipeline, whole
from widgets.test_views import StaticForm, chain

import workbench as wb
from workbench.planning.text import in_bytes
from workbench_widgets import ModuleView, PlanView
from workbench_widgets.markup import TIMES
from workbench_widgets.plan.events import LaneWindow
from workbench_widgets.plan.intervals import Intervals
from workbench_widgets.plan.marks import BUBBLE, EXPOSED, HIDDEN, Marks
from workbench_widgets.plan.timeline import MAX_LANES, MAX_MARKS, waited_for


def rows_of(html):
    """The marks of each timeline's rows, as the script reads them."""
    for found in re.findall(r'data-marks="([^"]*)"', html):
        data = json.loads(unescape(found))
        for _, _, _, marks in data["rows"]:
            fields = ("left", "right", "what", "length", "detail", "variable")
            values = ([*mark[:2], *(data["shared"][at] for at in mark[2:])] for mark in marks)
            yield [SimpleNamespace(**dict(zip(fields, each, strict=True))) for each in values]


@pytest.fixture(scope="module")
def step():
    mesh = wb.DeviceMesh((2, 2), range(4))
    model = Gpt(layers=2, mesh=mesh, tensor=1, fused_attention=True)
    plain = wb.training_step(model.module(), trainable=model.trainable, microbatches=4)
    return wb.plan(wb.transform.Pipeline(mesh, 0, stages=["h0"])(plain), wb.Hardware.named("h100"))


@pytest.mark.parametrize("seed", range(10))
def test_intervals_agree_with_sets(seed):
    random = np.random.default_rng(seed)

    def drawn():
        starts = random.integers(40, size=random.integers(8))
        ends = starts + random.integers(1, 6, size=len(starts))
        return Intervals.union(starts * 1.0, ends * 1.0), set().union(*map(range, starts, ends))

    (first, one), (second, other) = drawn(), drawn()
    assert (first | second).seconds == len(one | other)
    assert (first - second).seconds == len(one - other)
    assert (~first).between(7, 31).seconds == len(set(range(7, 31)) - one)


@pytest.mark.parametrize(
    ("schedule", "order"), [("gpipe", "f0 f1 f2 _ b0 b1 b2"), ("1f1b", "f0 f1 _ b0 f2 b1 _ b2")]
)
def test_a_stage_shows_its_passes_and_bubbles_in_the_schedule_s_order(schedule, order):
    plan = wb.plan(pipeline(2, 3, schedule), hardware(overlap=True))
    marks = [mark for mark in next(rows_of(PlanView(plan).static_html())) if mark.right > mark.left]
    passes = (re.sub(r"microbatch (\d) (.).*", r"\2\1", mark.what).replace("bubble", "_") for mark in marks)
    assert " ".join(passes) == order
    assert (marks[0].length, marks[0].variable) == ("1 s", ["microbatch", "y0"])
    assert (marks[-1].length, marks[-1].variable, marks[-1].right) == ("2 s", ["microbatch", "both0"], 1)


def test_a_collective_says_how_much_of_it_is_exposed():
    plan = wb.plan(on_a_line(lambda x, w: (whole(x), w @ w), "S[0]", "R"), hardware(8, overlap=True))
    view = PlanView(plan)
    [product], [gather] = rows_of(view.static_html())
    assert (product.what, product.length) == ("R.matmul", "1 s")
    assert gather.what == "all_gather of 8 KiB along mesh axis 0"
    assert (gather.length, gather.detail) == ("4 s", "75% exposed")
    assert "waits 3 s for all_gather along mesh axis 0. It hides 1 s" in StaticForm(view).text


@pytest.mark.parametrize("most", [6, 30, 1000])
@pytest.mark.parametrize("overlap", [False, True])
def test_marks_add_up_to_the_lane_however_many_share_one(most, overlap):
    plan = wb.plan(pipeline(3, 20, interleave=2), hardware(0.7, overlap=overlap))
    marks = Marks(plan, most)
    for lane in plan.timeline.lanes:
        seen, areas = LaneWindow(lane, (0, plan.seconds)), Counter()
        rows = list(marks.of_work(seen, by_task=True)), list(marks.of_communication(seen))
        for patch in (patch for row in rows for mark in row for patch in mark.patches):
            areas[patch.kind] += (patch.end - patch.start) * patch.height
        assert max(map(len, rows)) <= most
        assert areas[BUBBLE] == pytest.approx(lane.idle_seconds)
        assert 2 * areas["forward"] == pytest.approx(areas["backward"]) == 2 / 3 * lane.compute_seconds
        assert areas[EXPOSED] == pytest.approx(lane.exposed_seconds)
        assert bool(areas[HIDDEN]) == overlap


def test_a_long_pipeline_stays_small_and_zooms_to_its_kernels():
    view = PlanView(wb.plan(pipeline(20, 512), hardware(overlap=True)))
    html = view.static_html()
    rows = list(rows_of(html))
    assert len(rows) <= 2 * MAX_LANES and sum(map(len, rows)) <= MAX_MARKS and len(html) < 400_000
    assert "some of the 20 groups" in html and "stage 16 to stage 19" in html
    last_page = view._answer("timeline", 0, 0, 100, 1)
    assert re.findall(r">stage (\d+)<", last_page) == ["16", "17", "18", "19"]
    # The first stage runs 20 microbatches forward, and waits until the first has come back.
    assert next(mark.length for mark in rows[0] if mark.what == "bubble") == "38 s"
    passes, kernels = (next(rows_of(view._answer("timeline", 0, *at))) for at in ((2.5, 12.5), (2.5, 3.5)))
    assert [mark.what for mark in passes[:2]] == ["microbatch 2 forward", "microbatch 3 forward"]
    assert [(mark.what, mark.variable[0]) for mark in kernels] == [("R.matmul", "forward0")] * 2
    with pytest.raises(wb.WorkbenchError, match="cannot be drawn"):
        view._answer("timeline", 0, 3, 3)


def test_the_kernels_of_a_long_program_share_marks():
    module = wb.transform.LegalizeOps()(chain(600))
    [row] = rows_of(PlanView(plan := wb.plan(module, wb.Hardware.named("h100"))).static_html())
    counts = [int(mark.what.split()[0]) if mark.what.endswith("kernels") else 1 for mark in row]
    assert sum(counts) == sum(step.seconds > 0 for step in plan.steps) > len(row)


def test_two_timelines_share_a_scale():
    plans = [wb.plan(pipeline(2, count), hardware()) for count in (3, 7)]
    ends = [row[-1].right for row in rows_of(PlanView(*plans).static_html())]
    assert (max(ends[:4]), max(ends[4:])) == (0.5, 1)


def test_a_step_gives_its_hardware_speed_and_kinds_of_memory(step):
    view = PlanView(step)
    text = StaticForm(view).text
    assert f"on 4 {TIMES} h100" in text and f"{len(step.donated)} donated parameters" in text
    assert f"{step.utilisation:.1%} utilisation (MFU), {step.tokens_per_second:,.0f} tokens a second" in text
    for kind, nbytes in step.bytes_by_kind.items():
        assert f"{kind} {in_bytes(nbytes)}" in text
    assert sum(seconds for _, seconds in waited_for(step)) == pytest.approx(step.communication_seconds)
    images = re.findall(r'base64,([^"]*)"', view.static_html())
    assert [ElementTree.fromstring(b64decode(each)).tag[-3:] for each in images] == ["svg"] * 2


def test_collectives_are_counted_for_every_microbatch_and_costed_for_one_device():
    text = StaticForm(PlanView(wb.plan(pipeline(3, 5), hardware(2)))).text
    assert "20 collectives" in text and "20, in which a device sends up to 160 KiB" in text
    assert f"10 {TIMES} permute at x1 … x2 between meshes, sends 16 KiB each10 sa device" in text


def test_a_stage_s_marks_select_bindings_of_its_own_copy_of_a_layer(step):
    view = PlanView(step)
    for stage, lane in enumerate(step.timeline.lanes):
        start = lane.tasks[0].starts[0]
        html = view._answer("timeline", 0, start, start + lane.tasks[0].seconds)
        own = [x.variable for row in rows_of(html) for x in row if x.variable and "layer" in x.variable[0]]
        assert any(function.endswith(f"stage{stage}") for function, _ in own)
        assert ModuleView(step.module, selection=tuple(own[0])).selected is not None
        functions = {step.steps[at].function for span in lane.tasks[0].spans for at in span.ends}
        assert not any(function.endswith(f"stage{1 - stage}") for function in functions)


def test_a_pass_selects_its_call_and_backward_work_is_not_shown_under_the_forward_pass(step):
    for task in (task for lane in step.timeline.lanes for task in lane.tasks):
        direction = "backward" if task.is_backward else "forward"
        assert task.site.binding == f"chunk{task.chunk}_{direction}_results"
        functions = {step.steps[at].function for span in task.spans for at in span.ends}
        assert all(direction in function for function in functions - {"microbatch"})


def test_recomputed_and_backward_products_have_their_own_bindings():
    model = Gpt(layers=1, calls=False)
    plan = wb.plan(wb.training_step(model.module(), trainable=model.trainable, recompute="full"))
    products = [(x.function, x.binding) for x in plan.steps if x.name in ("R.matmul", "R.einsum")]
    assert len(set(products)) == len(products) > 20
