"""Summaries of tensors. They read a piece at a time: a model's weights may not fit in memory as doubles."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

_PIECE = 1 << 16


class Statistics(NamedTuple):
    """The first four are over the finite elements, and are None if there are none."""

    minimum: float | None
    maximum: float | None
    mean: float | None
    std: float | None
    nans: int
    infinities: int
    zeros: int
    size: int

    @classmethod
    def of(cls, *arrays: Any) -> "Statistics":
        """The statistics of the elements of all the arrays together."""
        nans = zeros = size = 0
        summaries = []
        with np.errstate(all="ignore"):
            for piece in _pieces(arrays):
                size, zeros = size + piece.size, zeros + int(np.count_nonzero(piece == 0))
                nans += int(np.count_nonzero(np.isnan(piece)))
                if (finite := _finite(piece)).size:
                    summaries.append((finite.size, finite.min(), finite.max(), finite.mean(), finite.var()))
            if not summaries:
                return cls(None, None, None, None, nans, size - nans, zeros, size)
            counts, lows, highs, means, variances = np.array(summaries).T
            mean = float(np.average(means, weights=counts))
            std = math.sqrt(np.average(variances + (means - mean) ** 2, weights=counts))
        infinities = size - nans - int(counts.sum())
        return cls(float(lows.min()), float(highs.max()), mean, std, nans, infinities, zeros, size)


def histogram(arrays: Iterable[Any], low: float, high: float, bins: int) -> list[int]:
    """How many finite elements lie in each equal part of their range. A lone value is in the middle."""
    counts = np.zeros(bins, np.int64)
    half_range = high / 2 - low / 2  # the full range may overflow
    for finite in map(_finite, _pieces(arrays)):
        shares = (finite / 2 - low / 2) / half_range if half_range else np.full(finite.size, 0.5)
        counts += np.bincount(np.minimum((shares * bins).astype(np.intp), bins - 1), minlength=bins)
    return list(map(int, counts))


def _pieces(arrays: Iterable[Any]) -> Iterator[Any]:
    for array in arrays:
        yield from np.nditer(
            np.asarray(array),
            ["external_loop", "buffered", "zerosize_ok"],
            op_dtypes=[np.float64],
            casting="unsafe",
            buffersize=_PIECE,
        )


def _finite(piece: Any) -> Any:
    is_finite = np.isfinite(piece)
    return piece if is_finite.all() else piece[is_finite]
