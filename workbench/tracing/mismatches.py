"""Two values of one binding, element by element."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.runtime.values import is_tensor
from workbench.tracing.tolerance import EXACT, Tolerance


@dataclass(frozen=True, eq=False)
class Mismatch:
    """A part of a value that differs. `fields` leads to it through tuples."""

    fields: tuple[int, ...]
    expected: Any
    actual: Any

    @cached_property
    def error(self) -> Any:
        """`actual - expected`, with 0 for equal infinities and NaNs. None unless both have one shape."""
        if not (
            is_tensor(self.expected) and is_tensor(self.actual) and self.expected.shape == self.actual.shape
        ):
            return None
        expected, actual = np.asarray(self.expected), np.asarray(self.actual)
        with np.errstate(all="ignore"):
            before, after = expected.astype(np.float64), actual.astype(np.float64)
            is_same = (before == after) | (np.isnan(before) & np.isnan(after))
            return np.where(is_same, 0.0, after - before)

    def largest(self, count: int) -> list[tuple[int, ...]]:
        """The indices of the elements that differ most. One that stopped or started being NaN comes first."""
        if self.error is None:
            return []
        sizes = np.nan_to_num(np.abs(self.error).ravel(), nan=np.inf, posinf=np.inf)
        differing = np.flatnonzero(sizes)
        worst = differing[np.argsort(-sizes[differing], kind="stable")[:count]]
        return [tuple(map(int, np.unravel_index(flat, self.error.shape))) for flat in worst]


def mismatches(expected: Any, actual: Any) -> list[Mismatch]:
    """The parts that differ by more than rounding, or if there are none, those that differ at all."""
    parts = list(_parts((), expected, actual))
    for tolerance in Tolerance(), EXACT:
        if found := [part for part in parts if tolerance.difference(part.expected, part.actual)]:
            return found
    return []


def _parts(fields: tuple[int, ...], expected: Any, actual: Any) -> Iterator[Mismatch]:
    if type(expected) is tuple and type(actual) is tuple and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from _parts((*fields, index), *pair)
    else:
        yield Mismatch(fields, expected, actual)
