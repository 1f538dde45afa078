"""Recognising a causal mask that a model spells out, as `positions[None, :] <= positions[:, None]`.

Such a mask has an element for every score. Attention that is told of it needs neither the mask nor half the
scores.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.frontends.common.values import dims_of, dtype_of
from workbench.ir import Call, Constant, Expr, PrimValue, ShapeExpr
from workbench.ops import Operator
from workbench.symbolic import Dim, at_most, same_size, simplify

_COMPARISONS = {"less": (-1, 1), "less_equal": (-1, 0), "greater": (1, 1), "greater_equal": (1, 0)}
"""With this sign and gap, each says that `sign * (left - right) - gap >= 0`."""
_MOST_CALLS = 200
"""Masks are made in a few dozen calls. This bounds the walk over any other tensor."""


class CausalMask(NamedTuple):
    """The attributes of `R.nn.attention` that hide the same keys."""

    alignment: str
    window_size: int | None


@dataclass(frozen=True, slots=True)
class _Affine:
    """The integer tensor whose element at `index` is `dot(steps, index) + offset`."""

    steps: tuple[int, ...]
    offset: Dim

    def plus(self, other: "_Affine", factor: int) -> "_Affine":
        steps = (own + factor * step for own, step in zip(self.steps, other.steps, strict=True))
        return _Affine(tuple(steps), simplify(self.offset + factor * other.offset))


class _Unrecognised(Exception):
    pass


def causal_mask_of(
    mask: Expr, rows: Dim, columns: Dim, value_of: Callable[[Expr], Expr | None]
) -> CausalMask | None:
    """For a boolean `mask` over these queries and keys. `value_of` gives what a variable is bound to."""
    if not at_most(rows, columns) or list(map(same_size, dims_of(mask)[-2:], [rows, columns])) != [True] * 2:
        return None
    try:
        bounds = _Reader(value_of).bounds(mask)
    except _Unrecognised:
        return None
    before = (0,) * (len(dims_of(mask)) - 2)
    upper, lower = ([x.offset for x in bounds if x.steps == (*before, sign, -sign)] for sign in (1, -1))
    if len(upper) != 1 or len(lower) > 1 or len(bounds) > 1 + len(lower):
        return None
    diagonals: Mapping[str, Dim] = {"TopLeft": 0, "BottomRight": columns - rows}
    alignment = next((name for name, at in diagonals.items() if same_size(at, upper[0])), None)
    width = simplify(upper[0] + lower[0] + 1) if lower else columns
    if alignment and at_most(columns, width):
        return CausalMask(alignment, None)
    return CausalMask(alignment, width) if alignment and isinstance(width, int) and width > 0 else None


class _Reader:
    def __init__(self, value_of: Callable[[Expr], Expr | None]) -> None:
        self._value_of, self._calls_left = value_of, _MOST_CALLS

    def bounds(self, mask: Expr) -> list[_Affine]:
        """The mask is true where none of these is negative."""
        if isinstance(mask, Constant) and mask.data.all():
            return []
        name, args = self._call(mask)
        if name in ("logical_and", "bitwise_and", "broadcast_to", "full"):
            tensors = [each for each in args if not isinstance(each, ShapeExpr)]
            return [_broadcast(each, x, mask) for x in tensors for each in self.bounds(x)]
        if name in ("expand_dims", "reshape"):
            return [_with_unit_axes(each, args[0], mask) for each in self.bounds(args[0])]
        zero = _Affine((0,) * len(dims_of(mask)), 0)
        if name == "tril" and isinstance(args[-1], PrimValue):
            return [*self.bounds(args[0]), _Affine((*zero.steps[2:], 1, -1), simplify(args[-1].value))]
        if name not in _COMPARISONS:
            raise _Unrecognised
        (sign, gap), (left, right) = _COMPARISONS[name], (_broadcast(self._affine(x), x, mask) for x in args)
        return [_Affine(zero.steps, -gap).plus(left, sign).plus(right, -sign)]

    def _affine(self, x: Expr) -> _Affine:
        if dtype_of(x) != "int64":  # which no position overflows
            raise _Unrecognised
        if isinstance(x, Constant):
            return _of_constant(x.data)
        match self._call(x):
            case "arange", [PrimValue(value=start), _, PrimValue(value=step)] if simplify(step) == 1:
                return _Affine((1,), simplify(start))
            case "shape_to_tensor", [ShapeExpr(values=[size])]:
                return _Affine((0,), size)
            case "add" | "subtract" as name, operands:
                left, right = (_broadcast(self._affine(each), each, x) for each in operands)
                return left.plus(right, 1 if name == "add" else -1)
            case "broadcast_to", [source, _]:
                return _broadcast(self._affine(source), source, x)
            case "expand_dims" | "reshape", [source, *_]:
                return _with_unit_axes(self._affine(source), source, x)
        raise _Unrecognised

    def _call(self, x: Expr) -> tuple[str, Sequence[Expr]]:
        self._calls_left -= 1
        call = self._value_of(x)
        if not isinstance(call, Call) or not isinstance(call.op, Operator) or self._calls_left < 0:
            raise _Unrecognised
        return call.op.name, call.args


def _of_constant(data: np.ndarray[tuple[int, ...], np.dtype[np.int64]]) -> _Affine:
    if not data.size:
        raise _Unrecognised
    differences = [np.unique(np.diff(data, axis=axis)) for axis in range(data.ndim)]
    if any(len(each) > 1 for each in differences):
        raise _Unrecognised
    return _Affine(tuple(int(each.sum()) for each in differences), int(data.flat[0]))


def _broadcast(form: _Affine, source: Expr, result: Expr) -> _Affine:
    own, wanted = dims_of(source), dims_of(result)
    added = len(wanted) - len(own)
    if not all(size == 1 or same_size(size, other) for size, other in zip(own, wanted[added:], strict=True)):
        raise _Unrecognised
    steps = (0 if size == 1 else step for size, step in zip(own, form.steps, strict=True))
    return _Affine((*[0] * added, *steps), form.offset)


def _with_unit_axes(form: _Affine, source: Expr, result: Expr) -> _Affine:
    """Through a reshape that only adds or removes axes of size 1."""
    own = [(size, step) for size, step in zip(dims_of(source), form.steps, strict=True) if size != 1]
    wanted = [size for size in dims_of(result) if size != 1]
    if len(own) != len(wanted) or not all(map(same_size, (size for size, _ in own), wanted)):
        raise _Unrecognised
    steps = (step for _, step in own)
    return _Affine(tuple(0 if size == 1 else next(steps) for size in dims_of(result)), form.offset)
