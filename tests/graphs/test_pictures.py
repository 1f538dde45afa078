import subprocess
import sys
from xml.etree import ElementTree

import pytest
from graph_programs import CONTROL_FLOW, main_of, residual

import workbench as wb
from workbench.graphs.colours import device_colour
from workbench.graphs.layout import to_svg


def texts(svg):
    found = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [each.text.replace("\xa0", " ").strip() for each in found]


def test_the_picture_needs_no_graphviz_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert {"f32[n, 4]", "▸ 5 \N{MULTIPLICATION SIGN} layer", "20 nodes, 5 weights"} < set(
        texts(wb.graph(residual(5)).svg())
    )


def test_users_text_stays_text():
    names = [
        'say "hi"',
        r"\N \l \G \\ end" + "\\",
        "<b>x</b> -->",
        "a & b &lt; &#65;",
        "[x] {y|z}",
        "名前 é",
        "<title>t</title>",
    ]
    lines = [f"R.call_packed({name!r}, x, ty_args=R.Tuple())" for name in [*names, "two\nlines\0"]]
    svg = wb.graph(main_of([*lines, "return x"], options="pure=False")).svg()
    assert {*names, r"two\nlines\x00"} <= set(texts(svg))


def test_each_place_has_its_own_colour_and_is_named_on_its_nodes():
    graph = wb.graph(wb.parse(CONTROL_FLOW))
    assert graph.colouring().legend == [("cuda:0", device_colour(1)), ("llvm:0", device_colour(0))]
    assert any(text.startswith("far") and text.endswith("cuda:0") for text in texts(graph.svg()))
    assert "cuda:0" not in graph.dot(colour_by="none")


def test_a_layout_that_fails_or_overruns_says_so():
    with pytest.raises(wb.WorkbenchError, match="could not lay"):
        to_svg("digraph {")
    with pytest.raises(wb.WorkbenchError, match="Close some of its folds"):
        to_svg("digraph { a -> b }", time_limit=0)


def test_importing_the_workbench_loads_no_graphviz():
    program = "import sys; from workbench import *; print({'graphviz', 'pygraphviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
