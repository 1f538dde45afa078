"""The visible part of a graph, given which of its folds are open.

Long edges slow the layout far more than nodes do. So a value that has many uses, or a distant use, is drawn
again beside each use, as weights always are. Such a copy is called an echo.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from workbench.graphs.nodes import Edge, Fold, GraphNode, Item, nodes_in

WIDELY_SHARED = 5
LONGEST_EDGE = 40
MOST_ECHOES = 6


@dataclass(frozen=True, slots=True)
class Arrow:
    """All the edges between two things in sight."""

    source: Item
    target: Item
    edges: Sequence[Edge]
    is_echo: bool
    """Whether it starts at a small copy of its source."""


class Scene:
    def __init__(self, items: Sequence[Item], opened: Collection[Fold]) -> None:
        self.items, self.opened = items, opened
        self.boxes = list(self._boxes(items))
        """The nodes and the closed folds."""
        self.arrows: list[Arrow] = []
        self.left_out: Counter[Item] = Counter()
        """How many more echoes each box would have."""
        bundles = self._bundles()
        positions = {box: position for position, box in enumerate(self.boxes)}
        fan_out = Counter(source for source, _ in bundles)
        has_arrow: set[Item] = set()
        echoes: Counter[Item] = Counter()
        for (source, target), edges in bundles.items():
            is_echo = source not in positions or (
                source in has_arrow
                and (fan_out[source] > WIDELY_SHARED or positions[target] - positions[source] > LONGEST_EDGE)
            )
            has_arrow.add(source)
            echoes[target] += is_echo
            if is_echo and echoes[target] > MOST_ECHOES:
                self.left_out[target] += 1
            else:
                self.arrows.append(Arrow(source, target, edges, is_echo))

    @property
    def parts(self) -> set[Item]:
        """The boxes, and what is drawn small beside them."""
        return {*self.boxes, *(arrow.source for arrow in self.arrows)}

    def _boxes(self, items: Sequence[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Fold) and item in self.opened:
                yield from self._boxes(item.members)
            else:
                yield item

    def _bundles(self) -> dict[tuple[Item, Item], list[Edge]]:
        """A closed fold keeps its weights out of sight."""
        box_of = {node: box for box in self.boxes for node in nodes_in([box])}
        bundles = defaultdict(list)
        for node, target in box_of.items():
            for edge in node.inputs:
                source = box_of.get(edge.source, edge.source)
                if source is not target and (isinstance(target, GraphNode) or not edge.source.is_attached):
                    bundles[source, target].append(edge)
        return bundles
