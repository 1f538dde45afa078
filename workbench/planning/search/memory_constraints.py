"""The part of the integer program that bounds one device's memory at every moment."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import add, sub
from typing import TypeAlias

from workbench.planning.search.milp import LinearProgram, Terms, scaled

_Held: TypeAlias = tuple[tuple[int, int], ...]
"""Each amount that is held at a moment, with how many times."""
_STRIDES_TRIED = 4
_LONGEST_SUM = 32
_MOST_AMOUNTS = 512
"""More live amounts than this get one variable for their sum, so that no moment has to list them all."""


class MemoryConstraints:
    def __init__(self, program: LinearProgram, moments: int, unit: float) -> None:
        """`unit` is the number of bytes that a value of 1 stands for."""
        self._program, self.unit = program, unit
        self._changes: list[list[tuple[int, int]]] = [[] for _ in range(moments + 1)]
        self._grain = 0
        """The greatest common divisor of all the sizes, and so a divisor of every possible peak."""

    def amount(self, nbytes: Terms) -> int:
        """A variable equal to the sum, so that the constraints of the many moments stay short."""
        self._grain = math.gcd(self._grain, *(round(size) for _, size in nbytes))
        return self._sum(scaled(nbytes, 1 / self.unit))

    def least(self, amounts: Sequence[int]) -> int:
        """A variable that exceeds none of these. It is as large as it can be where it lowers the peak."""
        variable = self._program.variable(self._program.upper_bound([(amounts[0], 1)]))
        for amount in amounts:
            self._program.at_most([(variable, 1)], [(amount, 1)])
        return variable

    def hold(self, amount: int, start: int, end: int, times: int = 1) -> None:
        if start <= end:
            self._changes[start].append((amount, times))
            self._changes[end + 1].append((amount, -times))

    def peak(self) -> int:
        """A variable that no moment exceeds. Equal moments, as in repeated layers, share a constraint."""
        live, constraints = Counter[int](), dict[_Held, None]()
        for changes in self._changes:
            for amount, times in changes:
                live[amount] += times
                if not live[amount]:
                    del live[amount]
            if len(live) > _MOST_AMOUNTS:
                live = Counter([self._sum(list(live.items()))])
            constraints[tuple(sorted(live.items()))] = None
        peak = self._program.variable(max(map(self._program.upper_bound, constraints)))
        needed = set(_extremes(constraints))
        for terms in self._shortened(filter(needed.__contains__, constraints)):
            self._program.at_most(terms, [(peak, 1)])
        return peak

    def _sum(self, terms: Terms) -> int:
        variable = self._program.variable(self._program.upper_bound(terms))
        self._program.equal([(variable, 1)], terms)
        return variable

    def _shortened(self, moments: Iterable[_Held]) -> Iterator[Terms]:
        """A long sum is written as its difference from an earlier one, which gets a variable."""
        base: Terms = ()
        in_base: dict[int, int] = {}
        for held in moments:
            change = Counter(dict(held))
            change.subtract(in_base)
            terms = [*base, *((amount, times) for amount, times in change.items() if times)]
            if len(terms) > _LONGEST_SUM:
                base, in_base = [(self._program.variable(self._program.upper_bound(held)), 1)], dict(held)
                self._program.equal(base, terms)
            yield terms if len(terms) <= _LONGEST_SUM else base

    def ceiling(self, limit: float) -> float:
        """The bound on the peak for a limit in bytes, rounded down to a peak that is possible.

        A solution that misses the bound by less than HiGHS's tolerance makes HiGHS try to repair it, and
        HiGHS 1.12 then prints a line to standard output, whatever its options.
        """
        slack = limit % self._grain if self._grain and math.isfinite(limit) else 0
        return (limit - slack + 0.5) / self.unit

    def nbytes(self, peak: float) -> int:
        """The possible peak that is nearest to a value from the solver."""
        return round(peak * self.unit / (self._grain or 1)) * self._grain


def _extremes(moments: Iterable[_Held]) -> Iterator[_Held]:
    """Without the moments that hold the average of two others, and so no more than one of those.

    A cache or the saved activations grow by as much in every layer. Only the first and last layers are left.
    """
    alike = defaultdict[tuple[int, ...], list[tuple[int, ...]]](list)
    for held in moments:
        alike[tuple(amount for amount, _ in held)].append(tuple(times for _, times in held))
    for amounts, counts in alike.items():
        known, strides = set(counts), [tuple(map(sub, x, counts[0])) for x in counts[1 : 1 + _STRIDES_TRIED]]
        for each in counts:
            if not any(all(tuple(map(move, each, x)) in known for move in (add, sub)) for x in strides):
                yield tuple(zip(amounts, each, strict=True))
