"""What views say while the kernel is busy, and once it is gone."""

from contextlib import contextmanager

from playwright.sync_api import expect

SETUP = """\
import os, time

import workbench as wb
from workbench.script import relax as R

ws = wb.Workspace()
with ws.function("main"):
    x = R.arg("x", R.Tensor((4,), "float32"))
    y, unused = R.exp(x), R.sin(x)
    R.func_ret_value(y)
tensor = wb.DTensorStructInfo(R.Tensor((6, 4), "float32"), wb.DeviceMesh((2,), range(2)), "S[0]")
"""
TRACE = "wb.trace([wb.transform.DeadCodeElimination(), wb.transform.LegalizeOps()], ws.module)"


@contextmanager
def busy(notebook, gate, then=""):
    gate.touch()
    notebook.start(f"while os.path.exists({str(gate)!r}): time.sleep(0.02)\n{then}")
    try:
        yield
    finally:
        gate.unlink()


def test_a_busy_kernel_and_then_a_dead_one(lab, tmp_path):
    with lab.open([SETUP, "tensor", TRACE, "ws"]) as notebook:
        notebook.run_all()
        notebook.reopen()
        page = notebook.page
        mesh, trace, script = (page.get_by_test_id(f"{kind}-view") for kind in ("mesh", "trace", "workspace"))
        figures, notice = mesh.locator(".wb-figures"), mesh.get_by_test_id("kernel")
        by_rows, by_columns = (mesh.get_by_test_id(f"place-0-S[{axis}]") for axis in (0, 1))

        with busy(notebook, tmp_path / "gate"):
            by_columns.click()
            expect(notice.get_by_text("Waiting for the kernel")).to_be_visible()
            expect(figures).to_have_css("opacity", "0.25")
        expect(figures).to_contain_text("[:, 2:4]")
        expect(figures).to_have_css("opacity", "1")
        expect(notice).to_be_empty()
        expect(notebook.cell(1).locator(".wb-static")).to_contain_text("[:, 2:4]")

        with busy(notebook, tmp_path / "gate", then="os._exit(1)"):
            by_rows.click()
            expect(notice).to_contain_text("Waiting for the kernel")
        page.locator(".jp-Dialog .jp-mod-accept").click()  # "the kernel appears to have died"
        for view in mesh, trace, script:
            expect(view.get_by_test_id("kernel")).to_contain_text("No kernel")
        for _ in "as it was left", "after another click":
            expect(by_columns).to_have_attribute("aria-pressed", "true")
            expect(by_rows).to_have_attribute("aria-pressed", "false")
            expect(figures).to_have_css("opacity", "1")
            by_rows.click()

        trace.get_by_test_id("stage").last.click()
        expect(trace.get_by_test_id("explanation")).to_have_text("This needs a kernel.")
        expect(trace.get_by_test_id("rows")).to_be_empty()
        expect(trace.get_by_test_id("position")).to_be_empty()

        script.locator("[data-fold]").last.click()
        expect(script).to_contain_text("The kernel could not answer")
        expect(script).to_contain_text("R.exp(x)")
        assert notebook.page_errors == []

        page.set_viewport_size({"width": 390, "height": 900})
        name = trace.locator(".wb-pass", has_text="DeadCodeElimination")
        page.wait_for_function("view => view.clientWidth < 390", arg=trace.element_handle())
        assert name.bounding_box()["height"] < 25
