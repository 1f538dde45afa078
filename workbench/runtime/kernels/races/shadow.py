"""Shadow memory: for each element of a buffer, which iterations of one loop have touched it lately."""

from typing import NamedTuple

import numpy as np

from workbench.errors import Location
from workbench.ops.parameters import Array

NOBODY = np.iinfo(np.int32).max
"""The first iteration of none. The last is -1."""


class Iterations(NamedTuple):
    """For each of some elements, the first and the last iteration that touch it."""

    first: Array
    last: Array

    @property
    def exist(self) -> Array:
        return self.first <= self.last

    @property
    def are_several(self) -> Array:
        return self.first < self.last

    def are_among(self, others: "Iterations") -> Array:
        return (others.first <= self.first) & (self.last <= others.last)


class Shadow:
    """A record holds for one period, such as that between two barriers, so none needs clearing."""

    def __init__(self, size: int, verb: str) -> None:
        self.verb = verb
        """Whether it records "reads" or "writes"."""
        self._period, self._first, self._last, self._line = np.zeros((4, size), np.int32)
        self._locations: dict[Location | None, int] = {}

    def iterations(self, addresses: Array, period: int) -> Iterations:
        is_current = self._period[addresses] == period
        first, last = self._first[addresses], self._last[addresses]
        return Iterations(np.where(is_current, first, NOBODY), np.where(is_current, last, -1))

    def add(self, addresses: Array, new: Iterations, period: int, location: Location | None) -> None:
        self._first[addresses], self._last[addresses] = self.iterations(addresses, period)
        self._period[addresses] = period
        self._line[addresses] = self._locations.setdefault(location, len(self._locations))
        np.minimum.at(self._first, addresses, new.first.astype(np.int32))
        np.maximum.at(self._last, addresses, new.last.astype(np.int32))

    def forget(self, addresses: Array) -> None:
        self._period[addresses] = 0

    def location(self, address: int) -> Location | None:
        """Where the element was last touched."""
        return list(self._locations)[int(self._line[address])]


def same_bits(left: Array, right: Array) -> Array:
    """Unlike `==`, it holds for a NaN and itself."""
    bits = f"uint{8 * left.dtype.itemsize}"
    return left.view(bits) == right.view(bits)
