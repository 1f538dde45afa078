"""Deciding which loops must run in order, and which may run side by side as lanes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Literal, TypeAlias

from workbench.ir.dtypes import widened_dtype
from workbench.ir.kernel import Allocate, Body, Buffer, For, Load, statements
from workbench.runtime.kernels.lowering.forms import LANE, Barrier, launch_level
from workbench.runtime.kernels.plan import Concurrency, Lanes
from workbench.runtime.kernels.specialize import Specialized
from workbench.symbolic import Imm
from workbench.tir.accesses import reads, stores
from workbench.tir.dependence import Dependences, LoopDependence

Purpose: TypeAlias = Literal["speed", "as written", "races"]
"""What a plan is for. "as written" keeps the order in which narrow floats are accumulated."""


class LoopOrder:
    def __init__(self, kernel: Specialized, dependences: Dependences, purpose: Purpose) -> None:
        self._kernel, self._purpose = kernel, purpose
        self._dependence = cache(dependences.of_loop)
        self.may_race = any(map(self._may_race, statements(kernel.body))) if purpose == "races" else False

    def of(self, loop: For, around: Sequence[Lanes]) -> LoopDependence:
        if loop.kind == "launch_thread" and isinstance(loop.span.stop, Imm):
            return LoopDependence()
        if any(lanes.is_lockstep for lanes in around) and (obstacle := self._exchange_in(loop)):
            return LoopDependence(obstacle)
        if (found := self._dependence(loop)).obstacle:
            return found
        for buffer in found.accumulated:
            if self._purpose == "as written" and widened_dtype(buffer.dtype) != buffer.dtype:
                return LoopDependence(f"`{buffer.name}` is rounded in each iteration of loop `{loop.var}`")
            if self.may_race and any(map(self._may_race, statements((loop,)))):
                return LoopDependence(f"iterations of loop `{loop.var}` are checked for races")
        return found

    def _exchange_in(self, loop: For) -> str | None:
        """Dependence analysis sees one thread. This says whether threads may pass values in the loop."""
        if any(isinstance(each, Barrier) for each in statements(loop.body)):
            return f"loop `{loop.var}` has a barrier"
        inside = {each.buffer for each in statements(loop.body) if isinstance(each, Allocate)}
        written: dict[Buffer, set[Load]] = defaultdict(set)
        for store in stores(loop.body):
            written[store.target.buffer].add(store.target)
        for load, _ in reads(loop.body):
            if load.buffer in written and load.buffer not in inside and written[load.buffer] != {load}:
                footprint = self._kernel.footprints.get(load.buffer)
                if not (footprint and footprint.is_private):
                    return f"threads may pass values through `{load.buffer.name}` in loop `{loop.var}`"
        return None

    # For the search for races

    def _may_race(self, loop: object) -> bool:
        if not isinstance(loop, For) or loop.kind in ("serial", "unroll") or loop.thread == LANE:
            return False
        return loop.kind == "launch_thread" or self._dependence(loop) != LoopDependence()

    def concurrency(self, loop: For) -> Concurrency | None:
        if not self.may_race or not (self._may_race(loop) or (loop.kind == "serial" and launch_level(loop))):
            return None
        inside = Counter[Buffer]() if launch_level(loop) else _access_counts(loop.body)
        sunk = (x for x in self._kernel.movable.intersection(inside) if inside[x] == self._access_counts[x])
        return Concurrency(loop, frozenset(sunk))

    @cached_property
    def _access_counts(self) -> Counter[Buffer]:
        return _access_counts(self._kernel.body)


def _access_counts(body: Body) -> Counter[Buffer]:
    return Counter([*(load.buffer for load, _ in reads(body)), *(x.target.buffer for x in stores(body))])
