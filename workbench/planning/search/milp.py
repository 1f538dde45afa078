"""A mixed-integer linear program, written term by term and solved by HiGHS.

A large one is solved by reduced-cost fixing. Its linear relaxation is quick, and gives each variable a
reduced cost: a solution that sets the variable to 1 is at least that much worse than the relaxation. So the
program is first solved without the costly choices, which come back only if they could still beat the result.
"""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from workbench.interrupts import in_background, result_of

Terms: TypeAlias = Sequence[tuple[int, float]]
"""A sum of variables, each with its coefficient."""

_RELATIVE_GAP = 1e-9
_PRESOLVED_VARIABLES, _PRESOLVED_TERMS = 12_000, 100_000
"""Past either, presolving saves time. HiGHS 1.12's has cut off the optimum of a small program."""
_FIRST_MARGIN = 1e-3
"""The reduced costs that the first solve admits, as a share of the relaxation's objective."""
_COST_TOLERANCE = 1e-4
"""Well above the error of a reduced cost."""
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
        self._indicators: list[int] = []
        self._upper_bounds: list[float] = []
        self._constraints: list[tuple[Terms, float, float]] = []

    def variable(self, upper_bound: float = 1) -> int:
        self._upper_bounds.append(upper_bound)
        self._is_binary.append(False)
        return len(self._is_binary) - 1

    def indicator(self, *, is_binary: bool = False) -> int:
        """A variable that stands for yes or no. The solver branches on it only if it `is_binary`."""
        self._indicators.append(variable := self.variable())
        self._is_binary[variable] = is_binary
        return variable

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
        from scipy.sparse import coo_array  # SciPy takes longer to import than the whole workbench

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
        limits = np.array(lower, float), np.array(upper, float)
        deadline = time.monotonic() + seconds
        solver = _Solver(costs, np.array(self._is_binary), upper_bounds, matrix.tocsc(), *limits, deadline)
        if count > _PRESOLVED_VARIABLES or len(columns) > _PRESOLVED_TERMS:
            return solver.by_reduced_costs(np.isin(np.arange(count), self._indicators))
        return solver.among(np.arange(count), presolve=False)


@dataclass(frozen=True, slots=True)
class _Solver:
    costs: NDArray[np.float64]
    is_binary: NDArray[np.bool_]
    upper_bounds: NDArray[np.float64]
    matrix: Any
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    """Each row of `matrix` either equals this or is at most this."""
    deadline: float

    def by_reduced_costs(self, is_indicator: NDArray[np.bool_]) -> MilpResult:
        relaxed = self._relaxed()
        if relaxed.status == _INFEASIBLE:
            return MilpResult(None, math.inf, is_proved=True)
        if relaxed.status != _OPTIMAL:
            return self.among(np.arange(len(self.costs)))
        reduced_costs = np.where(is_indicator, relaxed.lower.marginals, 0) - _COST_TOLERANCE
        is_cheap = reduced_costs <= abs(relaxed.fun) * _FIRST_MARGIN
        first = self.among(np.flatnonzero(is_cheap))
        could_win = reduced_costs <= self._objective(first) - relaxed.fun
        if not (could_win & ~is_cheap).any():
            return replace(first, bound=max(first.bound, relaxed.fun))
        second = self.among(np.flatnonzero(could_win))
        if second.bound > self._objective(first) + _COST_TOLERANCE:
            # It admits the first solution, so presolving has cut that off, as it can under a tight limit.
            second = self.among(np.flatnonzero(could_win), presolve=False)
        values = min(first, second, key=self._objective).values  # the second may have run out of time
        bound = max(min(second.bound, self._objective(first)), relaxed.fun)
        return MilpResult(values, bound, second.is_proved)

    def _objective(self, result: MilpResult) -> float:
        return math.inf if result.values is None else float(self.costs @ result.values)

    def among(self, variables: NDArray[np.intp], *, presolve: bool = True) -> MilpResult:
        """The best solution in which all other variables are 0."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        result = self._solved(
            milp,
            self.costs[variables],
            integrality=self.is_binary[variables],
            bounds=Bounds(0, self.upper_bounds[variables]),
            constraints=LinearConstraint(self.matrix[:, variables], self.lower, self.upper),
            options={"mip_rel_gap": _RELATIVE_GAP, "presolve": presolve},
        )
        values = None
        if result.x is not None:
            values = np.zeros(len(self.costs))
            values[variables] = result.x
        bound = math.inf if result.status == _INFEASIBLE else max(result.mip_dual_bound or 0, 0)
        return MilpResult(values, bound, result.status in (_OPTIMAL, _INFEASIBLE))

    def _relaxed(self) -> Any:
        from scipy.optimize import linprog

        rows, is_equation = self.matrix.tocsr(), self.lower == self.upper
        inequalities, equations = ((rows[x], self.upper[x]) for x in (~is_equation, is_equation))
        bounds = np.stack([np.zeros_like(self.upper_bounds), self.upper_bounds], 1)
        return self._solved(linprog, self.costs, *inequalities, *equations, bounds, "highs-ds", options={})

    def _solved(self, solve: Any, *args: Any, options: Mapping[str, object], **keywords: Any) -> Any:
        options = {**options, "time_limit": max(self.deadline - time.monotonic(), 0)}
        work = partial(solve, *args, options=options, **keywords)
        return result_of(in_background(work, "workbench-search"))
