"""A row of the table, and the ways to measure one."""

import gc
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Literal, ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None
    """The most that the ratio should be. A row without one is only reported."""
    unit: Literal["seconds", "bytes", "count"] = "seconds"

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def falls_short(self) -> bool:
        return self.target is not None and self.ratio > self.target


def seconds(work: Callable[[], object]) -> float:
    """One call. It pays for no earlier call's garbage, nor for freeing its own result."""
    gc.collect()
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def side_by_side(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """The median seconds of each. They take turns, so that a busy moment weighs on all alike."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def in_fresh_process(
    function: Callable[_Parameters, _Result], *args: _Parameters.args, **kwargs: _Parameters.kwargs
) -> _Result:
    """For what must find no warm cache, and no heap that other work has grown."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args, **kwargs).result()
