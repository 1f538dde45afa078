"""A row for each of a trace's modules: how long its pass took, and what it did."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from workbench.ir import PrimFunc
from workbench.redaction import without_folders
from workbench.tir.loop_changes import loop_changes
from workbench.tracing import Trace
from workbench.tracing.steps import Counts, Step
from workbench_widgets.markup import MUTED, RULE, Html, bold, div
from workbench_widgets.static_code import MAX_LINES, overflow_note
from workbench_widgets.trace.verdict import verdict
from workbench_widgets.view import opening_text

ORIGINAL = "original"


class Stage(NamedTuple):
    name: str
    state: Literal["original", "uncounted", "changed", "idle", "rounds", "unchecked", "diverges", "raised"]
    seconds: float | None = None
    counts: Counts | None = None
    effect: tuple[int, int, int] = (0, 0, 0)
    """How many bindings were added, removed and changed."""
    remark: str = ""
    parents: tuple[str, ...] = ()
    loops: str = ""
    """What it did to the loops of a lone kernel, as a step of a schedule does."""


def stage_names(trace: Trace) -> list[str]:
    return [ORIGINAL, *(without_folders(step.pass_name) for step in trace.steps)]


def stages(trace: Trace, *, is_counted: bool = True) -> list[Stage]:
    """A stage for each of `trace.modules`, and for a pass that raised. Only counting reads the modules."""
    found = [Stage(ORIGINAL, "original", counts=Counts.of(trace.original) if is_counted else None)]
    stage = _counted if is_counted else _uncounted
    found += (_with_verdict(trace, step, stage(step))._replace(parents=step.parents) for step in trace.steps)
    if error := trace.error:
        found.append(Stage(error.pass_name or "the next pass", "raised", remark=f"raised: {error.message}"))
    return list(map(_redacted, found))


def _redacted(stage: Stage) -> Stage:
    name, remark, *parents = map(without_folders, (stage.name, stage.remark, *stage.parents))
    return stage._replace(name=name, remark=remark, parents=tuple(parents))


def shares_everything(step: Step) -> bool:
    """Whether the pass returned the very same functions, which takes no comparison of their bodies."""
    before, after = ((each.functions, each.attrs, each.global_infos) for each in (step.before, step.after))
    return before == after


def _uncounted(step: Step) -> Stage:
    return Stage(step.pass_name, "idle" if shares_everything(step) else "uncounted", step.seconds)


def _counted(step: Step) -> Stage:
    if not step.changed:
        return Stage(step.pass_name, "idle", step.seconds, step.counts)
    effect = len(step.diff.added), len(step.diff.removed), len(step.diff.changed)
    return Stage(step.pass_name, "changed", step.seconds, step.counts, effect, loops=_loops(step))


def _loops(step: Step) -> str:
    match *step.before.functions.values(), *step.after.functions.values():
        case PrimFunc() as before, PrimFunc() as after if step.counts.kernels == 1:
            return loop_changes(before, after)
    return ""


def _with_verdict(trace: Trace, step: Step, stage: Stage) -> Stage:
    if step.unread:
        return stage._replace(state="unchecked", counts=None, remark=f"not compared: {step.unread}")
    if not trace.is_checked:
        return stage
    if (found := trace.first_divergence) and found.step is step:
        earlier = ", or in the steps before it that were not compared" * bool(found.suspects)
        return stage._replace(state="diverges", remark=f"the values diverge here{earlier}")
    if step in trace.unchecked:
        return stage._replace(state="unchecked", remark=f"not compared: {trace.unchecked[step]}")
    if step in trace.rounding:
        return stage._replace(state="rounds", remark=f"rounding: {trace.rounding[step]}")
    return stage


class Uncounted(NamedTuple):
    """The plain text of a trace whose modules are large."""

    trace: Trace

    def __repr__(self) -> str:
        timeline = stages(self.trace, is_counted=False)
        lines = ["  ".join(filter(None, [stage.name, _took(stage), stage.remark])) for stage in timeline]
        return opening_text("\n".join([*lines, "", verdict(self.trace).headline]))


def _took(stage: Stage) -> str:
    return "" if stage.seconds is None else f"{stage.seconds * 1000:,.1f} ms"


def static_timeline(timeline: Sequence[Stage]) -> Html:
    rows = list(_static_rows(timeline))
    heading = _static_row("pass", "time", *Counts._fields, "effect", style=f"font-size:11px;{MUTED}")
    return div(heading, *rows[:MAX_LINES], overflow_note(len(rows)), style=f"border-bottom:{RULE}")


def _static_rows(timeline: Sequence[Stage], depth: int = 0) -> Iterator[Html]:
    for parent, inside in groupby(timeline, lambda stage: stage.parents[depth : depth + 1]):
        if parent:
            yield div(bold(parent[0]), style="padding:0 10px")
            yield from (div(row, style="margin-left:12px") for row in _static_rows(list(inside), depth + 1))
        else:
            yield from _static_siblings(list(inside))


def _static_siblings(timeline: Sequence[Stage]) -> Iterator[Html]:
    for is_idle, run in groupby(timeline, lambda stage: stage.state == "idle"):
        if is_idle:
            names = ", ".join(stage.name for stage in run)
            yield div(f"No change: {names}", style=f"padding:0 10px;{MUTED}")
            continue
        for stage in run:
            counts = [f"{count:,}" for count in stage.counts] if stage.counts else [""] * len(Counts._fields)
            effect = " ".join(f"{sign}{n:,}" for sign, n in zip("+-~", stage.effect, strict=True) if n)
            yield _static_row(
                ": ".join(filter(None, [stage.name, stage.loops])), _took(stage), *counts, effect
            )
            if stage.remark:
                yield div(bold(stage.remark), style="padding:0 10px 0 24px")


def _static_row(name: str, *figures: str, style: str = "") -> Html:
    cells = (div(figure, style="width:20%;text-align:right") for figure in figures)
    # On a narrow page the figures go under the name.
    first = div(name, style="flex:1 1 200px;min-width:0;word-wrap:break-word")
    rest = div(*cells, style="flex:2 1 300px;display:flex")
    return div(first, rest, style=f"display:flex;flex-wrap:wrap;padding:0 10px;{style}")
