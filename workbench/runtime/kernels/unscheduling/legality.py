"""Proving that a scheduled kernel computes what its stages do when they run one after another.

Each buffer must have one definition: a store whose value depends only on the element, or such a store and
then a reduction. All copies of an element then agree once they are complete. It remains to show that a read
finds its element complete, in the copy that it sees. So the element is mapped back to the iteration that
stores it, which must be the reader's own in each loop that they share, and in each axis of threads that do
not share the buffer. A cache that copies too little fails that test, as does an `init` in the wrong loop.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from workbench.ir.kernel import Buffer, For, Load
from workbench.runtime.kernels.lowering.forms import launch_level
from workbench.runtime.kernels.unscheduling.sites import Site
from workbench.runtime.kernels.unscheduling.stages import Stage, is_within, require, whole
from workbench.symbolic import Symbol
from workbench.tir.affine import Affine, affine_form
from workbench.tir.bounds import ConstIntBounds, Interval


class Definition(NamedTuple):
    first: Stage
    update: Stage | None = None

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (self.first,) if self.update is None else (self.first, self.update)


class Proof:
    """Making one raises `Unproved` if the kernel may mean something else than its `definitions`."""

    def __init__(self, sites: Mapping[Stage, Site], shapes: Mapping[Buffer, tuple[int, ...]]) -> None:
        self._sites = sites
        self.definitions: dict[Buffer, Definition] = {}
        last_stores = {stage.store.target.buffer: stage for stage in sites}
        complete: set[Buffer] = set()
        for stage in sites:
            buffer = stage.store.target.buffer
            require(stage.fills_its_box() and is_within(stage.box, whole(shapes[buffer])))
            for load, box in stage.reads:
                if load.buffer in last_stores or load.buffer in sites[stage].scratch:
                    require(load.buffer in complete)
                    self._check_read(stage, load, box)
            if buffer in self.definitions:
                self._check_update(self.definitions[buffer].first, stage)
                require(stage is last_stores[buffer])
                self.definitions[buffer] = Definition(self.definitions[buffer].first, stage)
            else:
                require(not stage.reduction and not stage.reduced)
                require(not sites[stage].allreduce or stage is not last_stores[buffer])
                self.definitions[buffer] = Definition(stage)
            if stage is last_stores[buffer]:
                complete.add(buffer)

    def excludes_races(self, movable: Collection[Buffer]) -> bool:
        """Given barriers for shared memory. The threads of one block may repeat each other's work."""
        for stage, site in self._sites.items():
            buffer = stage.store.target.buffer
            if buffer.scope not in ("global", "local", "shared", "shared.dyn"):
                return False  # a warp's threads share it, and the proof took each to have a copy
            concurrent = {var for var, loop in site.loops.items() if not _is_serial(loop)}
            concurrent -= site.scratch.get(buffer, frozenset())
            if buffer in movable:  # TVM allocates it in the loops that have all its uses
                users = (each.loops for user, each in self._sites.items() if user.uses(buffer))
                concurrent -= {x for x in concurrent.intersection(*users) if not launch_level(site.loops[x])}
            if buffer not in site.scratch or buffer.scope == "global":
                concurrent.update(var for var, loop in site.axes.items() if launch_level(loop) == "block")
            if any(not stage.parts_of(var).isdisjoint(stage.repeats) for var in concurrent):
                return False
        return True

    def _check_read(self, reader: Stage, load: Load, box: Sequence[Interval]) -> None:
        first, update = self.definitions[load.buffer]
        element = [affine_form(index, reader.bounds) for index in load.indices]
        require(not first.guards and is_within(box, first.box))
        require(_stores_in_step(first, reader, element, self._shared(first, reader, since_start=True)))
        if update is not None:
            allreduce, shared = self._sites[update].allreduce, self._shared(update, reader)
            require(allreduce is None or allreduce is not self._sites[reader].allreduce)
            require(all(update.parts_of(var).isdisjoint(update.reduced) for var in shared))
            require(_stores_in_step(update, reader, element, shared))

    def _check_update(self, init: Stage, update: Stage) -> None:
        """That an element is reset, and then gets each of its terms once."""
        site, shared = self._sites[update], self._shared(init, update, since_start=True)
        require(update.reduction and self._sites[init].allreduce is site.allreduce)
        require(not init.guards and is_within(update.box, init.box))
        require(_stores_in_step(init, update, update.indices, shared))
        require(_stores_in_step(update, init, init.indices, shared))
        scope = update.store.target.buffer.scope
        is_within_reduction = False
        for var, loop in {**site.axes, **site.loops}.items():
            parts = update.parts_of(var)
            reduces, repeats = (not parts.isdisjoint(x) for x in (update.reduced, update.repeats))
            if var in site.across:
                require(parts.issubset(update.reduced))
            elif var in site.axes:
                # Threads may add the same term if each has its own copy, or if all do so in lockstep.
                is_private = var in shared and scope == "local"
                is_lockstep = parts <= update.repeats.keys() and (var in shared or scope.startswith("shared"))
                require(not reduces and (not repeats or is_private or is_lockstep))
            else:
                require(not reduces or (var not in shared and _is_serial(loop)))
                require(not repeats or (var in shared and not is_within_reduction))
                is_within_reduction |= var not in shared

    def _shared(self, writer: Stage, reader: Stage, since_start: bool = False) -> list[Symbol]:
        """The loops and axes in which `reader` can rely only on what `writer` did in the same iteration.

        With `since_start`, it may also rely on what was done only in the first iteration of a serial loop.
        """
        here, there, buffer = self._sites[writer], self._sites[reader], writer.store.target.buffer
        loops = [var for var in here.loops if var in there.loops]
        if since_start:
            renewed = here.scratch.get(buffer, frozenset())
            lasting = {x for x in loops if x not in renewed and _is_serial(here.loops[x])}
            loops = [x for x in loops if not (x in lasting and writer.value_of(x) == Affine({}))]
        if here.launch is not there.launch:
            require(buffer.scope == "global")
            return loops
        levels = ("block",) if buffer.scope.startswith("shared") else ("block", "thread")
        axes = [var for var, loop in here.axes.items() if launch_level(loop) in levels]
        return [*loops, *(var for var in axes if var not in here.across)]


def _stores_in_step(
    writer: Stage, other: Stage, element: Sequence[Affine], loops: Collection[Symbol]
) -> bool:
    """Whether `writer`, if it stores this element at all, does so in the iteration that `other` is in."""
    if not loops:
        return True
    bounds = ConstIntBounds(writer.bounds.known | other.bounds.known)
    values = writer.iteration_at(element, bounds)
    for loop in loops:
        found, wanted = writer.value_of(loop), other.value_of(loop)
        # Any value of a repeat will do, so it takes that digit of the loop's.
        for var, stride in found.terms.items():
            if isinstance(var, Symbol) and var in writer.repeats and var not in values and stride > 0:
                digits, size = wanted.quotient(stride, bounds), writer.repeats[var]
                values[var] = digits + digits.quotient(size, bounds) * -size
        if found.substituted(values, bounds) != wanted:
            return False
    return True


def _is_serial(loop: For) -> bool:
    return loop.kind in ("serial", "unroll")
