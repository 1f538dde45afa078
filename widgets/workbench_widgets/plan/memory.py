"""The charts of memory: what fills each group of devices at its peak, and how that changes step by step.

They are images, because JupyterLab strips inline SVG from an untrusted notebook. Their colours suit both
themes and their labels are outside them, so they can stretch to any width.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from workbench.planning import Plan
from workbench.planning.memory import KINDS, DeviceGroup
from workbench.planning.sizes import numbers
from workbench.planning.steps import Collective, Step
from workbench.planning.text import in_bytes
from workbench_widgets.markup import MUTED, RULE, Html, div, muted, span, svg_image, tag
from workbench_widgets.plan.charts import (
    COMMUNICATION,
    KIND_COLOURS,
    LABELLED,
    LIMIT,
    MAX_COLUMNS,
    bar,
    keyed,
    row_label,
)
from workbench_widgets.plan.groups import evenly_chosen, group_name
from workbench_widgets.plan.links import Links
from workbench_widgets.view import compact

_MAX_BARS = 64
_HEIGHT, _HEADROOM, _RUG = 110, 10, 7  # pixels
_MARGIN = 0.007  # of the width, so that no mark is cut off


def peak_bars(plan: Plan, top: float) -> Html:
    """A bar for each group of devices, on a scale from 0 to `top`, and a key to the fullest."""
    peaks, limit = [group.peak_bytes for group in plan.devices], plan.hardware.memory
    shown = evenly_chosen(len(peaks), _MAX_BARS, peaks.index(plan.peak_bytes))
    pitch = 16 if len(shown) <= 8 else 12 if len(shown) <= 16 else 4
    labels, bars = [], []
    for row, at in enumerate(shown):
        name, held = group_name(plan, at), plan.devices[at].bytes_by_kind
        labels.append(div(name * (pitch > 4 or row % 4 == 0), style=row_label(pitch)))
        parts = [(nbytes / top, KIND_COLOURS[kind]) for kind, nbytes in _notable(held)]
        drawn = bar(parts, height=pitch - 1 - (pitch > 4))
        title = f"{name}: {in_bytes(sum(held.values()))}, of which {_kinds_text(held)}"
        bars.append(div(drawn, title=title, style=f"height:{pitch}px"))
    line = f"grid-area:1 / 2;box-sizing:border-box;width:{limit / top:.2%};border-right:2px dashed {LIMIT}"
    keys = [keyed(KIND_COLOURS[kind], f"{kind} {in_bytes(x)}") for kind, x in _notable(plan.bytes_by_kind)]
    limit_key = span("┆ ", style=f"color:{LIMIT}"), f"limit {in_bytes(limit)}"
    off_scale = muted("The limit is far off this scale.")
    keys.append(span(*limit_key if limit <= top else [off_scale], style="display:inline-block"))
    return div(
        div(
            div(*labels),
            div(*bars, style="grid-area:1 / 2"),
            div(class_="wb-limit", style=line) if limit <= top else "",
            style=LABELLED,
        ),
        div(*keys),
    )


def memory_chart(group: DeviceGroup, own: Sequence[int], links: Links, top: float, limit: float) -> Html:
    """Memory from 0 to `top`, over the group's `own` steps. A column shows the fullest of its steps."""
    live, steps = numbers("the memory", *group.live_bytes), group.steps
    own = sorted({*own, group.peak_step})
    count = min(len(own), MAX_COLUMNS)
    shared = [
        own[start:stop] for start, stop in pairwise(-(-len(own) * n // count) for n in range(count + 1))
    ]
    fullest = [max(each, key=live.__getitem__) for each in shared]
    sends = [bool(steps) and any(isinstance(steps[at], Collective) for at in each) for each in shared]
    held = _by_kind(group, fullest)
    image = svg_image(
        _svg({kind: [x / top for x in each] for kind, each in held.items()}, count, sends, limit / top),
        alt=f"Memory by step, with a peak of {in_bytes(group.peak_bytes)}",
        style=f"display:block;width:100%;height:{_HEADROOM + _HEIGHT + _RUG}px",
    )
    columns = [
        [links.of(step), f"Step {at}, {_title(step)}: {in_bytes(live[at])}", each[0]]
        for at, each in zip(fullest, shared, strict=True)
        for step in steps[at : at + 1]
    ]
    ticks = (div(in_bytes(top * share)) for share in (1, 0.5, 0))
    axis = f"display:flex;flex-direction:column;justify-content:space-between;text-align:right;{MUTED}"
    key = "▼ peak", "┅ limit" * (limit <= top), "╹ collective" * any(sends)
    legend = (span(entry, style="margin-left:10px") for entry in key if entry)
    under = div(f"step {own[0]:,}"), div(f"step {own[-1]:,}")
    return div(
        div(*legend, style=f"grid-column:1 / 3;text-align:right;{MUTED}"),
        div(*ticks, style=f"{axis};margin:2px 6px 0 0"),
        div(image, class_="wb-chart", data_columns=compact(columns), style=f"border-left:{RULE}"),
        div(),
        div(*under, style=f"display:flex;justify-content:space-between;{MUTED}"),
        style=LABELLED,
    )


def _notable(held: Mapping[str, int]) -> list[tuple[str, int]]:
    """Without a kind that is only a few scalar constants."""
    return [(kind, nbytes) for kind, nbytes in held.items() if nbytes > sum(held.values()) / 10_000]


def _kinds_text(held: Mapping[str, int]) -> str:
    return ", ".join(f"{in_bytes(nbytes)} {kind}" for kind, nbytes in _notable(held)) or "nothing"


def _by_kind(group: DeviceGroup, steps: Sequence[int]) -> dict[str, list[float]]:
    """The bytes of each kind that are live during these steps, which are in order."""
    held = {}
    for kind in KINDS:
        if tensors := [each for each in group.tensors if each.kind == kind]:
            sizes = np.array(numbers("the memory", *(each.bytes for each in tensors)), float)
            made, freed = (
                np.bincount(np.searchsorted(steps, ends), sizes, len(steps) + 1)
                for ends in ([x.first for x in tensors], [x.last + 1 for x in tensors])
            )
            held[kind] = np.cumsum(made - freed)[:-1].tolist()
    return held


def _title(step: Step) -> str:
    return step.kind if isinstance(step, Collective) else step.name + " (fused)" * step.is_fused


def _svg(shares: Mapping[str, Sequence[float]], count: int, sends: Sequence[bool], limit: float) -> str:
    """Lengths across are percentages, and the areas alone are stretched, so the marks keep their shapes."""
    base = _HEADROOM + _HEIGHT

    def y(share: float) -> str:
        return f"{base - _HEIGHT * share:.1f}"

    def x(column: int) -> str:
        return f"{min(max((column + 0.5) / count, _MARGIN), 1 - _MARGIN):.2%}"

    def level(share: float, stroke: str, dashes: str = "none") -> Html:
        return tag("line", x2="100%", y1=y(share), y2=y(share), stroke=stroke, stroke_dasharray=dashes)

    def area(kind: str, lower: Sequence[float], upper: Sequence[float]) -> Html:
        there = "".join(f"V{y(share)}h1" for share in upper)
        back = "".join(f"V{y(share)}h-1" for share in reversed(lower))
        return tag("path", d=f"M0,{base}{there}{back}z", fill=KIND_COLOURS[kind])

    edges = np.cumsum([[0.0] * count, *shares.values()], axis=0).tolist()
    areas = (area(kind, *pair) for kind, pair in zip(shares, pairwise(edges), strict=True))
    peak = edges[-1].index(max(edges[-1]))
    pointer = tag("path", d="M-5,-9h10L0,-1z", fill="rgb(128,128,128)")
    rug = {"y1": base + 2, "y2": "100%", "stroke": COMMUNICATION, "stroke_width": 2}
    return tag(
        "svg",
        *(level(share, "rgba(128,128,128,0.25)") for share in (0.5, 1)),
        tag("svg", *areas, viewBox=f"0 0 {count} {base}", height=base, preserveAspectRatio="none"),
        level(limit, LIMIT, "6 3") if limit <= 1 else "",
        tag("svg", pointer, x=x(peak), y=y(edges[-1][peak]), overflow="visible"),
        *(tag("line", x1=x(column), x2=x(column), **rug) for column in range(count) if sends[column]),
        xmlns="http://www.w3.org/2000/svg",
    )
