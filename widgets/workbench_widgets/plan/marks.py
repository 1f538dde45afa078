"""The marks of a timeline: what each covers, how it is coloured and what it says.

A row has room for only so many marks. Events that are too short to see share one, whose height is divided
among them. An event or a bubble that is long enough always has a mark of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from workbench.planning import Plan
from workbench.planning.sizes import numbers
from workbench.planning.steps import Collective, Computation, Site
from workbench.planning.text import in_bytes, in_seconds
from workbench.planning.timeline import Interval, Task
from workbench_widgets.layout_text import route_text
from workbench_widgets.markup import TIMES, counted
from workbench_widgets.plan.events import Activity, Events, LaneWindow
from workbench_widgets.plan.intervals import Intervals

COMPUTING, FORWARD, BACKWARD, BUBBLE = "compute", "forward", "backward", "bubbles"
EXPOSED, HIDDEN = "exposed communication", "hidden communication"
_WORK = (FORWARD, BACKWARD, COMPUTING, BUBBLE)
_FINEST = 1 / 800  # of the window
_MOST_PATCHES = 8


class Patch(NamedTuple):
    kind: str
    start: float
    end: float
    height: float = 1
    """Its share of the row's. The patches of a mark that are lower than the row are stacked."""
    is_dark: bool = False


@dataclass(frozen=True, slots=True)
class Mark:
    start: float
    end: float
    patches: Sequence[Patch]
    what: str
    detail: str = ""
    site: Site | None = None
    """The binding that a click selects."""
    label: str = ""


