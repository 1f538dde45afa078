"""Reading a line of pixels between its pixels: which neighbours count, and how much."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops.backend import Backend
from workbench.ops.numerics import saturated
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array
from workbench.symbolic import Dim

Taps: TypeAlias = list[tuple[Array, Array]]
"""For each neighbour, where it is (a whole number, as a float, possibly off the line) and its weight."""


def linear_taps(position: Array) -> Taps:
    left = position // 1
    return [(left, 1 - (position - left)), (left + 1, position - left)]


def cubic_taps(position: Array, alpha: float) -> Taps:
    """Keys's cubic convolution. `alpha` is the slope of the kernel one pixel from its centre."""

    def near(distance: Array) -> Array:
        return 1 + distance**2 * ((alpha + 2) * distance - (alpha + 3))

    def far(distance: Array) -> Array:
        return alpha * (distance - 1) * (distance - 2) ** 2

    left = position // 1
    past = position - left
    return [
        (left - 1, far(1 + past)),
        (left, near(past)),
        (left + 1, near(1 - past)),
        (left + 2, far(2 - past)),
    ]


def cubic_polynomials(alpha: float) -> list[tuple[float, ...]]:
    """The weights of `cubic_taps` as polynomials in the position's fraction, from the highest power down."""
    return [
        (alpha, -2 * alpha, alpha, 0),
        (alpha + 2, -alpha - 3, 0, 1),
        (-alpha - 2, 2 * alpha + 3, -alpha, 0),
        (-alpha, alpha, 0, 0),
    ]


def as_pixels(xp: Backend, x: Array, dtype: np.dtype[Any]) -> Array:
    """Interpolated values in `dtype`. For integers they are cut towards zero, as in TVM."""
    if dtype.kind not in "iub":
        return x.astype(dtype)
    # A blend of equal pixels can fall just short of their value, and must not lose a whole level for that.
    level = xp.rint(x)
    x = xp.where(abs(x - level) <= 16 * np.finfo(x.dtype).eps * (16 + abs(level)), level, x)
    return saturated(xp, x, dtype)  # a cubic overshoots, and white must not wrap around to black


def require_pixels(data: TensorArg, axes: str, sizes: Sequence[Dim]) -> None:
    for axis, size in zip(axes, sizes, strict=True):
        if size == 0:
            raise WorkbenchError(f"axis {axis} of {data.name} is empty, so there are no pixels to read")
