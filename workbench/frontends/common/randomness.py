"""Seeded random numbers, as integer arithmetic in Relax, so that every executor draws the same ones.

The generator is SplitMix64 (Steele, Lea and Flood, 2014). Its nth number is a hash of the key and n, so it
has no state, and a function that uses it stays pure.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontends.common.shapes import positions, reshaped
from workbench.frontends.common.values import in_dtype, scalar
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.script import relax as R
from workbench.symbolic import Dim, product, simplify

_FRACTION_BITS = 53


@dataclass(frozen=True, slots=True)
class RandomStream:
    """Streams with the same labels and steps give the same numbers, and any others independent ones."""

    labels: tuple[int | float | str, ...]
    steps: tuple[Expr, ...] = ()
    """The integer scalars that count the steps of the loops around the draw."""

    def labelled(self, label: float | str) -> "RandomStream":
        return RandomStream((*self.labels, label), self.steps)

    def at_step(self, step: Expr) -> "RandomStream":
        return RandomStream(self.labels, (*self.steps, step))

    def fractions(self, shape: Sequence[Dim]) -> Expr:
        """Uniform in [0, 1), as float64."""
        digest = hashlib.sha256(repr(self.labels).encode()).digest()
        key = _word(int.from_bytes(digest[:8], "little"))
        for step in self.steps:
            key = splitmix64(key, step)
        words = splitmix64(key, reshaped(positions(simplify(product(shape))), shape))
        whole = R.astype(R.right_shift(words, _word(64 - _FRACTION_BITS)), "float64")
        return whole * scalar(2.0**-_FRACTION_BITS, whole)

    def uniform(self, shape: Sequence[Dim], dtype: str, low: float = 0.0, high: float = 1.0) -> Expr:
        """In [low, high), also after rounding to `dtype`."""
        fractions = self.fractions(shape)
        values = _rounded(fractions * scalar(high - low, fractions) + scalar(low, fractions), dtype)
        last = np.nextafter(*np.array([high, low]).astype(numpy_dtype(dtype)))
        return (R.minimum if low <= high else R.maximum)(values, Constant.of(np.asarray(last)))

    def normal(self, shape: Sequence[Dim], dtype: str, mean: float = 0.0, scale: float = 1.0) -> Expr:
        """By the Box-Muller transform."""
        u, v = self.labelled("radius").fractions(shape), self.labelled("angle").fractions(shape)
        values = R.sqrt(R.log(scalar(1, u) - u) * scalar(-2, u)) * R.cos(v * scalar(2 * np.pi, v))
        return _rounded(values * scalar(scale, u) + scalar(mean, u), dtype)

    def bernoulli(self, probability: Expr, shape: Sequence[Dim]) -> Expr:
        return self.fractions(shape) < in_dtype(probability, "float64")


def splitmix64(key: Expr, index: Expr) -> Expr:
    """The numbers at these positions in the generator's sequence for `key`."""
    state = key + (R.astype(index, "uint64") + _word(1)) * _word(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        state = R.bitwise_xor(state, R.right_shift(state, _word(shift))) * _word(factor)
    mixed: Expr = R.bitwise_xor(state, R.right_shift(state, _word(31)))
    return mixed


def _word(number: int) -> Expr:
    return Constant.of(np.array(number, "uint64"))


def _rounded(values: Expr, dtype: str) -> Expr:
    if not is_float(dtype):
        raise WorkbenchError(f"the random numbers must be of a float type, not {dtype}")
    return in_dtype(values, dtype)
