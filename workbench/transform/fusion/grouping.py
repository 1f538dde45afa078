"""Partitioning a dataflow graph into fusion groups, by post-dominators.

A node can join its post-dominator, the first node that all paths from it meet at, together with all that
lies between them. So only the last node of a group is used outside it, and the group can run in its place.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush

from workbench.transform.fusion.op_patterns import OpPattern


@dataclass(slots=True)
class FusionNode:
    pattern: OpPattern
    consumers: set[int] = field(default_factory=set)
    """The positions of the later nodes that use its value."""
    escapes: bool = False
    """Whether its value is also needed where no fused kernel could supply it."""


def fusion_groups(nodes: Sequence[FusionNode], max_size: int) -> list[list[int]]:
    """Partition the nodes' positions into ordered groups of at most `max_size`."""
    partition = _Partition(nodes, max_size)
    paths = [path for start in range(len(nodes)) if (path := _to_post_dominator(nodes, start, max_size))]
    # Anchors go first, or injective nodes would take the elementwise work that follows them.
    for turn in (OpPattern.ANCHOR, OpPattern.INJECTIVE):
        for path in paths:
            partition.try_to_join(path, turn)
    groups = defaultdict(list)
    for position in range(len(nodes)):
        groups[partition.leader(position)].append(position)
    return list(groups.values())


def _to_post_dominator(nodes: Sequence[FusionNode], start: int, max_size: int) -> list[int] | None:
    """The nodes from `start` to its post-dominator. Giving up beyond `max_size` keeps the pass linear."""
    frontier, seen, path = [start], {start}, []
    while True:
        path.append(position := heappop(frontier))
        node = nodes[position]
        if node.pattern is OpPattern.OPAQUE:
            return None
        if position != start and not frontier:
            return path
        if node.escapes or not 0 < len(node.consumers) < max_size:
            return None
        for consumer in node.consumers - seen:
            seen.add(consumer)
            heappush(frontier, consumer)
        if len(seen) > max_size:
            return None


class _Partition:
    """Disjoint sets, each led by its last node. A group has its leader's pattern until an anchor joins."""

    def __init__(self, nodes: Sequence[FusionNode], max_size: int) -> None:
        self._nodes, self._max_size = nodes, max_size
        self._parents = list(range(len(nodes)))
        self._sizes = [1] * len(nodes)
        self._patterns = [node.pattern for node in nodes]

    def leader(self, position: int) -> int:
        parents = self._parents
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    def try_to_join(self, path: Sequence[int], turn: OpPattern) -> None:
        source, sink = self.leader(path[0]), self.leader(path[-1])
        if source == sink or not self._allows(path, turn):
            return
        joining = set(map(self.leader, path)) - {sink}
        if (size := sum(self._sizes[group] for group in (sink, *joining))) > self._max_size:
            return
        self._sizes[sink] = size
        for group in joining:
            self._parents[group] = sink
        if self._patterns[source] is OpPattern.ANCHOR:
            self._patterns[sink] = OpPattern.ANCHOR

    def _allows(self, path: Sequence[int], turn: OpPattern) -> bool:
        source, *between, sink = (self._patterns[self.leader(position)] for position in path)
        hardest_use = max(self._nodes[position].pattern for position in path[1:])
        if source <= OpPattern.BROADCAST:
            return hardest_use <= OpPattern.REDUCTION and all(p <= OpPattern.INJECTIVE for p in between)
        if source is not turn:
            return False
        if source is OpPattern.ANCHOR:
            return hardest_use is OpPattern.ELEMENTWISE and max([*between, sink]) <= OpPattern.BROADCAST
        return max([*between, sink]) <= OpPattern.INJECTIVE
