"""The rows of the integer program that bound one device's memory at every moment."""

from collections import Counter

from workbench.planning.search.linear import LinearProgram, Terms, scaled


class Memory:
    def __init__(self, program: LinearProgram, moments: int, unit: float) -> None:
        """`unit` is the bytes for which a variable is 1."""
        self._program, self.unit = program, unit
        self._changes: list[list[tuple[int, int]]] = [[] for _ in range(moments + 1)]

    def amount(self, nbytes: Terms) -> int:
        """A variable for the sum, so that the rows of the many moments stay short."""
        terms = scaled(nbytes, 1 / self.unit)
        variable = self._program.variable(self._program.most(terms))
        self._program.equal([(variable, 1)], terms)
        return variable

    def hold(self, amount: int, first: int, last: int, times: int = 1) -> None:
        if first <= last:
            self._changes[first].append((amount, times))
            self._changes[last + 1].append((amount, -times))

    def peak(self) -> int:
        """A variable that no moment exceeds. Repeated layers have the same moments, and so add no rows."""
        live, rows = Counter[int](), dict[tuple[tuple[int, int], ...], None]()
        for changes in self._changes:
            for amount, times in changes:
                live[amount] += times
                if not live[amount]:
                    del live[amount]
            rows[tuple(sorted(live.items()))] = None
        peak = self._program.variable(max(map(self._program.most, rows)))
        for row in rows:
            self._program.at_most(row, [(peak, 1)])
        return peak
