"""Tandem repeats: stretches of a sequence that repeat one pattern, as the layers of a model do.

A stretch with period `p` equals itself shifted by `p`, for at least `p` items. It therefore holds a whole
block of `p / 2` items that starts at a multiple of that size. Trying only those blocks takes `2n / p`
comparisons for one period, and O(n log n) for all of them.
"""

from array import array
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from workbench.analysis.equality import structural_key
from workbench.ir import Binding, Call, GlobalVar, IRModule


class Repeat(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times


class _PeriodicRun(NamedTuple):
    """A periodic stretch that cannot be made longer. It may end in part of a period."""

    start: int
    stop: int
    period: int


def repeats(items: Sequence[Hashable], cut_costs: Sequence[int], shortest: int = 2) -> list[Repeat]:
    """Repeats of at least `shortest` items in all, in order. Where two overlap, the longer one wins.

    `cut_costs[i]` is how bad it is to cut just before item `i`. It settles whether `babab` repeats `ba`
    or `ab`.
    """
    found, taken = [], bytearray(len(items))
    runs = (run for run in _runs(items) if run.stop - run.start >= shortest)
    for start, stop, period in sorted(runs, key=lambda run: (run.start - run.stop, run.period)):
        if (start := taken.find(0, start, stop)) < 0:
            continue
        if (clash := taken.find(1, start, stop)) >= 0:
            stop = clash
        times, slack = divmod(stop - start, period)
        if times > 1 and times * period >= shortest:
            start = min(range(start, start + slack + 1), key=lambda at: cut_costs[at + period])
            found.append(Repeat(start, period, times))
            taken[start : start + period * times] = b"\1" * (period * times)
    return sorted(found)


def binding_kinds(module: IRModule, bindings: Sequence[Binding]) -> list[Hashable]:
    """Items for `repeats`, which are equal for bindings that do the same, each to its own operands."""
    function_key = cache(lambda name: structural_key(module[name].without_attr("global_symbol")))

    def kind(binding: Binding) -> Hashable:
        if not isinstance(value := binding.value, Call):
            return None, binding.var.struct_info
        callee = function_key(value.op.name) if isinstance(value.op, GlobalVar) else value.op
        return callee, value.attrs, binding.var.struct_info

    return list(map(kind, bindings))


def _runs(items: Sequence[Hashable]) -> Iterator[_PeriodicRun]:
    text, size = _Text(items), len(items)
    codes = text.codes
    covering = [_PeriodicRun(0, 0, 1)] * size
    for period in range(1, size // 2 + 1):
        block, resume = (period + 1) // 2, 0
        for at in range(0, size - period - block + 1, block):
            if at < resume or codes[at] != codes[at + period]:
                continue
            known = covering[at]
            if period % known.period == 0 and at + period + block <= known.stop:
                resume = known.stop - period  # a multiple of a period says nothing new
            elif text.recurs(at, at + block, period):
                run = text.run_through(at, period)
                resume = run.stop - period
                if run.stop - run.start >= 2 * period:
                    covering[run.start : run.stop] = [run] * (run.stop - run.start)
                    yield run


class _Text:
    """Items as bytes, whose stretches compare at the speed of memory and without a copy."""

    def __init__(self, items: Sequence[Hashable]) -> None:
        numbers: dict[Hashable, int] = {}
        self.codes = [numbers.setdefault(item, len(numbers)) for item in items]
        self._view = memoryview(array("I", self.codes))
        self._bytes = self._view.tobytes()

    def recurs(self, start: int, stop: int, period: int) -> bool:
        return self._bytes.startswith(self._view[start:stop], (start + period) * self._view.itemsize)

    def run_through(self, at: int, period: int) -> _PeriodicRun:
        start = bisect_left(range(at), True, key=lambda start: self.recurs(start, at, period))
        stops = range(at + 1, len(self.codes) - period + 1)
        length = bisect_left(stops, True, key=lambda stop: not self.recurs(at, stop, period))
        return _PeriodicRun(start, at + length + period, period)
