"""What each scalar operation of a kernel computes, on arrays of any shape and on either backend."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from workbench.ir.dtypes import numpy_dtype
from workbench.ir.scalars import ARITHMETIC, BINARY_MATH, UNARY_MATH
from workbench.ops.backend import Backend
from workbench.ops.numerics import (
    converted,
    countable,
    floor_quotient,
    floor_remainder,
    holds_floats,
    quotient,
    remainder,
    widened,
)
from workbench.ops.parameters import Array
from workbench.symbolic import Imm

Formula: TypeAlias = Callable[..., Array]


def _library(name: str) -> Formula:
    return lambda xp, *operands: getattr(xp, name)(*operands)


_SYNONYMS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "min": "minimum",
    "max": "maximum",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "and": "logical_and",
    "or": "logical_or",
    "not": "logical_not",
    "shift_left": "left_shift",
    "shift_right": "right_shift",
    "bitwise_not": "invert",
    "round": "rint",
    "nearbyint": "rint",
    "pow": "power",
}
_MATH = frozenset((*UNARY_MATH, *BINARY_MATH))
_FORMULAS: Mapping[str, Formula] = {
    **{name: _library(name) for name in (*_MATH, "isnan", "bitwise_and", "bitwise_or", "bitwise_xor")},
    **{name: _library(synonym) for name, synonym in _SYNONYMS.items()},
    "div": quotient,
    "mod": remainder,
    "floordiv": floor_quotient,
    "floormod": floor_remainder,
    "popcount": lambda xp, x: xp.bitwise_count(x.astype(f"uint{8 * x.dtype.itemsize}")),
    "exp10": lambda xp, x: xp.power(x.dtype.type(10), x),
    "rsqrt": lambda xp, x: 1 / xp.sqrt(x),
    "sigmoid": lambda xp, x: 1 / (1 + xp.exp(-x)) if xp.lax is None else xp.lax.logistic(x),
}


def constant(literal: Imm) -> Array:
    return np.asarray(literal.value).astype(numpy_dtype(literal.dtype))


def apply(xp: Backend, op: str, operands: Sequence[Array], dtype: str) -> Array:
    """An operation other than a choice. Narrow floats are computed in float32 and rounded once."""
    wanted: np.dtype[Any] = xp.result_type(np.zeros(0, numpy_dtype(dtype)))  # a bare dtype makes JAX warn
    if op == "cast":
        return converted(xp, xp.asarray(operands[0]), wanted)
    if op == "reinterpret":
        bits = xp.asarray(operands[0])
        return bits.view(np.uint8) != 0 if dtype == "bool" else bits.view(wanted)
    if op in _MATH and not holds_floats(operands[0]):
        with xp.with_64_bits():
            return converted(xp, _FORMULAS[op](xp, *(x.astype(np.float64) for x in operands)), wanted)
    if op in ARITHMETIC:
        operands = [countable(x) for x in operands]
    if op != "nextafter":
        operands = [widened(x) for x in operands]
    result = _FORMULAS[op](xp, *operands)
    return result if result.dtype == wanted else result.astype(wanted)
