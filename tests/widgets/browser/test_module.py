"""The views of a module and of a workspace in real JupyterLab."""

from playwright.sync_api import expect
from widgets.lab import assert_fits

CELLS = [
    """\
import workbench as wb
from workbench.script import relax as R
from workbench_widgets import ModuleView, WorkspaceView

ws = wb.Workspace()
live = WorkspaceView(ws)
live""",
    'with ws.function("main"):\n    x = R.arg("x", R.Tensor((4, 4), "float32"))',
    'with ws.function("main"):\n    hidden = R.nn.relu(x @ x)',
    'with ws.function("main"):\n    out = R.exp(hidden)\n    R.func_ret_value(out)',
    "script = ModuleView(wb.transform.LegalizeOps()(ws.module))\nscript",
]


def check_module(notebook, view):
    page, row = notebook.page, view.locator(".wb-row")
    view.scroll_into_view_if_needed()
    expect(view.locator(".wb-hidden")).to_have_count(3)

    # A click tells where a value came from.
    view.locator(".wb-definition", has_text="hidden").click()
    steps = view.get_by_test_id("origin").get_by_role("listitem")
    expect(steps).to_contain_text(["LegalizeOps", "Cell In[3], line 2 hidden = R.nn.relu(x @ x)"])
    assert notebook.eventually("script.selection == ('main', 'hidden')")

    # A kernel opens from its call, folds by keyboard, and leads back.
    view.get_by_role("link", name="cls.matmul").click()
    expect(view.locator(".wb-tier")).to_contain_text(["dot tier"])
    expect(row.filter(has_text="def matmul(").get_by_role("button")).to_be_focused()
    page.keyboard.press("Enter")
    expect(view.locator(".wb-tier")).to_have_count(0)
    view.get_by_role("button", name="back to the call").click()
    expect(view.get_by_role("link", name="cls.matmul")).to_be_focused()

    # The search opens the folds that hide a match, and Shift+Enter does not run the cell.
    page.keyboard.press("/")
    page.keyboard.type("t.sblock(")
    count = view.get_by_test_id("search-count")
    expect(count).to_have_text("1 of 3")
    expect(view.locator(".wb-found")).to_contain_text("dot tier")
    page.keyboard.press("Shift+Enter")
    expect(count).to_have_text("3 of 3")
    expect(view.locator(".wb-found")).to_contain_text("view tier")
    expect(view.locator(".wb-found .wb-match")).to_have_text(["T.sblock", "("])
    page.keyboard.press("Escape")
    expect(view.locator(".wb-match")).to_have_count(0)

    # A selection from Python opens the function that was folded.
    row.filter(has_text="def main(").get_by_role("button").click()
    expect(view.locator(".wb-selected")).to_have_count(0)
    notebook.evaluate("setattr(script, 'selection', ('main', 'out'))")
    expect(view.locator(".wb-selected.wb-definition")).to_have_text("out")
    notebook.evaluate("setattr(script, 'selection', ('other', 'y'))")
    expect(view.get_by_test_id("origin")).to_have_text("There is no y in other here.")


def check_workspace(notebook, view):
    def expect_owners(*labels):
        view.scroll_into_view_if_needed()
        expect(view.locator(".wb-has-owner.wb-starts-run")).to_have_text(labels)

    expect_owners("In[2]", "In[3]", "In[4]")
    notebook.run(2, CELLS[2].replace("relu", "silu"))
    expect_owners("In[2]", "In[6]", "In[4]")
    expect(view).to_contain_text("R.nn.silu(")

    notebook.run(1, CELLS[1].replace("(4, 4)", "(4, 5)"))
    expect_owners("In[7]")
    expect(view.get_by_test_id("stale-cell")).to_contain_text(["x @ x", "In[6], which is stale"])
    assert_fits(view)

    notebook.append("ws.undo()")
    expect_owners("In[7]", "In[6]", "In[4]")  # the run is undone, but the cell's prompt is still 7
    expect(view.get_by_test_id("stale-cell")).to_have_count(0)

    notebook.delete(3)
    notebook.append("pass")
    expect_owners("In[7]", "In[6]")
    assert notebook.evaluate("[cell.name for cell in ws.cells]") == ["Cell In[2]", "Cell In[6]"]


def test_a_module_and_a_live_workspace(lab):
    with lab.open(CELLS, width=700) as notebook:
        notebook.run_all()
        module, workspace = (notebook.page.get_by_test_id(f"{kind}-view") for kind in ("module", "workspace"))
        check_module(notebook, module)
        assert_fits(module)
        notebook.set_theme("dark")
        for view in module, workspace:
            expect(view).to_have_css("background-color", "rgb(17, 17, 17)")
        check_workspace(notebook, workspace)
        assert notebook.page_errors == []
        assert notebook.outside_requests == []
