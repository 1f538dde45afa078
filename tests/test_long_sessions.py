"""A notebook that stays open all day: cells are interrupted, and run again and again."""

import gc
import inspect
import os
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from ipywidgets import Widget

import workbench as wb
from workbench import limits
from workbench.script import relax as R

IS_SWEEP = os.environ.get("WORKBENCH_SWEEP") == "full"
PACKAGE = str(Path(wb.__file__).parent)
X = np.linspace(-1, 1, 4, dtype="float32")


@contextmanager
def interrupt_at(moment):
    """Ctrl-C as the workbench makes its `moment`-th call. Gives a list, which is as long as it has got."""
    calls = []

    def on_call(frame, event, _):
        # Python drops what is raised in a generator that is being discarded.
        if frame.f_code.co_filename.startswith(PACKAGE) and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            calls.append(frame.f_code.co_qualname)
            if len(calls) == moment:
                raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        with suppress(KeyboardInterrupt):
            yield calls
    finally:
        sys.settrace(before)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance()
    shell.user_ns.update(wb=wb, R=R, np=np, X=X, interrupt_at=interrupt_at)
    yield shell
    InteractiveShell.clear_instance()


def run(shell, cell_id, code):
    with capture_output():
        shell.run_cell(code, store_history=True, cell_id=cell_id).raise_error()


def first_cell(scale):
    return (
        "with ws.function('main'):\n"
        "    x = R.arg('x', R.Tensor(('n',), 'float32'))\n"
        "    with R.dataflow():\n"
        f"        h = x * R.const({scale}.0)\n"
        "        R.output(h)\n"
    )


SECOND_CELL = "with ws.function('main'):\n    R.func_ret_value(R.nn.relu(h) + x)\n"


def start(shell):
    run(shell, "setup", "ws = wb.Workspace()")
    run(shell, "first", first_cell(2))
    run(shell, "second", SECOND_CELL)


def assert_scales_by(shell, *scales, runner=wb.interpret):
    workspace = shell.user_ns["ws"]
    assert not workspace.stale
    wb.check_well_formed(workspace.module)
    result = runner(workspace.module)["main"](X)
    assert any(np.allclose(result, np.maximum(X * scale, 0) + X) for scale in scales)


def interrupted(code):
    indented = "".join(f"    {line}\n" for line in code.splitlines())
    return f"with interrupt_at(moment) as calls:\n{indented}if len(calls) == moment: raise KeyboardInterrupt"


@pytest.mark.slow
@pytest.mark.sliced(second=2)
@pytest.mark.parametrize(
    ("code", "moments"),
    [
        pytest.param(first_cell(3) + "ws.module", 200 if IS_SWEEP else 25, id="a block and its replay"),
        pytest.param("wb.transform.LegalizeOps()(ws.module)", 10, id="a pass"),
        pytest.param("wb.trace(wb.transform.vm_pipeline(), ws.module)", 6, id="a trace"),
        pytest.param("wb.interpret(ws.module)['main'](X)", 10, id="a run on NumPy"),
        pytest.param("wb.compile(ws.module)['main'](X)", 6, id="a run on JAX"),
    ],
)
def test_an_interruption_leaves_the_workspace_usable(shell, code, moments):
    cell_id = "first" if "R.arg" in code else "work"
    start(shell)
    shell.user_ns["moment"] = None
    for _ in range(2):  # the first run also imports, and fills caches
        run(shell, cell_id, interrupted(code))
    total = len(shell.user_ns["calls"])
    for moment in range(1, total, max(total // moments, 1)):
        run(shell, "first", first_cell(2))
        shell.user_ns["moment"] = moment
        with suppress(KeyboardInterrupt):
            run(shell, cell_id, interrupted(code))
        was_interrupted = len(shell.user_ns["calls"]) == moment
        assert_scales_by(shell, 3 if cell_id == "first" and not was_interrupted else 2)
        run(shell, "first", first_cell(5))
        run(shell, "second", SECOND_CELL)
        assert_scales_by(shell, 5)
    run(shell, cell_id, code)
    assert_scales_by(shell, 3 if cell_id == "first" else 5, runner=wb.compile)


def census():
    """The live objects of the workbench, of JAX and of ipywidgets, by type."""
    gc.collect()
    owners = ("workbench", "jax", "ipywidgets")
    kinds = Counter(map(type, gc.get_objects()))
    return Counter({kind: n for kind, n in kinds.items() if str(kind.__module__).startswith(owners)})


def test_running_a_cell_again_does_not_grow_memory(shell, monkeypatch):
    warm_up, runs = (150, 350) if IS_SWEEP else (8, 20)
    if not IS_SWEEP:
        monkeypatch.setattr(limits, "UNDO_STEPS", limits.Limit("undo", 3))

    def rerun(scales):
        for scale in scales:
            compiles = "result = wb.compile(ws.module)['main'](X)\ndisplay(ws.module, ws)"
            run(shell, "first", first_cell(scale) + compiles)
            np.testing.assert_allclose(shell.user_ns["result"], np.maximum(X * scale, 0) + X, rtol=1e-6)
        return census()

    start(shell)
    before = rerun(range(warm_up))
    grown = rerun(range(warm_up, warm_up + runs)) - before
    assert not {kind: count for kind, count in grown.items() if count >= runs // 2}


def test_a_view_lives_as_long_as_its_output(shell, monkeypatch):
    opened = []
    monkeypatch.setattr(Widget, "_widget_construction_callback", opened.append)

    def open_views():
        return [widget for widget in opened if hasattr(widget, "static_html") and widget.comm]

    start(shell)
    run(shell, "a", "ws.module")
    run(shell, "b", "from workbench_widgets import ModuleView\nown = ModuleView(ws.module)\nown")
    kept = open_views()
    for cell_id in "bcc":
        run(shell, cell_id, "pass" if cell_id == "b" else "ws.module")
    assert open_views()[:-1] == kept

    monkeypatch.setattr(limits, "LIVE_VIEWS", limits.Limit("views", 3))
    for _ in range(6):
        run(shell, None, "ws.module")
    assert len(open_views()) == 3 + 1
    assert shell.user_ns["own"] in open_views()
