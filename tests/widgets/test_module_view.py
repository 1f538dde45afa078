"""What the views of a module and of a workspace answer when their script asks."""

import gc
import json
import random
import weakref
from dataclasses import replace

import pytest
import traitlets
from corpus_cases import SUPPORTED, Case

import workbench as wb
from workbench.ir import Origin
from workbench.script import ir as I, relax as R
from workbench.script.printer import listing
from workbench_widgets import ModuleView, WorkspaceView
from workbench_widgets.module_view.history import history
from workbench_widgets.paging import pages_holding

VECTOR = R.Tensor((4,), "float32")


def ask(view, *question):
    return json.loads(json.dumps(view._answer(*question)))


def rows(view, toggled=()):
    count = view._answer("overview", 0, toggled)["count"]
    return [row for page in pages_holding(0, count) for row in view._answer("page", 0, toggled, page)]


def texts(view, toggled=()):
    return [row.code.text(annotated=False) for row in rows(view, toggled)]


def chain(length):
    ws = wb.Workspace()
    with ws.function("main", key="input"):
        value = R.arg("x", VECTOR)
    with ws.function("main", key="body"):
        for _ in range(length):
            value = R.sin(value)
        R.func_ret_value(value)
    return ws


def lowered():
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg("x", R.Tensor((4, 4), "float32"))
        out = R.nn.relu(x @ x)
        R.func_ret_value(out)
    return wb.transform.LegalizeOps()(ws.module)


def squeezed(text):
    return "".join(text.split()).replace(",)", ")")


def test_every_corpus_module_unfolds_to_its_script_and_any_row_can_be_reached():
    rng = random.Random(0)
    for case in SUPPORTED[::3]:
        module = wb.parse(case.text())
        view, printed = ModuleView(module), listing(module)
        outline = view._snapshot.outline
        unfolded = rows(view, [fold.key for fold in outline.folds.values() if fold.starts_closed])
        assert squeezed("".join(row.code.text() for row in unfolded)) == squeezed(printed.text()), case
        toggled = [fold.key for fold in outline.folds.values() if rng.random() < 0.5]
        wanted = rng.choice(unfolded)
        opened, position = ask(view, "locate", wanted.number, toggled, True)
        assert rows(view, opened)[position].code == wanted.code, case
        for function, names in printed.variables.items():
            for name in names:
                row = unfolded[ask(view, "details", function, name)["row"]]
                is_branching = row.code.text().startswith("if ")
                assert is_branching or (function, name) in [t.name[:2] for t in row.code.head if t.name], case


def test_kernels_start_folded_and_open_with_the_tier_of_each_block():
    module = lowered()
    view = ModuleView(module)
    assert [text.split("(")[0] for text in texts(view)[2:6]] == ["def matmul", "def relu", "", "@R.function"]
    assert not any(row.notes for row in rows(view))
    opened, _ = ask(view, "locate", ask(view, "signature", "matmul"), [], True)
    (tier,) = wb.kernel_tiers(module["matmul"])
    noted = {row.code.text(): row.notes for row in rows(view, opened) if row.notes}
    assert noted == {f'with T.sblock("{tier.block}"):': [("dot tier", tier.reason.replace("`", ""))]}
    assert "dot tier" in view.static_html()
    assert any(row.notes for row in rows(ModuleView(module["relu"])))


def test_a_long_signature_starts_folded():
    params = ", ".join(f'w{index}: R.Tensor((4,), "float32")' for index in range(30))
    view = ModuleView(wb.parse(f"@R.function\ndef main({params}):\n    return w0"))
    assert [row.hidden for row in rows(view) if row.hidden] == ["26 parameters"]
    opened, position = ask(view, "locate", ask(view, "details", "main", "w29")["row"], [], True)
    assert texts(view, opened)[position].startswith("w29: ")


def test_search_sees_into_folds_and_only_the_annotations_that_are_shown():
    view = ModuleView(lowered())
    assert len(ask(view, "matches", "t.SBLOCK(", False)) == 2
    assert len(ask(view, "matches", "out = ", False)) == 1
    assert [len(ask(view, "matches", "out: R.Tensor", shown)) for shown in (False, True)] == [0, 1]


def test_a_history_goes_through_the_passes_down_to_the_line():
    rewrite, line = ask(ModuleView(lowered()), "details", "main", "out")["steps"]
    assert rewrite[0] == "LegalizeOps"
    assert line[2] == ["out = ", "R.nn.relu(x @ x)", ""]
    explained = replace(Origin.helping("Second", Origin.derived("First", Origin())), reason="x is split")
    assert [step[:2] for step in history(explained)] == [("Second", "x is split"), ("First", "rewrote it")]


