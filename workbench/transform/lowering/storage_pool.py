"""The free list of the memory plan, and TVM's rule for choosing a storage from it."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from operator import attrgetter

from workbench.symbolic import Dim, simplify

MATCH_RANGE = 16
"""A storage is reused only for a tensor within this factor of its size."""
_RANK = attrgetter("rank")


@dataclass(eq=False, slots=True)
class Slot:
    """A storage of the plan. It grows if a larger tensor reuses it."""

    kind: Hashable
    """What tensors must have in common to share it."""
    nbytes: Dim
    freed: int | None = None
    """When it was put in the pool, if it is there."""

    @property
    def bucket(self) -> Hashable:
        """Symbolic sizes have no order, so each is only matched with its equals."""
        size = simplify(self.nbytes)
        return self.kind, None if isinstance(size, int) else size.written_form()

    @property
    def rank(self) -> tuple[int, int]:
        return self.nbytes if isinstance(self.nbytes, int) else 0, self.freed or 0


class StoragePool:
    def __init__(self) -> None:
        self._buckets: defaultdict[Hashable, list[Slot]] = defaultdict(list)
        self._clock = count(1)

    def reuse(self, wanted: Slot) -> Slot | None:
        """The smallest free storage that is large enough; failing that, the largest, which is then grown."""
        bucket, (size, _) = self._buckets[wanted.bucket], wanted.rank
        position = bisect_left(bucket, (size, 0), key=_RANK)
        if position < len(bucket) and bucket[position].rank[0] <= size * MATCH_RANGE:
            return self.take(bucket[position])
        if position > 0 and bucket[position - 1].rank[0] >= size // MATCH_RANGE:
            slot = self.take(bucket[position - 1])
            slot.nbytes = size
            return slot
        return None

    def take(self, slot: Slot) -> Slot:
        bucket = self._buckets[slot.bucket]
        del bucket[bisect_left(bucket, slot.rank, key=_RANK)]
        slot.freed = None
        return slot

    def release(self, slot: Slot) -> None:
        slot.freed = next(self._clock)
        insort(self._buckets[slot.bucket], slot, key=_RANK)
