"""Blocks that only append take a short cut, which must be linear and must change nothing."""

import os
import random
import re
import sys
import warnings
from contextlib import suppress
from functools import partial

import pytest
from builder.workspace.kernels import Page, new_shell

import workbench as wb
from workbench.builder.workspace.appending import InsertionPoint

SEEDS = 150 if os.environ.get("WORKBENCH_SWEEP") == "full" else 3
SETUP = """
import workbench as wb
from workbench.script import ir as I, relax as R
ws = wb.Workspace()
"""
INPUT = """
with ws.function("main", key="input"):
    x = R.arg("x", R.Tensor((%d,), "float32"))
    w = R.arg("w", R.Tensor((), "float32"))
"""
HELPER = """
with ws.function("helper"):
    y = R.arg("y", R.Tensor(ndim=1, dtype="float32"))
    R.func_ret_value(R.sum(y))
"""
LAYER = """
with ws.function("main", key=%s):
    gain = R.arg(f"gain{i}", R.Tensor(x.struct_info.shape, "float32"))
    x = x * gain + w * ws.global_var("helper")(x)
size = x.struct_info.shape[0]
"""
RESULT = """
with ws.function("main"):
    R.func_ret_value(x)
"""


def loop(count, body):
    return f"for i in range({count}):" + body.replace("\n", "\n    ") + "\n"


def lines_run(work):
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += 1
        return trace if "builder" in frame.f_code.co_filename else None

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(outer)
    return count


def assert_is_linear(build):
    build(1)  # for the imports and the caches
    few, more, most = (lines_run(partial(build, count)) for count in (4, 14, 24))
    assert most - more < 1.005 * (more - few)


@pytest.mark.parametrize("key", ["None", "str(i)"])
@pytest.mark.parametrize("in_cells", [False, True])
def test_each_further_block_costs_the_same(key, in_cells, tmp_path):
    def build(layers):
        cells = [SETUP, HELPER, INPUT % 4, loop(layers, LAYER % key), RESULT, "module = ws.module"]
        if in_cells:
            with new_shell(tmp_path) as shell:
                page = Page(shell, cells)
                assert page.run_from(0) + page.run_from(3) == ""
                module = shell.user_ns["module"]
        else:
            exec("".join(cells), names := {})
            module = names["module"]
        assert len(module["main"].params) == layers + 2

    assert_is_linear(build)


def test_each_further_function_costs_the_same():
    function = (
        '\nwith ws.function(f"f{i}"):\n    R.func_ret_value(R.exp(R.arg("x", R.Tensor((4,), "float32"))))'
    )

    def build(count):
        exec(SETUP + loop(count, function), names := {})
        assert len(names["ws"].overview().module.functions) == count

    assert_is_linear(build)


def random_statement(rng):
    key = rng.choice(["None", "None", "str(i)", "'a'", "f'b{i}'"])
    steps = [
        LAYER % key,
        f'\nwith ws.function("main", key={key}):\n    x = x * w',
        f'\nwith ws.function("main", key={key}):\n    x = R.concat([x, x])',
        f'\nwith ws.function("main", key={key}):\n    x = R.reshape(x, (x.struct_info.shape[0],))',
        '\nwith ws.function("helper"):\n    R.func_ret_value(R.exp(y))',
        '\nwith ws.function(f"other{i}"):\n    R.func_ret_value(R.const(i))',
        '\nwith ws:\n    I.module_attrs({"depth": i})',
        '\ntry:\n    with ws.function("main"):\n        R.matmul(x, w)\nexcept wb.WorkbenchError:\n    pass',
        "\nseen = ws.module",
        "\nseen = x.struct_info",
        "\nws.undo()",
        "\nws.remove('a')",
        INPUT % rng.choice([4, 6]),
        RESULT,
    ]
    chosen = rng.choices(steps, [4, 6, 2, 4, *[1] * 10], k=rng.choice([1, 1, 2]))
    return loop(rng.randint(1, 3), "".join(chosen))


def state_of(ws):
    overview = ws.overview()
    stale = [(cell.name, cell.key) for cell in overview.stale]
    return overview.module.script(), stale, [(cell.name, len(cell.variables)) for cell in overview.cells]


def as_script(rng, folder):
    exec(SETUP + HELPER + INPUT % 4, names := {})
    for _ in range(12):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            try:
                exec(random_statement(rng), names)
            except (wb.WorkbenchError, TypeError) as error:  # the second is for a shape that became None
                yield str(error)
        yield len(seen)
        if rng.random() < 0.2:
            yield state_of(names["ws"])
    with suppress(wb.WorkbenchError):
        for _ in range(8):
            yield state_of(names["ws"])
            names["ws"].undo()


def as_notebook(rng, folder):
    def cell():
        return "".join(random_statement(rng) for _ in range(rng.randint(1, 2)))

    with new_shell(folder) as shell:
        sources = [SETUP, HELPER, INPUT % 4, cell(), cell(), cell(), RESULT]
        page = Page(shell, sources, sends_page=rng.random() < 0.7)
        for at in (*range(len(sources)), *rng.choices(range(1, len(sources)), k=4)):
            source = rng.choice([None, cell()]) if 3 <= at < 6 else INPUT % 6 if at == 2 else None
            yield re.findall(r"\w+(?:Error|Warning)", page.run(at, source, may_raise=True))
            yield state_of(shell.user_ns["ws"])


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("session", [as_script, as_notebook])
def test_the_short_cut_changes_nothing(session, seed, tmp_path, monkeypatch):
    quick = list(session(random.Random(seed), tmp_path))
    monkeypatch.setattr(InsertionPoint, "after", lambda *_: None)
    assert quick == list(session(random.Random(seed), tmp_path))
