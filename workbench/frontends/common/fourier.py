"""The discrete Fourier transform. Relax has no complex numbers and no FFT, so it is made of matrix products.

A short transform is one product. A longer one is split by the Cooley-Tukey rule, and one whose length is
symbolic or has a large prime factor first becomes a convolution, by Bluestein's rule.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.frontends.common.checks import require_at_most
from workbench.frontends.common.shapes import positions, reshaped, transposed
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import (
    as_real,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    shape_of,
    size_tensor,
    sizes_in,
)
from workbench.ir import Expr
from workbench.ops.rules import larger
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, product, same_size, simplify

_LONGEST_PRODUCT = 256


class Complex(NamedTuple):
    real: Expr
    imag: Expr

    @classmethod
    def of_real(cls, x: Expr) -> "Complex":
        return cls(x, R.zeros_like(x))

    def map(self, change: Callable[[Expr], Expr]) -> "Complex":
        return Complex(change(self.real), change(self.imag))

    def times(self, other: "Complex", multiply: Callable[[Expr, Expr], Expr] = R.multiply) -> "Complex":
        (a, b), (c, d) = self, other
        return Complex(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)


def fft(x: Complex, length: Dim, *, inverse: bool = False) -> Complex:
    """As NumPy's `fft` or `ifft`: of the last axis, cut or padded with zeros to `length`."""
    require_at_most(1, length, "the transform is not empty")
    dtype, x = dtype_of(x.real), x.map(lambda each: _with_length(as_real(each), length))
    result = _inverse(x, _forward) if inverse else _forward(x)
    return result.map(lambda each: in_dtype(each, dtype))


def rfft(x: Expr, length: Dim) -> Complex:
    """The frequencies of a real signal that are not mirror images of others."""
    return fft(Complex.of_real(x), length).map(lambda each: _with_length(each, simplify(length // 2 + 1)))


def irfft(x: Complex, length: Dim) -> Expr:
    """The real signal of this length whose `rfft` is `x`."""
    index = positions(length)
    mirror = size_tensor(length) - index
    half = x.map(lambda each: _with_length(each, simplify(length // 2 + 1)))
    real, imag = half.map(lambda each: R.take(each, R.minimum(index, mirror), axis=-1))
    return fft(Complex(real, R.where(mirror < index, -imag, imag)), length, inverse=True).real


def _with_length(x: Expr, length: Dim) -> Expr:
    *batch, size = dims_of(x)
    if same_size(size, length):
        return x
    if not at_most(length, size):
        zeros = R.zeros(shape_of([*batch, larger(simplify(length - size), 0)]), dtype_of(x))
        x = R.concat([x, zeros], axis=-1)
    return x if same_size(dims_of(x)[-1], length) else part(x, len(batch), 0, length)


def _forward(x: Complex) -> Complex:
    length = dims_of(x.real)[-1]
    factors = _factors(length) if isinstance(length, int) else None
    return _bluestein(x) if factors is None else _cooley_tukey(x, factors)


def _inverse(x: Complex, forward: Callable[[Complex], Complex]) -> Complex:
    count, unscaled = size_tensor(dims_of(x.real)[-1]), forward(x.conjugate()).conjugate()
    return unscaled.map(lambda each: each / in_dtype(count, dtype_of(each)))


def _factors(length: int) -> list[int] | None:
    """Factors that are short enough for one product each, if there are such."""
    if length <= _LONGEST_PRODUCT:
        return [length]
    candidates = (*range(min(math.isqrt(length), _LONGEST_PRODUCT), 1, -1), 1)
    first = next(each for each in candidates if length % each == 0)
    rest = _factors(length // first) if first > 1 else None
    return rest and [first, *rest]


def _cooley_tukey(x: Complex, factors: Sequence[Dim]) -> Complex:
    (*batch, length), (first, *others), dtype = dims_of(x.real), factors, dtype_of(x.real)
    matrix = _roots(positions(first, 0, 2) * positions(first), first, dtype)
    if not others:
        return x.times(matrix, R.matmul)
    rest = simplify(product(others))
    columns = x.map(lambda each: transposed(reshaped(each, [*batch, first, rest]))).times(matrix, R.matmul)
    twiddled = columns.times(_roots(positions(rest, 0, 2) * positions(first), length, dtype))
    rows = _cooley_tukey(twiddled.map(transposed), others)
    return rows.map(lambda each: reshaped(transposed(each), [*batch, length]))


def _bluestein(x: Complex) -> Complex:
    """The convolution is padded to a cube, so that its transforms take three short products each.

    The result is in float64, because the errors of three long transforms add up.
    """
    length, x = dims_of(x.real)[-1], x.map(lambda each: in_dtype(each, "float64"))
    least = R.astype(size_tensor(length * 2), "float64")
    (side,) = sizes_in(R.astype(R.ceil(R.power(least, scalar(1 / 3, least))), "int64"))
    padded = simplify(side * side * side)

    def forward(signal: Complex) -> Complex:
        return _cooley_tukey(signal, [side] * 3)

    def chirp(index: Expr) -> Complex:
        return _roots(index * index, length * 2, "float64")

    index, weights = positions(padded), chirp(positions(length))
    kernel = chirp(R.minimum(index, size_tensor(padded) - index)).conjugate()
    signal = x.times(weights).map(lambda each: _with_length(each, padded))
    convolved = _inverse(forward(signal).times(forward(kernel)), forward)
    return convolved.map(lambda each: _with_length(each, length)).times(weights)


def _roots(exponents: Expr, order: Dim, dtype: str) -> Complex:
    """exp(-2 pi i exponents / order). Whole turns are dropped in integers, so that they cost no precision."""
    whole = size_tensor(order)
    turns = R.astype(R.floor_mod(exponents, whole), "float64") / R.astype(whole, "float64")
    angle = turns * scalar(-math.tau, turns)
    return Complex(R.cos(angle), R.sin(angle)).map(lambda each: in_dtype(each, dtype))
