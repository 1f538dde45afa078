"""The tour and the views in real JupyterLab."""

import re

import pytest
from playwright.sync_api import expect
from widgets.lab import TOUR, assert_fits

LARGE = """\
import ipywidgets

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench_widgets import DiffView, MeshView, ModuleView

MARKUP = "<img src=x onerror=alert(1)> $a$"
spread = wb.DTensorStructInfo(R.Tensor((6, 7), "float32"), wb.DeviceMesh((2, 2), [3, 1, 0, 2]), "S[0], R")

def chain(last):
    ws = wb.Workspace()
    with ws:
        I.module_attrs({"note": MARKUP})
    with ws.function("main"):
        value = R.arg("x", R.Tensor((4,), "float32"))
        weight = R.arg(MARKUP, spread)
        for _ in range(3000):
            value = R.sin(value)
        final = last(value)
        R.func_ret_value(final)
    return ws.module

module = ModuleView(chain(R.exp))
mesh = MeshView(chain(R.exp)["main"].params[1])
diff = DiffView(wb.diff(chain(R.exp), chain(R.tanh)))
ipywidgets.VBox([ipywidgets.HBox([module, mesh]), diff])
"""


def cell_with(notebook, text):
    return next((index, source) for index, source in enumerate(notebook.sources()) if text in source)


def name(view, text):
    return view.locator("[data-name]").get_by_text(text, exact=True)


def test_the_tour(lab):
    with lab.open(TOUR) as notebook:
        page = notebook.page
        notebook.run_all()
        module = notebook.cell(notebook.sources().index("ws")).get_by_test_id("workspace-view")
        mesh, diff = (page.get_by_test_id(f"{kind}-view").last for kind in ("mesh", "diff"))
        views = module, mesh, diff
        expect(module).to_contain_text("hidden = R.nn.relu(", use_inner_text=True)
        expect(mesh).to_contain_text("[:, 128:256]")
        expect(diff.locator("mark").get_by_text('"S[0], S[1]"').first).to_be_visible()
        expect(page.get_by_test_id("explorer-view").get_by_role("link").first).to_contain_text("Cell In[1]")
        outermost = page.locator(".wb-view:not(.wb-view *)")
        expect(page.locator(".wb-static:not(.wb-static *)")).to_have_count(outermost.count())
        expect(page.locator(".wb-static:visible")).to_have_count(0)

        # Pointing at a use explains the name and marks its definition.
        name(module, "hidden").last.hover()
        card = module.get_by_test_id("name-card")
        expect(card).to_be_visible()
        expect(card).to_contain_text('hidden: R.Tensor((n, 256), dtype="float32")')
        expect(card).to_contain_text("hidden = R.nn.relu(x @ w_in + bias)")
        expect(module.locator(".wb-mentioned.wb-definition")).to_have_text("hidden")
        page.mouse.move(0, 0)
        expect(card).to_be_hidden()

        # The arrow keys go on from a click. Letters are no commands to the notebook, but chords are.
        sources = notebook.sources()
        name(module, "hidden").last.click()
        page.keyboard.press("ArrowRight")
        expect(module.locator(":focus")).to_have_text("out")
        page.keyboard.type("ddma")
        page.keyboard.press("Shift+Enter")
        expect(page.locator(".jp-Cell.jp-mod-active")).to_contain_text("A function runs up to")
        assert notebook.sources() == sources

        expect(module.locator(".wb-annotation").first).to_be_hidden()
        module.get_by_test_id("show_struct_info").check()
        expect(module.locator(".wb-annotation").first).to_be_visible()

        for theme, paper in ("dark", "rgb(17, 17, 17)"), ("light", "rgb(255, 255, 255)"):
            notebook.set_theme(theme)
            for view in views:
                expect(view).to_have_css("background-color", paper)
        page.set_viewport_size({"width": 700, "height": 1000})
        for view in views:
            assert_fits(view)

        # The steps that the tour asks for.
        def tiny_result():
            index = cell_with(notebook, "wb.interpret(tiny.module)")[0]
            notebook.run(index)
            return notebook.cell(index).locator(".jp-OutputArea-output").inner_text().strip()

        assert tiny_result() == "36.0"
        double = cell_with(notebook, "h = h + h")[0]
        notebook.move_down(double)
        assert tiny_result() == "18.0"
        notebook.insert(double + 2, 'with tiny.function("main"):\n    h = h - R.const(1.0)')
        with pytest.raises(RuntimeError, match=r"R.const\(1.0\)`\).* stale"):
            tiny_result()
        tiny = page.get_by_test_id("workspace-view").last
        tiny.scroll_into_view_if_needed()
        tiny.get_by_role("button", name="Run stale cells").click()
        expect(notebook.cell(double + 3).locator(".jp-OutputArea-output")).to_have_text("17.0")
        expect(tiny).to_contain_text("R.subtract(")

        # An edited cell replaces what it built, and the later cells are replayed on the new value.
        bindings = "[(b.var.name, b.value.op.name) for b in ws.module['main'].body.bindings]"
        before = notebook.evaluate(bindings)
        index, source = cell_with(notebook, "hidden = R.nn.relu(")
        notebook.run(index, source.replace("relu", "silu"))
        assert notebook.evaluate(bindings) == [(var, op.replace("relu", "silu")) for var, op in before]
        assert notebook.evaluate("ws.stale") == []
        assert notebook.evaluate("ws.upto(out).script().count('R.nn.silu')") == 1

        # The kernel hears of a deleted cell with the next run.
        notebook.delete(cell_with(notebook, "unused = R.exp(out)")[0])
        shown = notebook.cell(notebook.append("ws"))
        left = dict(notebook.evaluate(bindings))
        assert "hidden" in left
        assert {"out", "unused"} <= dict(before).keys() - left.keys()
        expect(shown.get_by_test_id("workspace-view")).to_contain_text("R.nn.silu(")

        index, source = cell_with(notebook, 'R.arg("w_in"')
        notebook.run(index, source.replace("(64, 256)", "(32, 256)"))
        shown = notebook.cell(notebook.append("ws"))
        expect(shown.get_by_test_id("stale-cell").first).to_contain_text("x @ w_in")

        assert notebook.page_errors == []
        assert notebook.outside_requests == []


