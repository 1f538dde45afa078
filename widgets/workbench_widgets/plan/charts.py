"""Bars, the chart of memory, and the lanes of a storage.

The chart is an image, because JupyterLab strips inline SVG from an untrusted notebook. Its colours suit
both themes and its labels are outside it, so it can stretch to any width.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from workbench.planning.memory import DeviceGroup, Lifetime
from workbench.planning.sizes import numbers
from workbench.planning.steps import Collective, Step
from workbench.planning.text import in_bytes
from workbench_widgets.markup import MONOSPACE, MUTED, RULE, Html, counted, div, svg_image, tag
from workbench_widgets.plan.links import Links
from workbench_widgets.view import compact

# Muted, since the bright colours stand for devices.
COMPUTE = MEMORY = "rgba(112,134,164,0.85)"
COMMUNICATION = "rgba(190,135,70,0.9)"
IDLE = "rgba(128,128,128,0.35)"
LIMIT = "rgb(225,80,80)"
MAX_COLUMNS = 400
_FILL = "rgba(112,134,164,0.3)"
_HEIGHT, _HEADROOM, _RUG = 110, 10, 7  # pixels
_MARGIN = 0.007  # of the width, so that no mark is cut off
_NARROWEST_LANE, _LETTER = 400, 7.5  # pixels
_TENSOR = (
    f"height:18px;{MONOSPACE};line-height:16px;text-align:center;overflow:hidden;"
    "white-space:nowrap;text-overflow:ellipsis;"
    f"border:1px solid {MEMORY};border-radius:2px;background-color:{_FILL}"
)


def bar(parts: Iterable[tuple[float, str]], *, height: int) -> Html:
    """Each part is a share of the width, and a colour."""
    drawn = (
        div(style=f"width:{share:.2%};min-width:1px;height:{height}px;background-color:{colour}")
        for share, colour in parts
        if share
    )
    return div(*drawn, style="display:flex;column-gap:1px;background-color:rgba(128,128,128,0.1)")


def keyed(colour: str, text: str) -> Html:
    """An entry of a legend."""
    swatch = f"display:inline-block;width:9px;height:9px;margin-right:4px;background-color:{colour}"
    return tag("span", tag("span", style=swatch), text, style="display:inline-block;margin-right:12px")


def memory_chart(group: DeviceGroup, links: Links, top: float, limit: float) -> Html:
    """Memory from 0 to `top`, over the steps. Where steps share a column, the fullest stands for them."""
    live, steps = numbers("the memory", *group.live_bytes), group.steps
    count = min(len(live), MAX_COLUMNS)
    spans = [range(*ends) for ends in pairwise(-(-len(live) * n // count) for n in range(count + 1))]
    fullest = [max(span, key=live.__getitem__) for span in spans]
    sends = [any(isinstance(step, Collective) for step in steps[span.start : span.stop]) for span in spans]
    svg = _svg([live[step] / top for step in fullest], sends, limit / top)
    image = svg_image(
        svg,
        alt=f"Memory over {counted(len(steps), 'step')}, with a peak of {in_bytes(group.peak_bytes)}",
        style=f"display:block;width:100%;height:{_HEADROOM + _HEIGHT + _RUG}px",
    )
    columns = [
        [links.of(step), f"Step {at}, {_title(step)}: {in_bytes(live[at])}"]
        for at in fullest
        for step in steps[at : at + 1]
    ]
    ticks = (div(in_bytes(top * share)) for share in (1, 0.5, 0))
    axis = f"display:flex;flex-direction:column;justify-content:space-between;text-align:right;{MUTED}"
    key = "▼ peak", "┅ limit" * (limit <= top), "╹ collective" * any(sends)
    legend = (tag("span", entry, style="margin-left:10px") for entry in key if entry)
    under = div("step 0"), div(f"step {len(live) - 1:,}")
    return div(
        div(*legend, style=f"grid-column:1 / 3;text-align:right;{MUTED}"),
        div(*ticks, style=f"{axis};margin:2px 6px 0 0"),
        div(
            image,
            class_="wb-chart",
            data_columns=compact(columns),
            data_steps=len(live),
            style=f"border-left:{RULE}",
        ),
        div(),
        div(*under, style=f"display:flex;justify-content:space-between;{MUTED}"),
        style="display:grid;grid-template-columns:62px 1fr;font-size:11px",
    )


def _title(step: Step) -> str:
    return step.kind if isinstance(step, Collective) else step.name


def _svg(shares: Sequence[float], sends: Sequence[bool], limit: float) -> str:
    """Lengths across are percentages, and the area alone is stretched, so the marks keep their shapes."""
    count, base = len(shares), _HEADROOM + _HEIGHT

    def y(share: float) -> str:
        return f"{base - _HEIGHT * share:.1f}"

    def x(column: int) -> str:
        return f"{min(max((column + 0.5) / count, _MARGIN), 1 - _MARGIN):.2%}"

    def level(share: float, stroke: str, dashes: str = "none") -> Html:
        return tag("line", x2="100%", y1=y(share), y2=y(share), stroke=stroke, stroke_dasharray=dashes)

    outline = "".join(f"V{y(share)}h1" for share in shares)
    area = tag(
        "path", d=f"M0,{base}{outline}V{base}", fill=_FILL, stroke=MEMORY, vector_effect="non-scaling-stroke"
    )
    peak = shares.index(max(shares))
    pointer = tag("path", d="M-5,-9h10L0,-1z", fill="rgb(128,128,128)")
    return tag(
        "svg",
        *(level(share, "rgba(128,128,128,0.25)") for share in (0.5, 1)),
        tag("svg", area, viewBox=f"0 0 {count} {base}", height=base, preserveAspectRatio="none"),
        level(limit, LIMIT, "6 3") if limit <= 1 else "",
        tag("svg", pointer, x=x(peak), y=y(shares[peak]), overflow="visible"),
        *(
            tag(
                "line",
                x1=x(column),
                x2=x(column),
                y1=base + 2,
                y2="100%",
                stroke=COMMUNICATION,
                stroke_width=2,
            )
            for column in range(count)
            if sends[column]
        ),
        xmlns="http://www.w3.org/2000/svg",
    )


def lifetime_lanes(storage: Lifetime, links: Links, steps: int) -> Html:
    """A storage's live range as a line, with those of its tensors above it, in lanes if they overlap."""

    def placed(lifetime: Lifetime, rows: str) -> str:
        left, width = lifetime.first / steps, (lifetime.last + 1 - lifetime.first) / steps
        return f"grid-column:1;grid-row:{rows};box-sizing:border-box;margin-left:{left:.2%};width:{width:.2%}"

    ends: list[int] = []
    bars = []
    for tensor in storage.tensors[:MAX_COLUMNS]:
        lane = next((lane for lane, end in enumerate(ends) if end < tensor.first), len(ends))
        ends[lane : lane + 1] = [tensor.last]
        has_room = (tensor.last + 1 - tensor.first) / steps * _NARROWEST_LANE > (
            len(tensor.name) + 1
        ) * _LETTER
        bars.append(
            div(
                tensor.name * has_room,
                title=f"{tensor.name}: {in_bytes(tensor.bytes)}, steps {tensor.first} to {tensor.last}",
                data_variables=compact([links.of(tensor)]),
                style=f"{placed(tensor, str(lane + 1))};{_TENSOR}",
            )
        )
    lifetime = div(style=f"{placed(storage, str(len(ends) + 1))};height:2px;background-color:{MEMORY}")
    more = f"and {len(storage.tensors) - len(bars):,} more tensors" * (len(bars) < len(storage.tensors))
    return div(*bars, lifetime, more, class_="wb-lanes", style="display:grid;grid-template-columns:100%")
