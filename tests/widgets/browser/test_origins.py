"""With the extension, an origin leads to its cell, and the explorer opens beside the notebook."""

from playwright.sync_api import expect

SETUP = "import workbench as wb\nfrom workbench.script import relax as R\nws = wb.Workspace()"
HELPER = "def squared(v):\n    return v * v"
FIRST = """\
with ws.function("main"):
    x = R.arg("x", R.Tensor((4,), "float32"))
    hidden = R.sin(x)"""
LAST = 'with ws.function("main"):\n    out = squared(hidden)\n    R.func_ret_value(out)'


def cursor(notebook):
    """The cell whose editor has the focus, the line of the cursor, and the text after the cursor."""
    expect(notebook.page.locator(".jp-Cell .cm-content:focus")).to_have_count(1)
    return notebook.page.evaluate("""() => {
        const { activeCell: { editor }, activeCellIndex } = jupyterapp.shell.currentWidget.content;
        const { line, column } = editor.getCursorPosition();
        return [activeCellIndex, line + 1, editor.getLine(line).slice(column)];
    }""")


def definition(view, name):
    return view.locator(f'.wb-definition[data-name="main.{name}"]')


def test_origins_lead_to_cells_from_the_notebook_and_from_beside_it(lab, tmp_path):
    cells = [SETUP, HELPER, FIRST, LAST, "(before := wb.explore(ws.module, sections=['origin']))"]
    with lab.open([*cells, "wb.explore(ws, panes=['listing', 'inspector'])"], width=1400) as notebook:
        notebook.run_all()
        page, keyboard = notebook.page, notebook.page.keyboard
        snapshot = notebook.cell(4).get_by_test_id("explorer-view")
        link = snapshot.locator('[data-pane="inspector"]').get_by_role("link")

        definition(snapshot, "hidden").click()
        expect(link).to_have_text("Cell In[3], line 3")
        link.click()
        assert cursor(notebook) == [2, 3, "hidden = R.sin(x)"]

        snapshot.locator('[data-label="out"]').click(modifiers=["Control"])  # a node of the graph
        assert cursor(notebook) == [1, 2, "return v * v"]

        # The label follows the cell and the line, though the module was built before they changed.
        notebook.run(2, FIRST.replace("    hidden", "    # a new line\n    hidden"))
        expect(link).to_have_text("Cell In[7], line 4")

        # With the keyboard, to a function in another cell than the one that called it.
        definition(snapshot, "out").click()
        expect(link).to_have_text("Cell In[2], line 2")
        snapshot.get_by_role("group", name="Script").focus()
        keyboard.press("ArrowUp")
        keyboard.press("g")
        assert cursor(notebook) == [2, 4, "hidden = R.sin(x)"]
        link.press("Enter")
        assert cursor(notebook) == [1, 2, "return v * v"]

        notebook.cell(5).get_by_role("button", name="Open beside").press("Enter")
        beside = page.locator(".jp-LinkedOutputView").get_by_test_id("explorer-view")
        expect(beside).to_be_focused()
        assert beside.bounding_box()["x"] > notebook.cell(0).bounding_box()["x"] + 500
        expect(beside.get_by_role("button", name="Open beside")).to_be_hidden()
        beside.get_by_role("link", name="In[4]").first.click()
        assert cursor(notebook) == [3, 1, 'with ws.function("main"):']
        notebook.run(2, FIRST.replace("R.sin", "R.cos"))
        expect(beside).to_contain_text("R.cos(")
        definition(beside, "hidden").click(modifiers=["Control"])
        assert cursor(notebook) == [2, 3, "hidden = R.cos(x)"]

        notebook.run(1, HELPER.replace("v * v", "v + v"))
        expect(link).to_have_text("Cell In[9], line 2 (edited since)")
        beside.get_by_role("button", name="Run stale cells").click()
        expect(beside).to_contain_text("R.add(hidden, hidden)")

        path = tmp_path / "diff.html"
        notebook.evaluate(f"wb.diff(before.module, ws.module).save_html({str(path)!r})")
        notebook.delete(1)
        expect(link).to_have_count(0)
        assert notebook.page_errors == []

    with lab.saved_page(path, "light") as page:  # which has no extension
        definition(page, "out").first.hover()
        expect(page.locator("wb-origin")).to_have_text("Cell In[2], line 2")
        expect(page.get_by_role("link")).to_have_count(0)