def test_large_views_in_boxes(lab):
    with lab.open([LARGE]) as notebook:
        page = notebook.page
        notebook.run_all()
        views = module, mesh, diff = [
            page.get_by_test_id(f"{kind}-view") for kind in ("module", "mesh", "diff")
        ]
        for view in module, mesh:
            expect(view).to_contain_text("<img src=x onerror=alert(1)> $a$")
        expect(page.locator(".wb-view img")).to_have_count(0)

        # Keys move among the names and select one, in Python too.
        module.evaluate("view => view.scrollIntoView({block: 'center'})")
        module.get_by_role("group").focus()
        for key in "ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight":
            page.keyboard.press(key)
        expect(module.get_by_test_id("name-card")).to_contain_text("x: R.Tensor((4,)")
        # The focus outlives a redraw, such as the one that ends the first screen.
        focused = page.evaluate_handle("document.activeElement")
        notebook.evaluate("setattr(module, '_revision', module._revision + 1)")
        page.wait_for_function("token => !token.isConnected", arg=focused)
        page.keyboard.press("Enter")
        expect(module.locator(".wb-selected")).to_have_text(["x", "x"])
        assert notebook.eventually("module.selection == ('main', 'x')")

        # A selection from Python is brought into sight, while most of the listing stays out of the page.
        expect(name(module, "final")).to_have_count(0)
        notebook.evaluate("setattr(module, 'selection', ('main', 'final'))")
        expect(module.locator(".wb-selected.wb-definition")).to_have_text("final")
        expect(module.locator(".wb-selected.wb-definition")).to_be_in_viewport()
        assert module.locator(".wb-line").count() < 500
        module.get_by_role("group").evaluate("rows => rows.scrollTop = rows.scrollHeight / 2")
        expect(module.locator("[data-name]").filter(has_text=re.compile(r"1500$")).first).to_be_attached()
        expect(name(module, "final")).to_have_count(0)

        mesh.locator(".wb-mesh-grid .wb-chip").first.click()
        expect(mesh.locator(".wb-chip.wb-chosen")).to_have_text(["3", "3", "3"])
        assert notebook.eventually("mesh.selection == 3")

        expect(diff.locator("mark")).to_have_text(["R.exp", "R.tanh"])
        diff.get_by_test_id("fold").press("Enter")
        expect(diff).to_contain_text("class Module:")
        assert diff.locator(".wb-pair").count() < 500

        for view in views:
            assert_fits(view)
        assert notebook.page_errors == []
        assert notebook.outside_requests == []
