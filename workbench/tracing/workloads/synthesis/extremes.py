"""Values that the usual ones never reach: large ones, rows of one sign, zeros, ties and thresholds.

They show a lost clip, a narrowed integer, or a maximum that starts from zero.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from workbench.analysis import subexpressions
from workbench.ir import BaseFunc, Constant, Function, IRModule, PrimFunc, PrimValue
from workbench.ir.dtypes import BITS, float_info, is_float, numpy_dtype
from workbench.ir.kernel import loads
from workbench.ops.domains import Domain
from workbench.symbolic import Apply, Imm
from workbench.symbolic.expr import COMPARISONS
from workbench.symbolic.fitting import integer_range
from workbench.tir.visitors import post_order

Array: TypeAlias = np.ndarray[Any, Any]

PEAKS = (1024.0, 32.0, 4.0)
"""How large values get, in the order to try. A program may overflow on the first."""
_LARGEST_THRESHOLD = 2**20
"""A larger constant stands for infinity, as in a mask or at the start of a maximum."""
_NOTABLE_SHARE = 0.25
_FEWEST_INTEGERS = 5
"""Fewer integers are likely to be sizes or counts, which decide how long a call takes."""


@dataclass(frozen=True, slots=True)
class Extremes:
    """How to draw the arguments that their use leaves free."""

    peak: float
    thresholds: tuple[float, ...] = ()
    sign: int = 0
    """The sign of every value, or zero for both."""

    def suit(self, dtype: str, domain: Domain, count: int) -> bool:
        """Weights, indices, probabilities and the like keep their usual values."""
        if domain.magnitude is not None or domain.high < np.inf or domain.traits - {"nonzero", "flag"}:
            return False
        if is_float(dtype):
            return True
        return dtype != "bool" and (
            BITS[dtype] <= 16 or (domain.low == -np.inf and count >= _FEWEST_INTEGERS)
        )

    def sample(self, random: np.random.Generator, usual: Array, dtype: str, domain: Domain) -> Array:
        """An array like `usual`, which keeps its element wherever an extreme one would be invalid."""
        shape = usual.shape
        if is_float(dtype):
            most = float(float_info(numpy_dtype(dtype)).max)
            least, notable = -most, self._notable(0.01)
        else:
            (least, most), notable = integer_range(dtype), self._notable(1)
        if is_float(dtype) or BITS[dtype] > 16:
            # Every order of magnitude is as likely, since a threshold may apply after any scaling.
            values = np.exp(random.uniform(np.log(0.25), np.log(self.peak), shape))
        else:
            values, notable = random.uniform(1, most + 1, shape), [*notable, least, most]
        signs = self.sign or _signs(random, shape)
        values = values * (signs if least < 0 else 1)
        if not self.sign:
            values = np.where(random.random(shape) < _NOTABLE_SHARE, random.choice(notable, shape), values)
        values = values if is_float(dtype) else np.trunc(values)
        # The edge of a domain is often a pole, and the usual values are as near to it as is safe.
        is_valid = (max(least, domain.low + 1) <= values) & (values <= most)
        if "nonzero" in domain.traits:
            is_valid &= np.abs(values) >= 0.25
        return np.where(is_valid, values, usual.astype(float)).astype(usual.dtype)

    def _notable(self, step: float) -> list[float]:
        """Zero, and each threshold with values on both sides. They recur, which makes ties."""
        near = ((x, x - step, x + step, 2 * x, -2 * x) for x in self.thresholds)
        return [0.0] * (1 + len(self.thresholds)) + [value for values in near for value in values]


def _signs(random: np.random.Generator, shape: Sequence[int]) -> Array:
    """Of every three rows, one is negative, one is mixed and one is positive."""
    signs = random.choice([-1.0, 1.0], shape)
    if len(shape) > 1 and signs.size > shape[-1]:
        rows = signs.reshape(-1, shape[-1])
        rows[::3], rows[2::3] = -1, 1
    return signs


def thresholds(modules: Iterable[IRModule]) -> tuple[float, ...]:
    """The constants that any of these modules may compare its data with, or clip it at."""
    functions = {function for module in modules for function in module.functions.values()}
    found = {float(number) for function in functions for number in _constants(function)}
    return tuple(sorted(number for number in found if 0 < abs(number) <= _LARGEST_THRESHOLD))


def _constants(function: BaseFunc) -> Iterator[Any]:
    if isinstance(function, PrimFunc):
        for node in post_order(function):
            if isinstance(node, Apply) and (node.op in COMPARISONS or node.op in ("min", "max")):
                numbers = [arg for arg in node.args if isinstance(arg, Imm)]
                # Integers that are compared with no element are the bounds of loops.
                if numbers and (is_float(numbers[0].dtype) or next(loads(node), None) is not None):
                    yield numbers[0].value
    elif isinstance(function, Function):
        for part in subexpressions(function):
            match part:
                case Constant(data=data) if data.size == 1:
                    yield data.item()
                case PrimValue(value=Imm(value=number)):
                    yield number
