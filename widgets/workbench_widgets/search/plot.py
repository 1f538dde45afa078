"""Predicted time against peak memory, as SVG that is drawn in `currentColor`."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from workbench.planning.plans import Plan
from workbench.planning.text import in_bytes
from workbench_widgets.markup import Html, joined, tag
from workbench_widgets.plan.charts import LIMIT
from workbench_widgets.plan.column import LIMIT_IN_SIGHT
from workbench_widgets.search.axes import PlotAxis, memory_axis, time_axis
from workbench_widgets.search.labels import LINE, Box, Room, text_width
from workbench_widgets.search.marks import BEST, FOUND, OWN, Marker

WIDTH, HEIGHT = 560, 330
_AREA = Box(58, 22, WIDTH - 14, HEIGHT - 38)
_GRID, _FRONTIER = "rgba(128,128,128,0.18)", "rgba(128,128,128,0.7)"
_STAR = "M0,-9L2.3,-3.2L8.6,-2.8L3.7,1.2L5.3,7.3L0,3.9L-5.3,7.3L-3.7,1.2L-8.6,-2.8L-2.3,-3.2Z"
_DIAMOND = "M0,-7.5L7.5,0L0,7.5L-7.5,0Z"


class Plot:
    def __init__(self, marks: Sequence[Marker], frontier: Sequence[Plan], limit: float) -> None:
        self._marks, self._unbeaten, self._limit = marks, frontier, limit
        self._plans = [mark.candidate.plan for mark in marks]
        peaks = [plan.peak_bytes for plan in self._plans]
        self._shows_limit = limit <= LIMIT_IN_SIGHT * max(peaks)
        self._memory = memory_axis([*peaks, *[limit] * self._shows_limit])
        self._time = time_axis([plan.seconds for plan in self._plans])

    def svg(self, colour: str | None = None) -> Html:
        corners = self._frontier()
        lines = [Box(a[0] - 1, a[1] - 1, b[0] + 1, b[1] + 1) for a, b in pairwise(corners)]
        if self._shows_limit:
            lines.append(Box(self._x(self._limit) - 1, 0, self._x(self._limit) + 1, HEIGHT))
        path = " ".join(f"{x},{y}" for x, y in corners)
        # Later points lie on top: the best over all, and the rest over the larger outlines of the user's own.
        order = sorted(
            range(len(self._marks)), key=lambda at: (OWN, FOUND, BEST).index(self._marks[at].symbol)
        )
        captions = self._captions(lines)
        return tag(
            "svg",
            *self._axes(),
            self._limit_line(),
            tag("polyline", points=path, fill="none", stroke=_FRONTIER, class_="wb-frontier"),
            *(self._point(at, captions[at]) for at in order),
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {WIDTH} {HEIGHT}",
            font_family="system-ui, sans-serif",
            font_size=11,
            fill="currentColor",
            color=colour,
            role="img",
            aria_label="Predicted time against peak memory. The list has the same numbers.",
        )

    def _x(self, nbytes: float) -> float:
        return round(_AREA.left + self._memory.share(nbytes) * (_AREA.right - _AREA.left), 1)

    def _y(self, seconds: float) -> float:
        return round(_AREA.bottom - self._time.share(seconds) * (_AREA.bottom - _AREA.top), 1)

    def _at(self, plan: Plan) -> tuple[float, float]:
        return self._x(plan.peak_bytes), self._y(plan.seconds)

    def _axes(self) -> Iterator[Html]:
        left, top, right, bottom = _AREA
        for nbytes, text in self._memory.ticks:
            x = self._x(nbytes)
            yield tag("path", d=f"M{x},{top}V{bottom}", stroke=_GRID)
            yield _scale_text(
                text, x=min(x, WIDTH - text_width(text) / 2), y=bottom + 15, text_anchor="middle"
            )
        for seconds, text in self._time.ticks:
            y = self._y(seconds)
            yield tag("path", d=f"M{left},{y}H{right}", stroke=_GRID)
            yield _scale_text(text, x=left - 6, y=y + 4, text_anchor="end")
        yield tag("path", d=f"M{left},{top}V{bottom}H{right}", fill="none", stroke=_FRONTIER)
        yield _scale_text(_title("Predicted time", self._time), x=0, y=12)
        across = _title("Peak memory on a device", self._memory)
        yield _scale_text(across, x=(left + right) / 2, y=HEIGHT - 5, text_anchor="middle")

    def _limit_line(self) -> Html:
        _, top, right, bottom = _AREA
        text = f"limit {in_bytes(self._limit)}"
        if not self._shows_limit:
            return _scale_text(f"{text} →" * math.isfinite(self._limit), x=right, y=12, text_anchor="end")
        x = self._x(self._limit)
        clear_of_title = text_width(_title("Predicted time", self._time)) + text_width(text) / 2
        middle = min(max(x, clear_of_title), WIDTH - text_width(text) / 2)
        return joined(
            tag(
                "path", d=f"M{x},{top}H{right}V{bottom}H{x}Z", fill=LIMIT, opacity=0.09, class_="wb-too-large"
            ),
            tag("path", d=f"M{x},{top - 5}V{bottom}", stroke=LIMIT, stroke_dasharray="6 3"),
            tag("text", text, x=middle, y=12, text_anchor="middle", fill=LIMIT),
        )

    def _frontier(self) -> list[tuple[float, float]]:
        """Steps: at each amount of memory, the least time of the plans that fit in it."""
        points = list(map(self._at, self._unbeaten))
        ends = [*(x for x, _ in points[1:]), _AREA.right]
        return [corner for (x, y), end in zip(points, ends, strict=True) for corner in ((x, y), (end, y))]

    def _captions(self, lines: Sequence[Box]) -> dict[int, Html]:
        """The best and the user's own choose their places first. One that finds no room is left out."""
        points = list(map(self._at, self._plans))
        room = Room(_AREA._replace(left=_AREA.left + 3, right=WIDTH), points, lines)
        order = sorted(range(len(points)), key=lambda at: (BEST, OWN, FOUND).index(self._marks[at].symbol))
        return {at: _caption(self._marks[at], *points[at], room) for at in order}

    def _point(self, index: int, caption: Html) -> Html:
        mark = self._marks[index]
        x, y = self._at(mark.candidate.plan)
        shape = {
            BEST: tag("path", d=_STAR, fill=mark.colour, stroke="currentColor", stroke_width=0.8),
            FOUND: tag("circle", r=4.5, fill=mark.colour),
            OWN: tag(
                "path", d=_DIAMOND, fill=mark.colour, fill_opacity=0, stroke=mark.colour, stroke_width=2
            ),
        }[mark.symbol]
        ring = tag("circle", r=11, fill="none", class_="wb-ring")
        return tag(
            "g",
            tag("title", repr(mark.candidate)[1:-1]),
            caption,
            tag("g", ring, shape, transform=f"translate({x},{y})", class_="wb-point"),
            data_candidate=index,
        )


def _caption(mark: Marker, x: float, y: float, room: Room) -> Html:
    if not (label := room.label(x, y, mark.caption)):
        return Html()
    end_x, end_y = (round(each, 1) for each in label.anchor)
    leader = tag("path", d=f"M{x},{y}L{end_x},{end_y}", stroke=mark.colour, stroke_width=0.7)
    text = tag(
        "text",
        mark.caption,
        x=end_x if label.side else round((label.box.left + label.box.right) / 2, 1),
        y=round(label.box.top + LINE - 3, 1),
        text_anchor=("end", "middle", "start")[label.side + 1],
        font_weight="bold" if mark.symbol == BEST else None,
    )
    return joined(leader if label.is_far else "", text)


def _scale_text(text: str, **attributes: object) -> Html:
    return tag("text", text, class_="wb-tick", **attributes)


def _title(name: str, axis: PlotAxis) -> str:
    return name + " (log scale)" * axis.is_logarithmic
