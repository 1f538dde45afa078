"""Special functions that Relax has no operator for. They take float32 or float64, and keep its digits.

The polynomials are fitted at import to Python's own functions, so there are no tables of coefficients.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from statistics import NormalDist

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from workbench.frontends.common.values import dtype_of, in_dtype, scalar
from workbench.ir import Constant, Expr
from workbench.script import relax as R

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SERIES_FROM = 16
"""From here on, Stirling's series with those numbers is as exact as a float64."""


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    return reduce(lambda higher, term: higher * x + term, [scalar(each, x) for each in coefficients][::-1])


def _fitted(function: Callable[[float], float], x: Expr, low: float, high: float, degree: int) -> Expr:
    """`function(x)` between two bounds, by interpolation at Chebyshev's points."""
    fit = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    centred = (x - scalar((low + high) / 2, x)) * scalar(2 / (high - low), x)
    return _polynomial(centred, chebyshev.cheb2poly(fit.coef).tolist())


def _scaled_erfc(t: float) -> float:
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


def erfc(x: Expr) -> Expr:
    """`1 - erf(x)` would lose the tail. Over `t * exp(-x * x)`, it is smooth in `t = 2 / (2 + x)`."""
    underflows_at, degree = (26.5, 22) if dtype_of(x) == "float64" else (10.5, 9)
    two = scalar(2, x)
    t = two / (two + R.abs(x))
    tail = t * R.exp(-(x * x)) * _fitted(_scaled_erfc, t, 2 / (2 + underflows_at), 1, degree)
    return R.where(x < scalar(0, x), two - tail, tail)


def _erf_inv_ratio(w: float) -> float:
    """`erf_inv(x) / x`, where `w = -log(1 - x * x)`."""
    x = math.sqrt(-math.expm1(-w))
    return -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / math.sqrt(2) / x


def erf_inv(x: Expr) -> Expr:
    """In the variables of Giles, "Approximating the erfinv function". Newton's method refines a float64."""
    is_double, one, size = dtype_of(x) == "float64", scalar(1, x), R.abs(x)
    w = -R.log((one - x) * (one + x))
    middle = _fitted(_erf_inv_ratio, w, 0, 5, 9)
    tail = _fitted(lambda root: _erf_inv_ratio(root**2), R.sqrt(w), math.sqrt(5), 6.1 if is_double else 4, 9)
    y = size * R.where(w < scalar(5, x), middle, tail)
    for _ in range(2 if is_double else 0):
        excess = R.where(size < scalar(0.5, x), R.erf(y) - size, (one - size) - erfc(y))
        y = y - excess * R.exp(y * y) * scalar(math.sqrt(math.pi) / 2, x)
    return R.sign(x) * R.where(R.equal(size, one), scalar(math.inf, x), y)


def _half_turns(x: Expr) -> tuple[Expr, Expr]:
    """How far `x` is from the nearest whole number, and -1 to the power of that number. Both are exact."""
    whole = R.round(x)
    return x - whole, scalar(1, x) - R.abs(R.mod(whole, scalar(2, x))) * scalar(2, x)


def sin_pi(x: Expr) -> Expr:
    rest, sign = _half_turns(x)
    return sign * R.sin(rest * scalar(math.pi, x))


def cos_pi(x: Expr) -> Expr:
    rest, sign = _half_turns(x)
    return sign * R.sin((scalar(0.5, x) - R.abs(rest)) * scalar(math.pi, x))


def log2(x: Expr) -> Expr:
    """Exact at the powers of two, where a plain quotient of logarithms may fall just short."""
    limit, log_two = np.finfo(dtype_of(x)).maxexp - 2, scalar(math.log(2), x)
    exponent = R.clip(R.round(R.log(x) / log_two), -limit, limit)
    return exponent + R.log(x / R.power(scalar(2, x), exponent)) / log_two


def _reflected(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Where `x` is negative; `x` or `1 - x`, plus `_SERIES_FROM`; and the whole steps on the way there."""
    is_negative = x < scalar(0, x)
    positive = R.where(is_negative, scalar(1, x) - x, x)
    steps = R.expand_dims(positive, -1) + Constant.of(np.arange(_SERIES_FROM, dtype="float64"))
    return is_negative, positive + scalar(_SERIES_FROM, x), steps


def log_gamma(x: Expr) -> Expr:
    """Of the absolute value. The terms cancel, so they are computed in float64."""
    dtype, x = dtype_of(x), in_dtype(x, "float64")
    is_negative, z, steps = _reflected(x)
    series = _polynomial(scalar(1, z) / (z * z), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) / z
    stirling = (z - scalar(0.5, z)) * R.log(z) - z + scalar(math.log(2 * math.pi) / 2, z) + series
    direct = stirling - R.sum(R.log(steps), -1)
    result = R.where(is_negative, R.log(scalar(math.pi, x) / R.abs(sin_pi(x))) - direct, direct)
    return in_dtype(R.where(R.isinf(x), scalar(math.inf, x), result), dtype)


def polygamma(order: int, x: Expr) -> Expr:
    """A derivative of `log_gamma`: order 0 is digamma. At a pole it is NaN, unless both sides agree."""
    dtype, x = dtype_of(x), in_dtype(x, "float64")
    is_negative, z, steps = _reflected(x)
    inverse, factorial = scalar(1, z) / z, math.factorial
    terms = [0, *(b * factorial(k + order - 1) / factorial(k) for k, b in _BERNOULLI.items())]
    series = inverse * scalar(factorial(order) / 2, z) + _polynomial(inverse * inverse, terms)
    leading = scalar(factorial(order - 1), z) if order else -R.log(z)
    skipped = R.sum(R.power(steps, scalar(-order - 1, z)), -1) * scalar(factorial(order), z)
    size = (leading + series) * R.power(inverse, scalar(order, z)) + skipped

    # The reflection formula needs this derivative of `pi * cot(pi * x)`: a polynomial in the cotangent.
    derivative = Polynomial([0, math.pi])
    for _ in range(order):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])
    reflected = -size - _polynomial(cos_pi(x) / sin_pi(x), list(map(float, derivative.coef)))
    result = R.where(is_negative, reflected, size if order % 2 else -size)
    is_pole = R.logical_and(x <= scalar(0, x), R.equal(x, R.floor(x)))
    return in_dtype(R.where(is_pole, scalar(math.inf if order % 2 else math.nan, x), result), dtype)
