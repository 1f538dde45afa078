"""The memory of a loop over microbatches, whose function a plan follows only once.

The steps and the lifetimes are those of one microbatch. To them are added the accumulators, and for each task
what the other microbatches hold on its stage while it runs.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.ir import Function, Tuple, Var
from workbench.planning.dependences import Access
from workbench.planning.ledger import Ledger
from workbench.planning.memory import Allocation
from workbench.planning.sizes import total
from workbench.planning.steps import Computation, Site
from workbench.runtime.device_spec import DeviceSpec
from workbench.sharding.schedules import PipelineTask, Run, run_order
from workbench.symbolic import Dim


@dataclass(frozen=True, eq=False)
class MicrobatchLoop:
    site: Site
    microbatches: int
    schedule: str
    tasks: Sequence[PipelineTask]
    sites: Sequence[Site]
    """The call of each task."""
    stretches: Sequence[range]
    """The steps of each task."""
    allocations: slice
    """Those of the ledger's allocations that one microbatch makes."""

    @property
    def steps(self) -> range:
        return range(self.stretches[0].start, self.stretches[-1].stop)

    @cached_property
    def order(self) -> list[Run]:
        return run_order(self.tasks, self.microbatches, self.schedule)

    @cached_property
    def waiting(self) -> list[list[dict[int, int]]]:
        """For each task, the states of its stage that it starts in.

        A state counts the other microbatches that the stage has begun and not finished, by their latest task.
        """
        final = {task.stage: at for at, task in enumerate(self.tasks)}
        counts: dict[int, Counter[int]] = defaultdict(Counter)
        latest: dict[tuple[int, int], int] = {}
        states: list[dict[tuple[tuple[int, int], ...], None]] = [{} for _ in self.tasks]
        for task, microbatch in self.order:
            stage = self.tasks[task].stage
            if (before := latest.pop((stage, microbatch), None)) is not None:
                counts[stage][before] -= 1
            states[task][tuple(counts[stage].items())] = None
            if task != final[stage]:
                latest[stage, microbatch] = task
                counts[stage][task] += 1
        return [list(map(dict, each)) for each in states]

    def in_flight(self, task: int) -> int:
        """The most microbatches that the task's stage has begun and not finished while the task runs."""
        return 1 + max(sum(state.values()) for state in self.waiting[task])


def result_names(function: Function) -> dict[int, str]:
    """By position, the variables that the function returns."""
    result = function.body.body
    packed = next((each.value for each in function.body.bindings if each.var is result), result)
    fields = packed.fields if isinstance(packed, Tuple) else ()
    return {at: each.name for at, each in enumerate(fields) if isinstance(each, Var)}


def accumulate(
    ledger: Ledger, loop: MicrobatchLoop, result: Allocation, accumulator: Allocation, *, is_stacked: bool
) -> None:
    """Have the step that makes `result` add it to `accumulator`, as a compiler fuses the two."""
    accumulator.first = loop.steps.start
    if result.role != "value" or (made := result.first) not in loop.steps:
        return
    reads, writes = ledger.accesses[made]
    ledger.accesses[made] = Access(reads, (*writes, accumulator))
    accumulator.first = made if loop.microbatches == 1 else accumulator.first
    own = total([result.bytes])
    if is_unread := result.last == made and not result.storage:
        result.bytes = 0
    moved = own if is_stacked else total([accumulator.bytes]) * min(loop.microbatches, 2)
    for at in reversed(range(loop.steps.start, made + 1)):
        step = ledger.steps[at]
        if isinstance(step, Computation) and not step.is_fused:
            saved = own if is_unread and isinstance(ledger.steps[made], Computation) else 0
            ledger.steps[at] = replace(step, touched_bytes=total([step.touched_bytes, moved, -saved]))
            return


def hold_in_flight(ledger: Ledger, loop: MicrobatchLoop) -> None:
    """Allocate, for the length of each task, the most that the other microbatches keep on its stage."""
    for (stage, device), kept in _kept_after_tasks(ledger, loop).items():
        for at, (task, stretch) in enumerate(zip(loop.tasks, loop.stretches, strict=True)):
            if task.stage != stage or not stretch:
                continue
            held = [
                (total(kept.get(before, 0) * count for before, count in state.items()), sum(state.values()))
                for state in loop.waiting[at]
            ]
            is_numeric = all(isinstance(nbytes, int) for nbytes, _ in held)
            nbytes, others = max(held, key=lambda each: each if is_numeric else each[1:])
            if others:
                name = f"what {others} other microbatch{'es keep' if others > 1 else ' keeps'}"
                allocation = ledger.allocate(loop.site, name, "value", nbytes, device)
                allocation.first, allocation.last = stretch[0], stretch[-1]


def _kept_after_tasks(ledger: Ledger, loop: MicrobatchLoop) -> dict[tuple[int, DeviceSpec], dict[int, Dim]]:
    """By stage and device, the bytes of one microbatch that outlive each task."""
    starts = [stretch.start for stretch in loop.stretches]
    of_stage = defaultdict(list)
    for at, task in enumerate(loop.tasks):
        of_stage[task.stage].append(at)
    kept: dict[tuple[int, DeviceSpec], dict[int, Dim]] = defaultdict(dict)
    for each in ledger.allocations[loop.allocations]:
        made, freed = (bisect_right(starts, step) - 1 for step in (each.first, each.last))
        if made < freed and each.role != "constant" and not each.storage:
            stage = loop.tasks[freed].stage
            for device in each.used_on or {each.device}:
                after = kept[stage, device]
                for at in (at for at in of_stage[stage] if made <= at < freed):
                    after[at] = total([after.get(at), each.bytes])
    return kept
