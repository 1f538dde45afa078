"""The explorer's state, and what its parts say."""

import gc
import re
import sys
import weakref
from html import unescape
from unittest.mock import Mock

import ipywidgets
import numpy as np
import pytest
from explored import explored

import workbench as wb
from workbench.planning.text import in_seconds
from workbench.script import relax as R
from workbench_widgets import ExplorerView

HIDDEN, WIDE, OUT = (("main", name) for name in ("hidden", "wide", "out"))
SMALL = ["listing", "inspector"]
"""The panes that lay no graph out."""


@pytest.fixture(scope="module")
def made():
    return explored()


@pytest.fixture(scope="module")
def trace(made):
    return wb.trace([*made["passes"], wb.transform.vm_pipeline()], made["plain"].module)


def said(explorer, part):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", explorer._shown[part].markup)).split())


def test_a_selection_in_one_view_reaches_the_others_and_the_inspector(made):
    explorer = wb.explore(made["ws"].module, made["inputs"])
    explorer.views["graph"].selection = HIDDEN
    assert explorer.views["listing"].selection == explorer.selection == HIDDEN
    assert explorer.sizes == {"n": 8}
    assert "1 KiB" in said(explorer, "struct_info")
    assert "mesh axis 1 splits dimension 1" in said(explorer, "layout")
    assert explorer.views["layout"].placement == "S[0], S[1]"
    assert "under 0.1% of all steps" in said(explorer, "cost")
    assert "R.nn.relu 64 ops" in said(explorer, "cost")
    assert "min 4, max 4" in said(explorer, "value")
    explorer.views["listing"].selection = OUT
    steps = [step for step in wb.plan(explorer.module, sizes={"n": 8}).steps if step.binding == "out"]
    assert said(explorer, "cost").startswith(in_seconds(sum(step.seconds for step in steps)))
    assert "all_reduce sends 256 B" in said(explorer, "cost")
    for text in "R.nn.relu", "all_reduce", "min 64, max 64", "data:image/svg+xml":
        assert text in explorer.static_html()


def test_sizes_and_hardware_reach_the_cost(made):
    explorer = wb.explore(made["ws"].module, selection=WIDE, panes=SMALL)
    assert "depends on n" in said(explorer, "cost")
    explorer._answer("try_size", "n", 4096)
    explorer._answer("use_hardware", "h100")
    expected = wb.plan(explorer.module, wb.Hardware.named("h100"), sizes={"n": 4096})
    assert f"time {in_seconds(expected.seconds)}" in said(explorer, "cost")


def test_nothing_is_planned_or_run_until_its_section_is_open(made, monkeypatch):
    calls = []
    for name, real in ("plan", wb.plan), ("values", wb.values):
        monkeypatch.setattr(
            f"workbench.exploring.inspection.{name}",
            lambda *args, name=name, real=real, **options: calls.append(name) or real(*args, **options),
        )
    explorer = wb.explore(made["ws"].module, made["inputs"], selection=WIDE, panes=SMALL, sections=["origin"])
    assert calls == []
    explorer.sections = ["cost", "value"]
    explorer.selection = OUT
    assert calls == ["plan", "values"]


def test_a_section_that_fails_says_so_and_breaks_nothing_else(made):
    explorer = wb.explore(made["ws"].module, made["inputs"][::-1], selection=WIDE, panes=SMALL)
    assert "wb-part-problem" in explorer._shown["value"].markup
    assert "R.matmul" in said(explorer, "cost")
    empty = wb.explore(wb.Workspace())
    assert "no Relax function" in said(empty, "graph")
    assert "listing" in empty.views


def test_with_no_inputs_it_runs_only_when_asked(made):
    explorer = wb.explore(made["ws"].module, selection=WIDE, panes=SMALL, sizes={"n": 2})
    assert "Give wb.explore inputs" in said(explorer, "value")
    explorer.make_up_inputs = True
    assert said(explorer, "value").startswith("On made-up inputs.")
    assert explorer.inspection.values()["wide"].value.shape == (2, 32)


