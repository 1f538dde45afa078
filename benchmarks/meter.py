"""The time and the peak memory of each step of a job, at one size beside another."""

import gc
import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import workbench as wb
from benchmarks.measuring import in_fresh_process
from benchmarks.peak_memory import peak_growth
from benchmarks.steady_clock import Effort, steady_clock
from workbench import transform

_LEAST_SECONDS, _LEAST_BYTES = 0.01, 1_000_000
"""Below these, a figure says more about the machine and the allocator than about the work."""

_Result = TypeVar("_Result")


class Cost(NamedTuple):
    seconds: float
    bytes: int


class Meter:
    def __init__(self) -> None:
        self.efforts: dict[str, Effort] = {}
        self.bytes: dict[str, int] = {}

    def measure(self, step: str, work: Callable[[], _Result]) -> _Result:
        with peak_growth() as growth, steady_clock() as effort:
            result = work()
        self.efforts[step], self.bytes[step] = effort, growth.bytes
        return result

    def apply(self, module: wb.IRModule, the_pass: transform.Pass) -> wb.IRModule:
        return self.measure(the_pass.name, lambda: the_pass(module))

    def run(self, module: wb.IRModule, *passes: transform.Pass) -> wb.IRModule:
        """Passes in turn, each of which must have something to do."""
        for each in passes:
            before, module = module, self.apply(module, each)
            assert module.functions != before.functions, f"{each.name} had nothing to do"
        return module

    def costs_at(self, speed: float) -> dict[str, Cost]:
        return {
            step: Cost(max(effort.seconds_at(speed), _LEAST_SECONDS), max(self.bytes[step], _LEAST_BYTES))
            for step, effort in self.efforts.items()
        }


class _Rehearsal(Meter):
    def measure(self, step: str, work: Callable[[], _Result]) -> _Result:
        self.efforts[step] = Effort()
        return work()


Job: TypeAlias = Callable[[Meter, int], None]


def costs(job: Job, warm_up: int, small: int, large: int) -> dict[str, tuple[Cost, Cost]]:
    """Each step's cost at the two sizes. The figures also go to stderr."""
    meters = [in_fresh_process(_metered, job, warm_up, size) for size in (small, large)]
    usual_speed = statistics.median(effort.speed for meter in meters for effort in meter.efforts.values())
    before, after = (meter.costs_at(usual_speed) for meter in meters)
    print(f"{job.__name__}, at {small:,} and at {large:,}", file=sys.stderr)
    for step in before:
        print(_figures(step, before[step], after[step]), file=sys.stderr)
    return {step: (before[step], after[step]) for step in before}


def _metered(job: Job, warm_up: int, size: int) -> Meter:
    job(_Rehearsal(), warm_up)  # imports and tables that are made once would flatter the ratio
    gc.freeze()  # or the collection before each step would walk all the libraries
    job(meter := Meter(), size)
    return meter


def _figures(step: str, small: Cost, large: Cost) -> str:
    return (
        f"  {step:28}{small.seconds:7.3f} s{large.seconds:7.2f} s{large.seconds / small.seconds:6.1f}"
        f"{small.bytes / 1e6:9.1f} MB{large.bytes / 1e6:7.1f} MB{large.bytes / small.bytes:6.1f}"
    )