def test_what_is_sent_first_does_not_grow_with_the_module():
    module = lowered()

    def with_kernels(count):
        return wb.IRModule(
            {**module.functions, **{f"k{i}": module["relu"] for i in range(1000, 1000 + count)}}
        )

    for make in (lambda size: chain(size).module), with_kernels:
        small, large = (len(json.dumps(ModuleView(make(size)).get_state())) for size in (150, 900))
        assert large < small + 20


def test_a_selection_that_a_view_lacks_does_not_break_a_link():
    module = wb.parse(Case("sharded/mesh_2d_propagated").text())
    view, other = ModuleView(module), ModuleView(chain(1))
    traitlets.link((view, "selection"), (other, "selection"))
    assert view.selected is None
    view.set_state({"selection": ["main", "w1"]})
    assert view.selection == other.selection == ("main", "w1")
    assert view.selected is module["main"].params[1]
    assert other.selected is None
    assert ask(other, "details", "main", "w1") is None
    with pytest.raises(wb.WorkbenchError, match="no variable 'w9'"):
        ModuleView(module, selection=("main", "w9"))


# Workspaces


def test_each_line_is_owned_by_the_cell_that_made_it():
    ws = wb.Workspace()
    with ws.cell("settings"):
        I.module_attrs({"version": 1})
    with ws.cell("library"):
        I.decl_function("relu", lowered()["relu"])
    with ws.function("main", key="input"):
        x = R.arg("x", VECTOR)
    with ws.function("main", key="flow"), R.dataflow():
        h = R.exp(x)
        R.output(h)
    with ws.function("main", key="branch"):
        flag = R.arg("flag", R.Tensor((), "bool"))
        with R.If(flag):
            with R.Then():
                R.sin(h)
            with R.Else():
                R.cos(h)
    with ws.function("main", key="result"):
        R.func_ret_value(h)
    cells = {cell.key: cell for cell in ws.cells}
    assert [var.name for var in cells["flow"].variables] == ["h"]
    assert (cells["settings"].settings, cells["library"].functions) == (("attrs",), ("relu",))
    assert [key for key, cell in cells.items() if cell.returns] == ["result"]
    owned = [(row.owner, row.code.text().split("(")[0].split(":")[0]) for row in rows(WorkspaceView(ws))]
    assert [each for each in owned if each[0] and not each[1].startswith("gv")] == [
        ("settings", "I.module_attrs"),
        ("library", "def relu"),
        ("input", "x"),
        ("branch", "flag"),
        ("flow", "with R.dataflow"),
        ("flow", "h"),
        ("flow", "R.output"),
        ("branch", "if flag"),
        ("branch", "else"),
        ("result", "return h"),
    ]
    assert {owner for owner, head in owned if head.startswith("gv")} == {"branch"}


def test_a_workspace_view_follows_reruns_removals_and_undo_where_a_module_view_does_not():
    ws = chain(1)
    live, still = WorkspaceView(ws), ModuleView(ws)
    at_first = texts(live)
    with ws.function("main", key="input"):
        R.arg("x", R.Tensor((8,), "float32"))
    assert 'x: R.Tensor((8,), dtype="float32"),' in texts(live)
    with pytest.warns(wb.builder.StaleWarning):
        ws.remove("input")
    assert [(cell.key, cell.is_stale, cell.variables) for cell in ws.cells] == [("body", True, ())]
    ((heading, _, problem),) = ask(live, "overview", 0, [])["notices"]
    assert (heading, ws.stale[0].reason in problem) == ("Stale: the block with key 'body'", True)
    assert "(8,)" not in still.static_html()
    ws.undo()
    ws.undo()
    assert texts(live) == at_first
    assert live._revision == 4


def test_a_view_prints_nothing_unasked_stops_when_closed_and_lets_the_workspace_go():
    ws = chain(1)
    view, closed = WorkspaceView(ws), WorkspaceView(ws)
    closed.close()
    ws.remove("body")
    assert (view._revision, closed._revision) == (1, 0)
    assert "listing" not in vars(view._snapshot)
    history = weakref.ref(ws._history)
    del ws
    gc.collect()
    assert history() is None
    assert texts(view)[-1] == "return R.tuple()"
