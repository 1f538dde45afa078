import re
from base64 import b64decode

import pytest
from graph_programs import CONTROL_FLOW, residual

import workbench as wb
from workbench_widgets import GraphView


def test_a_selection_unfolds_its_layer_and_an_unknown_one_changes_nothing():
    view = GraphView(residual(6), selection=("main", "w2"))
    assert [view.graph.folds[name].title for name in view.unfolded][1:] == ["layer 2"]
    assert view.selected.kind == "weight"
    picture = view.dot()
    for view.selection in ("main", "absent"), ("absent", "x"):
        assert (view.selected, view.dot()) == (None, picture)


def test_a_selection_opens_its_function():
    view = GraphView(wb.parse(CONTROL_FLOW))
    view.selection = ("twice", "b")
    assert view.function == "twice"
    with pytest.raises(wb.WorkbenchError, match="only main, twice"):
        view.function = "thrice"


def test_the_static_form_and_the_saved_files_hold_the_picture(tmp_path):
    view = GraphView(wb.parse(CONTROL_FLOW))
    (image,) = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]*)"', view.static_html())
    assert b64decode(image).decode() == view.svg()
    assert "cuda:0" in view.static_html()
    for name, start in ("main.svg", "<svg"), ("main.dot", "digraph"):
        view.save(tmp_path / name)
        assert (tmp_path / name).read_text(encoding="utf-8").startswith(start)
    with pytest.raises(wb.WorkbenchError, match=r"main\.png"):
        view.save(tmp_path / "main.png")
    assert not (tmp_path / "main.png").exists()
