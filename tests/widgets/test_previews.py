"""What the views of large modules show before they have printed them."""

import json

import pytest
from corpus_cases import SUPPORTED
from widgets.compared import SwapOperands, T, chain, static_text

import workbench as wb
from workbench.script.printer import excerpts, listing
from workbench.script.printer.spelling import Spelling
from workbench.tracing.excerpts import first_changes, first_changes_by_pass
from workbench_widgets import DiffView, ModuleView, TraceView
from workbench_widgets.showing import mimebundle


@pytest.fixture
def small_excerpts(monkeypatch):
    monkeypatch.setattr(excerpts, "LARGE", 40)
    monkeypatch.setattr(excerpts, "MOST_BINDINGS", 12)


def sent_ahead(view):
    return {json.loads(question)[0]: answer for question, answer in json.loads(view._ready_answers).items()}


def differing(rows):
    return [(row.kind, str(row.before), str(row.after)) for row in rows if row.kind != "same"]


def subtracting(length, at):
    lines = [f"    v{i + 1} = R.{f'subtract(v{i}, v0)' if i == at else f'sin(v{i})'}" for i in range(length)]
    head = '@R.function\ndef main(v0: R.Tensor((4,), "float32")):'
    return wb.IRModule({"main": wb.parse("\n".join([head, *lines, f"    return v{length}"]))})


@pytest.mark.parametrize("room", [1, 4, 9])
def test_an_opening_has_the_first_bindings_as_the_whole_script_has_them(room, monkeypatch):
    monkeypatch.setattr(excerpts, "MOST_BINDINGS", room)
    for case in SUPPORTED:
        module = wb.parse(case.text())
        part, whole = excerpts.opening(module).lines, listing(module).lines
        remaining = iter(whole)
        assert all(line in remaining for line in part), case
        first = [line for line in part if line.binding]
        assert first == [line for line in whole if line.binding][: len(first)], case
        assert len(first) <= room


@pytest.mark.usefixtures("small_excerpts")
def test_a_first_paint_prints_no_more_of_a_larger_module(monkeypatch):
    def printed_for(length):
        module = subtracting(length, at=length // 2)
        subjects = module, wb.diff(module, chain(length)), wb.trace([SwapOperands()], module)
        calls, write = [], Spelling.expr
        with monkeypatch.context() as patch:
            patch.setattr(Spelling, "expr", lambda self, expr: calls.append(expr) or write(self, expr))
            for subject in (*subjects, subjects[-1].steps[0]):
                bundle, _ = mimebundle(subject)
                assert "R.sin" in bundle["text/html"] and bundle["text/plain"].endswith("repr() gives")
        assert "diff" not in vars(subjects[-1].steps[0])
        return len(calls)

    assert printed_for(100) == printed_for(400)


@pytest.mark.usefixtures("small_excerpts")
def test_the_whole_script_follows_its_opening():
    view = ModuleView(chain(80))
    ((overview, rows),) = sent_ahead(view).values()
    assert rows == json.loads(json.dumps(view._answer("page", 0, [], 0)))[: overview["count"]]
    assert view._answer("overview", 0, [])["summary"] == "80 bindings"
    assert "v12 = " in static_text(view) and "v13 = " not in static_text(view)


@pytest.mark.usefixtures("small_excerpts")
def test_a_signature_that_is_cut_says_so():
    params = ", ".join(f'w{index}: R.Tensor((4,), "float32")' for index in range(400))
    view = ModuleView(wb.parse(f"@R.function\ndef main({params}):\n    y = R.exp(w399)\n    return y"))
    assert "over 296 parameters" in static_text(view) and "y = R.exp(w399)" in static_text(view)


@pytest.mark.usefixtures("small_excerpts")
@pytest.mark.parametrize("at", [1, 2, 40, 79])
def test_the_first_changes_are_those_of_the_whole_diff(at):
    module = subtracting(80, at)
    swapped = SwapOperands()(module)
    for after in swapped, chain(80):
        diff = wb.diff(module, after)
        assert differing(first_changes(diff).rows) == differing(diff.rows) != []
    assert differing(first_changes_by_pass(module, swapped).rows) == differing(wb.diff(module, swapped).rows)


@pytest.mark.parametrize("room", [2, 7])
def test_no_excerpt_shows_a_change_to_a_binding_that_the_diff_does_not_have(room, monkeypatch):
    monkeypatch.setattr(excerpts, "MOST_BINDINGS", room)
    passes = [T.CanonicalizeBindings(), T.DeadCodeElimination(), T.LambdaLift(), T.LegalizeOps()]
    for case in SUPPORTED[::2]:
        for step in wb.trace(passes, wb.parse(case.text())).steps:
            diff = step.diff
            changes = (*diff.added, *diff.removed, *diff.changed)
            touched = {None, *(side for change in changes for side in (change.before, change.after))}
            for row in first_changes(diff).rows:
                line = row.after or row.before
                assert line.binding is None or (row.kind != "same") == (line.binding in touched), case
            first_changes_by_pass(step.before, step.after)


@pytest.mark.usefixtures("small_excerpts")
def test_a_large_diff_with_a_selection_opens_at_it():
    diff = wb.diff(chain(80), chain(80, [40]))
    assert list(sent_ahead(DiffView(diff))) == ["preview"]
    assert "row_of" in sent_ahead(DiffView(diff, selection=("main", "v70")))


@pytest.mark.usefixtures("small_excerpts")
def test_a_large_trace_is_counted_when_the_browser_asks():
    trace = wb.trace([T.DeadCodeElimination(), SwapOperands()], subtracting(80, at=40))
    assert trace.first_divergence.binding == "v41"
    view = TraceView(trace)
    unchecked = wb.trace([T.DeadCodeElimination(), SwapOperands()], trace.original)
    assert TraceView(unchecked).compared == (1, 2)
    assert (view.compared, view.selection) == ((1, 2), None)
    view._answer("count")
    findings = json.loads(view._findings)
    assert findings["summary"] == "2 steps, 1 with an effect"
    assert [stage[3][-1] for stage in findings["stages"]] == [80, 80, 80]
    assert view.selection == ("main", "v41")
