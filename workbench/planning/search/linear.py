"""A mixed-integer linear program, written term by term and solved by HiGHS."""

import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Terms: TypeAlias = Sequence[tuple[int, float]]
"""A sum of variables, each with its coefficient."""

_RELATIVE_GAP = 1e-9
_PRESOLVED = 12_000
"""Past so many variables, presolving saves time. HiGHS 1.12's has cut off the optimum of a small program."""
_OPTIMAL, _INFEASIBLE = 0, 2
_POLL_SECONDS = 0.1
_STDOUT = 1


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
    """Every variable lies between 0 and a finite bound."""

    def __init__(self) -> None:
        self._is_binary: list[bool] = []
        self._most: list[float] = []
        self._rows: list[tuple[Terms, float, float]] = []

    def variable(self, most: float = 1, *, is_binary: bool = False) -> int:
        self._most.append(most)
        self._is_binary.append(is_binary)
        return len(self._is_binary) - 1

    def most(self, terms: Terms) -> float:
        return sum(self._most[variable] * max(coefficient, 0) for variable, coefficient in terms)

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
        costs, highest = np.zeros(count), np.array(self._most, float)
        for variable, cost in objective:
            costs[variable] += cost
        for variable, ceiling in ceilings.items():
            highest[variable] = min(highest[variable], ceiling)
        solve = partial(
            milp,
            costs,
            integrality=self._is_binary,
            bounds=Bounds(0, highest),
            constraints=LinearConstraint(matrix.tocsc(), lower, upper),
            options={
                "time_limit": max(seconds, 0),
                "mip_rel_gap": _RELATIVE_GAP,
                "presolve": count > _PRESOLVED,
            },
        )
        with _without_solver_chatter():
            result = _interruptibly(solve)
        bound = math.inf if result.status == _INFEASIBLE else max(result.mip_dual_bound or 0, 0)
        return Outcome(result.x, bound, result.status in (_OPTIMAL, _INFEASIBLE))


def _interruptibly(solve: Callable[[], Any]) -> Any:
    """Python cannot interrupt a thread that is inside HiGHS. If left behind, it ends at its time limit."""
    pool = ThreadPoolExecutor(1, "workbench-search")
    solving = pool.submit(solve)
    pool.shutdown(wait=False)
    while wait([solving], _POLL_SECONDS).not_done:
        pass
    return solving.result()


@contextmanager
def _without_solver_chatter() -> Iterator[None]:
    """HiGHS 1.12 prints a line of debugging from C, whatever its options. All else is passed on."""
    if threading.current_thread() is not threading.main_thread():  # two could restore it in the wrong order
        yield
        return
    with os.fdopen(os.dup(_STDOUT), "wb") as stdout, tempfile.TemporaryFile() as caught:
        try:
            os.dup2(caught.fileno(), _STDOUT)
            yield
        finally:
            os.dup2(stdout.fileno(), _STDOUT)
            caught.seek(0)
            stdout.writelines(line for line in caught if not line.startswith(b"HighsMipSolverData::"))
