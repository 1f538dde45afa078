"""The explorer for a notebook with no kernel: the static forms of its open parts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap

from workbench.tracing import Trace
from workbench_widgets.explorer.parts import SECTIONS, Part
from workbench_widgets.markup import MONOSPACE, MUTED, RULE, Html, bold, div, joined, muted, panel, span
from workbench_widgets.module_view.history import HistoryEntry
from workbench_widgets.trace.timeline import Stage
from workbench_widgets.trace.verdict import verdict

_MARKS = {"diverges": "≠ ", "raised": "! ", "unchecked": "? ", "rounds": "≈ "}


def static_form(summary: str, passes: Html, selected: str | None, parts: Mapping[str, Part]) -> Html:
    columns = [flattened(parts[name]) for name in ("listing", "graph") if name in parts]
    if selected and (inspected := joined(*_sections(parts))):
        columns.append(panel("Inspector", selected, inspected))
    cells = (div(each, style="flex:1 1 340px;min-width:0;margin:4px") for each in columns)
    below = (flattened(parts[name]) for name in ("kernel", "diff", "plan", "values") if name in parts)
    wide = (div(each, style="margin:4px") for each in below if each)
    return panel("Explorer", summary, passes, div(*cells, style="display:flex;flex-wrap:wrap"), *wide)


def static_passes(trace: Trace, stages: Sequence[Stage], shown: int) -> Html:
    def chip(position: int, stage: Stage) -> Html:
        name = f"{_MARKS.get(stage.state, '')}{stage.name}"
        look = (
            "background-color:rgba(25,118,210,0.25)" if position == shown else MUTED * (stage.state == "idle")
        )
        style = f"display:inline-block;margin:2px 0;padding:0 8px;border:{RULE};border-radius:10px;{look}"
        return joined(span(bold(name) if position == shown else name, style=style), " ")

    chips = starmap(chip, enumerate(stages))
    return div(div(*chips), bold(verdict(trace).headline), style=f"padding:4px 10px;border-bottom:{RULE}")


def flattened(part: Part) -> Html:
    return joined(part.markup, Html(part.view.static_html()) if part.view else "")


def _sections(parts: Mapping[str, Part]) -> Iterator[Html]:
    for name, title in SECTIONS.items():
        if part := parts.get(name):
            tried = parts["trial"].markup if name == "layout" and "trial" in parts else ""
            body = flattened(part), tried, _origin((part.data or {}).get("steps", ()))
            yield div(div(bold(title)), *body, style=f"padding:4px 10px;border-top:{RULE}")


def _origin(steps: Sequence[HistoryEntry]) -> Html:
    return joined(
        *(
            div(
                step.label,
                " ",
                muted(step.remark),
                div(*step.code or (), style=f"white-space:pre-wrap;{MONOSPACE}"),
            )
            for step in steps
        )
    )
