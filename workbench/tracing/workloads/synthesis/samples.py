"""Drawing a random array from a domain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops.domains import Domain
from workbench.symbolic.fitting import integer_range
from workbench.tracing.workloads.synthesis.extremes import Array, Extremes

_WIDEST = 2**61
"""Ranges of integers are cut to this, so that their lengths fit in 64 bits."""
_MARGIN = 0.25
"""How far floats stay from a pole or from the edge of a function's domain, where rounding is amplified."""


@dataclass(frozen=True, slots=True)
class Recipe:
    """How to choose what a domain leaves open."""

    integers: range
    reach: float = 1.0
    """How much of its range an index uses."""
    gain: float = 1.0
    is_positive: bool = False
    extremes: Extremes | None = None


RECIPES = (
    Recipe(range(-5, 7)),
    Recipe(range(1, 7), reach=0.5, gain=0.25),
    Recipe(range(1, 3), reach=0.25, gain=0.25, is_positive=True),
    Recipe(range(1), reach=0, gain=0.25, is_positive=True),
)
"""From the most telling to the most likely to be valid, for the demands that the analysis has missed."""


def sample(
    random: np.random.Generator,
    shape: Sequence[int],
    dtype: str,
    domain: Domain,
    recipe: Recipe,
    *,
    flag: bool,
) -> Array:
    """`flag` is the value of a lone bool, and of an integer that stands for one."""
    values: Any
    is_lone = math.prod(shape) == 1
    if dtype == "bool":
        values = flag if is_lone else _mask(random, shape)
    elif "mask" in domain.traits:
        values = _mask(random, shape)
    elif is_float(dtype):
        values = _floats(random, shape, domain, recipe)
    elif domain == Domain.having("flag") and is_lone and recipe.integers.start < 0:
        values = flag
    else:
        values = _integers(random, shape, dtype, domain, recipe)
    usual = np.broadcast_to(values, shape).astype(numpy_dtype(dtype))
    if recipe.extremes and recipe.extremes.suit(dtype, domain, usual.size):
        return recipe.extremes.sample(random, usual, dtype, domain)
    return usual


def _mask(random: np.random.Generator, shape: Sequence[int]) -> Array:
    """Each row has both values, since a softmax of a row that is all masked is not a number."""
    mask = np.array(random.random(shape) < 0.5)
    if mask.ndim and mask.shape[-1]:
        mask[..., -1], mask[..., 0] = False, True
    return mask


def _floats(random: np.random.Generator, shape: Sequence[int], domain: Domain, recipe: Recipe) -> Array:
    if domain.magnitude is not None and domain.low >= 0:
        return np.asarray(random.uniform(0.5, 1.5, shape) * domain.magnitude * recipe.gain)
    values: Array = np.asarray(random.standard_normal(shape, np.float32))
    if "distribution" in domain.traits and values.ndim:
        weights = np.exp(values)
        return np.asarray(weights / weights.sum(-1, keepdims=True))
    values *= recipe.gain
    if recipe.is_positive:
        values = np.abs(values) + 0.1
    elif "nonzero" in domain.traits:
        values += np.copysign(_MARGIN, values)
    values = _confined(random, values * (domain.magnitude or 1), domain)
    return np.sort(values) if "ascending" in domain.traits and values.ndim else values


def _confined(random: np.random.Generator, values: Array, domain: Domain) -> Array:
    """The values, with those outside the domain drawn again from just inside it."""
    if domain.low == -math.inf and domain.high == math.inf:
        return values
    margin = min(_MARGIN, (domain.high - domain.low) / 50)
    low, high = domain.low + margin, domain.high - margin
    near = (low, min(high, low + 2)) if abs(low) <= abs(high) else (max(low, high - 2), high)
    return np.where((low <= values) & (values <= high), values, random.uniform(*near, values.shape))


def _integers(
    random: np.random.Generator, shape: Sequence[int], dtype: str, domain: Domain, recipe: Recipe
) -> Array:
    least, most = integer_range(dtype)
    is_free = domain.low == -math.inf and domain.high == math.inf
    if "bits" in domain.traits and is_free and recipe.reach > 0.25:
        values = random.integers(least, most, shape, numpy_dtype(dtype), endpoint=True)
    else:
        low, high = (
            min(max(bound, least, -_WIDEST), most, _WIDEST) for bound in _integer_bounds(domain, recipe)
        )
        if "ascending" in domain.traits and len(shape) == 1:
            return _offsets(random, shape[0], high + 1 if domain.high < math.inf else 2 * shape[0])
        if "index" in domain.traits and (count := math.prod(shape)) > 1:
            return low + _positions(random, count, high - low + 1, "distinct" in domain.traits).reshape(shape)
        values = random.integers(low, high, shape, endpoint=True)
    return np.where(values == 0, 1, values) if "nonzero" in domain.traits else np.asarray(values)


def _integer_bounds(domain: Domain, recipe: Recipe) -> tuple[int, int]:
    usual_low, usual_high = recipe.integers[0], recipe.integers[-1]
    if domain.high == math.inf:
        low = math.ceil(max(domain.low, usual_low))
        # An index into an axis of unknown size had better be small.
        return low, max(low, usual_high // 2 if "index" in domain.traits else usual_high)
    high = math.floor(domain.high)
    low = math.ceil(min(usual_low, high) if domain.low == -math.inf else domain.low)
    return low, low + int(max(high - low, 0) * recipe.reach)


def _positions(random: np.random.Generator, count: int, size: int, is_distinct: bool) -> Array:
    """Both ends of `range(size)` and as many others as fit. Unless they are distinct, one comes twice."""
    inner = 1 + random.choice(max(size - 2, 0), max(min(count, size) - 2, 0), replace=False)
    positions = np.resize([size - 1, 0, *inner][:size], count)
    if not is_distinct and 3 < count < size:
        positions[-1] = positions[-2]
    return random.permutation(positions)


def _offsets(random: np.random.Generator, count: int, size: int) -> Array:
    """From zero to `size`, with no empty row if that can be."""
    inner = _positions(random, count, size + 1, is_distinct=True) if count > 1 else np.zeros(count, int)
    return np.sort(inner)
