"""The arithmetic that exporters do on shapes, done at import on their symbols."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from workbench.frontends.common.checks import require_at_most
from workbench.frontends.common.values import known
from workbench.frontends.onnx.converters import Elements, Ints, on_sizes
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.ops.rules import larger, smaller
from workbench.symbolic import Dim, at_most


def _declare(name: str, rule: Callable[..., Any], dtype: type = object) -> None:
    """`rule` takes one element of each operand, and gives None where their symbols leave the result open."""

    @on_sizes(name)
    def elementwise(*operands: Elements) -> Any:
        columns = np.broadcast_arrays(*operands)
        results = [rule(*elements) for elements in zip(*(each.flat for each in columns), strict=True)]
        if any(result is None for result in results):
            return NotImplemented
        return np.array(results, dtype).reshape(columns[0].shape)


def _less(a: Dim, b: Dim) -> bool | None:
    return at_most(a + 1, b)


def _equal(a: Dim, b: Dim) -> bool | None:
    return False if _less(a, b) or _less(b, a) else (at_most(a, b) and at_most(b, a))


def _quotient(a: Dim, b: Dim) -> "Dim | None":
    """ONNX rounds toward zero, and sizes round down."""
    require_at_most(1, larger(b, -b), "the divisor is not zero")
    if not at_most(0, b):
        return None
    return a // b if at_most(0, a) else larger(a, 0) // b - larger(-a, 0) // b


_declare("Add", operator.add)
_declare("Sub", operator.sub)
_declare("Mul", operator.mul)
_declare("Div", _quotient)
_declare("Neg", operator.neg)
_declare("Abs", lambda a: larger(a, -a))
_declare("Min", lambda *sizes: reduce(smaller, sizes))
_declare("Max", lambda *sizes: reduce(larger, sizes))
_declare("Equal", _equal, bool)
_declare("Less", _less, bool)
_declare("LessOrEqual", at_most, bool)
_declare("Greater", lambda a, b: _less(b, a), bool)
_declare("GreaterOrEqual", lambda a, b: at_most(b, a), bool)


@on_sizes("Mod")
def mod(a: Elements, b: Elements, *, fmod: int = 0) -> Any:
    signs_agree = all(at_most(0, size) for size in (*a.flat, *b.flat))
    for divisor in b.flat:
        require_at_most(1, larger(divisor, -divisor), "the divisor is not zero")
    return a % b if signs_agree or not fmod else NotImplemented


@on_sizes("Cast")
def cast(x: Elements, *, to: int, saturate: int = 1) -> Any:
    return known(x, dtype) if (dtype := dtype_named(to)) in ("int32", "int64") else NotImplemented


@on_sizes("ReduceProd")
def product(x: Elements, *, axes: list[int] | None = None, keepdims: int = 1) -> Any:
    return np.prod(x, tuple(axes) if axes else None, keepdims=bool(keepdims))


@on_sizes("ReduceProd", since=18)
def product_along_input(
    x: Elements, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    return x if noop_with_empty_axes and not axes else product(x, axes=axes, keepdims=keepdims)
