"""Networks of levels and tori: which links a group of devices uses, and how long it needs them.

Device ids say where a device is. Consecutive ids share a node, and fill a torus in row-major order.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from workbench.ir import DeviceMesh


class Level(NamedTuple):
    """The links between groups of `devices` consecutive ids, such as between nodes of eight."""

    devices: int
    bandwidth: float
    """Bytes a second that each device can send out of its group."""
    latency: float


@dataclass(frozen=True, slots=True)
class Torus:
    """Devices on a grid, each linked to its neighbours. A program runs on a slice of a pod."""

    pod: tuple[int, ...]
    cube: int
    """A slice made of whole cubes of this side wraps around. So does an axis that spans the pod."""
    shape: tuple[int, ...] | None = None
    """Of the slice. None stands for the squarest that holds the program's devices."""

    def holding(self, devices: int) -> Self:
        if self.shape:
            return self
        sizes = count(min(devices, math.prod(self.pod)))
        shapes = next(found for size in sizes if (found := list(_slices(size, self.pod))))
        return replace(self, shape=min(shapes, key=lambda shape: (sum(shape), shape)))

    def wraps(self, axis: int) -> bool:
        shape = self.shape or self.pod
        return shape[axis] == self.pod[axis] or all(size % self.cube == 0 for size in shape)

    def coordinates(self, ids: Iterable[int]) -> list[list[int]]:
        """For each axis, where each device lies along it."""
        shape = self.shape or self.pod
        return [each.tolist() for each in np.unravel_index(np.array(list(ids)) % math.prod(shape), shape)]


