"""The view of a search for shardings in real JupyterLab."""

from pathlib import Path

from playwright.sync_api import expect
from widgets.lab import THEMES, assert_fits

CELLS = [
    f"""
import sys, workbench as wb
from workbench.script import ir as I, relax as R
from workbench_widgets import SearchView
sys.path.append({str(Path(__file__).parents[2])!r})
from widgets.test_search_view import MARKUP, mlp

# Each value has a type of its own, so no rows fold and there is more than a page of them.
mesh, ws = wb.DeviceMesh((4,), range(4)), wb.Workspace()
with ws:
    I.module_global_infos({{"mesh": [mesh]}})
with ws.function("main"):
    value = R.dist.annotate_sharding(R.arg("x", R.Tensor((4096, 200), "float32")), mesh, "S[0]")
    for width in range(199, 79, -1):
        value = R.strided_slice(value, [1], [0], [width])
    R.func_ret_value(value)
search = wb.search_shardings(mlp(rows=4096), 4, 50 * 2**20, beside={{MARKUP: ws.module}})
""",
    "(shown := SearchView(search))",
]

LABELS_OVERLAP = """plot => {
    const boxes = [...plot.querySelectorAll("text")].map(text => text.getBoundingClientRect());
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
    return boxes.some((a, at) => boxes.slice(0, at).some(b => meet(a, b)));
}"""


def copy_the_annotations(notebook, view):
    assert notebook.evaluate("'annotations' in vars(search.best)") is False
    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    view.get_by_test_id("show_annotations").click()
    view.get_by_test_id("copy").click()
    expect(view.get_by_test_id("copy")).to_have_text("Copied")
    copied = notebook.page.evaluate("navigator.clipboard.readText()")
    assert copied == notebook.evaluate("repr(search.best.annotations)")
    view.get_by_test_id("code_for-jax").click()
    expect(view.locator(".wb-pasted")).to_have_text(notebook.evaluate("search.best.plan.to_jax().code"))
    view.get_by_test_id("code_for-workbench").click()


def pick(notebook, view):
    rows, heading = view.locator(".wb-candidates .wb-entry"), view.locator(".wb-picked b").first
    labels = notebook.evaluate("[each.label for each in search.candidates]")
    view.locator(".wb-candidates").focus()
    for key in "ArrowDown", "ArrowDown", "Enter":
        notebook.page.keyboard.press(key)
    assert notebook.eventually("shown.picked == 1")
    expect(heading).to_have_text(labels[1])
    expect(view.locator(".wb-pasted")).to_have_text(notebook.evaluate("repr(shown.candidate.annotations)"))
    notebook.page.keyboard.press("Escape")
    expect(view).to_contain_text("Pick a plan")

    notebook.evaluate("shown.set_trait('picked', 0)")
    expect(rows.first).to_have_attribute("aria-current", "true")
    view.locator("[data-table=parameters] .wb-entry").last.click()
    assert notebook.eventually("shown.selection == ('main', 'down')")

    view.locator(f".wb-plot [data-candidate='{len(labels) - 1}'] .wb-point").click()
    expect(heading).to_have_text(labels[-1])
    expect(view.get_by_test_id("show_annotations")).to_have_count(0)
    last = notebook.evaluate("shown.candidate.plan.layouts[-1].names[0]")
    notebook.evaluate(f"shown.set_trait('selection', ('main', {last!r}))")
    expect(view.locator("[data-table=values] .wb-rows .wb-chosen")).to_contain_text(last)


def test_picking_candidates(lab):
    with lab.open(CELLS) as notebook:
        notebook.run_all()
        view = notebook.cell(1).get_by_test_id("search-view")
        expect(view.locator(".wb-candidates .wb-chosen")).to_contain_text("★best")
        copy_the_annotations(notebook, view)
        pick(notebook, view)

        notebook.page.set_viewport_size({"width": 700, "height": 1000})
        notebook.evaluate("shown.set_trait('picked', 0)")
        expect(view.locator(".wb-pasted")).to_be_visible()
        inks = set()
        for theme in THEMES:
            notebook.set_theme(theme)
            inks.add(view.locator(".wb-plot g text").first.evaluate("text => getComputedStyle(text).color"))
            assert_fits(view.locator(".wb-picked"))
            assert_fits(view.locator(".wb-candidates"))
            assert view.evaluate("view => view.scrollWidth <= view.clientWidth")
            assert not view.locator(".wb-plot").evaluate(LABELS_OVERLAP)
        assert len(inks) == len(THEMES)
        assert notebook.page_errors == []
        assert notebook.outside_requests == []
