"""Whether two values of a program are the same, up to rounding."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops.calls import BoundFunction
from workbench.ops.numerics import holds_floats
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import contents, is_tensor, tensors_in

RELATIVE = {"float64": 1e-10, "float32": 5e-5, "float16": 4e-3, "bfloat16": 3e-2}
_FOR_NARROWER = 0.25
NOISE_MARGIN = 10
_SMALLEST_MASK, _MASK_GAP = 9_000, 100
"""Masks are -1e4 or lower, and far from all the other values."""


@dataclass(frozen=True, slots=True)
class Tolerance:
    """Integers and bools must be equal. A float may be off by `atol + rtol * |expected|`.

    By default `rtol` suits the dtype, and `atol` is that share of the tensor's median magnitude.
    """

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(each, Real | None) for each in (self.rtol, self.atol)):
            raise WorkbenchError(f"rtol and atol are numbers, not {self.rtol!r} and {self.atol!r}")

    @property
    def is_automatic(self) -> bool:
        return self.rtol is None and self.atol is None

    @property
    def allows_for_noise(self) -> bool:
        return self.is_automatic

    def difference(self, expected: Any, actual: Any, noisy: Sequence[Any] = ()) -> str | None:
        """Describes how `actual` differs, or is None. It may deviate as far as the `noisy` results do."""
        if isinstance(expected, BoundFunction) and isinstance(actual, BoundFunction):
            captured = [contents(NumpyBackend(), tuple(each.last)) for each in (expected, actual, *noisy)]
            found = self.difference(captured[0], captured[1], captured[2:])
            return found and f"in what the closure holds, {found}"
        if type(expected) is tuple and type(actual) is tuple and len(expected) == len(actual):
            for index, pair in enumerate(zip(expected, actual, strict=True)):
                fields = [each[index] for each in noisy if type(each) is tuple and len(each) == len(actual)]
                if found := self.difference(*pair, noisy=fields):
                    return f"in field {index}, {found}"
            return None
        if _described(expected) != _described(actual):
            return f"it is {_described(actual)}, and was {_described(expected)}"
        if not is_tensor(expected) and not isinstance(expected, float):
            return None
        alike = [np.asarray(each) for each in noisy if _described(each) == _described(expected)]
        return self._in_elements(np.asarray(expected), np.asarray(actual), alike)

    def _in_elements(self, expected: Any, actual: Any, noisy: Sequence[Any]) -> str | None:
        if holds_floats(expected):
            with np.errstate(all="ignore"):
                expected, actual, rtol = expected.astype(float), actual.astype(float), self._rtol(expected)
                wrong = unequal(expected, actual)
                if wrong.any():
                    close = np.abs(actual - expected) <= self._allowed(expected, rtol, noisy)
                    wrong &= ~(close & np.isfinite(expected))
        else:
            # Where rounding alone decides an `argmax` or a comparison, either answer is right.
            wrong = np.logical_and.reduce([expected != actual, *(each == expected for each in noisy)])
        if not wrong.any():
            return None
        first = tuple(map(int, np.argwhere(wrong)[0]))
        spec = ".7g" if holds_floats(expected) else ""
        example = f"is {actual[first]:{spec}}, and was {expected[first]:{spec}}"
        if not first:
            return f"it {example}"
        return f"{wrong.sum()} of {wrong.size} elements differ: {list(first)} {example}"

    def _rtol(self, array: Any) -> float:
        return RELATIVE.get(array.dtype.name, _FOR_NARROWER) if self.rtol is None else self.rtol

    def _allowed(self, expected: Any, rtol: float, noisy: Sequence[Any]) -> Any:
        live = _unmasked(expected)
        atol = rtol * median_magnitude(expected[live]) if self.atol is None else self.atol
        allowed = rtol * np.abs(expected) + atol
        if not noisy:
            return allowed
        strayed = np.nan_to_num(
            np.max([np.abs(each.astype(float) - expected) for each in noisy], axis=0), posinf=0
        )
        return allowed + NOISE_MARGIN * np.maximum(
            strayed, self._noise_anywhere(strayed[live], allowed[live])
        )

    def _noise_anywhere(self, strayed: Any, allowed: Any) -> float:
        """How far rounding may move an element that the few noisy runs happened to spare."""
        return median_magnitude(strayed)


class GrossTolerance(Tolerance):
    """For extreme arguments, which can make a deep model chaotic.

    Rounding then tips a near tie in one row and not in the next, so the worst that it did holds for all.
    """

    @property
    def allows_for_noise(self) -> bool:
        return True

    def _noise_anywhere(self, strayed: Any, allowed: Any) -> float:
        return float(strayed[strayed > allowed].max(initial=median_magnitude(strayed)))


EXACT = Tolerance(0, 0)


def unequal(expected: Any, actual: Any) -> Any:
    """A mask of the elements that differ. Any NaN equals any other."""
    with np.errstate(all="ignore"):
        return (expected != actual) & ((expected == expected) | (actual == actual))


def is_finite(value: Any) -> bool:
    return all(np.isfinite(tensor).all() for tensor in tensors_in(value) if holds_floats(tensor))


def median_magnitude(array: Any) -> float:
    """One masked element of -1e9 would dominate the mean or the maximum."""
    finite = np.abs(array[np.isfinite(array)])
    return float(np.median(finite)) if finite.size else 0.0


def _unmasked(array: Any) -> Any:
    """False where a mask has put a huge value. Most of an attention's scores can be such."""
    size = np.abs(array)
    is_huge = size > _SMALLEST_MASK
    stands_apart = size[is_huge].min(initial=np.inf) > _MASK_GAP * np.nanmax(size[~is_huge], initial=0)
    return ~is_huge if stands_apart and not is_huge.all() else np.ones(array.shape, bool)


def _described(value: Any) -> str:
    if is_tensor(value):
        return f"a {value.dtype} tensor of shape {tuple(value.shape)}"
    if type(value) is tuple:
        return f"a tuple of {len(value)}"
    if isinstance(value, int | str | tuple | None):
        return repr(value)
    return "a function" if callable(value) else f"a {type(value).__name__}"
