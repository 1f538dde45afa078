"""What the view of a plan shows."""

import re
from html import unescape

import pytest
from corpus_cases import SUPPORTED
from sharding.decoders import Decoder
from widgets.test_views import MARKUP, StaticForm, chain, dtensor

import workbench as wb
from workbench.script import printer, relax as R
from workbench_widgets import ModuleView, PlanView
from workbench_widgets.plan.charts import MAX_COLUMNS
from workbench_widgets.plan.links import Links
from workbench_widgets.showing import mimebundle


def planned(layout="tensor", hardware=None, **model):
    return wb.plan(Decoder(**model).laid_out(layout), hardware)


def test_layers_share_rows_until_they_are_unfolded():
    view = PlanView(planned(layers=3))
    assert StaticForm(view).text.count("3 \N{MULTIPLICATION SIGN} all_reduce") == 2
    view.fold_repeats = False
    assert StaticForm(view).text.count("all_reduce at") == 6


def test_a_plan_that_does_not_fit_says_so_and_draws_the_limit():
    tight, roomy = (StaticForm(PlanView(planned(hardware=wb.Hardware(memory=m)))).text for m in (1024, 2**30))
    assert "DOES NOT FIT in 1 KiB" in tight and "┅ limit" in tight
    assert "fits in 1 GiB" in roomy and "┅ limit" not in roomy


def test_unbound_symbols_get_a_note_and_then_their_sizes():
    module = Decoder(batch="b", length="n").laid_out("tensor")
    view = PlanView(wb.plan(module, sizes={"b": 2}))
    assert 'sizes={"n": ...}' in StaticForm(view).text
    view.sizes = {"n": 8}
    (shown,), direct = view.plans, wb.plan(module, sizes={"b": 2, "n": 8})
    assert (shown.sizes, shown.seconds, shown.peak_bytes) == (direct.sizes, direct.seconds, direct.peak_bytes)
    assert "Live at the peak" in StaticForm(view).text


def test_two_plans_share_their_scales():
    small, large = planned(), planned(batch=64)
    html = PlanView(small, large, labels=("small", "large")).static_html()
    widths = [float(width) for width in re.findall(r"width:([\d.]+)%;min-width:1px;height:14px", html)]
    assert sum(widths[:2]) == pytest.approx(100 * small.seconds / large.seconds, abs=0.02)
    assert widths[3] == pytest.approx(100 * large.communication_seconds / large.seconds, abs=0.02)
    assert "small → large: " in html and f"{large.peak_bytes / small.peak_bytes:.3g} times the memory" in html
    backwards = PlanView(large, small).static_html()
    assert f"A → B: {1 - small.seconds / large.seconds:.0%} less time" in backwards
    assert "the same time and the same memory" in PlanView(small, small).static_html()


def test_a_selection_names_the_same_variable_as_in_the_listing():
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg(MARKUP, dtensor((4, 4), "S[0], R"))
        whole = R.dist.redistribute(x, x.struct_info.mesh, "R, R")
        R.func_ret_value(whole)
    view = PlanView(wb.plan(ws.module))
    assert "<img src=x" not in view.static_html()
    printed = re.sub(r"\W", "_", MARKUP)
    assert f'[["main","{printed}"]]' in unescape(view.static_html())
    assert ModuleView(ws.module, selection=("main", printed)).selected.name == MARKUP
    view.selection = "main", "whole"
    assert [step.kind for step in view.selected] == ["all_gather"]
    view.selection = "elsewhere", "x"
    assert view.selected == []


def test_storages_show_the_tensors_that_reuse_them():
    plan = wb.plan(wb.transform.vm_pipeline()(chain(6)))
    html = mimebundle(plan)[0]["text/html"]
    assert max(len(storage.tensors) for storage in plan.storages) > 1
    for storage in plan.storages:
        for tensor in storage.tensors:
            assert f"{tensor.name}: 16 B, steps {tensor.first} to {tensor.last}" in html


def test_a_long_program_is_charted_in_few_columns_with_its_peak():
    plan = wb.plan(chain(1000))
    html = PlanView(plan).static_html()
    assert html.count("Step ") == MAX_COLUMNS
    assert f"Step {plan.devices[0].peak_step}," in html


def test_a_function_that_does_nothing_has_a_view():
    assert "Collectives none" in StaticForm(PlanView(wb.plan(chain(0)))).text


@pytest.mark.parametrize("case", SUPPORTED[::5], ids=str)
def test_corpus_plans_are_drawn(case):
    module = wb.parse(case.text())
    for function in module.relax_functions():
        assert "Collectives" in StaticForm(PlanView(wb.plan(module, function=function))).text


@pytest.mark.parametrize("case", SUPPORTED[::5], ids=str)
def test_links_have_the_printed_names_also_when_nothing_is_printed(case):
    module = wb.parse(case.text())
    links, listed = Links(module), printer.listing(module).variables
    for function in module.relax_functions():
        first = {each.var.name: printed for printed, each in reversed(listed[function].items())}
        assert {name: links.named(function, name)[1] for name in first} == first


def test_anything_else_is_refused():
    with pytest.raises(wb.WorkbenchError, match="not IRModule"):
        PlanView(chain(1))
