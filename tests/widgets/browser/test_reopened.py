"""Every view keeps its content when the kernel that made it is gone."""

import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import workbench_widgets

MISSING_WIDGET = re.compile("Loading widget|Error displaying widget")
SETUP = """\
import numpy as np

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench_widgets import KernelView

ws = wb.Workspace()
with ws:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})
with ws.function("main"):
    x = R.arg("x", R.Tensor((6, 4), "float32"))
    w = R.arg("w", R.Tensor((4, 4), "float32"))
    product = R.dist.annotate_sharding(x, "mesh[0]", "S[1]") @ w
    gap = product - x
    R.func_ret_value(gap)

sharded = wb.transform.PropagateSharding()(ws.module)
inputs = [np.full((6, 4), 1.5, "float32"), np.full((4, 4), 7, "float32")]

@wb.transform.module_pass
class SwapOperands(wb.transform.Mutator):
    def visit_call(self, call):
        return R.subtract(*reversed(call.args)) if call.op is R.subtract else None

trace = wb.trace([SwapOperands()], ws.module, inputs=inputs)
found = trace.first_divergence
"""

# For each view: a cell that shows it, some of its words, and whether it has a picture.
VIEWS = {
    "WorkspaceView": ("ws", ["gap = R.subtract(product, x)"], False),
    "ModuleView": ("sharded", ["R.DTensor", "R.matmul("], False),
    "GraphView": ("wb.graph(sharded)", ["main"], True),
    "StructInfoView": ("gap.struct_info", ["float32", "96 B"], False),
    "MeshView": ('sharded["main"].params[0]', ["[:, 2:4]", "48 B"], False),
    "DiffView": ("trace.steps[0].diff", ["R.subtract(product, x)", "R.subtract(x, product)"], False),
    "TraceView": ("trace", ["SwapOperands", "gap"], True),
    "PlanView": ("wb.plan(sharded)", ["all_gather", "product"], True),
    "SearchView": ("wb.search_shardings(ws.module, 2)", ["as annotated", "best"], True),
    "ValuesView": ("wb.values(sharded, inputs)", ["gap", "40.5"], True),
    "KernelView": (
        'KernelView(wb.transform.LegalizeOps()(ws.module), "matmul")',
        ["reduction", "reads"],
        True,
    ),
    "ExplorerView": (
        'wb.explore(sharded, inputs, selection=("main", "gap"))',
        ["R.subtract(", "Layout", "40.5"],
        True,
    ),
}


@pytest.fixture(scope="module")
def saved(lab):
    """JupyterLab signs what it saves, and trusts any file with the same content."""
    with lab.open([SETUP, *(cell for cell, _, _ in VIEWS.values())]) as notebook:
        notebook.run_all()
        expect(notebook.page.locator(".wb-view:not(.wb-view *)")).to_have_count(len(VIEWS))
        notebook.command("docmanager:save")
        notebook.export(notebook.path.with_suffix(".html"))
    lab.close_page()
    return notebook.path


def assert_shows_every_view(page):
    forms = page.locator(".wb-static:not(.wb-static *)")
    expect(forms).to_have_count(len(VIEWS))
    for form, (_, words, has_picture) in zip(forms.all(), VIEWS.values(), strict=True):
        form.scroll_into_view_if_needed()
        expect(form).to_be_visible()
        for word in words:
            expect(form).to_contain_text(word)
        if has_picture:
            expect(form.locator("img").first).to_be_visible()
            expect(form.locator("img").first).not_to_have_js_property("naturalWidth", 0)


def test_no_view_is_left_out():
    assert set(VIEWS) == {name for name in workbench_widgets.__all__ if name.endswith("View")}


@pytest.mark.parametrize("trusted", [True, False], ids=["trusted", "untrusted"])
def test_a_reopened_notebook(lab, saved, trusted, tmp_path):
    if not trusted:
        edited = nbformat.read(saved, as_version=4)
        edited.cells[0].source += "# from a colleague"
        nbformat.write(edited, saved := tmp_path / "received.ipynb")
    with lab.open(saved) as notebook:
        cells = "[...jupyterapp.shell.currentWidget.content.model.cells]"
        assert notebook.page.evaluate(f"{cells}.at(-1).trusted") is trusted
        assert_shows_every_view(notebook.page)
        expect(notebook.page.get_by_text(MISSING_WIDGET).filter(visible=True)).to_have_count(0)
        assert notebook.outside_requests == []


def test_the_export_of_the_menu(lab, saved):
    with lab.saved_page(saved.with_suffix(".html"), "light") as page:
        assert_shows_every_view(page)
        assert "base64" not in page.inner_text("body")
        assert "\n    @R.function" in page.locator(".wb-static").nth(1).inner_text()


def test_an_export_that_nbconvert_sanitises_shows_the_plain_text(lab, saved, tmp_path):
    exporter = HTMLExporter(require_js_url="", mathjax_url="", sanitize_html=True)
    export = tmp_path / "export.html"
    export.write_text(exporter.from_filename(saved)[0], encoding="utf-8")
    with lab.saved_page(export, "light") as page:
        expect(page.locator(".wb-static").filter(visible=True)).to_have_count(0)
        expect(page.locator(".wb-static-output > pre").filter(visible=True)).to_have_count(len(VIEWS))


def test_an_export(lab, saved, tmp_path):
    exporter = HTMLExporter(require_js_url="", mathjax_url="")  # nbconvert's own requests
    export = tmp_path / "export.html"
    export.write_text(exporter.from_filename(saved)[0], encoding="utf-8")
    with lab.saved_page(export, "light") as page:
        assert_shows_every_view(page)
