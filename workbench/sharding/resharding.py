"""Resharding: the cheapest sequence of collectives that takes a tensor from one sharding to another.

Each collective adds or removes the minor mesh axes of a dimension, or permutes the shards. Dijkstra's
algorithm finds the sequence in which one device sends the fewest bytes. For example, "S[0]" becomes "S[1]" by
one all-to-all, and a partial sum becomes "S[0]" by one reduce-scatter.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, permutations
from typing import Literal, NamedTuple, TypeAlias

from workbench.ir import DeviceMesh, DTensorStructInfo, Placement, StructInfo, tensor_of
from workbench.symbolic import Dim, exact_quotient

Axes: TypeAlias = tuple[int, ...]
Sharding: TypeAlias = tuple[Axes, ...]
"""For each dimension, the mesh axes that split it, major first, as in JAX's `PartitionSpec`.

"S[1], S[1]" on a matrix is `((), (0, 1))`. Unlike a placement, a sharding can also list axes out of order.
"""
Kind: TypeAlias = Literal["slice", "all_gather", "all_to_all", "permute", "all_reduce", "reduce_scatter"]

_AXES_SEARCHED_FULLY = 3
_HOP_COST = 1e-4
"""Breaks ties: of two reshardings that send as much, the one with fewer collectives wins."""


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
    divisors = tuple(_divisor(size, len(mesh.device_ids)) for size in dims)
    return _ShortestPath(mesh.shape, divisors, source, target, partial, reduction == "sum").best()


def _divisor(size: Dim, devices: int) -> int:
    if isinstance(size, int):
        return math.gcd(size, devices)
    return next(n for n in range(devices, 0, -1) if devices % n == 0 and exact_quotient(size, n) is not None)


@dataclass(frozen=True, slots=True)
class _ShortestPath:
    mesh_shape: tuple[int, ...]
    divisors: tuple[int, ...]
    """For each dimension, the largest number of shards that provably divides it."""
    source: Sharding
    target: Sharding
    partial: Axes
    can_scatter: bool

    @lru_cache(maxsize=4096)  # noqa: B019 (the search is the key, and is small)
    def best(self) -> Resharding:
        order, seen, permuted = count(), set[object](), set[object]()
        queue: list[tuple[float, int, Sharding, Axes, tuple[Hop, ...]]]
        queue = [(0, 0, self.source, self.partial, ())]
        while True:
            cost, _, sharding, partial, hops = heapq.heappop(queue)
            if sharding == self.target and not partial:
                return Resharding(hops, cost)
            if (sharding, partial) in seen:
                continue
            seen.add((sharding, partial))
            local_share = 1 / self._parts(sum(sharding, ()))
            # A permute costs the same from any sharding with this grid, so the first one reached will do.
            grid = tuple(map(self._parts, sharding)), frozenset(sum(sharding, ()))
            hops_from = self._hops(sharding, partial, may_permute=not partial and grid not in permuted)
            permuted.update([] if partial else [grid])
            for hop in hops_from:
                sent = local_share * sent_share(hop.kind, self._parts(hop.mesh_axes))
                left = tuple(axis for axis in partial if axis not in hop.mesh_axes)
                step = sent + (_HOP_COST if sent else _HOP_COST / 100)
                if (hop.after, left) not in seen:
                    heapq.heappush(queue, (cost + step, next(order), hop.after, left, (*hops, hop)))

    def _hops(self, sharding: Sharding, partial: Axes, *, may_permute: bool) -> Iterator[Hop]:
        used, target_axes = sum(sharding, ()), sum(self.target, ())
        target_dims = [dim for dim, axes in enumerate(self.target) if axes]
        if partial:
            yield Hop("all_reduce", partial, sharding, sharding)
            if kept := tuple(axis for axis in partial if axis not in target_axes):
                yield Hop("all_reduce", kept, sharding, sharding)
        # Only the target's axes may split the tensor, so a plain all-reduce stays one collective.
        free = [axis for axis in target_axes if axis not in used and axis not in partial]
        scattered = [axis for axis in partial if axis in target_axes and self.can_scatter]
        kinds: list[tuple[Kind, list[int]]] = [("slice", free), ("reduce_scatter", scattered)]
        for kind, candidates in kinds:
            for axes in _orderings(candidates):
                for dim in target_dims:
                    if self._may_split(dim, sharding[dim], axes):
                        yield Hop(kind, axes, sharding, _with(sharding, dim, sharding[dim] + axes))
        for dim, split_axes in enumerate(sharding):
            for major, minor in ((split_axes[:at], split_axes[at:]) for at in range(len(split_axes))):
                if self._nests(dim, major, minor):
                    yield Hop("all_gather", minor, sharding, joined := _with(sharding, dim, major))
                    for other in target_dims:
                        if other != dim and self._may_split(other, sharding[other], minor):
                            after = _with(joined, other, sharding[other] + minor)
                            yield Hop("all_to_all", minor, sharding, after)
        if may_permute:
            for after in self._permutations(sharding, tuple(sorted({*used, *target_axes}))):
                if after != sharding:
                    yield Hop("permute", tuple(sorted({*used, *sum(after, ())})), sharding, after)

    def _permutations(self, sharding: Sharding, axes: Axes) -> Iterator[Sharding]:
        """Every sharding over some of `axes` that has as many shards along each dimension."""
        if not sharding:
            yield ()
            return
        for chosen in _orderings(axes) if sharding[0] else [()]:
            if self._parts(chosen) == self._parts(sharding[0]):
                rest = tuple(axis for axis in axes if axis not in chosen)
                yield from ((chosen, *others) for others in self._permutations(sharding[1:], rest))

    def _may_split(self, dim: int, major: Axes, minor: Axes) -> bool:
        """Splitting finer than the target can save bytes, but on many axes it floods the search."""
        is_small = sum(size > 1 for size in self.mesh_shape) <= _AXES_SEARCHED_FULLY
        is_finer = self._parts(self.target[dim]) % self._parts(major + minor) != 0
        return (is_small or not is_finer) and self._nests(dim, major, minor)

    def _nests(self, dim: int, major: Axes, minor: Axes) -> bool:
        """Whether each finer shard is contained in one coarser shard. With padding it need not be."""
        return not major or self.divisors[dim] % self._parts(major + minor) == 0

    def _parts(self, axes: Sequence[int]) -> int:
        return math.prod(self.mesh_shape[axis] for axis in axes)


def _orderings(axes: Sequence[int]) -> Iterator[Axes]:
    for length in range(len(axes), 0, -1):
        yield from permutations(axes, length)


def _with(sharding: Sharding, dim: int, axes: Axes) -> Sharding:
    return *sharding[:dim], axes, *sharding[dim + 1 :]
