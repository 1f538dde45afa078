"""An axis of the plot: its range, and ticks at round numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.planning.text import in_bytes, in_seconds
from workbench_widgets.ticks import round_ticks

_WIDE = 6
"""Values that differ by more than this factor get a logarithmic axis."""
_MARGIN = 0.09  # of the range, at each end
_LEAST_RANGE = 0.1  # of the largest value, so that neighbouring ticks read differently
_MOST_TICKS = 7


@dataclass(frozen=True, slots=True)
class PlotAxis:
    low: float
    high: float
    is_logarithmic: bool
    ticks: Sequence[tuple[float, str]]

    def share(self, value: float) -> float:
        """How far along it a value lies, from 0 to 1."""
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def time_axis(seconds: Sequence[float]) -> PlotAxis:
    low, high, is_logarithmic = _range(seconds)
    if not is_logarithmic:
        return PlotAxis(low, high, False, _labelled(round_ticks(low, high, _MOST_TICKS), in_seconds))
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    for digits in (1, 2, 5), (1, 3), (1,):
        ticks = [x for power in powers for digit in digits if low <= (x := float(f"{digit}e{power}")) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return PlotAxis(low, high, True, _labelled(ticks, in_seconds))


def memory_axis(nbytes: Sequence[float]) -> PlotAxis:
    low, high, is_logarithmic = _range(nbytes)
    ticks: Sequence[float]
    if is_logarithmic:
        ticks = [2**power for power in range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)]
    else:
        unit = 1024 ** max(0, math.floor(math.log(high, 1024)))
        ticks = round_ticks(low, high, _MOST_TICKS, unit=unit)
    return PlotAxis(low, high, is_logarithmic, _labelled(ticks, in_bytes))


def _range(values: Sequence[float]) -> tuple[float, float, bool]:
    low, high = min(values), max(values)
    if low > 0 and high > _WIDE * low:
        margin = (high / low) ** _MARGIN
        return low / margin, high * margin, True
    margin = max(_MARGIN * (high - low), (_LEAST_RANGE * high - (high - low)) / 2) or 1
    return max(low - margin, 0), high + margin, False


def _labelled(ticks: Sequence[float], text: Callable[[float], str]) -> list[tuple[float, str]]:
    stride = max(1, math.ceil(len(ticks) / _MOST_TICKS))
    return [(tick, text(tick) if tick else "0") for tick in ticks[::stride]]
