"""A mixed-integer linear program, written term by term and solved by HiGHS."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Terms: TypeAlias = Sequence[tuple[int, float]]
"""A sum of variables, each with its coefficient."""

_RELATIVE_GAP = 1e-7
_OPTIMAL, _INFEASIBLE = 0, 2


def scaled(terms: Iterable[tuple[int, float]], factor: float) -> Terms:
    return [(variable, coefficient * factor) for variable, coefficient in terms]


@dataclass(frozen=True, slots=True)
class Outcome:
    values: NDArray[np.float64] | None
    """The best solution that was found."""
    bound: float
    """No solution has a lower objective."""
    is_proved: bool
    """False if the time ran out."""


class LinearProgram:
    """Every variable is at least 0."""

    def __init__(self) -> None:
        self._is_binary: list[bool] = []
        self._rows: list[tuple[Terms, float, float]] = []

    def variable(self, *, is_binary: bool = False) -> int:
        self._is_binary.append(is_binary)
        return len(self._is_binary) - 1

    def equal(self, left: Terms, right: Terms = (), constant: float = 0) -> None:
        self._rows.append(([*left, *scaled(right, -1)], constant, constant))

    def at_most(self, left: Terms, right: Terms = (), constant: float = 0) -> None:
        self._rows.append(([*left, *scaled(right, -1)], -math.inf, constant))

    def minimize(
        self,
        objective: Terms,
        ceilings: Mapping[int, float],
        also: Sequence[tuple[Terms, float]],
        seconds: float,
    ) -> Outcome:
        """`ceilings` bound variables, and `also` sums of them, for this solution alone."""
        # SciPy takes longer to import than the whole workbench.
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import coo_array

        rows = [*self._rows, *((terms, -math.inf, most) for terms, most in also)]
        sums, lower, upper = zip(*rows, strict=True)
        columns, coefficients = zip(*(term for terms in sums for term in terms), strict=True)
        numbers = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, sums)))
        count = len(self._is_binary)
        matrix = coo_array((coefficients, (numbers, np.array(columns, np.int32))), (len(rows), count))
        costs, highest = np.zeros(count), np.where(self._is_binary, 1.0, math.inf)
        for variable, cost in objective:
            costs[variable] += cost
        highest[list(ceilings)] = list(ceilings.values())
        result = milp(
            costs,
            integrality=self._is_binary,
            bounds=Bounds(0, highest),
            constraints=LinearConstraint(matrix.tocsc(), lower, upper),
            options={"time_limit": max(seconds, 0), "mip_rel_gap": _RELATIVE_GAP},
        )
        bound = math.inf if result.status == _INFEASIBLE else max(result.mip_dual_bound or 0, 0)
        return Outcome(result.x, bound, result.status in (_OPTIMAL, _INFEASIBLE))
