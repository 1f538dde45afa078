"""The storages that no live tensor is in, and TVM's rule for choosing among them."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count

from workbench.symbolic import Dim, simplify

MATCH_RANGE = 16
"""A storage is reused only for a tensor within this factor of its size."""


@dataclass(eq=False, slots=True)
class Slot:
    """A storage of the plan. It grows if a larger tensor reuses it."""

    kind: Hashable
    """What tensors must have in common to share it."""
    nbytes: Dim
    freed: int | None = None
    """When it was put in the pool, if it is there."""

    @property
    def shelf(self) -> Hashable:
        """Symbolic sizes have no order, so each is only matched with its equals."""
        size = simplify(self.nbytes)
        return self.kind, None if isinstance(size, int) else size.written_form()

    @property
    def rank(self) -> tuple[int, int]:
        return self.nbytes if isinstance(self.nbytes, int) else 0, self.freed or 0


class StoragePool:
    def __init__(self) -> None:
        self._shelves: defaultdict[Hashable, list[Slot]] = defaultdict(list)
        self._clock = count(1)

    def reuse(self, wanted: Slot) -> Slot | None:
        """The smallest free storage that is large enough; failing that, the largest, which is then grown."""
        shelf, (size, _) = self._shelves[wanted.shelf], wanted.rank
        position = bisect_left(shelf, (size, 0), key=_rank)
        if position < len(shelf) and shelf[position].rank[0] <= size * MATCH_RANGE:
            return self.take(shelf[position])
        if position > 0 and shelf[position - 1].rank[0] >= size // MATCH_RANGE:
            slot = self.take(shelf[position - 1])
            slot.nbytes = size
            return slot
        return None

    def take(self, slot: Slot) -> Slot:
        shelf = self._shelves[slot.shelf]
        del shelf[bisect_left(shelf, slot.rank, key=_rank)]
        slot.freed = None
        return slot

    def release(self, slot: Slot) -> None:
        slot.freed = next(self._clock)
        insort(self._shelves[slot.shelf], slot, key=_rank)


def _rank(slot: Slot) -> tuple[int, int]:
    return slot.rank
