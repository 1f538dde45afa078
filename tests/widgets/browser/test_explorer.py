"""The explorer in real JupyterLab and as a saved page, with the mouse and with the keyboard alone."""

import pytest
from explored import SOURCE, explored
from playwright.sync_api import expect

import workbench as wb

CELLS = [
    SOURCE,
    "built = wb.explore(ws, inputs)\nbuilt",
    "traced = wb.explore(wb.trace(passes, plain.module), inputs)\ntraced",
]


def part(view, name):
    return view.get_by_test_id(f"part-{name}")


def assert_everything_is_about_hidden(view):
    expect(view.get_by_test_id("inspected")).to_have_text("hidden")
    expect(part(view, "graph").locator(".wb-chosen")).to_have_attribute("data-label", "hidden")
    expect(part(view, "listing").locator(".wb-row:has(.wb-definition.wb-selected)")).to_contain_text(
        "R.nn.relu"
    )
    expect(part(view, "layout")).to_contain_text("[4:8, 16:32]")
    expect(part(view, "cost")).to_contain_text("64 ops")
    expect(part(view, "value")).to_contain_text("min 4, max 4")


def tab_to(page, target):
    for _ in range(60):
        if target.evaluate("target => target === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")


def width(view, pane):
    return view.get_by_test_id(f"pane-{pane}").bounding_box()["width"]


def use_the_mouse(notebook, view):
    page = notebook.page
    view.locator('[data-label="hidden"]').click()
    assert_everything_is_about_hidden(view)
    expect(part(view, "origin")).to_contain_text("Cell In[1], line 14")
    view.get_by_test_id("place-0-R").click()
    expect(part(view, "trial")).to_contain_text("256 B512 B")
    notebook.append(part(view, "trial").locator(".wb-pasted").inner_text())
    assert notebook.evaluate("wb.plan(changed, sizes={'n': 8}).bytes_sent") == 512
    part(view, "cost").get_by_test_id("size-n").fill("16")
    expect(part(view, "cost")).to_contain_text("128 ops")

    before, grip = width(view, "listing"), view.get_by_test_id("resize-graph")
    grip.hover()
    page.mouse.down()
    page.mouse.move(grip.bounding_box()["x"] - 100, grip.bounding_box()["y"] + 50)
    page.mouse.up()
    assert width(view, "listing") == pytest.approx(before - 100, abs=8)
    view.get_by_test_id("show-graph").click()
    expect(view.get_by_test_id("pane-graph")).to_be_hidden()
    part(view, "origin").locator("wb-origin").click()
    expect(notebook.cell(0).locator(".cm-content")).to_be_focused()


def follow_the_workspace(notebook, view):
    notebook.append('with ws.function("main", key="more"):\n    late = R.exp(R.const(1.0))')
    view.get_by_test_id("search").first.fill("op:exp")
    expect(view.get_by_test_id("inspected")).to_have_text("late")
    expect(part(view, "listing").locator(".wb-matching")).to_contain_text("R.exp(")


def use_the_keyboard(notebook, view):
    page, inspected = notebook.page, view.get_by_test_id("inspected")
    view.get_by_test_id("search").first.focus()
    tab_to(page, view.get_by_test_id("graph-canvas").first)
    for key in "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
    expect(inspected).not_to_have_text("Inspector")
    page.keyboard.press("/")
    page.keyboard.type("wide")
    expect(inspected).to_have_text("wide")
    expect(part(view, "value")).to_contain_text("min 4, max 4")
    tab_to(page, view.get_by_test_id("pass").first)
    page.keyboard.press("End")
    expect(inspected).to_have_text("hidden")
    expect(part(view, "listing").locator(".wb-row:has(.wb-definition.wb-selected)")).to_contain_text("fused_")
    expect(part(view, "history").locator("[aria-current]")).to_contain_text("FuseTIR")
    for _ in range(2):
        page.keyboard.press("[")
    expect(inspected).to_have_text("wide")

    before = width(view, "inspector")
    tab_to(page, view.get_by_test_id("resize-inspector"))
    page.keyboard.press("ArrowLeft")
    assert width(view, "inspector") == pytest.approx(before + 30, abs=2)
    tab_to(page, view.get_by_test_id("section-struct_info").locator("summary"))
    page.keyboard.press("Enter")
    assert notebook.eventually("'struct_info' not in traced.sections and traced.stage == 3")
    tab_to(page, part(view, "origin").locator("wb-origin"))
    page.keyboard.press("Enter")
    expect(notebook.cell(0).locator(".cm-content")).to_be_focused()


def test_one_selection_leads_to_its_line_cell_layout_cost_value_and_passes(lab):
    with lab.open(CELLS, width=1400) as notebook:
        notebook.run_all()
        built, traced = (notebook.cell(index).get_by_test_id("explorer-view") for index in (1, 2))
        use_the_mouse(notebook, built)
        follow_the_workspace(notebook, built)
        use_the_keyboard(notebook, traced)
        assert notebook.page_errors == notebook.outside_requests == []


def test_a_saved_page_selects_searches_folds_and_steps_with_no_kernel(lab, tmp_path):
    made = explored()
    trace = wb.trace(made["passes"][1:], made["plain"].module)
    for name, subject in ("built", made["ws"]), ("traced", trace):
        wb.explore(subject, made["inputs"]).save_html(tmp_path / f"{name}.html")
    with lab.saved_page(tmp_path / "built.html", "light") as page:
        page.locator('[data-label="hidden"]').click()
        assert_everything_is_about_hidden(page)
    with lab.saved_page(tmp_path / "traced.html", "dark") as page:
        page.get_by_test_id("search").first.fill("matmul (n, 32)")
        expect(page.get_by_test_id("inspected")).to_have_text("wide")
        page.get_by_test_id("pass").last.click()
        expect(part(page, "graph").locator(".wb-chosen")).to_have_attribute("data-label", "hidden")
        expect(part(page, "listing")).not_to_contain_text("T.grid")
        part(page, "listing").locator('[data-callee="fused_matmul_relu"]').click()
        expect(part(page, "listing")).to_contain_text("T.grid")
        page.get_by_test_id("show-diff").click()
        expect(part(page, "diff").locator(".wb-headings")).to_contain_text("after FuseTIR")
        part(page, "history").locator('[data-stage="0"]').click()
        expect(page.get_by_test_id("inspected")).to_have_text("wide")
