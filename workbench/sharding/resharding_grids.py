"""Resharding with the names of the mesh axes forgotten, as the lower bound that guides the real search.

A grid has the number of shards along each dimension. Five axes have thousands of shardings of a tensor, but
few grids, and every hop between two shardings is also one between their grids.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import TypeAlias

Grid: TypeAlias = tuple[int, ...]

HOP_COST = 1e-4
"""Breaks ties: of two reshardings that send as much, the one with fewer collectives wins."""


@dataclass(frozen=True, slots=True)
class Grids:
    axis_sizes: tuple[int, ...]
    divisors: tuple[int, ...]
    """For each dimension, the largest number of shards that provably divides it."""
    target: Grid
    may_overshoot: bool
    """Splitting finer than the target can save bytes, but on many axes it floods the search."""

    def may_split(self, dim: int, major: int, minor: int) -> bool:
        """Whether each of the `major` shards of a dimension may be cut into `minor`."""
        is_allowed = self.may_overshoot or self.target[dim] % (major * minor) == 0
        return is_allowed and self.nests(dim, major, minor)

    def nests(self, dim: int, major: int, minor: int) -> bool:
        """Whether each finer shard is contained in one coarser shard. With padding it need not be."""
        return major == 1 or self.divisors[dim] % (major * minor) == 0

    @lru_cache(maxsize=1024)  # noqa: B019 (the search is the key, and is small)
    def distances(self, source: Grid) -> Mapping[Grid, float]:
        """The cost of reaching the target from each grid that is on a way there from `source`."""
        sizes = self.axis_sizes
        groups = {math.prod(each) for length in range(len(sizes) + 1) for each in combinations(sizes, length)}
        predecessors: defaultdict[Grid, list[tuple[Grid, float]]] = defaultdict(list)
        pending, seen = [source], {source}
        while pending:
            for after, cost in self._hops(grid := pending.pop(), groups):
                predecessors[after].append((grid, cost))
                if after not in seen:
                    seen.add(after)
                    pending.append(after)
        distances, queue = dict[Grid, float](), [(0.0, self.target)]
        while queue:
            distance, grid = heapq.heappop(queue)
            if grid not in distances:
                distances[grid] = distance
                for before, cost in predecessors[grid]:
                    if before not in distances:
                        heapq.heappush(queue, (distance + cost, before))
        return distances

    def _hops(self, grid: Grid, groups: set[int]) -> Iterator[tuple[Grid, float]]:
        """The slices, all-gathers and all-to-alls. `groups` has the products of some of the axes."""
        shards = math.prod(grid)
        for group in groups - {1}:
            takers = [
                dim
                for dim, parts in enumerate(grid)
                if self.target[dim] > 1 and parts * group in groups and self.may_split(dim, parts, group)
            ]
            if shards * group in groups:
                yield from ((_scaled(grid, dim, group), 0.0) for dim in takers)
            for dim, parts in enumerate(grid):
                if parts % group == 0 and parts // group in groups and self.nests(dim, parts // group, group):
                    joined = (*grid[:dim], parts // group, *grid[dim + 1 :])
                    yield joined, (group - 1) / shards + HOP_COST
                    moving = (group - 1) / group / shards + HOP_COST
                    yield from ((_scaled(joined, other, group), moving) for other in takers if other != dim)


def _scaled(grid: Grid, dim: int, group: int) -> Grid:
    return *grid[:dim], grid[dim] * group, *grid[dim + 1 :]
