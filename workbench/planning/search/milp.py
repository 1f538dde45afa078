"""A mixed-integer linear program, written term by term and solved by HiGHS."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from workbench.interrupts import in_background, result_of

Terms: TypeAlias = Sequence[tuple[int, float]]
"""A sum of variables, each with its coefficient."""

_RELATIVE_GAP = 1e-9
_PRESOLVED_VARIABLES, _PRESOLVED_TERMS = 12_000, 100_000
"""Past either, presolving saves time. HiGHS 1.12's has cut off the optimum of a small program."""
_OPTIMAL, _INFEASIBLE = 0, 2


def scaled(terms: Iterable[tuple[int, float]], factor: float) -> Terms:
    return [(variable, coefficient * factor) for variable, coefficient in terms]


@dataclass(frozen=True, slots=True)
class MilpResult:
    values: NDArray[np.float64] | None
    """The best solution that was found."""
    bound: float
    """No solution has a lower objective."""
    is_proved: bool
    """False if the time ran out."""


class LinearProgram:
    """Every variable ranges from 0 to a finite upper bound."""

    def __init__(self) -> None:
        self._is_binary: list[bool] = []
        self._upper_bounds: list[float] = []
        self._constraints: list[tuple[Terms, float, float]] = []

    def variable(self, upper_bound: float = 1, *, is_binary: bool = False) -> int:
        self._upper_bounds.append(upper_bound)
        self._is_binary.append(is_binary)
        return len(self._is_binary) - 1

    def upper_bound(self, terms: Terms) -> float:
        return sum(self._upper_bounds[variable] * max(coefficient, 0) for variable, coefficient in terms)

    def equal(self, left: Terms, right: Terms = (), constant: float = 0) -> None:
        self._constraints.append(([*left, *scaled(right, -1)], constant, constant))

    def at_most(self, left: Terms, right: Terms = (), constant: float = 0) -> None:
        self._constraints.append(([*left, *scaled(right, -1)], -math.inf, constant))

    def minimize(
        self,
        objective: Terms,
        bounds: Mapping[int, float],
        extra: Sequence[tuple[Terms, float]],
        seconds: float,
    ) -> MilpResult:
        """`bounds` limits variables and `extra` limits sums of them, for this solve only."""
        # SciPy takes longer to import than the whole workbench.
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import coo_array

        constraints = [*self._constraints, *((terms, -math.inf, limit) for terms, limit in extra)]
        sums, lower, upper = zip(*constraints, strict=True)
        columns, coefficients = zip(*(term for terms in sums for term in terms), strict=True)
        numbers = np.repeat(np.arange(len(constraints), dtype=np.int32), list(map(len, sums)))
        count = len(self._is_binary)
        matrix = coo_array((coefficients, (numbers, np.array(columns, np.int32))), (len(constraints), count))
        costs, upper_bounds = np.zeros(count), np.array(self._upper_bounds, float)
        for variable, cost in objective:
            costs[variable] += cost
        for variable, limit in bounds.items():
            upper_bounds[variable] = min(upper_bounds[variable], limit)
        solve = partial(
            milp,
            costs,
            integrality=self._is_binary,
            bounds=Bounds(0, upper_bounds),
            constraints=LinearConstraint(matrix.tocsc(), lower, upper),
            options={
                "time_limit": max(seconds, 0),
                "mip_rel_gap": _RELATIVE_GAP,
                "presolve": count > _PRESOLVED_VARIABLES or len(columns) > _PRESOLVED_TERMS,
            },
        )
        result = result_of(in_background(solve, "workbench-search"))
        bound = math.inf if result.status == _INFEASIBLE else max(result.mip_dual_bound or 0, 0)
        return MilpResult(result.x, bound, result.status in (_OPTIMAL, _INFEASIBLE))
