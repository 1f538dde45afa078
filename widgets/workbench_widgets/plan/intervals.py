"""Sets of moments as arrays of intervals, since a long pipeline has millions of them."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Times: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Intervals:
    """In order, and none overlaps another."""

    starts: Times
    ends: Times

    @staticmethod
    def union(starts: Times, ends: Times) -> "Intervals":
        order = np.argsort(starts, kind="stable")
        starts, reached = starts[order], np.maximum.accumulate(ends[order])
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > reached[:-1]
        return Intervals(starts[opens], reached[np.roll(opens, -1)])

    @property
    def seconds(self) -> float:
        return float(np.sum(self.ends - self.starts))

    def __or__(self, other: "Intervals") -> "Intervals":
        return self.union(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __invert__(self) -> "Intervals":
        starts, ends = np.append(-np.inf, self.ends), np.append(self.starts, np.inf)
        return Intervals(starts[starts < ends], ends[starts < ends])

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other)

    def between(self, start: float, end: float) -> "Intervals":
        met = slice(self.ends.searchsorted(start, "right"), self.starts.searchsorted(end))
        return Intervals(np.maximum(self.starts[met], start), np.minimum(self.ends[met], end))
