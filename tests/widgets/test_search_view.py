"""What the view of a search for shardings shows."""

import json
import math
import random
from dataclasses import replace
from itertools import combinations, pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from sharding.decoders import Decoder
from widgets.test_views import MARKUP, StaticForm, chain

import workbench as wb
from workbench.script import relax as R
from workbench_widgets import SearchView
from workbench_widgets.search.axes import memory_axis, time_axis
from workbench_widgets.search.labels import Box, Room
from workbench_widgets.showing import mimebundle

SVG = "{http://www.w3.org/2000/svg}"


def mlp(name="x", rows=256):
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg(name, R.Tensor((rows, 1024), "float32"))
        hidden = R.nn.relu(x @ R.arg("up", R.Tensor((1024, 4096), "float32")))
        out = hidden @ R.arg("down", R.Tensor((4096, 1024), "float32"))
        R.func_ret_value(out)
    return ws.module


@pytest.fixture(scope="module")
def search():
    return wb.search_shardings(mlp(MARKUP, 4096), 4, 50 * 2**20, beside={MARKUP: mlp(rows=4096)})


def plot_of(view):
    overview = json.loads(view._content)["overview"]
    return ElementTree.fromstring(overview[overview.index("<svg") : overview.index("</svg>") + len("</svg>")])


def points_of(plot):
    """By candidate."""
    placed = {
        int(group.get("data-candidate")): group.find(f"{SVG}g").get("transform")
        for group in plot.findall(f"{SVG}g")
    }
    return [tuple(map(float, placed[at][len("translate(") : -1].split(","))) for at in sorted(placed)]


def test_a_search_shows_its_candidates_and_opens_on_the_best(search):
    html = mimebundle(search)[0]["text/html"]
    assert "Times are predictions" in html and "data:image/svg+xml" in html
    view = SearchView(search)
    text = StaticForm(view).text
    assert view.candidate is search.best
    assert all(candidate.label in text for candidate in search.candidates)
    assert all(part in text for part in ("Parameters", "Collectives", "Memory on each of devices 0-3"))
    assert wb.why_sharded(search.best.module, "up").reason.partition(": ")[2] in text


def test_points_are_in_the_order_of_their_costs_and_on_their_side_of_the_limit(search):
    plot = plot_of(SearchView(search))
    limit = float(plot.find(f"{SVG}path[@class='wb-too-large']").get("d")[1:].split(",")[0])
    placed = list(zip((each.plan for each in search.candidates), points_of(plot), strict=True))
    assert {plan.fits for plan, _ in placed} == {True, False}
    for plan, (x, _) in placed:
        assert x <= limit if plan.fits else x >= limit
    for (a, (ax, ay)), (b, (bx, by)) in combinations(placed, 2):
        assert (a.peak_bytes - b.peak_bytes) * (ax - bx) >= 0 >= (a.seconds - b.seconds) * (ay - by)


def test_the_frontier_is_what_nothing_beats(search):
    plans = [each.plan for each in search.candidates]
    costs = {(plan.peak_bytes, plan.seconds) for plan in plans}
    unbeaten = [a for a in costs if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in costs)]
    assert [(each.plan.peak_bytes, each.plan.seconds) for each in search.frontier] == sorted(unbeaten)
    assert len(unbeaten) < len(costs)


def test_names_stay_text(search):
    view = SearchView(search, show_annotations=True)
    for view.picked in range(len(search.candidates)):
        assert "<img src=x" not in view.static_html() + view._content + view._detail
    assert MARKUP in "".join(plot_of(view).itertext())


def test_annotations_are_found_only_when_they_are_asked_for(search):
    asked = []
    best = replace(search.best, _annotate=lambda: asked.append(1) or search.best.annotations)
    view = SearchView(replace(search, candidates=(best,), best=best))
    assert "AnnotateSharding" not in view.static_html() and not asked
    view.show_annotations = True
    assert not asked
    assert repr(search.best.annotations) in StaticForm(view).text


