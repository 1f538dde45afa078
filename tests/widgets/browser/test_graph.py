"""The graph view in real JupyterLab."""

from pathlib import Path

from graph_programs import CONTROL_FLOW, residual_text
from playwright.sync_api import expect
from widgets.lab import THEMES, assert_fits

CELLS = [
    "import traitlets, workbench as wb\nfrom workbench_widgets import GraphView, ModuleView",
    f"""
model = wb.parse({residual_text(6)!r})
layers, script = GraphView(model), ModuleView(model)
traitlets.link((layers, "selection"), (script, "selection"))
layers
""",
    f"module = wb.parse({CONTROL_FLOW!r})\nflow = GraphView(module)\nflow",
    f"wb.graph(wb.diff(model, wb.parse({residual_text(6).replace('sigmoid', 'tanh')!r})))",
]
REPEAT = "6 \N{MULTIPLICATION SIGN} layer"


def shape(view, label):
    return view.locator(f'[data-label="{label}"]').first


def pose(view):
    return view.locator("svg").evaluate("svg => svg.style.transform")


def assert_in_sight(view, part):
    frame, box = view.get_by_test_id("graph-canvas").bounding_box(), part.bounding_box()
    assert frame["y"] <= box["y"] <= frame["y"] + frame["height"] - box["height"]


def fold_and_select(notebook, view):
    shape(view, REPEAT).click()
    shape(view, "layer 1").click()
    shape(view, "wide1").hover()
    expect(view.get_by_test_id("graph-card")).to_contain_text("R.matmul(norm1, w1")
    shape(view, "wide1").click()
    assert notebook.eventually("script.selection == ('main', 'wide1') and len(layers.unfolded) == 2")
    shape(view, "layer 1").click()
    expect(shape(view, "wide1")).to_have_count(0)

    notebook.evaluate("script.set_trait('selection', ('main', 'h6'))")
    expect(view.locator(".wb-chosen")).to_have_attribute("data-label", "h6")
    assert_in_sight(view, shape(view, "h6"))


def move_about(notebook, view):
    page, canvas = notebook.page, view.get_by_test_id("graph-canvas")
    view.get_by_test_id("graph-fit").click()
    assert_in_sight(view, shape(view, "x"))
    assert_in_sight(view, shape(view, "return"))
    poses = [pose(view)]
    takes_wheel = """(canvas, ctrlKey) =>
        !canvas.dispatchEvent(new WheelEvent("wheel", {deltaY: -30, ctrlKey, cancelable: true}))"""
    assert not canvas.evaluate(takes_wheel, False)
    assert canvas.evaluate(takes_wheel, True)
    poses.append(pose(view))
    canvas.hover()
    page.mouse.down()
    page.mouse.move(300, 300)
    page.mouse.up()
    poses.append(pose(view))
    for key in "+", "Shift+ArrowUp":
        canvas.press(key)
        poses.append(pose(view))
    assert len(set(poses)) == len(poses)
    for key in "0", "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
    assert notebook.eventually("layers.selection == ('main', 'mask')")
    page.keyboard.press("Escape")
    assert notebook.eventually("script.selection is None")


def visit_functions(notebook, view):
    shape(view, "y").dblclick()
    expect(shape(view, "b")).to_be_visible()
    assert notebook.eventually("flow.function == 'twice'")
    view.get_by_test_id("graph-back").click()
    expect(view.locator(".wb-graph-key")).to_have_text(["cuda:0", "llvm:0"])
    view.get_by_test_id("colour_by").select_option("none")
    expect(view.locator(".wb-graph-key")).to_have_count(0)
    for kind in "svg", "dot":
        with notebook.page.expect_download() as download:
            view.get_by_test_id(f"graph-{kind}").click()
        assert Path(download.value.path()).read_text(encoding="utf-8") == notebook.evaluate(f"flow.{kind}()")
    view.get_by_test_id("graph-function").select_option("twice")
    assert notebook.eventually("flow.function == 'twice'")


def test_graphs_fold_select_move_and_export(lab):
    with lab.open(CELLS, width=700) as notebook:
        notebook.run_all()
        layers, flow, diff = (notebook.cell(index).get_by_test_id("graph-view") for index in (1, 2, 3))
        fold_and_select(notebook, layers)
        move_about(notebook, layers)
        notebook.cell(2).scroll_into_view_if_needed()
        visit_functions(notebook, flow)
        notebook.cell(3).scroll_into_view_if_needed()
        expect(diff.locator(".wb-node-changed, .wb-node-added").first).to_contain_text("tanh")

        inks = set()
        for theme in THEMES:
            notebook.set_theme(theme)
            inks.add(shape(diff, "x").locator("text").first.evaluate("text => getComputedStyle(text).fill"))
            for view in layers, flow, diff:
                assert_fits(view.locator(".wb-bar"))
                assert_fits(view.locator(".wb-graph-tools"))
        assert len(inks) == len(THEMES)
        assert notebook.page_errors == notebook.outside_requests == []