class Marks:
    def __init__(self, plan: Plan, most: int) -> None:
        """`most` is for each row."""
        self._steps, self._most = plan.steps, most
        tasks = [task for lane in plan.timeline.lanes for task in lane.tasks]
        self._stages = 1 + max((task.stage for task in tasks), default=0)
        self._has_passes = any(task.is_backward for task in tasks)
        self._is_interleaved = any(task.chunk >= self._stages for task in tasks)

    def of_work(self, lane: LaneWindow, *, by_task: bool) -> Iterator[Mark]:
        events = lane.work(by_task=by_task)
        kinds = np.array([_WORK.index(self._kind(each)) for each in events.activities])[events.which]
        lengths = np.minimum(events.ends, lane.window[1]) - np.maximum(events.starts, lane.window[0])
        for members, start, end in _clusters(events, lane.window, self._most):
            longest = members.start + int(lengths[members].argmax())
            if members.stop - members.start == 1:
                yield self._work(events, longest)
                continue
            shares = np.bincount(kinds[members], lengths[members], len(_WORK)) / (end - start)
            patches = [Patch(kind, start, end, x) for kind, x in zip(_WORK, shares, strict=True) if x]
            count = int(np.sum(kinds[members] != _WORK.index(BUBBLE)))
            detail = ", ".join(f"{x.height:.0%} {x.kind}" for x in patches)
            site = self._site(events.activity(longest))
            yield Mark(start, end, patches, counted(count, "task" if by_task else "kernel"), detail, site)

    def of_communication(self, lane: LaneWindow) -> Iterator[Mark]:
        events = lane.collectives
        for members, start, end in _clusters(events, lane.window, self._most):
            longest = members.start + int((events.ends[members] - events.starts[members]).argmax())
            step, task = self._site(events.activity(longest)), events.activity(longest).task
            assert isinstance(step, Collective)
            count, exposed = members.stop - members.start, lane.exposed.between(start, end)
            busy = lane.communicating.between(start, end).seconds
            patches, share = _exposure(exposed, busy, (start, end), count), f"{exposed.seconds / busy:.0%}"
            if count > 1:
                detail = f"{in_seconds(busy)} of communication, {share} exposed"
                yield Mark(start, end, patches, counted(count, "collective"), detail, step)
                continue
            whole = events.interval(longest)
            what = f"{_times(step, task)}{step.kind} of {in_bytes(step.bytes)} {route_text(step)}"
            detail = f"{share}{' of what is in sight is' * (whole != (start, end))} exposed"
            yield Mark(*whole, patches, what, detail + self._within(task, events, longest), step)

    def _work(self, events: Events, index: int) -> Mark:
        (start, end), activity = events.interval(index), events.activity(index)
        at, task = activity
        is_dark = bool(task and task.chunk // self._stages % 2)
        patches = [Patch(self._kind(activity), start, end, is_dark=is_dark)]
        if at is not None:
            step = self._steps[at]
            assert isinstance(step, Computation)
            (operations,) = numbers("the time", step.operations)
            count = f"{operations:,}" if operations < 10**6 else f"{operations:.3g}"
            detail = f"{count} operations, {in_bytes(step.touched_bytes)} read and written"
            detail += self._within(task, events, index)
            what = _times(step, task) + step.name + ", fused with its neighbours" * step.is_fused
            return Mark(start, end, patches, what, detail, step, step.name.rpartition(".")[2])
        if task is None:
            return Mark(start, end, patches, "bubble", "waiting for other devices")
        microbatch = int(events.microbatches[index])
        computing = sum(span.end - span.start for span in task.spans if span.stream == "compute")
        detail = f"{computing / (end - start):.0%} computing, up to {task.in_flight} in flight"
        what = self._run_text(task, microbatch)
        return Mark(start, end, patches, what, detail, task.site, str(microbatch))

    def _kind(self, activity: Activity) -> str:
        if activity.task and self._has_passes:
            return BACKWARD if activity.task.is_backward else FORWARD
        return BUBBLE if activity.task is None and activity.step is None else COMPUTING

    def _site(self, activity: Activity) -> Site | None:
        if activity.step is not None:
            return self._steps[activity.step]
        return activity.task.site if activity.task else None

    def _within(self, task: Task | None, events: Events, index: int) -> str:
        if task is None or (len(task.starts) == 1 and not self._has_passes):
            return ""
        return f", in {self._run_text(task, int(events.microbatches[index]))}"

    def _run_text(self, task: Task, microbatch: int) -> str:
        direction = f" {BACKWARD if task.is_backward else FORWARD}" * self._has_passes
        return f"microbatch {microbatch}{direction}" + f" through chunk {task.chunk}" * self._is_interleaved


def _exposure(exposed: Intervals, busy: float, covered: Interval, count: int) -> list[Patch]:
    """One collective shows when it is exposed. Several show only how much of their time is."""
    hidden, (start, end) = busy - exposed.seconds, covered
    if count == 1 and len(exposed.starts) <= _MOST_PATCHES:
        pieces = (Patch(EXPOSED, *piece) for piece in zip(exposed.starts, exposed.ends, strict=True))
        return [*[Patch(HIDDEN, start, end)] * (hidden > busy / 200), *pieces]
    parts = (EXPOSED, exposed.seconds), (HIDDEN, hidden)
    return [
        Patch(kind, start, end, seconds / (end - start)) for kind, seconds in parts if seconds > busy / 200
    ]


def _times(step: Computation | Collective, task: Task | None) -> str:
    """A loop that is too long to list has all the runs of each step in one span."""
    (repeats,) = numbers("the time", step.repeats)
    count = repeats // (len(task.starts) if task else 1)
    return f"{count:,} {TIMES} " * (count > 1)


def _clusters(events: Events, window: Interval, most: int) -> Iterator[tuple[slice, float, float]]:
    """The events of each mark, with the part of the window that they cover."""
    if not len(events.starts):
        return
    (start, end), width = window, window[1] - window[0]
    starts, ends = np.maximum(events.starts, start), np.minimum(events.ends, end)
    gaps = starts[1:] - np.maximum.accumulate(ends)[:-1]
    opens, visible = np.ones(len(starts), bool), _FINEST * width
    column = 3 * width / most
    changes_column = np.diff((starts - start) // column) > 0
    while opens.sum() > most:
        is_long = ends - starts >= max(visible, column / 2)
        opens[1:] = is_long[1:] | is_long[:-1] | (gaps >= visible) | changes_column
        visible *= 1.5
    for first, stop in pairwise([*np.flatnonzero(opens).tolist(), len(starts)]):
        if (last := float(ends[first:stop].max())) > starts[first]:
            yield slice(first, stop), float(starts[first]), last
