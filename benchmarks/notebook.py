"""What somebody at a notebook waits for: a cell that is run again, and the first paint of a view.

Cells run in a real IPython shell. All is timed in the kernel, up to the JSON that the browser is sent.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import workbench as wb
from benchmarks.measuring import Row, side_by_side
from benchmarks.painting import first_paint, notebook_shell
from benchmarks.stacks import BINDINGS_A_LAYER, stack, transformer_layer
from workbench.script import relax as R
from workbench_widgets import WorkspaceView
from workbench_widgets.paging import PAGE_ROWS
from workbench_widgets.view import compact

LAYERS = 80
SMALL, LARGE = 1_000, 100_000

OPENING = """\
import workbench as wb
from benchmarks.stacks import activations, transformer_layer
from workbench.script import relax as R

ws = wb.Workspace()
with ws.function("main"):
    x = activations()
"""
CELLS = [
    OPENING,
    *(f'with ws.function("main"):\n    x = transformer_layer(x, {layer})' for layer in range(LAYERS)),
    'with ws.function("main"):\n    R.func_ret_value(x)',
]


def rows() -> Iterator[Row]:
    with notebook_shell() as shell:
        yield from _cells_run_again(shell)
        yield from _first_paints()


def _cells_run_again(shell: Any) -> Iterator[Row]:
    # As the JupyterLab extension sends it.
    page = [
        {"id": f"cell-{at}", "type": "code", "hash": text, "source": text} for at, text in enumerate(CELLS)
    ]

    def run(index: int) -> None:
        request = {"metadata": {"relax-workbench": {"path": "model.ipynb", "cells": page}}}
        shell.get_parent = lambda: request
        shell.run_cell(CELLS[index], store_history=True, cell_id=f"cell-{index}").raise_error()

    def build() -> wb.IRModule:
        for index in range(len(CELLS)):
            run(index)
        module: wb.IRModule = shell.user_ns["ws"].module
        return module

    def run_again(index: int) -> None:
        run(index)
        _ask_for_rows(view, position=(index - 1) / (LAYERS - 1))

    built = build()
    (whole,) = side_by_side(build)
    view = WorkspaceView(shell.user_ns["ws"])
    last, first = side_by_side(partial(run_again, LAYERS), partial(run_again, 1))
    wb.assert_structural_equal(shell.user_ns["ws"].module, built)
    work, peer = f"layer's cell of {LAYERS}, with the view updated", "building the whole model"
    yield Row(f"Re-run the last {work}", peer, last, whole, 0.25)
    yield Row(f"Re-run the first {work}", peer, first, whole)


def _ask_for_rows(view: WorkspaceView, position: float) -> None:
    """What the view's script asks after a change, when it is scrolled to this fraction of its rows."""
    overview = view._answer("overview", view._revision, [])
    page = int(position * (overview["count"] - 1)) // PAGE_ROWS
    compact([overview, view._answer("page", view._revision, [], page)])


def _first_paints() -> Iterator[Row]:
    small, large = _subjects(SMALL), _subjects(LARGE)
    showings = [
        *((f"a {kind}", kind, first_paint) for kind in ("module", "diff", "trace")),
        ("the explorer of a module", "module", _explorer_paint),
        ("the explorer of a trace", "explored trace", _explorer_paint),
    ]
    for title, kind, show in showings:
        # Nothing may be left from an earlier showing, so each round has a subject of its own.
        works = (partial(_show_next, show, iter(each[kind])) for each in (large, small))
        ours, theirs = side_by_side(*works, rounds=len(small[kind]))
        yield Row(f"First paint of {title} of {LARGE:,} bindings", f"the same at {SMALL:,}", ours, theirs, 3)


def _subjects(bindings: int, rounds: int = 3) -> dict[str, list[object]]:
    """The module, and what two passes make of it. Its one slip is half-way down, so it must be looked for."""
    slip = bindings // BINDINGS_A_LAYER // 2

    def layer(x: Any, index: int) -> Any:
        return transformer_layer(R.exp(x) + R.exp(x) if index == slip else x, index)

    module = stack(bindings, layer)
    traced = wb.trace([wb.transform.EliminateCommonSubexpr(), wb.transform.CanonicalizeBindings()], module)
    assert traced.steps[0].after.functions != module.functions
    stages = dict(zip(["original", *(step.pass_name for step in traced.steps)], traced.modules, strict=True))
    makers: dict[str, Callable[[], object]] = {
        "module": lambda: module,
        "diff": lambda: wb.diff(module, traced.module),
        "trace": lambda: wb.trace(stages),
        "explored trace": lambda: wb.trace(stages),
    }
    return {kind: [make() for _ in range(rounds)] for kind, make in makers.items()}


def _show_next(show: Callable[[object], str], subjects: Iterator[object]) -> None:
    html = show(next(subjects))
    assert "R.matmul" in html or "R.exp" in html


def _explorer_paint(subject: object) -> str:
    return first_paint(wb.explore(subject))
