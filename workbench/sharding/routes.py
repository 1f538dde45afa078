"""The cheapest collectives that take a tensor from one placement to another.

On the way a tensor may lie as no placement can say, so routes work on splits: for each dimension, the mesh
axes that cut it, major first. Every collective adds or removes a dimension's minor axes, or renames them
all, and the route is the shortest path in the bytes that one device sends.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, permutations
from typing import Literal, NamedTuple, TypeAlias

from workbench.ir import DeviceMesh, DTensorStructInfo, StructInfo, tensor_of
from workbench.symbolic import Dim, exact_quotient

Axes: TypeAlias = tuple[int, ...]
Splits: TypeAlias = tuple[Axes, ...]
Kind: TypeAlias = Literal["slice", "all_gather", "all_to_all", "permute", "all_reduce", "reduce_scatter"]

_AXES_SEARCHED_WHOLE = 3
_HOP = 1e-4
"""Of two routes that send as much, the one with fewer collectives wins."""


@dataclass(frozen=True, slots=True)
class Hop:
    kind: Kind
    mesh_axes: Axes
    before: Splits
    after: Splits

    @property
    def reduces(self) -> bool:
        return self.kind in ("all_reduce", "reduce_scatter")

    @property
    def joined_dim(self) -> int:
        return next(dim for dim, axes in enumerate(self.before) if len(axes) > len(self.after[dim]))

    @property
    def split_dim(self) -> int:
        return next(dim for dim, axes in enumerate(self.before) if len(axes) < len(self.after[dim]))


class Route(NamedTuple):
    hops: tuple[Hop, ...]
    cost: float
    """What one device sends, as a share of the whole tensor."""


def sent_share(kind: str, devices: int) -> float:
    """How many times its operand one device sends in a collective, on a ring."""
    others = (devices - 1) / devices
    shares = {"slice": 0, "all_reduce": 2 * others, "all_gather": devices - 1, "permute": 1, "broadcast": 1}
    return shares.get(kind, others)


def splits_of(struct_info: StructInfo) -> Splits:
    """A plain tensor is whole everywhere, and a mesh axis of one device cuts nothing."""
    if not isinstance(struct_info, DTensorStructInfo):
        return ((),) * getattr(tensor_of(struct_info), "ndim", 0)
    return tuple(
        tuple(axis for axis in struct_info.placement.axes_splitting(dim) if struct_info.mesh.shape[axis] > 1)
        for dim in range(struct_info.ndim)
    )


def route(
    mesh: DeviceMesh,
    dims: Sequence[Dim],
    source: Splits,
    target: Splits,
    pending: Axes = (),
    reduction: str = "sum",
) -> Route:
    """`pending` are the mesh axes along which the devices hold parts that are still to be combined."""
    divisors = tuple(_divisor(size, len(mesh.device_ids)) for size in dims)
    return _Search(mesh.shape, divisors, source, target, pending, reduction == "sum").best()


def _divisor(size: Dim, devices: int) -> int:
    if isinstance(size, int):
        return math.gcd(size, devices)
    return next(n for n in range(devices, 0, -1) if devices % n == 0 and exact_quotient(size, n) is not None)


@dataclass(frozen=True, slots=True)
class _Search:
    mesh_shape: tuple[int, ...]
    divisors: tuple[int, ...]
    """Of each dimension, the most blocks that it provably splits into evenly."""
    source: Splits
    target: Splits
    pending: Axes
    can_scatter: bool

    @lru_cache(maxsize=4096)  # noqa: B019 (the search is the key, and is small)
    def best(self) -> Route:
        order, seen, permuted = count(), set[object](), set[object]()
        queue: list[tuple[float, int, Splits, Axes, tuple[Hop, ...]]] = [
            (0, 0, self.source, self.pending, ())
        ]
        while True:
            cost, _, splits, pending, hops = heapq.heappop(queue)
            if splits == self.target and not pending:
                return Route(hops, cost)
            if (splits, pending) in seen:
                continue
            seen.add((splits, pending))
            held = 1 / self._parts([axis for axes in splits for axis in axes])
            # A permute costs the same from any cut into as many blocks, so the first one reached will do.
            blocks = tuple(map(self._parts, splits)), frozenset(sum(splits, ()))
            hops_from = self._hops(splits, pending, may_permute=not pending and blocks not in permuted)
            permuted.update([] if pending else [blocks])
            for hop in hops_from:
                sent = held * sent_share(hop.kind, self._parts(hop.mesh_axes))
                left = tuple(axis for axis in pending if axis not in hop.mesh_axes)
                step = sent + (_HOP if sent else _HOP / 100)
                if (hop.after, left) not in seen:
                    heapq.heappush(queue, (cost + step, next(order), hop.after, left, (*hops, hop)))

    def _hops(self, splits: Splits, pending: Axes, *, may_permute: bool) -> Iterator[Hop]:
        used = {axis for axes in splits for axis in axes}
        wanted = [axis for axes in self.target for axis in axes]
        open_dims = [dim for dim, axes in enumerate(self.target) if axes]
        if pending:
            yield Hop("all_reduce", pending, splits, splits)
            if kept := tuple(axis for axis in pending if axis not in wanted):
                yield Hop("all_reduce", kept, splits, splits)
        # A tensor is cut only along axes that it ends up cut along, so a plain all-reduce stays one.
        free = [axis for axis in wanted if axis not in used and axis not in pending]
        scattered = [axis for axis in pending if axis in wanted and self.can_scatter]
        kinds: list[tuple[Kind, list[int]]] = [("slice", free), ("reduce_scatter", scattered)]
        for kind, candidates in kinds:
            for axes in _orderings(candidates):
                for dim in open_dims:
                    if self._may_cut(dim, splits[dim], axes):
                        yield Hop(kind, axes, splits, _with(splits, dim, splits[dim] + axes))
        for dim, cutting in enumerate(splits):
            for major, minor in ((cutting[:at], cutting[at:]) for at in range(len(cutting))):
                if self._nests(dim, major, minor):
                    yield Hop("all_gather", minor, splits, joined := _with(splits, dim, major))
                    for other in open_dims:
                        if other != dim and self._may_cut(other, splits[other], minor):
                            yield Hop(
                                "all_to_all", minor, splits, _with(joined, other, splits[other] + minor)
                            )
        if may_permute:
            for renamed in self._renamings(splits, tuple(sorted({*used, *wanted}))):
                if renamed != splits:
                    yield Hop("permute", tuple(sorted({*used, *sum(renamed, ())})), splits, renamed)

    def _renamings(self, splits: Splits, axes: Axes) -> Iterator[Splits]:
        """Every way to cut each dimension into as many blocks, along some of `axes`."""
        if not splits:
            yield ()
            return
        for chosen in _orderings(axes) if splits[0] else [()]:
            if self._parts(chosen) == self._parts(splits[0]):
                rest = tuple(axis for axis in axes if axis not in chosen)
                yield from ((chosen, *others) for others in self._renamings(splits[1:], rest))

    def _may_cut(self, dim: int, major: Axes, minor: Axes) -> bool:
        """Cutting finer than the target for a while can save bytes, but on many axes it floods the search."""
        is_small = sum(size > 1 for size in self.mesh_shape) <= _AXES_SEARCHED_WHOLE
        is_finer = self._parts(self.target[dim]) % self._parts(major + minor) != 0
        return (is_small or not is_finer) and self._nests(dim, major, minor)

    def _nests(self, dim: int, major: Axes, minor: Axes) -> bool:
        """Whether the finer blocks lie inside the coarser ones. With padding they need not."""
        return not major or self.divisors[dim] % self._parts(major + minor) == 0

    def _parts(self, axes: Sequence[int]) -> int:
        return math.prod(self.mesh_shape[axis] for axis in axes)


def _orderings(axes: Sequence[int]) -> Iterator[Axes]:
    for length in range(len(axes), 0, -1):
        yield from permutations(axes, length)


def _with(splits: Splits, dim: int, axes: Axes) -> Splits:
    return *splits[:dim], axes, *splits[dim + 1 :]
