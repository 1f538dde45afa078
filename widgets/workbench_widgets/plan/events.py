"""What a group of devices does within a window of time: a lane's tasks, repeated for their microbatches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from workbench.planning.timeline import Interval, Lane, Span, Task
from workbench_widgets.plan.intervals import Intervals, Times

_ROUNDING = 1e-9
"""Of the whole time. Runs that follow each other without a pause can seem to have one this long."""


class Activity(NamedTuple):
    """One step, or without a step a whole task. With neither, it is a bubble."""

    step: int | None = None
    task: Task | None = None


Timed: TypeAlias = tuple[Activity, float, float]


@dataclass(frozen=True, slots=True)
class Events:
    """Each time that one of `activities` happens, in order of their starts."""

    activities: Sequence[Activity]
    which: NDArray[np.intp]
    microbatches: NDArray[np.intp]
    starts: Times
    ends: Times

    def activity(self, index: int) -> Activity:
        return self.activities[int(self.which[index])]

    def interval(self, index: int) -> Interval:
        return float(self.starts[index]), float(self.ends[index])

    def union(self) -> Intervals:
        return Intervals.union(self.starts, self.ends)


class LaneWindow:
    def __init__(self, lane: Lane, window: Interval) -> None:
        self.lane, self.window = lane, window
        self._runs = [(task, self._microbatches_in_sight(task)) for task in lane.tasks]

    @property
    def runs_in_sight(self) -> int:
        return sum(len(microbatches) for _, microbatches in self._runs)

    @cached_property
    def collectives(self) -> Events:
        return self._events(lambda spans, task: _steps(spans, task, "communication"))

    @cached_property
    def computing(self) -> Intervals:
        def whole(spans: Sequence[Span], _: Task | None) -> Iterator[Timed]:
            return ((Activity(), x.start, x.end) for x in spans if x.stream == "compute")

        return self._events(whole).union()

    @cached_property
    def communicating(self) -> Intervals:
        return self.collectives.union()

    @cached_property
    def exposed(self) -> Intervals:
        return self.communicating - self.computing

    def work(self, *, by_task: bool) -> Events:
        """The bubbles and the computations. `by_task` has each run of a task as one event."""

        def listed(spans: Sequence[Span], task: Task | None) -> Iterator[Timed]:
            if not (task and by_task):
                yield from _steps(spans, task, "compute")
            elif own := [span for span in spans if span.stream == "compute"]:
                yield Activity(task=task), own[0].start, own[-1].end

        start, end = self.window
        idle = (~(self.computing | self.communicating)).between(start, min(end, self.lane.seconds))
        is_real = idle.ends - idle.starts > _ROUNDING * self.lane.seconds
        return self._events(listed, Intervals(idle.starts[is_real], idle.ends[is_real]))

    def _microbatches_in_sight(self, task: Task) -> NDArray[np.intp]:
        starts, (start, end) = np.array(task.starts), self.window
        return np.flatnonzero((starts < end) & (starts + task.seconds > start))

    def _events(
        self,
        listed: Callable[[Sequence[Span], Task | None], Iterable[Timed]],
        bubbles: Intervals | None = None,
    ) -> Events:
        activities, columns = [Activity()], []
        if bubbles:
            first = np.zeros(len(bubbles.starts), np.intp)
            columns.append((first, first, bubbles.starts, bubbles.ends))
        for task, microbatches in (None, np.zeros(1, np.intp)), *self._runs:
            if not len(microbatches):
                continue
            timed = list(listed(task.spans if task else self.lane.spans, task))
            offsets = np.array(task.starts if task else [0.0])[microbatches]
            which = np.tile(np.arange(len(timed)) + len(activities), len(offsets))
            within = [start for _, start, _ in timed], [end for _, _, end in timed]
            starts, ends = (np.add.outer(offsets, times).ravel() for times in within)
            columns.append((which, np.repeat(microbatches, len(timed)), starts, ends))
            activities += (activity for activity, _, _ in timed)
        which, microbatches, starts, ends = map(np.concatenate, zip(*columns, strict=True))
        kept = np.flatnonzero((starts < self.window[1]) & (ends > self.window[0]))
        kept = kept[np.argsort(starts[kept], kind="stable")]
        return Events(activities, which[kept], microbatches[kept], starts[kept], ends[kept])


def _steps(spans: Sequence[Span], task: Task | None, stream: str) -> Iterator[Timed]:
    for span in spans:
        if span.stream == stream:
            start = span.start
            for step, end in span.ends.items():
                yield Activity(step, task), start, end
                start = end
