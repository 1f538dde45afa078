"""The values view, and the progress of long work, in real JupyterLab."""

from playwright.sync_api import expect
from value_programs import GOES_WRONG
from widgets.lab import THEMES, assert_fits

CELLS = [
    f"""
import time, traitlets, numpy as np, workbench as wb
from workbench_widgets import ModuleView, ValuesView
module = wb.parse({GOES_WRONG!r})
x = np.linspace(1, 2, 48, dtype="float32").reshape(2, 4, 6)
x[1, 2, 3], x[0, 0, 0] = -1, 0
view, script = ValuesView(wb.values(module, [x, np.array([9])])), ModuleView(module)
traitlets.link((view, "selection"), (script, "selection"))
view
""",
    """
lines = "".join(f"    v{i + 1} = R.negative(v{i})\\n" for i in range(450))
long = wb.parse(f'@R.function\\ndef main(v0: R.Tensor((3,), "float32")):\\n{lines}    return v450')
wb.values(long)
""",
]
SLOW_TRACE = """
patient = True

@wb.transform.module_pass(opt_level=0, name="<b>Dawdle</b>")
def dawdle(mod, context):
    while patient:
        time.sleep(0.05)
    return mod

traced = wb.trace([wb.transform.DeadCodeElimination(), dawdle], long)
"""


def row(view, name):
    return view.locator(f'[data-variable="main.{name}"]')


def jump_and_slice(notebook, view):
    detail = view.get_by_test_id("value")
    expect(view).to_contain_text("The run stopped: an index is out of range")
    view.get_by_role("button", name="First ∞: inverse").click()
    assert notebook.eventually("script.selection == ('main', 'inverse')")
    view.get_by_role("button", name="First NaN: root").click()
    expect(row(view, "root")).to_have_attribute("aria-current", "true")
    expect(detail).to_contain_text("the first NaN is at [1, 2, 3]")
    expect(detail.locator(".wb-values-device")).to_contain_text(["[1:2, 0:4, 0:6]", "[0:1, 0:4, 0:6]"])

    detail.get_by_role("slider").press("ArrowRight")
    assert notebook.eventually("view.index == [0]")
    expect(detail).to_contain_text("has none of this slice")
    expect(detail).not_to_contain_text("NaN")
    view.get_by_role("button", name="First NaN: root").click()
    expect(detail).to_contain_text("the first NaN is at [1, 2, 3]")


def pick_by_keyboard_and_link(notebook, view):
    view.locator("[data-variable]").nth(1).click()
    view.get_by_role("group").press("ArrowUp")
    view.page.keyboard.press("Enter")
    assert notebook.eventually("view.selection == ('main', 'x') and view.index == []")

    notebook.evaluate("script.set_trait('selection', ('main', 'pair'))")
    expect(view.get_by_role("combobox")).to_have_value("[1] float32 [2, 4, 6]")
    view.get_by_role("combobox").select_option(index=0)
    assert notebook.eventually("view.field == 0")
    notebook.evaluate("script.set_trait('selection', ('main', 'taken'))")
    expect(view).to_contain_text("got no value in this run")


def test_values_and_progress(lab):
    with lab.open(CELLS, width=700) as notebook:
        notebook.run_all()
        page = notebook.page
        view, long = (notebook.cell(at).get_by_test_id("values-view") for at in range(2))
        for theme in THEMES:
            notebook.set_theme(theme)
            jump_and_slice(notebook, view)
            assert_fits(view)
            pick_by_keyboard_and_link(notebook, view)
            assert_fits(view)

        long.scroll_into_view_if_needed()
        expect(row(long, "v450")).to_be_in_viewport()
        expect(row(long, "v250")).to_have_count(0)
        long.get_by_role("group").evaluate("rows => rows.scrollTop = rows.scrollHeight / 2")
        expect(row(long, "v250")).to_have_count(1)

        slow = notebook.append("")
        page.evaluate(
            """text => {
                jupyterapp.shell.currentWidget.content.activeCell.model.sharedModel.setSource(text);
                jupyterapp.commands.execute("notebook:run-cell");
            }""",
            SLOW_TRACE,
        )
        card = page.get_by_test_id("progress")
        expect(card).to_contain_text("Running passes1 of 2<b>Dawdle</b>")
        expect(card).not_to_have_text(card.text_content())  # its clock goes on
        expect(notebook.cell(slow).locator(".jp-OutputArea-child")).to_have_count(0)
        notebook.command("notebook:interrupt-kernel")
        expect(notebook.cell(slow)).to_contain_text("KeyboardInterrupt")
        expect(card).to_have_count(0)
        notebook.run(slow, "patient = False\ntraced = wb.trace([dawdle], long)")
        assert notebook.evaluate("traced.first_divergence") is None
        assert (notebook.page_errors, notebook.outside_requests) == ([], [])
