"""Resharding: the cheapest sequence of collectives that takes a tensor from one sharding to another.

Each collective adds or removes the minor mesh axes of a dimension, or permutes the shards. The A*
algorithm finds the sequence in which one device sends the fewest bytes. For example, "S[0]" becomes "S[1]" by
one all-to-all, and a partial sum becomes "S[0]" by one reduce-scatter.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count, permutations
from typing import Literal, NamedTuple, TypeAlias

from workbench.ir import DeviceMesh, DTensorStructInfo, Placement, StructInfo, tensor_of
from workbench.sharding.resharding_grids import HOP_COST, Grid, Grids
from workbench.symbolic import Dim, exact_quotient

Axes: TypeAlias = tuple[int, ...]
Sharding: TypeAlias = tuple[Axes, ...]
"""For each dimension, the mesh axes that split it, major first, as in JAX's `PartitionSpec`.

"S[1], S[1]" on a matrix is `((), (0, 1))`. Unlike a placement, a sharding can also list axes out of order.
"""
Kind: TypeAlias = Literal["slice", "all_gather", "all_to_all", "permute", "all_reduce", "reduce_scatter"]

_AXES_SEARCHED_FULLY = 3
_DIGITS = 12
_ROUNDING = 10.0**-_DIGITS


@dataclass(frozen=True, slots=True)
class Hop:
    """One step of a resharding: a collective, or a local slice."""

    kind: Kind
    mesh_axes: Axes
    before: Sharding
    after: Sharding

    @property
    def reduces(self) -> bool:
        return self.kind in ("all_reduce", "reduce_scatter")

    @property
    def joined_dim(self) -> int:
        return next(dim for dim, axes in enumerate(self.before) if len(axes) > len(self.after[dim]))

    @property
    def split_dim(self) -> int:
        return next(dim for dim, axes in enumerate(self.before) if len(axes) < len(self.after[dim]))


class Resharding(NamedTuple):
    hops: tuple[Hop, ...]
    cost: float
    """What one device sends, as a fraction of the global tensor."""


def sent_share(kind: str, devices: int) -> float:
    """The bytes that one device sends in a ring collective, for each byte of its operand."""
    others = (devices - 1) / devices
    shares = {"slice": 0, "all_reduce": 2 * others, "all_gather": devices - 1, "permute": 1, "broadcast": 1}
    return shares.get(kind, others)


@lru_cache(maxsize=1024)  # layers repeat
def sharding_of(struct_info: StructInfo) -> Sharding:
    """A plain tensor counts as replicated. Mesh axes of one device are left out."""
    if not isinstance(struct_info, DTensorStructInfo):
        return ((),) * getattr(tensor_of(struct_info), "ndim", 0)
    return tuple(
        tuple(axis for axis in struct_info.placement.axes_splitting(dim) if struct_info.mesh.shape[axis] > 1)
        for dim in range(struct_info.ndim)
    )


def dims_by_axis(sharding: Sharding) -> dict[int, int]:
    return {axis: dim for dim, axes in enumerate(sharding) for axis in axes}


def placement_of(mesh: DeviceMesh, sharding: Sharding) -> Placement:
    return Placement(map(dims_by_axis(sharding).get, range(len(mesh.shape))))


def plan_resharding(
    mesh: DeviceMesh,
    dims: Sequence[Dim],
    source: Sharding,
    target: Sharding,
    partial: Axes = (),
    reduction: str = "sum",
) -> Resharding:
    """`partial` lists the mesh axes along which the devices hold partial results of `reduction`."""
    if source == target and not partial:
        return Resharding((), 0)
    divisors = tuple(_divisor(size, len(mesh.device_ids)) for size in dims)
    return _cheapest(mesh.shape, divisors, _State(source, partial), target, reduction == "sum")


def _divisor(size: Dim, devices: int) -> int:
    if isinstance(size, int):
        return math.gcd(size, devices)
    return next(n for n in range(devices, 0, -1) if devices % n == 0 and exact_quotient(size, n) is not None)


class _State(NamedTuple):
    sharding: Sharding
    partial: Axes


@lru_cache(maxsize=4096)
def _cheapest(
    mesh_shape: tuple[int, ...], divisors: tuple[int, ...], start: _State, target: Sharding, can_scatter: bool
) -> Resharding:
    return _Search(mesh_shape, divisors, start, target, can_scatter).run()


class _Search:
    def __init__(
        self,
        mesh_shape: tuple[int, ...],
        divisors: tuple[int, ...],
        start: _State,
        target: Sharding,
        can_scatter: bool,
    ) -> None:
        self._start, self._target, self._can_scatter = start, target, can_scatter
        self._target_axes = target_axes = sum(target, ())
        self._target_dims = [dim for dim, axes in enumerate(target) if axes]
        self._parts = parts = cache(lambda axes: math.prod(mesh_shape[axis] for axis in axes))
        self._unwanted = cache(lambda axes: parts(tuple(axis for axis in axes if axis not in target_axes)))
        is_small = sum(size > 1 for size in mesh_shape) <= _AXES_SEARCHED_FULLY
        involved = {*sum(start.sharding, ()), *start.partial, *target_axes}
        sizes = tuple(sorted(mesh_shape[axis] for axis in involved))
        self._grids = Grids(sizes, divisors, self._grid(target), may_overshoot=is_small)
        self._distances = self._grids.distances(self._grid(start.sharding))

    def run(self) -> Resharding:
        """The queue holds states, and also the permutes of a state, which are listed only in their turn."""
        routes, order = {self._start: Resharding((), 0)}, count()
        queue: list[tuple[float, float, int, _State, bool]] = []
        permuted: dict[object, float] = {}

        def enqueue(state: _State, *, permutes: bool = False) -> None:
            cost = routes[state].cost
            promise = round(cost + self._least_cost(state, must_permute=permutes), _DIGITS)
            heapq.heappush(queue, (promise, -cost, next(order), state, permutes))  # ties go to the furthest

        enqueue(self._start)
        while True:
            _, negated, _, state, permutes = heapq.heappop(queue)
            (sharding, partial), (hops, cost) = state, routes[state]
            if sharding == self._target and not partial:
                return routes[state]
            if cost < -negated:  # a cheaper route has reached it since
                continue
            if permutes:
                # A permute costs the same from any sharding with this grid, so the cheapest one will do.
                grid = self._grid(sharding), frozenset(sum(sharding, ()))
                if permuted.get(grid, math.inf) <= cost + _ROUNDING:
                    continue
                permuted[grid] = cost
            elif not partial:
                enqueue(state, permutes=True)
            local_share = 1 / self._parts(sum(sharding, ()))
            for hop in self._permutes(sharding) if permutes else self._hops(sharding, partial):
                sent = local_share * sent_share(hop.kind, self._parts(hop.mesh_axes))
                total = cost + sent + (HOP_COST if sent else HOP_COST / 100)
                reached = _State(hop.after, tuple(axis for axis in partial if axis not in hop.mesh_axes))
                if reached not in routes or total + _ROUNDING < routes[reached].cost:
                    routes[reached] = Resharding((*hops, hop), total)
                    enqueue(reached)

    def _least_cost(self, state: _State, *, must_permute: bool) -> float:
        """A lower bound on the rest of a route, as if every hop ran on the smallest possible shards.

        Any route must change the grid. One without a permute must also rid each dimension of its misplaced
        axes, and gather those that the target lacks.
        """
        (sharding, partial), parts = state, self._parts
        used, regridding = sum(sharding, ()), self._distances.get(self._grid(sharding), math.inf)
        if must_permute:
            return regridding + 1 / parts(used) + HOP_COST
        smallest = 1 / (parts(self._target_axes) * self._unwanted(used + partial))
        shedding = smallest * (self._unwanted(used) - 1)
        for axes, wanted in zip(sharding, self._target, strict=True):
            if axes != wanted[: len(axes)]:
                misplaced = next(axes[at:] for at, axis in enumerate(axes) if wanted[at : at + 1] != (axis,))
                moved = parts(misplaced) // self._unwanted(misplaced)
                shedding += smallest * sent_share("all_to_all", moved) + HOP_COST
        least = min(max(shedding, regridding), regridding + smallest + HOP_COST)
        if partial:
            unscattered = self._unwanted(partial) if self._can_scatter else parts(partial)
            least += smallest * (parts(partial) + unscattered - 2) + HOP_COST
        return least

    def _hops(self, sharding: Sharding, partial: Axes) -> Iterator[Hop]:
        """All but the permutes."""
        used, target_axes, parts, grids = sum(sharding, ()), self._target_axes, self._parts, self._grids
        if partial:
            yield Hop("all_reduce", partial, sharding, sharding)
            if kept := tuple(axis for axis in partial if axis not in target_axes):
                yield Hop("all_reduce", kept, sharding, sharding)
        # Only the target's axes may split the tensor, so a plain all-reduce stays one collective.
        free = tuple(axis for axis in target_axes if axis not in used and axis not in partial)
        scattered = tuple(axis for axis in partial if axis in target_axes and self._can_scatter)
        kinds: list[tuple[Kind, Axes]] = [("slice", free), ("reduce_scatter", scattered)]
        for kind, candidates in kinds:
            for axes in _orderings(candidates):
                for dim in self._target_dims:
                    if grids.may_split(dim, parts(sharding[dim]), parts(axes)):
                        yield Hop(kind, axes, sharding, _with(sharding, dim, sharding[dim] + axes))
        for dim, split_axes in enumerate(sharding):
            for major, minor in ((split_axes[:at], split_axes[at:]) for at in range(len(split_axes))):
                if grids.nests(dim, parts(major), parts(minor)):
                    yield Hop("all_gather", minor, sharding, joined := _with(sharding, dim, major))
                    for other in self._target_dims:
                        if other != dim and grids.may_split(other, parts(sharding[other]), parts(minor)):
                            after = _with(joined, other, sharding[other] + minor)
                            yield Hop("all_to_all", minor, sharding, after)

    def _permutes(self, sharding: Sharding) -> Iterator[Hop]:
        used = sum(sharding, ())
        for after in self._alike(sharding, tuple(sorted({*used, *self._target_axes}))):
            yield Hop("permute", tuple(sorted({*used, *sum(after, ())})), sharding, after)

    def _alike(self, sharding: Sharding, axes: Axes) -> Iterator[Sharding]:
        """Every sharding over some of `axes` that has as many shards along each dimension."""
        if not sharding:
            yield ()
            return
        wanted = self._parts(sharding[0])
        for chosen in _orderings(axes) if sharding[0] else [()]:
            if self._parts(chosen) == wanted:
                rest = tuple(axis for axis in axes if axis not in chosen)
                yield from ((chosen, *others) for others in self._alike(sharding[1:], rest))

    def _grid(self, sharding: Sharding) -> Grid:
        return tuple(map(self._parts, sharding))


@lru_cache(maxsize=256)
def _orderings(axes: Axes) -> list[Axes]:
    return [each for length in range(len(axes), 0, -1) for each in permutations(axes, length)]


def _with(sharding: Sharding, dim: int, axes: Axes) -> Sharding:
    return *sharding[:dim], axes, *sharding[dim + 1 :]