def _slices(devices: int, pod: Sequence[int]) -> Iterator[tuple[int, ...]]:
    if not pod:
        yield from [()] * (devices == 1)
        return
    for size in (size for size in range(1, pod[0] + 1) if devices % size == 0):
        yield from ((size, *rest) for rest in _slices(devices // size, pod[1:]))


class Tier(NamedTuple):
    """The part of a collective that runs on one level of the network."""

    links: tuple[Hashable, ...]
    """Collectives that name the same link take turns."""
    parts: int
    """How many devices, or groups of the level below, take part."""
    sharing: int
    """How many devices each part has, over whose links it spreads its bytes."""
    bandwidth: float
    latency: float
    """For a message to reach every part."""
    exchange_bandwidth: float
    """When each part sends to every other at once, which a torus has to forward."""


class Route(NamedTuple):
    links: tuple[Hashable, ...]
    bandwidth: float
    latency: float


@dataclass(frozen=True, slots=True)
class Network:
    """`bandwidth` and `latency` are those of the innermost links: a node's switch, or the torus."""

    bandwidth: float
    latency: float
    levels: tuple[Level, ...]
    torus: Torus | None

    def tiers(self, group: Sequence[int]) -> tuple[Tier, ...]:
        """The levels that a collective among these devices crosses, innermost first."""
        sizes = [1, *(level.devices for level in self.levels), max(group) + 1]
        tiers = []
        for depth, (_, bandwidth, latency) in enumerate([(1, self.bandwidth, self.latency), *self.levels]):
            members = Counter(device // sizes[depth] for device in group)
            enclosing = Counter(part * sizes[depth] // sizes[depth + 1] for part in members)
            fullest, parts = enclosing.most_common(1)[0]
            if parts == 1:
                continue
            if depth == 0 and self.torus:
                tiers.append(self._on_torus(self.torus, [x for x in group if x // sizes[1] == fullest]))
            else:
                # A ring within a node, and a tree between nodes.
                hops = math.ceil(math.log2(parts)) if depth else parts - 1
                sharing = min(members.values())
                tiers.append(Tier((depth,), parts, sharing, bandwidth, hops * latency, bandwidth))
        return tuple(tiers)

    def _on_torus(self, torus: Torus, group: Sequence[int]) -> Tier:
        """A ring along each axis that the group spans, all of them at once."""
        links, bandwidths, exchanges, hops = [], [], [], 0
        for axis, along in enumerate(torus.coordinates(group)):
            if (parts := len(set(along))) > 1:
                # The groups that lie between this one's members use the same links.
                stride = (max(along) - min(along)) // (parts - 1)
                is_ring = torus.wraps(axis) and parts * stride == (torus.shape or torus.pod)[axis]
                links.append(("torus", axis))
                bandwidths.append(self.bandwidth * (1 + is_ring) / stride)
                exchanges.append(bandwidths[-1] * 4 / parts)  # a quarter of all bytes cross the middle
                hops += stride * (parts // 2 if is_ring else parts - 1)
        exchange = min(exchanges) * (len(group) - 1) / len(group)
        return Tier(tuple(links), len(group), 1, sum(bandwidths), hops * self.latency, exchange)

    def route(self, pairs: Iterable[tuple[int, int]]) -> Route | None:
        """The slowest way when each pair's first device sends to its second. None if nothing moves."""
        if not (moving := [(source, target) for source, target in pairs if source != target]):
            return None
        for depth, (size, bandwidth, latency) in reversed(list(enumerate(self.levels, 1))):
            if any(source // size != target // size for source, target in moving):
                return Route((depth,), bandwidth, latency)
        if not (torus := self.torus):
            return Route((0,), self.bandwidth, self.latency)
        links, hops, load = [], 0, 1
        sources, targets = map(torus.coordinates, zip(*moving, strict=True))
        for axis, size in enumerate(torus.shape or torus.pod):
            gaps = (abs(source - target) for source, target in zip(sources[axis], targets[axis], strict=True))
            if distance := max(min(gap, size - gap) if torus.wraps(axis) else gap for gap in gaps):
                links.append(("torus", axis))
                hops, load = hops + distance, max(load, min(distance, len(set(sources[axis]))))
        return Route(tuple(links), self.bandwidth / load, hops * self.latency)


@lru_cache(maxsize=1024)
def tiers_along(network: Network, mesh: DeviceMesh, axes: tuple[int, ...]) -> frozenset[tuple[Tier, ...]]:
    """The tiers of each group of devices that differ only along `axes`. Most meshes' groups are all alike."""
    ids = np.moveaxis(np.reshape(mesh.device_ids, mesh.shape), axes, range(-len(axes), 0))
    return frozenset(map(network.tiers, ids.reshape(-1, mesh.count_along(axes)).tolist()))


@lru_cache(maxsize=1024)
def route_between(network: Network, source: DeviceMesh, target: DeviceMesh) -> Route | None:
    """Shards go to the same place in a mesh of the same shape. Otherwise the senders take turns."""
    senders = source.device_ids
    return network.route((senders[at % len(senders)], device) for at, device in enumerate(target.device_ids))


def seconds_in_tiers(kind: str, nbytes: int, devices: int, tiers: Sequence[Tier]) -> tuple[float, float]:
    """The latency of a collective on an operand of `nbytes`, and its time on the links at their peak."""
    latency = sum(tier.latency for tier in tiers)
    if kind in ("permute", "broadcast"):
        return latency, nbytes / min(tier.bandwidth for tier in tiers)
    if kind in ("all_to_all", "scatter"):
        # Nothing is combined on the way, so each level carries what is meant for the devices beyond it.
        peers = (tier.sharing * (tier.parts - 1) / tier.exchange_bandwidth for tier in tiers)
        return latency, nbytes / devices * max(peers)
    whole, passes = nbytes * (devices if kind == "all_gather" else 1), 1 + (kind == "all_reduce")
    # Libraries choose between going level by level, and one ring that the slowest level holds back.
    in_levels = sum((1 - 1 / tier.parts) / (tier.sharing * tier.bandwidth) for tier in tiers)
    in_a_ring = (1 - 1 / devices) / min(tier.sharing * tier.bandwidth for tier in tiers)
    return passes * latency, passes * whole * min(in_levels, in_a_ring)
