"""The workspace is the notebook on the page: what Restart and Run All would build, or else it refuses."""

import os
import random

import numpy as np
import pytest
from builder.workspace.kernels import Page, new_shell
from builder.workspace.pages import EDITS, SETUP, Layers, argument, block, edit_at_random, fresh_run, mend

import workbench as wb

SEEDS = 400 if os.environ.get("WORKBENCH_SWEEP") == "full" else 12
INPUT = block('h = R.arg("x", R.Tensor((4,), "float32"))')
RESULT = block("R.func_ret_value(h)")
DOUBLE, SQUARE = block("h = h + h"), block("h = h * h")
SCALED = block('h = h * R.const(scale, "float32")')


@pytest.fixture
def open_page(tmp_path):
    with new_shell(tmp_path) as shell:

        def open_page(*sources, **options):
            page = Page(shell, sources, **options)
            assert "Warning" not in page.run_from(0)
            return page

        yield open_page


def result_of(page):
    module = page.evaluate("ws.module")
    params = [param.name for param in module["main"].params]
    return params, wb.interpret(module)["main"](*map(argument, params))


def assert_is_fresh(page):
    assert page.evaluate("ws.stale") == []
    (params, result), (wanted_params, wanted) = result_of(page), fresh_run(page.code())
    assert params == wanted_params
    np.testing.assert_allclose(result, wanted, rtol=1e-5)


def assert_refuses(page, *stale):
    assert page.stale() == list(stale)
    with pytest.raises(wb.WorkbenchError, match="stale"):
        wb.interpret(page.evaluate("ws.module"))["main"]()


def assert_is_fresh_or_refuses(page):
    if not page.stale():
        assert_is_fresh(page)
    elif "main" in page.evaluate("ws.module"):
        assert_refuses(page, *page.stale())


def run_stale_cells(page):
    page.run_ids(page.evaluate("ws.overview().to_run"))


@pytest.mark.parametrize("reuse", [True, False], ids=["reused", "distinct"])
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.sliced(first=10)
def test_random_edits(open_page, seed, reuse):
    rng = random.Random(seed)
    layers = Layers(rng, reuse=reuse, with_python=True)
    page = open_page(*layers.page(6))
    for _ in range(8):
        touched = [
            edit_at_random(rng, page, layers, kind, 3) for kind in rng.choices(EDITS, k=rng.randint(1, 2))
        ]
        top = min(*touched, mend(page, layers, 3))
        assert_is_fresh_or_refuses(page)
        for _ in range(rng.randint(0, 3)):
            page.run(rng.randrange(1, len(page.cells)), may_raise=True)
            assert_is_fresh_or_refuses(page)
        if rng.random() < 0.5:
            page.run_from(min([top, *page.stale()]))
        else:
            run_stale_cells(page)
        assert_is_fresh(page)


