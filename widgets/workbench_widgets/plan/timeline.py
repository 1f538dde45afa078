"""The timeline of a plan: for each group of devices, a row that computes above a row that communicates.

Like the chart of memory it is an image. `plan_timeline.js` reads its marks, and asks for other windows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.planning import Plan
from workbench.planning.steps import Collective
from workbench.planning.text import in_seconds
from workbench.planning.timeline import Interval, Lane
from workbench_widgets.layout_text import route_text
from workbench_widgets.markup import MUTED, Html, div, joined, svg_image, tag
from workbench_widgets.plan import charts
from workbench_widgets.plan.charts import keyed
from workbench_widgets.plan.events import LaneWindow
from workbench_widgets.plan.groups import busiest_group, evenly_chosen, group_name
from workbench_widgets.plan.intervals import Intervals
from workbench_widgets.plan.links import Links, Variable
from workbench_widgets.plan.marks import BACKWARD, BUBBLE, COMPUTING, EXPOSED, FORWARD, HIDDEN, Mark, Marks
from workbench_widgets.ticks import round_ticks
from workbench_widgets.view import compact

MAX_LANES = 16
MAX_MARKS = 3000
_MOST_IN_A_ROW = 400
_RUNS_IN_DETAIL = 4
"""With more runs of tasks than this in sight on a lane, each is one block, and not its kernels."""
_COLOURS = {
    FORWARD: "rgb(84,136,200)",
    BACKWARD: "rgb(62,152,128)",
    COMPUTING: charts.COMPUTE,
    EXPOSED: charts.COMMUNICATION,
    HIDDEN: "rgba(190,135,70,0.35)",
    BUBBLE: charts.IDLE,
}
_DARK = {FORWARD: "rgb(50,92,156)", BACKWARD: "rgb(34,108,90)"}
_TICK = "grid-area:1 / 1;overflow-wrap:anywhere;padding-left:3px;border-left:1px solid rgba(128,128,128,0.6)"
_UNITS = 10_000  # across the image
_SEAM, _HAIRLINE = 7, 3  # units
_WIDTHS = (200, 280, 400, 560, 800, 1100, 1600)  # pixels
# Within an image, a media query is about the image's own width. So a label appears when it has room.
_LABEL_STYLE = "text{font:10px sans-serif;fill:white;text-anchor:middle}" + "".join(
    f"@media(max-width:{width}px){{.w{width}{{display:none}}}}" for width in _WIDTHS
)


@dataclass(frozen=True, slots=True)
class _Row:
    name: str
    top: int
    height: int
    marks: Sequence[Mark]


def timeline_chart(plan: Plan, links: Links, window: Interval, page: int | None = None) -> Html:
    """Of many groups, a `page` has some neighbours. Without one, they are chosen from all over."""
    pages = _pages(plan)
    overview = evenly_chosen(len(plan.devices), MAX_LANES, busiest_group(plan))
    shown = overview if page is None else pages[page]
    lanes, names = [plan.timeline.lanes[at] for at in shown], [group_name(plan, at) for at in shown]
    work, sending, gap = (22, 14, 4) if len(lanes) <= 2 else (18, 8, 5) if len(lanes) <= 8 else (13, 5, 3)
    sending *= bool(plan.collectives)
    pitch = work + sending + gap
    marks = Marks(plan, min(_MOST_IN_A_ROW, MAX_MARKS // (2 * len(lanes))))
    by_task = any(LaneWindow(lane, window).runs_in_sight > _RUNS_IN_DETAIL for lane in lanes)
    rows = []
    for at, (lane, name) in enumerate(zip(lanes, names, strict=True)):
        seen = LaneWindow(lane, window)
        rows.append(_Row(name, at * pitch, work, list(marks.of_work(seen, by_task=by_task))))
        rows.append(_Row(name, at * pitch + work, sending, list(marks.of_communication(seen))))
    rows = [row for row in rows if row.marks]
    labels = (
        div(name, title=_lane_text(name, lane), style=charts.row_label(pitch))
        for lane, name in zip(lanes, names, strict=True)
    )
    image = svg_image(
        _svg(rows, window, len(lanes) * pitch),
        alt=f"Timeline. {_lane_text('The busiest device', plan.timeline.busiest)}",
        draggable="false",
        style=f"display:block;width:100%;height:{len(lanes) * pitch}px",
    )
    return div(
        div(*labels),
        div(image, class_="wb-tracks", data_marks=_readable(rows, links, window)),
        div(f"{window[0]:.6g} s" * bool(window[0]), style=charts.row_label(15)),
        _axis(window),
        _legend(rows, by_task=by_task),
        class_="wb-gantt",
        data_pages=compact([f"{group_name(plan, x[0])} to {group_name(plan, x[-1])}" for x in pages]),
        style=charts.LABELLED,
    )


def waited_for(plan: Plan) -> list[tuple[str, float]]:
    """The busiest device's exposed communication, by the kind of collective and its axes. Longest first.

    A wait for several kinds at once counts for the one that is exposed longest, so that the parts add up.
    """
    seen = LaneWindow(plan.timeline.busiest, (0, plan.seconds))
    events, alike = seen.collectives, defaultdict(list)
    for at, activity in enumerate(events.activities):
        if activity.step is not None and isinstance(step := plan.steps[activity.step], Collective):
            alike[f"{step.kind} {route_text(step)}"].append(at)
    exposed = {}
    for name, members in alike.items():
        own = np.isin(events.which, members)
        exposed[name] = Intervals.union(events.starts[own], events.ends[own]) - seen.computing
    waits, counted = {}, seen.computing
    for name in sorted(exposed, key=lambda name: -exposed[name].seconds):
        waits[name], counted = (exposed[name] - counted).seconds, counted | exposed[name]
    return sorted(waits.items(), key=lambda wait: -wait[1])


def _pages(plan: Plan) -> list[range]:
    groups = range(len(plan.devices))
    return [groups[first : first + MAX_LANES] for first in groups[::MAX_LANES]]


def _lane_text(name: str, lane: Lane) -> str:
    parts = {COMPUTING: lane.compute_seconds, EXPOSED: lane.exposed_seconds, BUBBLE: lane.idle_seconds}
    return f"{name}: " + ", ".join(f"{x / lane.seconds:.0%} {kind}" for kind, x in parts.items() if x)


def _share(time: float, window: Interval) -> float:
    return min(max((time - window[0]) / (window[1] - window[0]), 0), 1)


def _svg(rows: Sequence[_Row], window: Interval, height: int) -> str:
    # A colour is one path, and exposed communication is painted over the hidden.
    paths: dict[str, list[str]] = defaultdict(list, {_COLOURS[HIDDEN]: []})
    for row in rows:
        for mark in row.marks:
            for colour, outline in _outlines(mark, row, window):
                paths[colour].append(outline)
    shapes = (tag("path", d="".join(outlines), fill=colour) for colour, outlines in paths.items())
    return tag(
        "svg",
        tag("style", _LABEL_STYLE),
        tag("svg", *shapes, viewBox=f"0 0 {_UNITS} {height}", height=height, preserveAspectRatio="none"),
        *(_label(mark, row, window) for row in rows for mark in row.marks if mark.label),
        xmlns="http://www.w3.org/2000/svg",
    )


def _outlines(mark: Mark, row: _Row, window: Interval) -> Iterator[tuple[str, str]]:
    bottom = float(row.top + row.height)
    for patch in mark.patches:
        left, right = (round(_UNITS * _share(time, window)) for time in (patch.start, patch.end))
        width = right - left - _SEAM * (bool(mark.label) and right - left > 4 * _SEAM)
        height = round(row.height * min(patch.height, 1), 1)
        if height > 0 and (width or len(mark.patches) == 1 or patch.kind == HIDDEN):
            colour = _DARK[patch.kind] if patch.is_dark and patch.kind in _DARK else _COLOURS[patch.kind]
            yield colour, f"M{left},{bottom:g}v-{height:g}h{max(width, _HAIRLINE)}v{height:g}z"
        bottom -= height * (patch.height < 1)


def _label(mark: Mark, row: _Row, window: Interval) -> Html:
    left, right = _share(mark.start, window), _share(mark.end, window)
    needed = next((x for x in _WIDTHS if x * (right - left) >= 6 * len(mark.label) + 2), None)
    if needed is None:
        return Html()
    at = {"x": f"{(left + right) / 2:.2%}", "y": row.top + row.height / 2 + 3.5}
    return tag("text", mark.label, class_=f"w{needed}", **at)


def _readable(rows: Sequence[_Row], links: Links, window: Interval) -> str:
    """The marks as JSON. Texts and variables repeat, so they are listed once and referred to by position."""
    shared: dict[str | Variable | None, int] = {}

    def listed(mark: Mark) -> list[float]:
        variable = links.of(mark.site) if mark.site else None
        texts = mark.what, in_seconds(mark.end - mark.start), mark.detail, variable
        ends = (round(_share(time, window), 5) for time in (mark.start, mark.end))
        return [*ends, *(shared.setdefault(each, len(shared)) for each in texts)]

    tracks = [[row.name, row.top, row.height, list(map(listed, row.marks))] for row in rows]
    return compact({"window": window, "rows": tracks, "shared": list(shared)})


def _axis(window: Interval) -> Html:
    """Times count from the start of the window, or else they would differ only in their last digits."""
    width, sign = window[1] - window[0], "+" * bool(window[0])
    ticks = (
        div(
            sign + (in_seconds(tick) if tick else "0"),
            style=f"margin-left:{tick / width:.2%};{_TICK}",
        )
        for tick in round_ticks(0, width, 6)
        if tick < 0.82 * width
    )
    return div(*ticks, style=f"display:grid;grid-template-columns:100%;{MUTED}")


def _legend(rows: Sequence[_Row], *, by_task: bool) -> Html:
    patches = [patch for row in rows for mark in row.marks for patch in mark.patches if patch.height > 0]
    kinds = {patch.kind for patch in patches}
    keys = [keyed(colour, kind) for kind, colour in _COLOURS.items() if kind in kinds]
    remarks = ["Numbers are microbatches."] * (by_task and any(x.label for row in rows for x in row.marks))
    remarks += ["Every second chunk of a stage is darker."] * any(patch.is_dark for patch in patches)
    return div(
        joined(*keys),
        tag("span", " ".join(remarks), style=f"display:inline-block;{MUTED}"),
        style="grid-column:1 / 3;margin-top:2px",
    )