@pytest.mark.parametrize("spelled", ["ws", "ws.module", "sharded", "steps"])
def test_the_line_for_a_tried_placement_runs_where_it_is_pasted(made, monkeypatch, spelled):
    steps = wb.trace([wb.transform.PropagateSharding()], made["ws"].module)
    names = {"ws": made["ws"], "changed": "the user's"} | ({"steps": steps} if spelled == "steps" else {})
    names |= {"sharded": steps.module} if spelled == "sharded" else {}
    monkeypatch.setattr("workbench_widgets.explorer.view.user_namespace", lambda: names)
    explorer = wb.explore(eval(spelled, names), sizes={"n": 8}, panes=SMALL, stage=-1, selection=HIDDEN)
    before = explorer.module.script()
    explorer.views["layout"].placement = "R, S[1]"
    exec(explorer.code, names)
    pasted = wb.plan(names["changed2"], sizes={"n": 8})
    assert str(wb.why_sharded(names["changed2"], "hidden").placement) == "R, S[1]"
    assert (explorer.trial.now.bytes_sent, explorer.trial.then.bytes_sent, pasted.bytes_sent) == (
        256,
        512,
        512,
    )
    assert f"time {in_seconds(explorer.trial.now.seconds)} {in_seconds(pasted.seconds)}" in said(
        explorer, "trial"
    )
    assert (explorer.module.script(), names["changed"]) == (before, "the user's")
    explorer.selection = OUT
    assert explorer.placement is explorer.trial is None
    assert "trial" not in explorer._shown


def test_a_module_with_no_name_gets_a_pass_to_apply(made):
    explorer = wb.explore(made["ws"].module, panes=SMALL, selection=HIDDEN, placement="R, R")
    exec(explorer.code, names := dict(vars(sys.modules["__main__"])))
    assert wb.structural_equal(names["change"](explorer.module), explorer.trial.module)


def test_the_selection_is_carried_through_fusion_and_lowering_and_back(trace):
    explorer = wb.explore(trace, panes=SMALL, sections=["history"], selection=WIDE)
    kernels = []
    for stage in range(len(trace.modules)):
        explorer.stage = stage
        assert explorer.selected.struct_info.shape.values[1] == 32
        kernels.append(explorer.inspection.kernel(explorer.selection))
    assert list(dict.fromkeys(kernels)) == [None, "matmul", "fused_matmul_relu"]
    assert "FuseTIR" in said(explorer, "history")
    last = explorer.selection
    explorer.stage = 0
    assert explorer.selection == WIDE
    assert (
        wb.explore(trace, panes=SMALL, stage=-1, selection=last)._exploration.follow(last, stage, 0) == HIDDEN
    )


def test_a_binding_that_a_pass_removes_is_said_to_be_gone_and_comes_back(trace):
    explorer = wb.explore(trace, panes=[*SMALL, "diff"], sections=[], stage=1)
    assert explorer.views["diff"].compared == (0, 1)
    explorer.views["diff"].selection = "main", "unused"
    assert explorer.selection is None
    assert "Nothing here stands for unused" in said(explorer, "inspector")
    explorer.stage = 0
    assert explorer.selection == ("main", "unused")
    explorer.views["diff"].compared = 1, 3
    assert (explorer.stage, explorer.views["diff"].compared) == (3, (1, 3))


def test_at_the_original_a_name_in_the_diff_of_the_pipeline_leads_to_what_it_came_from(trace):
    explorer = wb.explore(trace, panes=["diff"], stage=-1, selection=None)
    lowered = explorer._exploration.follow(OUT, 0, explorer.stage)
    explorer.stage = 0
    assert explorer.inspection.variable(lowered) is None
    explorer.views["diff"].selection = lowered
    assert (explorer.stage, explorer.selection) == (0, OUT)


def test_a_fused_call_costs_what_is_in_it(trace):
    explorer = wb.explore(trace, panes=SMALL, sizes={"n": 8}, stage=4, selection=HIDDEN)
    assert sum(step.operations for step in explorer.inspection.steps(HIDDEN)) == 2 * 8 * 16 * 32 + 8 * 32
    explorer.stage = -1
    assert sum(step.operations for step in explorer.inspection.steps(explorer.selection)) >= 2 * 8 * 16 * 32


