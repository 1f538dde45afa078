"""The values that suit an operand: what a trace draws from when it makes up a program's inputs.

A trace reads the domains of most operators from their loop nests. An operator that has none declares them,
with `takes_values_in`.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from workbench.symbolic import Dim

Trait: TypeAlias = Literal[
    "index", "distinct", "ascending", "nonzero", "bits", "mask", "flag", "distribution"
]
"""Indices should reach both ends of their range, and distinct ones do not repeat. `bits` uses the whole of an
integer dtype. A mask holds zeros and ones, and a flag is one of them. A distribution's rows add up to 1."""

TINY = 1e-30
"""The lower bound that stands for "above zero"."""


@dataclass(frozen=True, slots=True)
class Domain:
    """The numbers from `low` to `high`, both included. An operator's rule may give a size as a bound."""

    low: Any = -math.inf
    high: Any = math.inf
    traits: frozenset[Trait] = frozenset()
    magnitude: float | None = None
    """The typical size of an element, where that matters: for weights, and for the scales of packed ones."""

    @classmethod
    def having(cls, *traits: Trait, low: Any = -math.inf, high: Any = math.inf) -> "Domain":
        return cls(low, high, frozenset(traits))

    @classmethod
    def indices(cls, size: "Dim | float", *traits: Trait) -> "Domain":
        """The positions along an axis of this size."""
        return cls.having("index", *traits, low=0, high=size - 1)

    @classmethod
    def offsets(cls, size: "Dim | float" = math.inf) -> "Domain":
        """Where each row of a ragged tensor starts, followed by its size."""
        return cls.indices(size, "ascending")

    @classmethod
    def scales(cls, levels: int, magnitude: float = 1.0) -> "Domain":
        """Factors that bring integers with this many values to about `magnitude`."""
        return cls(TINY, magnitude=magnitude * math.sqrt(12) / levels)

    def __and__(self, other: "Domain") -> "Domain":
        """What suits both uses. Of ranges that do not meet the higher is kept, as an index of 3 is for -1."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low > high:
            low, high = max((self.low, self.high), (other.low, other.high))
        magnitudes = [each.magnitude for each in (self, other) if each.magnitude is not None]
        return Domain(low, high, self.traits | other.traits, min(magnitudes, default=None))


ANYTHING = Domain()
POSITIVE = Domain(TINY)
UNIT_INTERVAL = Domain(0, 1)
NONZERO = Domain.having("nonzero")
ALL_BITS = Domain.having("bits")
DISTRIBUTION = Domain.having("distribution", low=0, high=1)