def test_each_form_works_where_it_is_pasted(search):
    def copied(destination, searched=search):
        markup = SearchView(searched)._annotations(searched.candidates.index(searched.best), destination)
        code = ElementTree.fromstring(f"<div>{markup}</div>").find("div[@class='wb-pasted']")
        return markup if code is None else code.text

    exec(copied("workbench"), cell := {})
    for annotated in cell["annotate"](mlp(MARKUP, 4096)), wb.parse(copied("tvmscript")):
        assert wb.plan(annotated).seconds == pytest.approx(search.best.plan.seconds)
    assert (copied("jax"), copied("torch")) == (
        search.best.plan.to_jax().code,
        search.best.plan.to_torch().code,
    )
    bound = wb.transform.BindParams("main", {"up": np.zeros((1024, 4096), "float32")})(mlp())
    assert "16 MiB of constants" in copied("tvmscript", wb.search_shardings(bound, 1))


def test_a_pick_is_compared_with_the_best_and_states_its_gap(search):
    stopped = replace(search.best, label="stopped", gap=0.125, timed_out=True)
    view = SearchView(replace(search, candidates=(search.best, stopped)), picked=1)
    text = StaticForm(view).text
    assert "Against the best: the same time and the same memory" in text
    assert "stopped at its time limit. Optimality gap 12.50%" in text
    view.picked = None
    assert view.candidate is None and "Parameters" not in StaticForm(view).text


def test_when_nothing_fits_nothing_is_marked_or_picked():
    view = SearchView(wb.search_shardings(mlp(), 2, 1024))
    text = StaticForm(view).text
    assert view.picked is None and "Nothing fits in 1 KiB" in text and "★" not in text


@pytest.mark.parametrize("limit, stated", [(None, True), (math.inf, False)])
def test_a_far_limit_is_not_drawn(limit, stated):
    plot = plot_of(SearchView(wb.search_shardings(chain(0), 2, limit)))
    assert plot.find(f"{SVG}path[@class='wb-too-large']") is None
    assert ("limit 32 GiB" in "".join(plot.itertext())) == stated


def test_layouts_fold_layers_and_agree_with_types_and_explanations():
    module = Decoder(layers=3, batch="b").laid_out("data_tensor")
    plan = wb.plan(module, sizes={"b": 4})
    up = next(each for each in plan.layouts if "up0" in each.names)
    assert (up.names, up.role, up.bytes) == (("up0", "up1", "up2"), "parameter", 16 * 32 * 4 // 4)
    assert wb.why_sharded(module, "up0").axes[1].annotation in up.reason
    listed = {name: each.struct_info for each in plan.layouts for name in each.names}
    main = plan.module["main"]
    variables = [*main.params, *(binding.var for binding in main.body.bindings)]
    assert listed == {var.name: var.struct_info for var in variables}
    assert wb.plan(mlp()).layouts == []


def test_a_moved_copy_is_not_said_to_be_unsplit(search):
    layouts = [layout for each in search.candidates for layout in each.plan.layouts]
    assert any(layout.reason.startswith("a copy") for layout in layouts)
    assert not any(layout.reason == "no split reached it" for layout in layouts)


@pytest.mark.parametrize("seed", range(5))
def test_axes_hold_their_values_and_have_a_few_distinct_ticks(seed):
    rng = random.Random(seed)
    for _ in range(200):
        spread = 1 + rng.choice([0, 1e-6, 0.3, 4, 30, 1e5]) * rng.random()
        for make, least in (time_axis, 10 ** rng.uniform(-8, 2)), (memory_axis, 2 ** rng.uniform(2, 40)):
            axis = make([least, least * spread])
            assert 0 < axis.share(least) <= axis.share(least * spread) < 1
            assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 7
            assert all(
                -1e-9 < axis.share(a) < axis.share(b) < 1 + 1e-9 for (a, _), (b, _) in pairwise(axis.ticks)
            )


@pytest.mark.parametrize("seed", range(5))
def test_labels_keep_clear_of_each_other_and_of_the_points(seed):
    rng = random.Random(seed)
    points = [(rng.gauss(250, 50), rng.gauss(150, 30)) for _ in range(12)]
    room = Room(Box(0, 0, 500, 300), points, [])
    boxes = [label.box for point in points if (label := room.label(*point, "best on 2 x 4"))]
    assert len(boxes) > len(points) / 2
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert not any(box.overlaps(Box(x - 5, y - 5, x + 5, y + 5)) for box in boxes for x, y in points)


def test_anything_else_is_refused(search):
    with pytest.raises(wb.WorkbenchError, match="not IRModule"):
        SearchView(chain(1))
    for wrong in -1, len(search.candidates):
        with pytest.raises(wb.WorkbenchError, match="a position from 0 to"):
            SearchView(search, picked=wrong)
