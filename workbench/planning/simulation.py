"""Simulating a plan's steps, to find its timeline.

Each group of devices has a stream that computes, and each of its links is a stream too. A step starts when it
is issued, its operands are made, and its streams are free. A task of a loop over microbatches is simulated
once by itself. Each of its runs is then placed whole, as early as its streams and its operands allow.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Self, TypeAlias

from workbench.planning.dependences import issue_points, producers
from workbench.planning.hardware import COMPUTE
from workbench.planning.ledger import Ledger
from workbench.planning.memory import DeviceGroup, devices_of
from workbench.planning.microbatches import MicrobatchLoop
from workbench.planning.steps import Computation, Step
from workbench.planning.timeline import Lane, Span, Task, Timeline
from workbench.runtime.device_spec import DeviceSpec

_Stream: TypeAlias = tuple[int, Hashable]
"""A group of devices, and one of its links or `COMPUTE`."""


@dataclass(frozen=True, slots=True)
class StepOrder:
    """The steps of a program, and what constrains when each of them runs."""

    steps: tuple[Step, ...]
    needs: Sequence[Sequence[int]]
    issue_points: Sequence[int] | None
    """None if a device does one thing at a time."""
    loops: Sequence[MicrobatchLoop]
    """In order, and none within another."""

    @classmethod
    def of(cls, ledger: Ledger, loops: Sequence[MicrobatchLoop], *, overlap: bool) -> Self:
        # A loop is recorded when it ends. One within another has its microbatches run one after the other.
        outermost: list[MicrobatchLoop] = []
        for loop in loops:
            outermost = [*(each for each in outermost if each.steps.start < loop.steps.start), loop]
        steps, needs = tuple(ledger.steps), producers(ledger.accesses)
        points = issue_points(steps, needs, list(_stretches(len(steps), outermost))) if overlap else None
        return cls(steps, needs, points, outermost)


def _stretches(steps: int, loops: Sequence[MicrobatchLoop]) -> Iterator[range]:
    """The steps in order, cut around each task."""
    done = 0
    for loop in loops:
        yield range(done, loop.steps.start)
        yield from loop.stretches
        done = loop.steps.stop
    yield range(done, steps)


@dataclass
class _Clock:
    """The state of the streams, in the whole program or within one task."""

    free: dict[_Stream, float] = field(default_factory=lambda: defaultdict(float))
    first_used: dict[_Stream, float] = field(default_factory=dict)
    starts: dict[int, float] = field(default_factory=dict)
    ends: dict[int, float] = field(default_factory=dict)
    spans: dict[int, list[Span]] = field(default_factory=lambda: defaultdict(list))

    def record(self, group: int, step: int, *, is_computation: bool) -> None:
        spans, start, end = self.spans[group], self.starts[step], self.ends[step]
        if is_computation and spans and spans[-1].stream == "compute" and spans[-1].end == start:
            spans[-1].ends[step] = end
            spans[-1] = Span("compute", spans[-1].start, end, spans[-1].ends)
        else:
            spans.append(Span("compute" if is_computation else "communication", start, end, {step: end}))


def simulate(order: StepOrder, groups: Sequence[DeviceGroup]) -> Timeline:
    return _Simulation(order, groups).timeline()


class _Simulation:
    def __init__(self, order: StepOrder, groups: Sequence[DeviceGroup]) -> None:
        self._order, self._groups, self._clock = order, groups, _Clock()
        self._tasks: dict[int, list[Task]] = defaultdict(list)
        self._group_of = {device: at for at, group in enumerate(groups) for device in group.ids}
        self._groups_in = cache(self._groups_with)

    def _groups_with(self, spec: DeviceSpec) -> set[int]:
        return {self._group_of.get(device, 0) for device in devices_of(spec)}

    def timeline(self) -> Timeline:
        done, clock = 0, self._clock
        for loop in self._order.loops:
            self._run(range(done, loop.steps.start), clock)
            self._run_loop(loop)
            done = loop.steps.stop
        self._run(range(done, len(self._order.steps)), clock)
        seconds = max(clock.ends.values(), default=0.0)
        lanes = (
            Lane(group.ids, seconds, tuple(clock.spans[at]), tuple(self._tasks[at]))
            for at, group in enumerate(self._groups)
        )
        return Timeline(seconds, tuple(lanes))

    def _run(self, stretch: range, clock: _Clock, runs: int = 1) -> None:
        """Simulate steps whose `seconds` are for so many `runs`. What the clock has not seen is ready."""
        steps, needs, points = self._order.steps, self._order.needs, self._order.issue_points
        for at in sorted(stretch, key=points.__getitem__) if points else stretch:
            step = steps[at]
            start = max((clock.ends.get(need, 0.0) for need in needs[at]), default=0.0)
            seconds, groups, links = self._demand(step)
            streams = [(group, link) for group in groups for link in links] if seconds else []
            waited = [clock.free[stream] for stream in streams]
            # A collective on the result of an earlier task was issued there, and need not wait its turn.
            if seconds and points and points[at] >= stretch.start:
                waited += [clock.free[group, COMPUTE] for group in groups]
            clock.starts[at] = start = max([start, *waited])
            clock.ends[at] = end = start + seconds / runs
            for stream in streams:
                clock.free[stream] = end
                clock.first_used.setdefault(stream, start)
            for group in groups if seconds else ():
                clock.record(group, at, is_computation=isinstance(step, Computation))

    def _demand(self, step: Step) -> tuple[float, set[int], Sequence[Hashable]]:
        """A step's seconds, and the groups and streams that it occupies. A send occupies only the sender."""
        if isinstance(step, Computation):
            return step.seconds, self._groups_in(step.device), (COMPUTE,)
        links = step.transfer.links if self._order.issue_points else (COMPUTE,)
        return step.seconds, self._groups_in(step.mesh), links

    def _run_loop(self, loop: MicrobatchLoop) -> None:
        alone = [_Clock() for _ in loop.tasks]
        for stretch, each in zip(loop.stretches, alone, strict=True):
            self._run(stretch, each, loop.microbatches)
        starts = self._placed(loop, alone)
        for at, (task, each) in enumerate(zip(loop.tasks, alone, strict=True)):
            self._clock.ends.update((step, starts[at][-1] + end) for step, end in each.ends.items())
            for group, spans in each.spans.items():
                position = task.stage, task.chunk, task.is_backward
                self._tasks[group].append(
                    Task(*position, loop.in_flight(at), tuple(spans), tuple(starts[at]), loop.sites[at])
                )

    def _placed(self, loop: MicrobatchLoop, alone: Sequence[_Clock]) -> list[list[float]]:
        """When each task starts, for each microbatch."""
        task_of = {step: task for task, stretch in enumerate(loop.stretches) for step in stretch}
        delays = [self._delays(task, alone, task_of) for task in range(len(alone))]
        uses = [_uses(clock, task.stage) for clock, task in zip(alone, loop.tasks, strict=True)]
        starts, free = [[0.0] * loop.microbatches for _ in alone], self._clock.free
        for task, microbatch in loop.order:
            start, after = delays[task]
            for earlier, delay in after.items():
                start = max(start, starts[earlier][microbatch] + delay)
            for stream, first, _ in uses[task]:
                start = max(start, free[stream] - first)
            for stream, _, last in uses[task]:
                free[stream] = start + last
            starts[task][microbatch] = start
        return starts

    def _delays(
        self, task: int, alone: Sequence[_Clock], task_of: dict[int, int]
    ) -> tuple[float, dict[int, float]]:
        """How early a task's operands let it start: at all, and after each earlier task of its microbatch."""
        earliest, after = 0.0, dict[int, float]()
        for step, start in alone[task].starts.items():
            # A step that takes no time is fused into a later one, which has the same operands.
            for need in self._order.needs[step] if alone[task].ends[step] > start else ():
                if (earlier := task_of.get(need)) is None:
                    earliest = max(earliest, self._clock.ends[need] - start)
                elif earlier != task:
                    delay = alone[earlier].ends[need] - start
                    after[earlier] = max(after.get(earlier, delay), delay)
        return earliest, after


def _uses(clock: _Clock, stage: int) -> list[tuple[_Stream, float, float]]:
    """From when to when a task needs each stream. A stage on several meshes still computes one at a time.

    A task may fetch a tensor from a stage that it does not run on. That holds up none of that stage's tasks.
    """
    own = {group for group, spans in clock.spans.items() if any(x.stream == "compute" for x in spans)}
    uses = [(x, first, clock.free[x]) for x, first in clock.first_used.items() if x[0] in own or not own]
    if len(computing := [use for use in uses if use[0][1] == COMPUTE]) > 1:
        uses.append(((-1, stage), min(use[1] for use in computing), max(use[2] for use in computing)))
    return uses
