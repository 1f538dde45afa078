"""The views of a mesh, a struct info and a plan in real JupyterLab."""

import re
from pathlib import Path

from playwright.sync_api import expect
from widgets.lab import THEMES, assert_fits

CELLS = [
    f"""
import sys, traitlets, workbench as wb
from workbench.script import relax as R
from workbench_widgets import MeshView, ModuleView, PlanView, StructInfoView
sys.path.append({str(Path(__file__).parents[2])!r})
from sharding.decoders import Decoder
""",
    """
rows = R.Tensor(("n", 256), "float32")
spread = wb.DTensorStructInfo(rows, wb.DeviceMesh((2, 2), [3, 1, 0, 2]), "S[0], R")
(mesh := MeshView(spread))
""",
    '(info := StructInfoView(R.Tuple(R.Tensor(("n - 2", 256), "float32"), spread)))',
    """
module = Decoder(layers=14, length="n").laid_out("fully_sharded_tensor")
plan, script = PlanView(wb.plan(module)), ModuleView(module)
traitlets.link((plan, "selection"), (script, "selection"))
plan
""",
    '(pair := PlanView(*(wb.plan(Decoder().laid_out(name)) for name in ("tensor", "sequence"))))',
    "(lowered := PlanView(wb.plan(wb.transform.vm_pipeline()(Decoder(layers=1).module()))))",
]


def try_size(view, name, size):
    view.get_by_test_id(f"size-{name}").fill(str(size))


def change_the_placement(notebook, view):
    view.locator(".wb-mesh-grid .wb-chip").first.hover()
    expect(view.locator(".wb-peers")).to_contain_text("with 0 along axis 0; 1 along axis 1")
    expect(view.locator(".wb-stranger")).to_have_text(["2"])
    view.get_by_test_id("axis-0").click()
    expect(view.locator(".wb-group")).to_have_text(["30", "12"])

    view.get_by_test_id("place-0-S[1]").press("Enter")
    expect(view.locator(".wb-moves")).to_contain_text("all_to_all")
    try_size(view, "n", 8)
    expect(view.locator(".wb-moves")).to_contain_text("each device sends 2 KiB, in a predicted")
    assert notebook.evaluate("(mesh.placement, mesh.axis, mesh.sizes)") == ("S[1], R", 0, {"n": 8})
    view.get_by_role("button", name="Reset").click()
    expect(view.locator(".wb-moves")).to_have_count(0)
    notebook.evaluate("mesh.set_trait('placement', 'R, S[1]')")
    expect(view.get_by_test_id("place-1-S[1]")).to_have_attribute("aria-pressed", "true")

    view.get_by_role("group").focus()
    for key in "ArrowDown", "ArrowRight", "Enter":
        notebook.page.keyboard.press(key)
    assert notebook.eventually("mesh.selection == 1")


def try_sizes(notebook, view):
    try_size(view, "n", 1)
    expect(view.get_by_role("status")).to_contain_text("negative size")
    try_size(view, "n", 10)
    expect(view).to_contain_text("2 fields, 18 KiB")
    assert notebook.evaluate("info.sizes") == {"n": 10}
    notebook.evaluate("info.set_trait('sizes', {})")
    expect(view.get_by_test_id("size-n")).to_have_value("")


def read_the_plan(notebook, view):
    expect(view).to_contain_text("depend on n")
    try_size(view, "n", 8)
    expect(view).to_contain_text("Predicted time")
    chart, collectives = view.locator(".wb-chart"), view.locator("[data-table=collectives]")
    assert chart.locator("img").evaluate("image => image.decode().then(() => true)")
    collectives.locator(".wb-entry").first.click()
    assert notebook.eventually(
        "script.selected is not None and any(x in plan.selected for x in plan.plans[0].collectives)"
    )
    expect(chart.locator(".wb-marker")).to_be_visible()

    for key in "End", "Enter":
        chart.press(key)
    assert notebook.eventually("plan.plans[0].steps[-1] in plan.selected")

    # The last collective is beyond the rows that were sent with the figures.
    assert notebook.evaluate("len(plan.plans[0].collectives)") > 100
    view.get_by_test_id("fold_repeats").uncheck()
    expect(collectives.locator(".wb-rows")).to_be_visible()
    last = notebook.evaluate("plan.plans[0].collectives[-1].binding")
    notebook.evaluate(f"script.set_trait('selection', ('main', {last!r}))")
    expect(collectives.locator(".wb-chosen").last).to_contain_text(last)


def read_the_timeline(notebook, view):
    """Of two plans, which zoom together."""
    tracks, readout = view.locator(".wb-tracks").first, view.locator(".wb-zoom .wb-readout").first
    assert tracks.locator("img").evaluate("image => image.decode().then(() => true)")
    for key in "ArrowRight", "ArrowDown", "Enter":
        tracks.press(key)
    expect(readout).to_contain_text(re.compile(r"all_reduce of .* us on devices .*100% exposed"))
    assert notebook.eventually("pair.plans[0].collectives[0] in pair.selected")
    expect(tracks.locator(".wb-chosen").first).to_be_visible()

    box = tracks.bounding_box()
    tracks.drag_to(tracks, source_position={"x": 20, "y": 5}, target_position={"x": box["width"] / 2, "y": 5})
    expect(view.locator(".wb-gantt", has_text="+0")).to_have_count(2)
    tracks.press("0")
    expect(view.locator(".wb-gantt", has_text="+0")).to_have_count(0)
    expect(tracks).to_be_focused()


def test_meshes_struct_info_and_plans(lab):
    with lab.open(CELLS, width=860) as notebook:
        notebook.run_all()
        views = mesh, info, plan, pair, lowered = [
            notebook.cell(index).locator(".wb-view") for index in range(1, len(CELLS))
        ]
        change_the_placement(notebook, mesh)
        try_sizes(notebook, info)
        read_the_plan(notebook, plan)
        expect(pair.locator(".wb-chart")).to_have_count(2)
        read_the_timeline(notebook, pair)
        lowered.locator(".wb-lanes [data-variables]").first.click()
        assert notebook.eventually(
            "lowered.selection == ('main', lowered.plans[0].storages[0].tensors[0].name)"
        )

        notebook.page.set_viewport_size({"width": 700, "height": 1000})
        colours = set()
        for theme in THEMES:
            notebook.set_theme(theme)
            colours.add(plan.evaluate("view => getComputedStyle(view).color"))
            for view in views:
                assert_fits(view)
        assert len(colours) == len(THEMES)
        assert notebook.page_errors == []
        assert notebook.outside_requests == []
