"""The static form that a notebook holds follows its view."""

import pytest

import workbench as wb
from workbench_widgets import MeshView

SETUP = """\
import numpy as np

import workbench as wb
from workbench.script import relax as R
from workbench_widgets import MeshView, ModuleView, TraceView

ws = wb.Workspace()
with ws.function("main", key="input"):
    x = R.arg("x", R.Tensor((4,), "float32"))
tensor = wb.DTensorStructInfo(R.Tensor((6, 4), "float32"), wb.DeviceMesh((2,), range(2)), "S[0]")
"""
BODY = 'with ws.function("main", key="body"):\n    y = R.exp(x)\n    R.func_ret_value(y)'


class Page:
    """Keeps outputs by their display ids, as a front end does."""

    def __init__(self, shell):
        self.shell, self.outputs, self.updates = shell, {}, 0

    def publish(self, data, metadata=None, *, transient=None, update=False):
        if transient:
            assert update == (transient["display_id"] in self.outputs)
            self.outputs[transient["display_id"]] = data
            self.updates += update

    def run(self, *cells):
        for cell in cells:
            self.shell.run_cell(cell).raise_error()

    def send(self, **data):
        """A message from the script of the view in the variable `view`."""
        self.shell.user_ns["view"].comm.handle_msg({"content": {"data": data}, "buffers": []})

    def holds(self, text):
        (output,) = self.outputs.values()
        return text in output["text/html"]


@pytest.fixture
def page(shell, monkeypatch):
    page = Page(shell)
    monkeypatch.setattr(shell.display_pub, "publish", page.publish)
    page.run(SETUP)
    return page


def test_a_workspace_is_saved_as_its_cells_have_it_now(page):
    page.run("ws", BODY)
    assert page.holds("exp")
    page.run(BODY.replace("exp", "tanh"))
    assert page.holds("tanh")
    assert not page.holds("exp<")
    assert ["R.tanh(x)" in each["text/plain"] for each in page.outputs.values()] == [True]


def test_a_placement_chosen_in_the_page_is_saved(page):
    page.run("view = MeshView(tensor); view")
    assert page.holds("[3:6, :]")
    page.send(method="update", state={"placement": "S[1]"})
    assert page.holds("[:, 2:4]")


def test_the_verdict_of_run_and_compare_is_saved(page):
    page.run(BODY, "view = TraceView(trace := wb.trace([wb.transform.LegalizeOps()], ws.module)); view")
    page.send(method="custom", content={"id": "1", "question": ["check"]})
    (output,) = page.outputs.values()
    assert output["text/plain"] == repr(page.shell.user_ns["trace"])
    assert page.holds(page.shell.user_ns["view"]._verdict().headline)
    assert page.updates == 1


def test_the_notebook_hears_once_of_a_cell_and_only_of_a_difference(page):
    page.run(BODY, "view = ModuleView(ws); view")
    page.run("for shown in True, False, True:\n    view.show_struct_info = shown")
    assert page.updates == 1
    page.run("view.selection = 'main', 'y'", "ModuleView(ws).show_struct_info = True")
    assert page.updates == 1


def test_a_change_that_is_refused_is_undone_and_explained(monkeypatch):
    mesh = wb.DeviceMesh((2,), range(2))
    view, replies = MeshView(wb.DTensorStructInfo(wb.TensorStructInfo((6, 4), "float32"), mesh, "S[0]")), []
    monkeypatch.setattr(view, "send", replies.append)
    drawn = view.static_html()
    view.set_state({"placement": "S[5]", "_request": "first"})
    assert (view.placement, view.static_html()) == ("S[0]", drawn)
    view.set_state({"placement": "R", "_request": "second"})
    assert [(reply["id"], "error" in reply) for reply in replies] == [("first", True), ("second", False)]
