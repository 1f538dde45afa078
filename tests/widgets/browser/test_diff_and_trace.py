"""The views of a diff and of a trace: in real JupyterLab, and as saved pages."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from widgets.compared import MARKUP, chain, marked_up_trace, miscompiled
from widgets.lab import assert_fits

import workbench as wb
from widgets import compared
from workbench_widgets import TraceView

PROGRAMS = Path(compared.__file__).read_text(encoding="utf-8")
VIEWS = """\
import traitlets
from workbench_widgets import DiffView, TraceView, display

trace = miscompiled()
steps = TraceView(trace)
fused = DiffView(wb.diff(trace["LegalizeOps"].after, trace.module))
long = DiffView(wb.diff(chain(2000), chain(2000, [10, 1000, 1990])))
traitlets.link((steps, "selection"), (fused, "selection"))
unrunnable = wb.parse('''
@R.function
def main(x: R.Tensor((4,), "float32")):
    return R.call_pure_packed("nowhere", x, sinfo_args=R.Tensor((4,), "float32"))
''')
nested = T.Sequential([T.RemovePurityChecking(), T.FoldConstant()], name="inner")
for each in steps, fused, long, wb.trace([nested, T.ToNonDataflow(), Refuse()], unrunnable):
    display(each)
"""
PAPERS = {"dark": "rgb(17, 17, 17)", "light": "rgb(255, 255, 255)"}


def stage(view, name):
    return view.get_by_test_id("stage").filter(has_text=name)


def test_a_diff_and_a_trace_in_jupyterlab(lab):
    with lab.open([PROGRAMS, VIEWS]) as notebook:
        page = notebook.page
        notebook.run_all()
        steps, failing = (page.get_by_test_id("trace-view").nth(index) for index in range(2))
        fused, long = (page.get_by_test_id("diff-view").nth(index) for index in range(2))

        work_the_links(notebook, fused)
        walk_the_changes(notebook, long)
        work_the_timeline(notebook, steps)
        find_the_divergence(notebook, steps)
        expect(fused.locator(".wb-selected.wb-definition")).to_have_text("gap")

        expect(stage(failing, "Refuse")).to_contain_text(f"no {MARKUP}")
        expect(stage(failing, "RemovePurityChecking")).to_have_count(0)
        failing.get_by_test_id("parent-pass").click()
        expect(stage(failing, "RemovePurityChecking")).to_be_visible()
        failing.get_by_test_id("check").click()
        expect(stage(failing, "RemovePurityChecking")).to_contain_text("nowhere")
        failing.get_by_test_id("confirm").click()
        expect(failing.get_by_role("alert").filter(has_text="a script cannot name Refuse")).to_be_visible()
        expect(failing.get_by_test_id("confirm")).to_be_enabled()
        failing.get_by_test_id("shrink").click()
        expect(failing.get_by_test_id("verdict")).to_contain_text("The shrunk failure")

        for theme, paper in PAPERS.items():
            notebook.set_theme(theme)
            for view in steps, fused:
                expect(view).to_have_css("background-color", paper)
        page.set_viewport_size({"width": 700, "height": 1000})
        for view in steps, failing, fused, long:
            assert_fits(view)
        assert notebook.page_errors == []
        assert notebook.outside_requests == []


def work_the_links(notebook, fused):
    fused.locator(".wb-after .wb-link").hover()
    expect(fused.locator(".wb-related .wb-definition")).to_have_text(["product", "gap", "out", "out"])
    fused.locator(".wb-after .wb-link").click()
    fused.get_by_test_id("explanation").get_by_role("button", name="product").click()
    expect(fused.locator(".wb-current .wb-definition")).to_have_text("product")

    fused.get_by_test_id("mode-graph").click()
    fused.get_by_test_id("graph-canvas").locator("svg").wait_for()
    expect(fused.get_by_test_id("rows")).to_be_hidden()
    assert notebook.eventually("fused.mode == 'graph'")
    notebook.evaluate("setattr(fused, 'mode', 'unified')")
    expect(fused.get_by_text("return", exact=True).filter(visible=True)).to_have_count(1)


def walk_the_changes(notebook, long):
    current = long.locator(".wb-current .wb-after .wb-definition")
    long.get_by_test_id("next-change").click()
    expect(current).to_have_text("v11")
    for key, name in ("n", "v1001"), ("n", "v1991"), ("p", "v1001"):
        notebook.page.keyboard.press(key)
        expect(current).to_have_text(name)
    expect(long.get_by_test_id("position")).to_have_text("change 2 of 3")
    expect(long.get_by_test_id("explanation")).to_have_text("R.sin became R.exp")

    long.get_by_test_id("show_details").check()
    long.get_by_test_id("details").get_by_text("main.v1991").click()
    expect(current).to_have_text("v1991")
    current.click()
    assert notebook.eventually("long.selection == ('main', 'v1991')")

    # A selection from Python opens its fold, of which only the nearest rows are fetched.
    notebook.evaluate("setattr(long, 'selection', ('main', 'v1500'))")
    expect(current).to_have_text("v1500")
    expect(current).to_be_in_viewport()
    assert long.locator(".wb-pair").count() < 500


def work_the_timeline(notebook, steps):
    steps.get_by_test_id("idle-passes").click()
    expect(stage(steps, "FoldConstant")).to_be_focused()
    for key in "ArrowDown", "ArrowDown", "ArrowDown", "Enter":
        notebook.page.keyboard.press(key)
    assert notebook.eventually("steps.compared == (3, 4)")
    stage(steps, "FuseTIR").click(modifiers=["Shift"])
    expect(steps.locator("[aria-current]")).to_have_count(4)
    steps.get_by_test_id("from").select_option("0")
    assert notebook.eventually("steps.compared == (0, 7)")
    expect(steps.get_by_test_id("rows")).to_contain_text("R.subtract(product, x)", use_inner_text=True)


def find_the_divergence(notebook, steps):
    assert not notebook.evaluate("trace.is_checked")
    steps.get_by_test_id("check").click()
    expect(steps.get_by_alt_text("a heat map")).to_have_count(3)
    expect(stage(steps, "SwapOperands")).to_contain_text("the values diverge here")
    steps.get_by_text("Go to the divergence").click()
    expect(steps.locator(".wb-current .wb-definition")).to_have_text(["gap", "gap"])
    assert notebook.eventually("(steps.compared, steps.selection) == ((2, 3), ('main', 'gap'))")

    steps.get_by_test_id("pin").click()
    assert notebook.eventually("steps.pinned == ('main', 'gap', 3)")
    steps.get_by_test_id("lineage").get_by_role("button", name="FuseTIR").click()
    expect(steps.locator(".wb-current .wb-after.wb-pinned")).to_contain_text("cls.fused_")


@pytest.mark.parametrize("scheme", PAPERS)
def test_saved_pages(lab, tmp_path, scheme):
    checked, hostile = miscompiled(), marked_up_trace()
    assert checked.first_divergence
    assert hostile.first_divergence
    TraceView(checked, pinned=("main", "gap", 0)).save_html(tmp_path / "trace.html")
    hostile.save_html(tmp_path / "markup.html")
    wb.diff(chain(400), chain(400, [300])).save_html(tmp_path / "diff.html")

    with lab.saved_page(tmp_path / "trace.html", scheme) as page:
        view = page.get_by_test_id("trace-view")
        expect(view).to_have_css("background-color", PAPERS[scheme])
        expect(view.locator(".wb-current .wb-definition")).to_have_text(["gap", "gap"])
        assert view.get_by_alt_text("a heat map of error").evaluate("image => image.naturalWidth") > 0
        stage(view, "FuseTIR").click()
        expect(view.locator(".wb-current .wb-after.wb-pinned")).to_contain_text("cls.fused_")
        stage(view, "original").click()
        expect(view.get_by_test_id("rows")).to_contain_text("R.subtract(product, x)", use_inner_text=True)
        view.get_by_test_id("from").select_option("4")
        expect(view.get_by_test_id("explanation")).to_contain_text("needs the notebook")
        expect(view.get_by_test_id("position")).to_be_empty()
        view.get_by_text("Unpin").click()
        expect(view.get_by_test_id("lineage")).to_be_hidden()
        assert_fits(view)

    with lab.saved_page(tmp_path / "markup.html", scheme) as page:
        for part in "verdict", "timeline", "from":
            expect(page.get_by_test_id(part)).to_contain_text(MARKUP)
        page.get_by_test_id("mode-graph").click()
        expect(page.get_by_test_id("graph-function")).to_have_value(MARKUP)
        expect(page.locator("img[onerror]")).to_have_count(0)

    with lab.saved_page(tmp_path / "diff.html", scheme) as page:
        expect(page.locator("mark")).to_have_text(["R.sin", "R.exp"])
        page.get_by_test_id("fold").first.click()
        expect(page.get_by_test_id("rows")).to_contain_text("class Module:")
        page.keyboard.press("n")
        expect(page.locator(".wb-current mark").first).to_be_in_viewport()