def test_it_opens_at_a_divergence(made):
    @wb.transform.module_pass
    class Wrong(wb.transform.Mutator):
        def visit_call(self, call):
            return R.negative(*call.args) if call.op is R.nn.relu else None

    explorer = wb.explore(
        wb.trace([made["passes"][0], Wrong()], made["plain"].module, made["inputs"]), panes=SMALL
    )
    assert (explorer.stage, explorer.selection) == (2, HIDDEN)
    assert "min -4, max -4" in said(explorer, "value")
    explorer.stage = 1
    assert "min 4, max 4" in said(explorer, "value")


def test_a_selected_kernel_has_its_view(trace):
    explorer = wb.explore(trace, panes=["kernel"], selection=WIDE, sizes={"n": 8})
    assert explorer.views == {}
    explorer.stage = 2
    assert "Kernel matmul" in explorer.views["kernel"].static_html()
    alone = wb.explore(explorer.module["matmul"])
    assert list(alone.views) == ["listing", "kernel"]


def test_the_graphs_colouring_follows_the_sizes_and_stays_through_the_passes(trace):
    explorer = wb.explore(trace, panes=["graph"], sizes={"n": 8})
    explorer.views["graph"].colour_by = "time"
    small = explorer.views["graph"].measure.total
    explorer.sizes = {"n": 8000}
    assert explorer.views["graph"].measure.total > 10 * small
    explorer.colour_by, explorer.stage = "divergence", 2
    assert explorer.views["graph"].colour_by == "divergence"
    assert explorer.views["graph"].measure.total < 1e-5


def test_one_search_serves_every_pane(made):
    explorer = wb.explore(made["ws"].module, query="matmul")
    assert explorer._answer("matches", "matmul") == [WIDE, OUT]
    assert {view.query for view in explorer.views.values()} == {"matmul"}


def test_it_follows_a_workspace_without_keeping_it_or_its_old_views():
    ws, before = wb.Workspace(), set(ipywidgets.widgets.widget._instances)

    def write(operator):
        with ws.function("main", key="body"):
            y = operator(R.arg("x", R.Tensor((4,), "float32")))
            R.func_ret_value(y)

    write(R.exp)
    explorer = ExplorerView(ws, selection=("main", "y"))
    write(R.sin)
    assert "R.sin" in explorer.static_html()
    assert "R.exp" not in explorer.static_html()
    alive, ws = weakref.ref(ws), None
    gc.collect()
    assert alive() is None
    explorer.close()
    assert set(ipywidgets.widgets.widget._instances) <= before


def test_the_inputs_give_sizes_to_a_function_that_is_written_later():
    ws = wb.Workspace()
    explorer = wb.explore(ws, [np.ones((8, 3), "float32")], sizes={"m": 5}, panes=["inspector"])
    with ws.function("main", key="body"):
        R.func_ret_value(R.exp(R.arg("x", R.Tensor(("n", "m"), "float32"))))
    assert explorer.sizes == explorer.inspection.sizes == {"n": 8, "m": 5}


def test_saving_opens_no_widget_in_the_notebook(made, monkeypatch, tmp_path):
    explorer = wb.explore(made["ws"].module, panes=SMALL)
    monkeypatch.setattr(ipywidgets.Widget, "open", opened := Mock())
    explorer.save_html(tmp_path / "page.html")
    assert not opened.called
    assert "R.nn.relu" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_bad_arguments_are_named(made):
    module = made["ws"].module
    for subject, options, message in [
        (3, {}, "not int"),
        (module, {"selection": ("main", "nothing")}, "no variable 'nothing'"),
        (module, {"stage": 1}, "from 0 to 0"),
        (module, {"colour": "time"}, "no trait `colour`"),
        (module, {"selection": "hidden"}, "a function and a variable"),
        (module, {"panes": ["grap"]}, "some of listing, graph"),
        (module, {"sizes": 8}, "`sizes` is a dictionary"),
        (module, {"hardware": "h100"}, "Hardware.named"),
        (module, {"placement": "R, R"}, "select a tensor on a mesh"),
        (module, {"inputs": {"y": 1}}, "w_out"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.explore(subject, **options)
