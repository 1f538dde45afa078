"""The graph view in real JupyterLab."""

from pathlib import Path

from graph_programs import CONTROL_FLOW, residual_text
from playwright.sync_api import expect
from widgets.lab import THEMES, assert_fits

from workbench.script.printer.query import matcher
from workbench_widgets import assets

CELLS = [
    "import traitlets, workbench as wb\n"
    "from workbench_widgets import DiffView, GraphView, KernelView, ModuleView",
    f"""
model = wb.parse({residual_text(6)!r})
layers = GraphView(model, plan=wb.plan(model, sizes={{"n": 8}}))
script = ModuleView(model)
traitlets.link((layers, "selection"), (script, "selection"))
layers
""",
    f"module = wb.parse({CONTROL_FLOW!r})\nflow = GraphView(module)\nflow",
    f"wb.graph(wb.diff(model, wb.parse({residual_text(6).replace('sigmoid', 'tanh')!r})))",
    "changed = wb.diff(model, wb.transform.LegalizeOps()(wb.IRModule({'main': model})))\n"
    "rows = DiffView(changed)\nrows",
    "kernel = KernelView(changed.after, 'matmul', sizes={'n': 6})\nkernel",
]
QUERIES = [
    "W1",
    "cls.matmul",
    "op:add",
    "f32",
    "4x4",
    "4",
    "(*, 4)",
    "f32[n, 4] norm",
    "(4,",
    "(4,)",
    ".*",
    " ",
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


def search_and_colour(notebook, view):
    keyboard, count = notebook.page.keyboard, view.get_by_test_id("search-count")
    view.get_by_test_id("graph-canvas").press("/")
    keyboard.type("matmul (n, 4)")
    expect(count).to_have_text("1 of 6")
    for key in "Shift+Enter", "Shift+Enter":
        keyboard.press(key)
    expect(view.locator(".wb-found-node")).to_have_attribute("data-label", "wide4")
    assert_in_sight(view, shape(view, "wide4"))
    keyboard.press("Escape")
    keyboard.press("Enter")
    assert notebook.eventually("layers.selection == ('main', 'wide4') and layers.query == ''")
    notebook.evaluate("layers.set_trait('query', 'softmax')")
    expect(count).to_have_text("7 found")

    view.get_by_test_id("colour_by").select_option("memory")
    expect(view.locator(".wb-graph-key")).to_have_count(5)
    shape(view, "wide4").hover()
    expect(view.get_by_test_id("graph-card")).to_contain_text("128 B of tensors on one device")


def search_a_diff(notebook, view):
    view.get_by_test_id("search").fill("name:wide")
    expect(view.get_by_test_id("search-count")).to_have_text("1 of 6")
    view.get_by_test_id("search").press("Enter")
    expect(view.locator(".wb-found")).to_contain_text("wide1")
    # A saved page matches in JavaScript what a notebook matches in Python.
    variables = "wb.script.printer.query.SearchIndex(changed.listings[1])"
    keys = [key for _, _, key in notebook.evaluate(f"list(map(list, {variables}.entries()))")]
    in_browser = """async ([source, queries, keys]) => {
        const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
        const { matcher } = await import(url);
        return queries.map((query) => keys.filter(matcher(query)));
    }"""
    found = notebook.page.evaluate(in_browser, [assets.read("query.js"), QUERIES, keys])
    assert found == [list(filter(matcher(query), keys)) for query in QUERIES]


def follow_an_iteration(notebook, view):
    rows = view.locator("[data-buffer]").first
    expect(rows).to_contain_text("reads [0, 0:4]")
    for _ in range(2):
        view.get_by_label("ax0", exact=True).press("ArrowRight")
    expect(rows).to_contain_text("reads [2, 0:4]")
    view.get_by_label("Choose one iteration of k").check()
    expect(rows).to_contain_text("reads [2, 0]")
    assert notebook.eventually("kernel.iteration == {'ax0': 2, 'ax1': 0, 'k': 0}")
    view.get_by_test_id("unit-kernel").click()
    expect(rows).to_contain_text("reads [0:6, 0:4]")
    assert_fits(view.locator(".wb-figures"))  # a long statement of the nest ends in an ellipsis


def test_graphs_fold_select_move_and_export(lab):
    with lab.open(CELLS, width=700) as notebook:
        notebook.run_all()
        layers, flow, diff = (notebook.cell(index).get_by_test_id("graph-view") for index in (1, 2, 3))
        fold_and_select(notebook, layers)
        move_about(notebook, layers)
        search_and_colour(notebook, layers)
        notebook.cell(2).scroll_into_view_if_needed()
        visit_functions(notebook, flow)
        notebook.cell(3).scroll_into_view_if_needed()
        expect(diff.locator(".wb-node-changed, .wb-node-added").first).to_contain_text("tanh")
        search_a_diff(notebook, notebook.cell(4).get_by_test_id("diff-view"))
        follow_an_iteration(notebook, notebook.cell(5).get_by_test_id("kernel-view"))

        inks = set()
        for theme in THEMES:
            notebook.set_theme(theme)
            inks.add(shape(diff, "x").locator("text").first.evaluate("text => getComputedStyle(text).fill"))
            for view in layers, flow, diff:
                assert_fits(view.locator(".wb-bar"))
                assert_fits(view.locator(".wb-graph-tools"))
        assert len(inks) == len(THEMES)
        assert notebook.page_errors == notebook.outside_requests == []
