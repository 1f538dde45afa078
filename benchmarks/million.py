"""One million bindings through building, a pass, a diff and the first paint, each beside 100,000."""

from collections.abc import Iterator
from typing import Any

import workbench as wb
from benchmarks.measuring import Row
from benchmarks.meter import Meter, costs
from benchmarks.painting import first_paint, notebook_shell
from benchmarks.scaling import MEASURES, growth_row
from benchmarks.stacks import stack, transformer_layer
from workbench.script import relax as R

SMALL, LARGE = 100_000, 1_000_000
_WARM_UP = 200


def rows() -> Iterator[Row]:
    steps = costs(bindings, _WARM_UP, SMALL, LARGE)
    for unit, measure in MEASURES.items():
        for step, pair in steps.items():
            yield growth_row(f"{LARGE:,} bindings, {measure}: {step}", SMALL, *pair, unit)


def bindings(meter: Meter, count: int) -> None:
    module = meter.measure("building", lambda: stack(count, _layer))
    cleaned = meter.run(module, wb.transform.DeadCodeElimination())
    diff = meter.measure("the diff", lambda: wb.diff(module, cleaned))
    assert {change.before.value.op for change in diff.removed} == {R.exp} and not diff.added
    with notebook_shell():
        meter.measure("the first paint", lambda: first_paint(module))
        meter.measure("the diff's first paint", lambda: first_paint(diff))


def _layer(x: Any, index: int) -> Any:
    """Every tenth leaves a dead binding, so the diff has differences from end to end."""
    if index % 10 == 0:
        R.exp(x)
    return transformer_layer(x, index)
