"""Shadow memory: for each element of a buffer, which iterations of one loop have touched it lately."""

import numpy as np

from workbench.errors import Location
from workbench.ops.parameters import Array

NOBODY = np.iinfo(np.int32).max
"""The first iteration of none. The last is -1."""


class Shadow:
    """A record holds for one period, such as that between two barriers, so none needs clearing."""

    def __init__(self, size: int) -> None:
        self._period, self._first, self._last, self._line = np.zeros((4, size), np.int32)
        self._locations: dict[Location | None, int] = {}

    def iterations(self, addresses: Array, period: int) -> tuple[Array, Array]:
        """The first and the last iteration that touched each of these elements in this period."""
        is_current = self._period[addresses] == period
        return np.where(is_current, self._first[addresses], NOBODY), np.where(
            is_current, self._last[addresses], -1
        )

    def add(
        self, addresses: Array, first: Array, last: Array, period: int, location: Location | None
    ) -> None:
        self._first[addresses], self._last[addresses] = self.iterations(addresses, period)
        self._period[addresses] = period
        self._line[addresses] = self._locations.setdefault(location, len(self._locations))
        np.minimum.at(self._first, addresses, first.astype(np.int32))
        np.maximum.at(self._last, addresses, last.astype(np.int32))

    def forget(self, addresses: Array) -> None:
        self._period[addresses] = 0

    def location(self, address: int) -> Location | None:
        """Where the element was last touched."""
        return list(self._locations)[self._line[address]]


def same_bits(left: Array, right: Array) -> Array:
    """Unlike `==`, it holds for a NaN and itself."""
    bits = f"uint{8 * left.dtype.itemsize}"
    return left.view(bits) == right.view(bits)
