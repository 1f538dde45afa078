"""The executor, with a check of each access against those of other iterations."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from workbench.ir.kernel import Allocate, Buffer, For
from workbench.ops.parameters import Array
from workbench.runtime.kernels.engines import NumpyEngine
from workbench.runtime.kernels.executor import Executor, Mask
from workbench.runtime.kernels.lanes import Index, axes_of
from workbench.runtime.kernels.lowering.forms import Barrier, launch_level
from workbench.runtime.kernels.plan import Access, KernelPlan, Lanes, LaneStore, Serial, Step
from workbench.runtime.kernels.races.reports import Party, Race, race_between
from workbench.runtime.kernels.races.shadow import NOBODY, Iterations, Shadow, same_bits
from workbench.runtime.kernels.threads.launch import WARP_SIZE
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.symbolic import evaluate
from workbench.tir.affine import as_expression


class _RaceFound(Exception):
    pass


def find_race(plan: KernelPlan, buffers: Mapping[Buffer, Array], synced: Collection[str]) -> Race | None:
    """The first race. Memory of the `synced` scopes is ordered only by the barriers that the kernel has."""
    detector = _Detector(plan, synced)
    detector.buffers.update({buffer: np.array(data, order="C") for buffer, data in buffers.items()})
    try:
        detector.run(plan.steps, ())
    except _RaceFound as found:
        race: Race = found.args[0]
        return race
    return None


@dataclass(slots=True)
class _OpenLoop:
    step: Lanes | Serial
    header: For
    sunk: frozenset[Buffer]
    entered: int
    """The time at which it started."""
    own: set[Buffer] = field(default_factory=set)
    """The buffers of which each iteration has a copy."""

    @property
    def is_lockstep(self) -> bool:
        return isinstance(self.step, Lanes) and self.step.is_lockstep


class _Touch(NamedTuple):
    """The elements that one access touches, each once for every lane that its address varies along."""

    access: Access
    addresses: Array
    where: Array
    """Which of those lanes are active. `addresses` is flat, and leaves out the others."""
    active: Array


class _Detector(Executor):
    def __init__(self, plan: KernelPlan, synced: Collection[str]) -> None:
        super().__init__(NumpyEngine(NumpyBackend()), plan)
        self._plan, self._synced = plan, synced
        self._clock = count(1)
        self._now = self._last_barrier = 0
        self._open: list[_OpenLoop] = []
        self._reductions: list[_OpenLoop] = []
        """The loops that are taking the places of threads."""
        self._target: Buffer | None = None
        self._shadows: dict[Buffer, dict[object, Shadow]] = {}

    def _step(self, step: Step, mask: Mask) -> None:
        self._now = next(self._clock)
        self._target = step.target.buffer if isinstance(step, LaneStore) else None
        match step:
            case Barrier():
                self._last_barrier = self._now
            case Allocate(buffer=buffer):
                self._shadows.pop(buffer, None)
                for loop in self._open:
                    if not loop.is_lockstep:
                        loop.own.add(buffer)
        if not (isinstance(step, Lanes | Serial) and (found := step.concurrency)):
            super()._step(step, mask)
            return
        loops = self._reductions if found.header.kind == "serial" else self._open
        loops.append(_OpenLoop(step, found.header, found.sunk, self._now))
        super()._step(step, mask)
        loops.pop()

    # Which loops can race on a buffer, and since when

    def _loops_sharing(self, buffer: Buffer) -> list[_OpenLoop]:
        if buffer not in self._plan.written:
            return []
        loops = [each for each in self._open if buffer not in each.own]
        if (copies := self._plan.footprints.get(buffer)) is None:
            return loops
        return [x for x in loops if launch_level(x.header) != "block" and x.step.var not in copies.threads]

    def _unordered_since(self, loop: _OpenLoop, buffer: Buffer) -> int:
        if not loop.is_lockstep:
            return loop.entered
        if buffer.scope == "global" or buffer.scope in self._synced:
            return max(loop.entered, self._last_barrier)
        return self._now

    def _shadow(self, buffer: Buffer, loop: _OpenLoop | None, verb: str) -> Shadow:
        shadows, key = self._shadows.setdefault(buffer, {}), (loop and loop.step.var, verb)
        if key not in shadows:
            shadows[key] = Shadow(self.buffers[buffer].size, verb)
        return shadows[key]

    # Accesses

    def _touch(self, access: Access, data: Array, indices: Sequence[Index], active: Array) -> _Touch:
        margins = access.margins or [(0, 0)] * data.ndim
        address: Array = np.zeros((1,) * max(self._space.rank, 1), np.int64)
        for index, size, (before, after) in zip(indices, data.shape, margins, strict=True):
            address = address * (size - before - after) + self._space.listed(index) - before
        where = np.broadcast_to(_reduced(np.any, active, address), address.shape)
        return _Touch(access, address[where], where, active)

    def _iterations(self, loop: _OpenLoop, touch: _Touch) -> Iterations:
        """For each address, the iterations of the loop that it comes from."""

        def extreme(pick: Any, inactive: int) -> Array:
            found = _reduced(pick, np.where(touch.active, position, inactive), touch.where)
            return np.broadcast_to(found, touch.where.shape)[touch.where]

        position = self._space.listed(self._loops[loop.step.var])
        return Iterations(extreme(np.min, NOBODY), extreme(np.max, -1))

    def _read(self, access: Access, data: Array, indices: Sequence[Index], mask: Mask) -> Array:
        if loops := self._loops_sharing(access.buffer):
            self._note_read(self._touch(access, data, indices, self._all(mask)), loops)
        return super()._read(access, data, indices, mask)

    def _note_read(self, touch: _Touch, loops: Sequence[_OpenLoop]) -> None:
        buffer, among_threads = touch.access.buffer, any(loop.is_lockstep for loop in loops)
        reduced = [each.header.thread for each in self._reductions]
        for loop in loops:
            # A record cannot tell whether two iterations of a loop within a thread were of the same thread.
            if loop.header.thread in reduced or (among_threads and not launch_level(loop.header)):
                continue
            since, readers = self._unordered_since(loop, buffer), self._iterations(loop, touch)
            writes = self._shadow(buffer, loop, "writes")
            writers = writes.iterations(touch.addresses, since)
            self._refuse(
                writers.exist & ~readers.are_among(writers), touch, loop, writes, writers, readers, "reads"
            )
            if not (buffer is self._target and _is_one_warp(loop)):
                self._shadow(buffer, loop, "reads").add(touch.addresses, readers, since, self._location)

    def _commit(
        self, write: LaneStore, data: Array, indices: Sequence[Index], value: Array, active: Array
    ) -> Array:
        if loops := self._loops_sharing(write.target.buffer):
            touch = self._touch(write.target, data, indices, active)
            if write.combine:
                self._note_read(touch, loops)
            self._note_write(touch, loops, *self._effects(write, touch, data, value))
        return super()._commit(write, data, indices, value, active)

    def _effects(self, write: LaneStore, touch: _Touch, data: Array, value: Array) -> tuple[Array, Array]:
        """For each address: whether the store changes the element, and whether its lanes disagree on it."""
        addresses = np.zeros(touch.where.shape, np.int64)
        addresses[touch.where] = touch.addresses
        active, addresses, value = np.broadcast_arrays(touch.active, addresses, value)
        addresses, value = addresses[active], value[active]
        stored = np.empty(data.size, value.dtype)
        stored[addresses] = value
        disputed = np.isin(touch.addresses, addresses[~same_bits(stored[addresses], value)])
        kept = False if write.combine else same_bits(stored[touch.addresses], data.ravel()[touch.addresses])
        return disputed | ~np.asarray(kept), disputed

    def _note_write(self, touch: _Touch, loops: Sequence[_OpenLoop], changes: Array, disputed: Array) -> None:
        buffer, addresses = touch.access.buffer, touch.addresses
        for loop in loops:
            # Several lanes may have one address. This gathers their iterations.
            store, moment = self._shadow(buffer, None, "writes"), next(self._clock)
            store.add(addresses, self._iterations(loop, touch), moment, self._location)
            mine, since = store.iterations(addresses, moment), self._unordered_since(loop, buffer)
            self._refuse(disputed & mine.are_several, touch, loop, store, mine, mine, "writes")
            writes = self._shadow(buffer, loop, "writes")
            if buffer in loop.sunk:
                writes.forget(addresses)
            else:
                for shadow in (writes, self._shadow(buffer, loop, "reads")):
                    theirs = shadow.iterations(addresses, since)
                    is_own = (
                        mine.are_among(theirs)
                        & theirs.are_among(mine)
                        & (loop.is_lockstep | ~mine.are_several)
                    )
                    self._refuse(
                        changes & theirs.exist & ~is_own, touch, loop, shadow, theirs, mine, "writes"
                    )
            writes.add(addresses, mine, since, self._location)

    # The report

    def _refuse(
        self,
        clashes: Array,
        touch: _Touch,
        loop: _OpenLoop,
        record: Shadow,
        theirs: Iterations,
        mine: Iterations,
        verb: str,
    ) -> None:
        """Stops the run if the access clashes with what `record` holds."""
        if not clashes.any():
            return
        at = int(clashes.argmax())
        other, own = next((int(a[at]), int(b[at])) for a in theirs for b in mine if a[at] != b[at])
        earlier = Party(other, record.verb, record.location(touch.addresses[at]))
        later, lacks_barrier = Party(own, verb, self._location), loop.is_lockstep and theirs is not mine
        raise _RaceFound(race_between(earlier, later, self._element(touch, at), loop.header, lacks_barrier))

    def _element(self, touch: _Touch, at: int) -> str:
        """As the kernel's own buffer numbers it."""
        buffer = touch.access.buffer
        rank = len(self._shapes[buffer])
        position = np.unravel_index(touch.addresses[at], self.buffers[buffer].shape)
        indices = [int(index) for index in position[len(position) - rank :]]
        if footprint := self._plan.footprints.get(buffer):
            lane = np.argwhere(touch.where)[at]
            values: dict[Any, int] = {
                var: loop.start + sum(int(lane[axis]) for axis in loop.strides if axis < len(lane))
                for var, loop in self._loops.items()
            }
            indices = [
                index if kept is None else evaluate(as_expression(kept.start), values) + index * kept.step
                for index, kept in zip(indices[len(footprint.threads) :], footprint.stretches, strict=True)
            ]
        return f"{buffer.name}[{', '.join(map(str, indices)) or '()'}]"


def _reduced(pick: Any, values: Array, like: Array) -> Array:
    """`values`, reduced along the lanes that `like` does not vary along."""
    return pick(values, axis=tuple(axes_of(values) - axes_of(like)), keepdims=True)


def _is_one_warp(loop: _OpenLoop) -> bool:
    return (
        loop.is_lockstep and loop.header.thread == "threadIdx.x" and int(loop.header.span.stop) <= WARP_SIZE
    )
