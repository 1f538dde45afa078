"""Where an axis has its ticks."""

import math


def round_ticks(low: float, high: float, most: int, *, unit: float = 1) -> list[float]:
    """Evenly spaced, at multiples of 1, 2 or 5 times a power of ten of the `unit`."""
    least = (high - low) / unit / (most - 1)
    power = 10 ** math.floor(math.log10(least))
    step = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= least)
    counts = range(math.ceil(low / unit / step), math.floor(high / unit / step) + 1)
    return [float(f"{count * step:.6g}") * unit for count in counts]
