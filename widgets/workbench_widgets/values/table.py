"""A variable's statistics as a row of text."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from workbench.runtime.values import is_tensor
from workbench.tracing.run_values import Recorded
from workbench.tracing.statistics import Statistics
from workbench_widgets.markup import MONOSPACE, MUTED, RULE, Html, bold, counted, div

COLUMNS = ("min", "max", "mean", "std")
_BAR_LEVELS = 12
_LONGEST_TEXT = 200


class ValueRow(NamedTuple):
    function: str
    name: str
    type: str
    numbers: Sequence[str]
    """One for each of `COLUMNS`, or none."""
    bars: Sequence[int]
    non_finite: str

    @classmethod
    def of(cls, recorded: Recorded) -> "ValueRow":
        found = recorded.statistics
        odd = non_finite(found) if found else ""
        bars = _bars(recorded.histogram)
        return cls(recorded.function, recorded.name, _type(recorded), numbers(found), bars, odd)


def numbers(found: Statistics | None) -> list[str]:
    summaries = [] if found is None else [found.minimum, found.maximum, found.mean, found.std]
    return [
        f"{number:.0f}" if 999 < abs(number) < 1e7 else f"{number:.3g}"
        for number in summaries
        if number is not None
    ]


def non_finite(found: Statistics) -> str:
    counts = (found.nans, "NaN"), (found.infinities, "∞")
    return ", ".join(f"{count:,} {what}" for count, what in counts if count)


def described(value: Any) -> str:
    """The shape that a tensor really had, with no symbols in it. Anything else is shown as it is."""
    if is_tensor(value):
        return f"{value.dtype} {list(value.shape)}"
    return "a function" if callable(value) else repr(value)[:_LONGEST_TEXT]


def _type(recorded: Recorded) -> str:
    if len(parts := recorded.parts) != 1 or parts[0].fields:
        return f"a tuple of {counted(len(parts), 'value')}"
    (part,) = parts
    # A device's block is not the tensor that the user wrote, so its shape should not pass for that one's.
    return described(part.held[0]) + " each" * (part.value is None and bool(part.per_device))


def _bars(counts: Sequence[int]) -> list[int]:
    """Rounded up, so that a lone outlier has a bar."""
    return [math.ceil(count / max(counts) * _BAR_LEVELS) for count in counts]


def static_table(rows: Iterable[ValueRow], function: str) -> Html:
    def line(name: str, kind: str, numbers: Iterable[str], non_finite: str, style: str = "") -> Html:
        words = div(name, " ", bold(non_finite), style="width:50%"), div(kind, style=f"width:50%;{MUTED}")
        figures = (div(number, style="width:25%;text-align:right") for number in numbers)
        # On a narrow page the figures go under the name.
        halves = (div(*half, style="flex:1 1 220px;min-width:0;display:flex") for half in (words, figures))
        return div(*halves, style=f"display:flex;flex-wrap:wrap;padding:0 10px;word-wrap:break-word;{style}")

    lines = (
        line(
            f"{row.function}." * (row.function != function) + row.name, row.type, row.numbers, row.non_finite
        )
        for row in rows
    )
    return div(line("variable", "", COLUMNS, "", f"border-bottom:{RULE};{MUTED}"), *lines, style=MONOSPACE)
