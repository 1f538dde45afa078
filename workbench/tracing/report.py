"""A trace as text: a row for each step, indented under the passes around it, and then the verdict."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from workbench.tracing.steps import Counts, Step

if TYPE_CHECKING:
    from workbench.tracing.traces import Trace

ORIGINAL = "(original)"


def report(trace: "Trace") -> str:
    rows = [
        ["pass", "time", *Counts._fields, ""],
        [ORIGINAL, "", *map(str, Counts.of(trace.original)), ""],
        *_rows(trace, trace.steps, 0),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), remark]).rstrip()
        for name, *numbers, remark in rows
    ]
    return "\n".join([*lines, "", *_conclusion(trace)])


def _rows(trace: "Trace", steps: Sequence[Step], depth: int) -> Iterator[list[str]]:
    indent = "  " * depth
    for parent, group in groupby(steps, lambda step: step.parents[depth : depth + 1]):
        inside = list(group)
        if parent:
            whole = Step.enclosing(parent[0], inside)
            yield [indent + whole.pass_name, _time(whole), *[""] * len(Counts._fields), ""]
            yield from _rows(trace, inside, depth + 1)
            continue
        for step in inside:
            counts = ["" if step.unread else str(count) for count in step.counts]
            yield [indent + step.pass_name, _time(step), *counts, _remark(trace, step)]


def _time(step: Step) -> str:
    return "" if step.seconds is None else f"{step.seconds * 1000:.1f} ms"


def _remark(trace: "Trace", step: Step) -> str:
    if reason := step.unread or (trace.is_checked and trace.unchecked.get(step)):
        return f"not compared: {_first_line(reason)}"
    if trace.is_checked and trace.first_divergence and trace.first_divergence.step is step:
        return "<- diverges"
    if trace.is_checked and step in trace.rounding:
        return f"rounding: {_first_line(trace.rounding[step])}"
    return "" if step.changed else "no change"


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _conclusion(trace: "Trace") -> list[str]:
    if not trace.is_checked:
        return [str(trace.error or "The values are not compared yet: read .verdict, or pass inputs.")]
    if found := trace.first_divergence:
        offer = ["With TVM installed, see it on TVM's own VM: call .confirm(), or add --confirm in a shell."]
        return ["Verdict: different.", str(found), *(offer if found.step else [])]
    if missed := len(trace.unchecked):
        share = f"{missed} of {len(trace.steps)}"
        verdict = f"unchecked. No stage that was compared differs, and {share} could not be compared."
    else:
        first = "the first dump" if trace.starts_after else "the original"
        verdict = f"same. Every stage gives the results of {first}."
    return [f"Verdict: {verdict}", *(f"But {spot}." for spot in trace.blind_spots)]
