"""When each device computes, sends and waits, as plain data. Times are seconds from the start of the call."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from workbench.planning.memory import Device
from workbench.planning.steps import Site

Interval: TypeAlias = tuple[float, float]
_ROUNDING = 1e-12


class Span(NamedTuple):
    """One collective, or computations that follow each other without a pause."""

    stream: Literal["compute", "communication"]
    start: float
    end: float
    ends: dict[int, float]
    """When each of its steps ends, in the order in which they run. A step that takes no time is left out."""

    @property
    def first_step(self) -> int:
        return next(iter(self.ends))

    @property
    def last_step(self) -> int:
        return next(reversed(self.ends))


@dataclass(frozen=True, slots=True)
class Task:
    """The work on one microbatch: a chunk's forward or backward pass, or all of it without a pipeline."""

    stage: int
    chunk: int
    is_backward: bool
    in_flight: int
    """The most microbatches that the stage has begun and not finished while this task runs."""
    spans: tuple[Span, ...] = field(repr=False)
    """Of one run, with times from its start. All runs are alike."""
    starts: tuple[float, ...] = field(repr=False)
    """For each microbatch."""
    site: Site = field(repr=False)
    """The binding that calls it."""

    @property
    def seconds(self) -> float:
        """Of one run, until its last send has arrived. The next run may start before that."""
        return max(span.end for span in self.spans)


@dataclass(frozen=True)
class Lane:
    """The time of one group of devices. Its computing, exposed communication and idling fill `seconds`."""

    ids: tuple[Device, ...] = field(repr=False)
    seconds: float
    spans: tuple[Span, ...] = field(repr=False)
    """What is not part of a loop over microbatches."""
    tasks: tuple[Task, ...] = field(repr=False)

    @cached_property
    def compute_seconds(self) -> float:
        return self._seconds_in("compute")

    @cached_property
    def communication_seconds(self) -> float:
        """The time of all its collectives and sends, whether or not computing hides them."""
        return self._seconds_in("communication")

    @property
    def exposed_seconds(self) -> float:
        """The time in which it communicates and does not compute."""
        exposed = self.seconds - self.idle_seconds - self.compute_seconds
        return min(exposed, self.communication_seconds) if exposed > _ROUNDING * self.seconds else 0.0

    @cached_property
    def idle_seconds(self) -> float:
        """The time in which it waits for other devices."""
        return sum((end - start for start, end in self.bubbles()), 0.0)

    def bubbles(self) -> Iterator[Interval]:
        """When it neither computes nor communicates."""
        busy = [(span.start, span.end) for span in self.spans]
        for task in self.tasks:
            within = list(_merged((span.start, span.end) for span in task.spans))
            busy += [(start + first, start + last) for start in task.starts for first, last in within]
        free = 0.0
        for start, end in _merged([*busy, (self.seconds, self.seconds)]):
            if start - free > _ROUNDING * self.seconds:
                yield free, start
            free = end

    def _seconds_in(self, stream: str) -> float:
        repeated = [(self.spans, 1), *((task.spans, len(task.starts)) for task in self.tasks)]
        times = (runs * (x.end - x.start) for spans, runs in repeated for x in spans if x.stream == stream)
        return sum(times, 0.0)


@dataclass(frozen=True)
class Timeline:
    seconds: float
    """Until the last device has finished."""
    lanes: tuple[Lane, ...] = field(repr=False)
    """One for each of the plan's `devices`."""

    @cached_property
    def busiest(self) -> Lane:
        """The lane that waits least for the others."""
        return min(self.lanes, key=lambda lane: lane.idle_seconds)


def _merged(intervals: Iterable[Interval]) -> Iterator[Interval]:
    (first, last), *rest = sorted(intervals)
    for start, end in rest:
        if start > last:
            yield first, last
            first = start
        last = max(last, end)
    yield first, last
