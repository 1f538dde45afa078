"""The search of the script, the graph and the diff, and the graph's costs, without a browser."""

import json

from graph_programs import residual_text

import workbench as wb
from workbench_widgets import DiffView, GraphView, ModuleView

TEXT = residual_text(6)


def test_every_view_finds_a_shape_that_it_does_not_show():
    model = wb.parse(TEXT)
    script, graph = ModuleView(model), GraphView(model)
    diff = DiffView(wb.diff(model, wb.parse(TEXT.replace("sigmoid", "tanh"))))
    for query, count in {"softmax (n, 4)": 7, "name:w 4x4": 6}.items():
        assert len(script._matches(query, False)) == len(diff._matches((0, 1), query)) == count
        runs = graph._matches("main", query)
        assert sum(len(nodes) for _, nodes in runs) == count
        for folds, nodes in runs:
            assert {graph.graph.ids[part] for part in graph.graph.scene(folds).parts} >= set(nodes)


def test_a_colouring_that_fails_says_why_and_can_be_tried_again():
    model, sizes = wb.parse(TEXT), {}
    view = GraphView(model, plan=lambda name: wb.plan(model, sizes=sizes, function=name), colour_by="time")
    assert "Not coloured by time" in view.static_html()
    sizes["n"] = 8
    view.recolour()
    picture = json.loads(view._picture)
    assert (picture["problem"], len(picture["legend"])) == (None, 5)


def test_a_trace_is_drawn_at_its_first_divergence():
    wrong = wb.IRModule({"main": wb.parse(TEXT.replace("R.add(h3,", "R.subtract(h3,"))})
    trace = wb.trace([wb.transform.module_pass(lambda *_: wrong)], wb.IRModule({"main": wb.parse(TEXT)}))
    assert next(node.name for node, error in GraphView(trace).measure.values.items() if error) == "h4"
