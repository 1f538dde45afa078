"""Reading a line of pixels between its pixels: which neighbours count, and how much."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops.backend import Backend
from workbench.ops.nn.precision import saturated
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


def as_pixels(xp: Backend, x: Array, dtype: np.dtype[Any]) -> Array:
    """Interpolated values in `dtype`. A cubic overshoots, and must not wrap white around to black."""
    return saturated(xp, x, dtype) if dtype.kind in "iu" else x.astype(dtype)


def require_pixels(data: TensorArg, axes: str, sizes: Sequence[Dim]) -> None:
    for axis, size in zip(axes, sizes, strict=True):
        if size == 0:
            raise WorkbenchError(f"axis {axis} of {data.name} is empty, so there are no pixels to read")