@pytest.mark.parametrize("kind", EDITS)
@pytest.mark.parametrize("seed", range(max(SEEDS // 10, 2)))
def test_running_down_from_an_edit_is_enough(open_page, seed, kind):
    rng = random.Random(seed)
    layers = Layers(rng, reuse=seed % 2, with_python=True)
    page = open_page(*layers.page(8))
    page.run_from(min(edit_at_random(rng, page, layers, kind, 3), mend(page, layers, 3)))
    assert_is_fresh(page)


def test_the_cells_below_are_replayed_without_being_run(open_page):
    page = open_page(SETUP, INPUT, DOUBLE, SQUARE, RESULT)
    page.insert(3, block('w = R.arg("w", R.Tensor((4,), "float32"))', "h = h - w"))
    assert_refuses(page, 3, 4, 5)
    assert page.run(3) == ""
    assert_is_fresh(page)
    for edit in (page.move_down, page.delete):
        edit(2)
        assert_is_fresh(page)


def test_a_comment_is_no_edit(open_page):
    page = open_page(SETUP, INPUT, DOUBLE, RESULT)
    page.write(2, f"# twice\n{DOUBLE}")
    assert_is_fresh(page)


def test_a_cell_that_has_nothing_to_do_with_the_module_need_not_run(open_page):
    page = open_page(SETUP, INPUT, DOUBLE, RESULT)
    for source in ("%pip install nothing", "print(ws, h.struct_info)", "other = np.ones(3)", "not Python"):
        page.insert(2, source)
    np.testing.assert_array_equal(result_of(page)[1], 2 * argument("x"))


@pytest.mark.parametrize(
    ("setting", "change", "use"),
    [
        ("k = 2", "k = 3", "k"),
        ("k = 2\ndef f():\n    return k", "k = 3\ndef f():\n    return k", "f()"),
        ("def f():\n    return 2", "def f():\n    return 3", "f()"),
        ("def g():\n    return 2\nf = lambda: g()", "def g():\n    return 3\nf = lambda: g()", "f()"),
        ("def f(k=2):\n    return k", "def f(k=3):\n    return k", "f()"),
        ("class C:\n    k = 2", "class C:\n    k = 3", "C.k"),
        ("class C:\n    def f(self):\n        return k\nc, k = C(), 2", "k = 3", "c.f()"),
        ("import functools\n@functools.wraps(len)\ndef f():\n    return k\nk = 2", "k = 3", "f()"),
        ("fs = {'f': lambda: k}\nk = 2", "k = 3", "fs['f']()"),
        ("sizes = [2]", "sizes.append(1)", "sum(sizes)"),
        ("sizes = alias = [2]", "alias.append(1)", "sum(sizes)"),
        ("import argparse\nc = argparse.Namespace(k=2)", "setattr(c, 'k', 3)", "c.k"),
        ("a = np.ones(2)", "a.fill(1.5)", "a.sum()"),
        ("a = np.ones(10**6)", "a[1] = 2", "a[:2].sum()"),
        ("a = np.ones(10**6)", "a.fill(1.5)", "a[:2].sum()"),
        ("k = 2", "def f():\n    global k\n    k = 3\nf()", "k"),
        ("k = 2", "k = 3", "eval('k')"),
        ("_ = 2", "_ = 3", "_"),
        ("k = 2\ndef f():\n    return globals()['k']", "k = 3", "f()"),
        ("a = np.ones(10**6)", "a[:2][1:].fill(2)", "a[:2].sum()"),
        ("class C(dict):\n    k = 2\nc = C()", "class C(dict):\n    k = 3\nc = C()", "c.k"),
        ("class C:\n    __slots__ = ('k',)\nc = C()\nc.k = 2", "setattr(c, 'k', 3)", "c.k"),
        ("np.random.seed(0)", "np.random.seed(1)", "np.random.rand()"),
        ("import random\nrandom.seed(0)", "random.random()", "random.random()"),
        ("k = 2", "k = 3", "sum(k for _ in range(1))"),
    ],
)
def test_a_change_to_what_a_cell_read_makes_it_stale(open_page, setting, change, use):
    page = open_page(SETUP, setting, "pass", INPUT, block(f'h = h * R.const({use}, "float32")'), RESULT)
    assert "StaleWarning" in page.run(2, change)
    assert_refuses(page, 4, 5)
    run_stale_cells(page)
    assert_is_fresh(page)
    page.delete(2)
    run_stale_cells(page)
    assert_is_fresh(page)


def test_setting_a_variable_to_what_it_was_changes_nothing(open_page):
    helper = 'scale = 2\nbias = np.arange(4.0)\ndef f(v):\n    return v + R.const(bias * scale, "float32")'
    page = open_page(SETUP, helper, INPUT, block("h = f(h)"), RESULT)
    assert page.run(1, f"unrelated = 1\n{helper}") == ""
    assert_is_fresh(page)


@pytest.mark.parametrize("sends_page", [True, False])
@pytest.mark.parametrize(
    "size",
    [
        "h.struct_info.shape[0]",
        'ws.module["main"].params[0].struct_info.shape[0]',
        'ws.upto(h)["main"].ret_struct_info.shape[0]',
        'ws.global_var("main").struct_info.params[0].shape[0]',
        "ws.cells[0].variables[0].struct_info.shape[0]",
    ],
)
def test_a_size_that_is_passed_on_is_followed(open_page, size, sends_page):
    mean = block('R.func_ret_value(R.sum(h) / R.const(rows, "float32"))')
    page = open_page(SETUP, INPUT, f"size = {size}", "rows = int(size)", mean, sends_page=sends_page)
    page.run(1, INPUT.replace("4", "8"))
    assert_refuses(page, 2, 3, 4)
    page.run_from(2)
    assert wb.interpret(page.evaluate("ws.module"))["main"](np.ones(8, "float32")) == 1


def test_to_look_at_the_module_after_a_block_is_no_dependency(open_page):
    looking = f"{SQUARE}\nprint(h.struct_info, ws.module, ws)"
    page = open_page(SETUP, INPUT, DOUBLE, looking, RESULT)
    assert page.run(1, INPUT.replace("(4,)", '("n",)')) == ""
    np.testing.assert_allclose(result_of(page)[1], (2 * argument("x")) ** 2)


def test_a_cell_sees_variables_as_the_cells_above_left_them(open_page):
    page = open_page(SETUP, "scale = 2", INPUT, SCALED, "scale *= 3", SCALED, RESULT, "print(scale)")
    for at in (3, 4, 4, 5, 3):
        assert page.run(at) == ""
        assert_is_fresh(page)
    assert page.run(7) == "6\n"


def test_a_cell_that_builds_nothing_is_plain_python(open_page):
    page = open_page(SETUP, INPUT, RESULT, "count = 0", "count += len(ws.module.functions)\nprint(count)")
    assert [page.run(4), page.run(4)] == ["2\n", "3\n"]


def test_a_variable_from_below_or_from_a_deleted_cell_is_not_used(open_page):
    page = open_page(SETUP, INPUT, "scale = 2", SCALED, RESULT)
    for edit in (page.move_down, lambda at: page.delete(at + 1)):
        edit(2)
        assert_refuses(page, 2, len(page.cells) - 1)
        printed = page.run(2, may_raise=True)
        assert "NameError" in printed and "no cell above this one sets it" in printed
        assert page.evaluate("scale") == 2


def test_a_variable_that_cannot_be_put_back_names_the_cell_that_makes_it(open_page):
    drawing = block('h = h * R.const(next(numbers), "float32")')
    page = open_page(SETUP, "numbers = iter(range(2, 99))", INPUT, drawing, RESULT)
    page.run(3)
    assert_refuses(page, 1, 3, 4)
    run_stale_cells(page)
    assert_is_fresh(page)


def test_cells_that_ran_before_the_workspace_was_made_count(open_page):
    page = open_page("base = 1", "scale = base + 1", SETUP, INPUT, SCALED, RESULT)
    assert_is_fresh(page)
    page.run(0, "base = 2")
    assert_refuses(page, 1, 4, 5)
    run_stale_cells(page)
    assert_is_fresh(page)


def test_a_cell_that_raised_is_stale(open_page):
    page = open_page(SETUP, INPUT, DOUBLE, RESULT)
    page.run(2, f"{SQUARE}\n1 / 0", may_raise=True)
    assert_refuses(page, 2, 3)
    assert "raised" in page.evaluate("ws.stale[0].reason")
    page.write(2, DOUBLE)
    assert_is_fresh(page)


def test_running_down_does_not_stop_at_a_cell_that_runs_the_module_so_far(open_page):
    trying = 'print(wb.interpret(ws.module)["main"](np.ones(4, "float32"))[0])'
    page = open_page(SETUP, "scale = 2", INPUT, SCALED, RESULT, trying, SCALED, RESULT, trying)
    page.write(1, "scale = 3")
    assert page.run_from(1).splitlines()[-2:] == ["3.0", "9.0"]


def test_a_stale_cell_stops_only_the_values_after_it(open_page):
    page = open_page(SETUP, INPUT, block("early = -h"), block("R.exp(h)"), block("late = R.abs(h)"))
    page.write(3, block("R.sin(h)"))
    assert wb.interpret(page.evaluate("ws.upto(early)"))["main"](np.ones(4, "float32"))[0] == -1
    with pytest.raises(wb.WorkbenchError, match=r"In\[4\] is stale"):
        wb.interpret(page.evaluate("ws.upto(late)"))["main"](np.ones(4, "float32"))


@pytest.mark.parametrize("sends_page", [True, False])
def test_a_value_of_an_earlier_workspace_is_named_as_such(open_page, sends_page):
    page = open_page(SETUP, INPUT, DOUBLE, RESULT, sends_page=sends_page)
    page.shell.user_ns["old"] = page.evaluate("ws")
    assert page.run(0) == ""
    assert "`h` is from an earlier workspace" in page.run(2, may_raise=True)
    page.write(2, SQUARE)
    assert page.run_from(0) == ""
    assert_is_fresh(page)
    assert wb.interpret(page.evaluate("old.module"))["main"](np.ones(4, "float32"))[0] == 2


def test_a_key_that_two_cells_share_is_the_lower_ones(open_page):
    keyed = [source.replace('"main"', '"main", key="k"') for source in (DOUBLE, block("h = R.sin(h)"))]
    page = open_page(SETUP, INPUT, keyed[0], RESULT, keyed[1])
    np.testing.assert_allclose(result_of(page)[1], np.sin(argument("x")))
    page.run(2)
    assert_refuses(page, 4)
    page.run(4)
    np.testing.assert_allclose(result_of(page)[1], np.sin(argument("x")))
    page.delete(4)
    assert_refuses(page, 2, 3)
    run_stale_cells(page)
    assert_is_fresh(page)


def test_undo_brings_back_a_run_or_a_deleted_cell(open_page):
    page = open_page(SETUP, INPUT, DOUBLE, SQUARE, RESULT, "pass")
    for change in (lambda: page.run(2, SQUARE), lambda: page.delete(2)):
        change()
        page.run(-1, "ws.undo()")
        np.testing.assert_allclose(result_of(page)[1], (2 * argument("x")) ** 2)


def test_without_the_page_a_cell_that_runs_again_replaces_itself(open_page):
    page = open_page(SETUP, "scale = 2", INPUT, DOUBLE, SCALED, RESULT, sends_page=False)
    for at, source in (3, SQUARE), (1, "scale = 3"), (4, None), (4, None):
        page.run(at, source)
    assert_is_fresh(page)


def test_without_the_page_a_cell_above_the_first_workspace_counts(open_page):
    page = open_page("scale = 2", SETUP, INPUT, SCALED, RESULT, sends_page=False)
    page.run(0, "scale = 3")
    assert_refuses(page, 3, 4)
    page.run(3)
    assert_is_fresh(page)


@pytest.mark.parametrize("edit", ["insert", "insert a weight", "move"])
def test_without_the_page_a_guess_is_told_at_its_cell_and_the_remedy_works(open_page, edit):
    page = open_page(SETUP, INPUT, DOUBLE, SQUARE, RESULT, sends_page=False)
    if edit == "move":
        page.move_down(2)
        page.run(2)
    elif edit == "insert":
        page.insert(2, block("h = R.sin(h)"))
    else:
        page.insert(2, block('w = R.arg("w", R.Tensor((4,), "float32"))'))
        page.write(3, block("h = h + w"))
        page.run(2)
    printed = page.run(2 if edit == "insert" else 3)
    assert "OrderWarning" in printed and "from the cell that makes the workspace" in printed
    assert page.run_from(0) == ""
    assert_is_fresh(page)


def test_a_cell_at_the_end_that_has_not_run_counts_once_the_run_is_over(open_page):
    page = open_page(SETUP, INPUT, RESULT, "print(ws.stale)")
    page.insert(4, block("R.func_ret_value(-h)"))
    assert page.run(3) == "[]\n"
    assert_refuses(page, 4)


def test_a_widgets_callback_can_replace_a_block_by_its_key(open_page):
    helper = 'def build(op):\n    global y\n    with ws.function("main", key="k"):\n        y = op(h)'
    page = open_page(SETUP, INPUT, f"{helper}\nbuild(R.sin)", block("R.func_ret_value(y)"))
    page.evaluate("build(R.cos)")
    np.testing.assert_allclose(result_of(page)[1], np.cos(argument("x")))


def test_a_branch_a_callee_and_a_constant_in_variables_are_replayed(open_page):
    def defining(op):
        callee = f'with ws.function("f"):\n    R.func_ret_value({op}(R.arg("t", R.Tensor((4,), "float32"))))'
        branches = ["    with R.Then():", f"        {op}(h)", "    with R.Else():", "        R.emit(h)"]
        choice = block("with R.If(R.const(True)) as choice:", *branches)
        return f'{callee}\nf, two = ws.global_var("f"), R.const(2.0)\n{choice}'

    page = open_page(SETUP, INPUT, defining("R.sin"), block("R.func_ret_value(f(choice.var) * two)"))
    assert page.run(2, defining("R.cos")) == ""
    np.testing.assert_allclose(result_of(page)[1], 2 * np.cos(np.cos(argument("x"))), rtol=1e-6)


@pytest.mark.parametrize(
    ("setting", "change", "use"),
    [
        ("config = {'k': 2}\nmodel = {'config': config}", "config['k'] = 3", "model['config']['k']"),
        ("config = {'k': 2}\ndef f(c=config):\n    return c['k']", "config['k'] = 3", "f()"),
        ("a = np.ones(8)\nview = a[:4]", "a *= 2", "view"),
        ("k = 2\ndef f():\n    global k\n    k = 3", "f()", "k"),
        ("pi = 2", "from math import *", "pi"),
        ("pair = 2, 3", "match pair:\n    case (k, _):\n        pass", "k"),
        ("np.random.seed(0)", "w = np.random.rand(4)", "w * np.random.rand(4)"),
        ("w = np.ones(10**6)", "w = w * 2", "w[:4]"),
        ("import decimal\nk = decimal.Context(prec=2)", "k = decimal.Context(prec=k.prec + 1)", "k.prec"),
    ],
)
def test_running_a_cell_again_gives_what_it_gave(open_page, setting, change, use):
    layer = block(f'h = h * R.const(np.float32({use}), "float32")')
    page = open_page(SETUP, setting, change, INPUT, layer, change, layer, RESULT)
    for at in (2, 4, 0):
        page.run_from(at)
        assert_is_fresh(page)


def test_running_a_cell_again_keeps_what_other_cells_put_into_its_objects(open_page):
    def layer(name, value):
        return block(f"weights['{name}'] = {value}", f"log.append('{name}')", "h = h + h")

    training = "weights['first'] += 10\nweights['best'] = 7"
    page = open_page(
        SETUP, "weights, log = {}, []", INPUT, layer("first", 1), layer("second", 2), RESULT, training
    )
    page.run(4, layer("second", 5))
    assert page.evaluate("weights") == {"first": 11, "second": 5, "best": 7}
    page.run(3)
    assert page.evaluate("weights, log") == (
        {"first": 1, "second": 5, "best": 7},
        ["first", "second", "second", "first"],
    )


def test_to_delete_a_large_array_frees_it(open_page):
    making = "import weakref\nw = np.ones(10**6)\nalive = weakref.ref(w)"
    page = open_page(SETUP, making, INPUT, block('h = h * R.const(w[:4], "float32")'), RESULT, "del w")
    assert page.evaluate("alive() is None")
    assert_is_fresh(page)


def test_a_cell_that_only_runs_the_module_through_a_helper_need_not_run(open_page):
    helper = "def predict():\n    return wb.interpret(ws.module)['main'](np.ones(4, 'float32'))[0]"
    page = open_page(SETUP, INPUT, DOUBLE, RESULT, helper, "print(predict())")
    page.insert(5, "predict()")
    assert page.run(6) == "2.0\n"


def test_two_workspaces_can_have_one_name(open_page):
    second = block('h = h * R.const(wb.interpret(first)["main"](np.ones(4, "float32")))')
    page = open_page(SETUP, INPUT, DOUBLE, RESULT, "first = ws.module", SETUP, INPUT, second, RESULT)
    page.run(2, block("h = h + h + h"))
    assert_refuses(page, 4, 7, 8)
    run_stale_cells(page)
    np.testing.assert_allclose(result_of(page)[1], 3 * argument("x"))


def test_a_variable_that_was_changed_outside_the_page_is_named(open_page):
    page = open_page(SETUP, "scale = 2", INPUT, SCALED, RESULT)
    page.shell.user_ns["scale"] = 5
    assert "`scale` was changed outside the page" in page.run(3)
    assert_is_fresh(page)
