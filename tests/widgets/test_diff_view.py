"""What the view of a diff sends to the browser, and its static form."""

import re
from html import unescape

import pytest
from corpus_cases import Case
from widgets.compared import LAYER, MARKUP, T, chain, fusing, marked_up, static_text

import workbench as wb
from workbench_widgets import DiffView
from workbench_widgets.code import text_of
from workbench_widgets.diff.comparison import Comparison
from workbench_widgets.paging import pages_holding


def rows_of(comparison):
    return [row for number in pages_holding(0, len(comparison)) for row in comparison.page(number)]


def pairs_of(diff):
    return [pair for pair, _, _ in rows_of(Comparison(diff))]


def marked(line):
    return text_of([token for token in line.tokens() if token.changed])


def test_a_change_of_struct_info_alone_is_shown_and_marked():
    module = wb.parse(Case("sharded/megatron_mlp_annotated").text())
    diff = wb.diff(module, T.PropagateSharding()(module))
    rows = {pair.after.head[0].text: pair for pair in pairs_of(diff) if pair.after and pair.after.head}
    assert rows["hidden"].is_retyped
    assert marked(rows["hidden"].after) == 'R.DTensor"mesh[0]", "S[1]"'
    assert marked(rows["w_out"].after) == 'R.DTensor"mesh[0]", "S[0]"'
    text = static_text(DiffView(diff))
    assert diff.summary() in text
    assert rows["hidden"].after.text() in text


def test_unchanged_runs_are_folded_around_a_change():
    diff = wb.diff(chain(40), chain(40, [20]))
    comparison = Comparison(diff)
    above, *rows, below = comparison.shown_rows()
    assert above.label.endswith("unchanged lines, up to a change in main")
    assert (above.start, below.stop) == (0, len(comparison))
    assert [comparison.pair(row).kind for row in rows] == ["same", "same", "changed", "same", "same"]
    changed, _, words = comparison.page(0)[rows[2]]
    assert (marked(changed.before), marked(changed.after), changed.is_retyped) == ("R.sin", "R.exp", False)
    assert words == ["R.sin became R.exp"]
    assert comparison.outline()["changes"] == [rows[2]] == [comparison.row_of("main", "v21")]
    assert comparison.details(0) == [("main.v21: R.sin became R.exp", rows[2])]
    assert static_text(DiffView(diff)).count("unchanged lines") == 2


def test_parameters_are_aligned_by_name():
    def taking(*names):
        params = ", ".join(f'{name}: R.Tensor((4,), "float32")' for name in names)
        return wb.parse(f"@R.function\ndef main({params}):\n    return a")

    comparison = Comparison(wb.diff(taking("a", "c"), taking("a", "b", "c")))
    (row,) = comparison.outline()["changes"]
    assert (comparison.pair(row).kind, comparison.pair(row).after.head[0].text) == ("added", "b")
    assert comparison.row_of("main", "b") == row


@pytest.mark.parametrize("case", ["layer", "sharded/megatron_mlp_annotated"])
def test_every_step_shows_both_listings_whole_and_every_link_leads_to_its_bindings(case):
    passes = [*fusing(), T.vm_pipeline()] if case == "layer" else [T.PropagateSharding(), T.LowerDistIR()]
    trace = wb.trace(passes, LAYER if case == "layer" else wb.parse(Case(case).text()))
    assert trace.error is None
    for step in trace.steps:
        diff = step.diff
        rows = rows_of(Comparison(diff))
        for side, listing in enumerate(diff.listings):
            shown = "".join(pair[1 + side].text() for pair, _, _ in rows if pair[1 + side])
            whole = "".join(line.text for line in listing.lines)
            assert re.sub("[ ,]", "", shown) == re.sub("[ ,]", "", whole)
        links = {link.number: link for _, sides, _ in rows for side in sides for link in side}
        assert len(links) == len(diff.merged) + len(diff.split) + len(diff.moved)
        for link in links.values():
            for side, relatives in enumerate((link.before, link.after)):
                assert all(link in rows[row][1][side] for _, row in relatives.rows)


def test_fused_bindings_are_linked_and_whole_kernels_are_folded():
    comparison = Comparison(wb.diff(T.LegalizeOps()(LAYER), T.Sequential(fusing())(LAYER)))
    assert "1 added kernel and 3 removed kernels" in [fold.label for fold in comparison.folds]
    trace = wb.trace(fusing(), LAYER)
    comparison = Comparison(wb.diff(trace.modules[1], trace.module))
    _, (_, (link,)), _ = comparison.page(0)[comparison.row_of("main", "out")]
    assert (link.kind, [name for name, _ in link.before.rows]) == ("merged", ["product", "gap", "out"])


def test_what_is_sent_at_first_does_not_grow_with_the_modules():
    def sent(length):
        state = DiffView(wb.diff(chain(length), chain(length, [length - 50]))).get_state()
        return len(state["_content"]) + len(state["_ready_answers"])

    assert sent(3000) < 1.2 * sent(300)


def test_the_selection_names_a_variable_of_either_side_or_of_neither():
    before, after = chain(3), chain(2)
    view = DiffView(wb.diff(before, after), selection=("main", "v2"))
    assert view.selected is after.body.bindings[1].var
    view.selection = ("main", "v3")
    assert view.selected is before.body.bindings[2].var
    view.selection = ("elsewhere", "v3")
    assert view.selected is None


def test_the_static_form_follows_the_mode():
    diff = wb.diff(chain(2), chain(2, [1]))
    assert static_text(DiffView(diff)).count("v1 = R.sin(v0)") == 2
    assert static_text(DiffView(diff, mode="unified")).count("v1 = R.sin(v0)") == 1
    assert "data:image/svg+xml" in DiffView(diff, mode="graph").static_html()


def test_markup_stays_text_in_a_saved_page(tmp_path):
    wb.diff(marked_up(wb.script.relax.sin), chain(1)).save_html(tmp_path / "diff.html")
    page = (tmp_path / "diff.html").read_text(encoding="utf-8")
    assert MARKUP not in page
    assert MARKUP in unescape(page)
