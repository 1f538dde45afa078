"""The plot of the candidates, beside their list."""

from collections.abc import Sequence

from workbench.planning.text import in_bytes, in_seconds
from workbench_widgets.markup import MONOSPACE, MUTED, RULE, Html, counted, div, span, tag
from workbench_widgets.plan.charts import LIMIT
from workbench_widgets.search.marks import BEST, FOUND, OWN, Marker
from workbench_widgets.search.plot import HEIGHT, WIDTH

_KEY = {BEST: "best that fits", FOUND: "found", OWN: "your own"}
_PREDICTIONS = "Times are predictions, for comparing layouts."
_ROW = (
    "display:grid;grid-template-columns:14px 1fr 68px 56px 88px;"
    "column-gap:6px;align-items:baseline;padding:2px 6px"
)
_NUMBER = f"text-align:right;white-space:nowrap;{MONOSPACE}"


def overview(marks: Sequence[Marker], picture: Html) -> Html:
    symbols = {mark.symbol for mark in marks}
    entries = [f"{symbol} {meaning}" for symbol, meaning in _KEY.items() if symbol in symbols]
    entries += ["─ frontier", "✕ does not fit" * any(not mark.candidate.plan.fits for mark in marks)]
    key = (span(entry, style="display:inline-block;margin-right:12px") for entry in entries if entry)
    names = div(), div(counted(len(marks), "plan")), div("mesh")
    numbers = (div(name, style="text-align:right") for name in ("time", "memory"))
    listed = div(
        div(*names, *numbers, style=f"{_ROW};font-size:11px;{MUTED}"),
        div(
            *(_row(index, mark) for index, mark in enumerate(marks)),
            class_="wb-candidates",
            style=f"max-height:{HEIGHT - 50}px;overflow-y:auto;border-bottom:{RULE}",
        ),
        div(*key, style=f"margin:4px 6px;font-size:11px;{MUTED}"),
        div(_PREDICTIONS, style=f"margin:0 6px;font-size:11px;{MUTED}"),
        style="flex:1 1 370px;min-width:0",
    )
    plot = div(picture, class_="wb-plot", style=f"flex:1 1 480px;min-width:0;max-width:{WIDTH + 80}px")
    return div(plot, listed, style="display:flex;flex-wrap:wrap;row-gap:8px;column-gap:16px;margin-top:8px")


def _row(index: int, mark: Marker) -> Html:
    plan = mark.candidate.plan
    verdict = "" if plan.fits else span("✕ ", title="does not fit", style=f"color:{LIMIT}")
    return div(
        div(mark.symbol, title=_KEY[mark.symbol], style=f"color:{mark.colour};text-align:center"),
        tag("b" if mark.symbol == BEST else "div", mark.candidate.label),
        div(mark.mesh),
        div(in_seconds(plan.seconds), style=_NUMBER),
        div(verdict, in_bytes(plan.peak_bytes), style=_NUMBER),
        class_="wb-entry",
        data_candidate=index,
        style=f"{_ROW};border-top:{RULE};overflow-wrap:anywhere",
    )
