"""Every view of the corpus's programs, at several stages of their way down."""

import os
from contextlib import closing
from itertools import pairwise

import pytest
from corpus_cases import SUPPORTED, Case

import workbench as wb
from workbench_widgets import (
    DiffView,
    GraphView,
    ModuleView,
    PlanView,
    StructInfoView,
    TraceView,
    ValuesView,
)
from workbench_widgets.diff.comparison import Comparison

T = wb.transform
CLOSURES = Case("control/local_closures")
STRIDE = 2 if os.environ.get("WORKBENCH_SWEEP") == "full" else 20
RUNNABLE = [case for case in SUPPORTED if case.spec["calls"] and "raises" not in case.spec["calls"][0]]


@pytest.mark.parametrize("case", dict.fromkeys([CLOSURES, *RUNNABLE[::STRIDE]]), ids=str)
def test_every_view_shows_every_stage(case):
    call = case.spec["calls"][0]
    function, inputs = call["function"], list(map(case.value, call["args"]))
    fusion = T.Sequential([T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR()])
    passes = [T.LambdaLift(), T.PropagateSharding(), T.LowerDistIR(), fusion, T.vm_pipeline()]
    stages = [wb.parse(case.text())]
    for each in passes:
        stages.append(each(stages[-1]))
    views = [TraceView(wb.trace(passes, stages[0])), StructInfoView(stages[0][function].struct_info)]
    views += [DiffView(wb.diff(*pair)) for pair in pairwise(stages)]
    for module in stages[0], *stages[-2:]:
        views += [
            ModuleView(module),
            GraphView(wb.graph(module, function)),
            PlanView(wb.plan(module, function=function)),
            ValuesView(wb.values(module, inputs, function=function)),
        ]
    for view in views:
        with closing(view):
            assert "wb-static" in view.static_html()


def test_a_signature_that_became_a_binding_is_split_alone():
    module = wb.parse(CLOSURES.text())
    diff = wb.diff(module, T.LambdaLift()(module))
    comparison = Comparison(diff)
    pairs = list(map(comparison.pair, range(len(comparison))))
    bindings = {row.after.text for row in diff.rows if row.after and row.before and row.before.parameters}
    bindings = {text for text in bindings if not text.startswith("def ")}
    assert bindings
    assert bindings <= {pair.after.text() for pair in pairs if pair.after}
