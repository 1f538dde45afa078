"""A row for each of a trace's modules: how long its pass took, and what it did."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from workbench.tracing import Trace
from workbench.tracing.steps import Counts, Step
from workbench_widgets.markup import MUTED, RULE, Html, tag
from workbench_widgets.static_code import MAX_LINES, overflow_note

ORIGINAL = "original"


class Stage(NamedTuple):
    name: str
    state: Literal["original", "changed", "idle", "unchecked", "diverges", "raised"]
    seconds: float | None = None
    counts: Counts | None = None
    effect: tuple[int, int, int] = (0, 0, 0)
    """How many bindings were added, removed and changed."""
    remark: str = ""


def stages(trace: Trace) -> list[Stage]:
    """As `trace.modules`, and then the pass that raised, if one did."""
    found = [Stage(ORIGINAL, "original", counts=Counts.of(trace.original))]
    found += (_stage(trace, step) for step in trace.steps)
    if error := trace.error:
        found.append(Stage(error.pass_name or "the next pass", "raised", remark=f"raised: {error.message}"))
    return found


def _stage(trace: Trace, step: Step) -> Stage:
    stage = Stage(step.pass_name, "idle", step.seconds, step.counts)
    if step.changed:
        effect = len(step.diff.added), len(step.diff.removed), len(step.diff.changed)
        stage = stage._replace(state="changed", effect=effect)
    if trace.is_checked and trace.first_divergence and trace.first_divergence.step is step:
        return stage._replace(state="diverges", remark="the values diverge here")
    if trace.is_checked and step in trace.unchecked:
        return stage._replace(state="unchecked", remark=f"not compared: {trace.unchecked[step]}")
    return stage


def static_timeline(timeline: Sequence[Stage]) -> Html:
    rows = list(_static_rows(timeline))
    heading = _static_row("pass", "time", *Counts._fields, "effect", style=MUTED)
    return tag("div", heading, *rows[:MAX_LINES], overflow_note(len(rows)), style=f"border-bottom:{RULE}")


def _static_rows(timeline: Sequence[Stage]) -> Iterator[Html]:
    for is_idle, run in groupby(timeline, lambda stage: stage.state == "idle"):
        if is_idle:
            names = ", ".join(stage.name for stage in run)
            yield tag("div", f"No change: {names}", style=f"padding:0 10px;{MUTED}")
            continue
        for stage in run:
            took = "" if stage.seconds is None else f"{stage.seconds * 1000:,.1f} ms"
            counts = [f"{count:,}" for count in stage.counts] if stage.counts else [""] * len(Counts._fields)
            effect = " ".join(f"{sign}{n:,}" for sign, n in zip("+-~", stage.effect, strict=True) if n)
            yield _static_row(stage.name, took, *counts, effect)
            if stage.remark:
                yield tag("div", tag("b", stage.remark), style="padding:0 10px 0 24px")


def _static_row(name: str, *figures: str, style: str = "") -> Html:
    cells = (tag("div", figure, style="width:13%;text-align:right") for figure in figures)
    first = tag("div", name, style="width:35%;word-wrap:break-word")
    return tag("div", first, *cells, style=f"display:flex;padding:0 10px;{style}")
