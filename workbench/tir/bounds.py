"""Interval analysis: the least and greatest value of an integer expression, given those of its symbols.

`Bounds` serves code whose sizes are still symbols. With `n` from 0 to 8, `2 * n + m` ranges from `m` to
`m + 16`: what has no known interval stands for itself. `ConstIntBounds` serves code whose sizes are numbers.
There, what is not known spans its dtype, and so does a result that may wrap around.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from workbench.ir.dtypes import is_float
from workbench.ir.kernel import For
from workbench.ir.scalars import CHOICES, HINTS
from workbench.symbolic import (
    Apply,
    Dim,
    Imm,
    PrimExpr,
    Symbol,
    at_most,
    maximum,
    minimum,
    simplify,
    symbols_in,
)
from workbench.symbolic.fitting import integer_range
from workbench.tir.accesses import buffers_read

Number: TypeAlias = Any
"""Always an `int` under `ConstIntBounds`. Under `Bounds` it may be a symbolic size in normal form."""


class Interval(NamedTuple):
    """Both ends are included. A bool is 0 or 1."""

    low: Number
    high: Number

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


NEVER, ALWAYS = Interval(0, 0), Interval(1, 1)
_OPPOSITE_PAIRS = (("lt", "ge"), ("le", "gt"), ("eq", "ne"), ("and", "or"))
_OPPOSITES = dict(_OPPOSITE_PAIRS) | {second: first for first, second in _OPPOSITE_PAIRS}


@dataclass(frozen=True, slots=True)
class Bounds:
    """Arithmetic is taken to be exact, as that of sizes is."""

    known: dict[PrimExpr, Interval] = field(default_factory=dict)
    non_negative: Collection[Symbol] = ()

    @classmethod
    def in_loops(cls, loops: Iterable[For], sizes: Collection[Symbol]) -> "Bounds":
        """Inside loops that count from zero."""
        return cls({loop.var: Interval(0, simplify(loop.span.stop - 1)) for loop in loops}, sizes)

    def of(self, expr: Dim) -> Interval:
        if isinstance(expr, Symbol) and expr in self.known:
            return self.known[expr]
        found = None
        if isinstance(expr, Apply) and len(expr.args) == 2 and "int" in expr.dtype:
            found = self._binary(expr.op, *map(self.of, expr.args))
        return Interval(*map(simplify, found or (expr, expr)))

    def may_wrap(self, expr: PrimExpr) -> bool:
        return False

    def never_negative(self, size: Dim) -> bool:
        if isinstance(size, int):
            return size >= 0
        return bool(at_most(0, size)) and all(x in self.non_negative for x in symbols_in(simplify(size)))

    def is_below(self, interval: Interval, stop: Dim) -> bool:
        """Whether the interval is provably within `range(stop)`."""
        return self.never_negative(interval.low) and self.never_negative(stop - 1 - interval.high)

    def scaled(self, interval: Interval, scale: Dim) -> Interval:
        low, high = interval.low * scale, interval.high * scale
        if self.never_negative(scale):
            return Interval(low, high)
        if self.never_negative(-scale):
            return Interval(high, low)
        return Interval(minimum(low, high), maximum(low, high))

    def _binary(self, op: str, a: Interval, b: Interval) -> Interval | None:
        is_positive_divisor = isinstance(b.low, int) and b.low > 0
        match op:
            case "add":
                return Interval(a.low + b.low, a.high + b.high)
            case "sub":
                return Interval(a.low - b.high, a.high - b.low)
            case "mul" if a.is_numeric and b.is_numeric:
                return _hull([x * y for x in a for y in b])
            case "mul" if _is_constant(a) or _is_constant(b):
                return self.scaled(a, b.low) if _is_constant(b) else self.scaled(b, a.low)
            case "mul" if self.never_negative(a.low) and self.never_negative(b.low):
                return Interval(a.low * b.low, a.high * b.high)
            case "floordiv" if is_positive_divisor and a.is_numeric and b.is_numeric:
                return _hull([x // y for x in a for y in b])
            case "floordiv" if is_positive_divisor and _is_constant(b):
                return Interval(a.low // b.low, a.high // b.low)
            case "floordiv" if is_positive_divisor and self.never_negative(a.low):
                return Interval(0, a.high // b.low)
            case "floormod" if self.never_negative(b.low):
                return a if self.is_below(a, b.low) else Interval(0, b.high - 1)
            case "min":
                constants = [high for high in (a.high, b.high) if isinstance(high, int)]
                high = min(constants) if constants else minimum(a.high, b.high)
                return Interval(minimum(a.low, b.low), high)
            case "max":
                return Interval(maximum(a.low, b.low), maximum(a.high, b.high))
        return None


class ConstIntBounds(Bounds):
    """`known` has the loop variables, and whatever the enclosing conditions compare."""

    def of(self, expr: Dim) -> Interval:
        if isinstance(expr, int | Imm):
            return Interval(value := int(expr if isinstance(expr, int) else expr.value), value)
        found = widest = dtype_range(expr.dtype)
        if isinstance(expr, Apply) and not any(is_float(arg.dtype) for arg in expr.args):
            exact = self._operation(expr)
            found = exact if exact and widest.low <= exact.low and exact.high <= widest.high else widest
        known = self.known.get(expr, widest)
        low, high = max(found.low, known.low), min(found.high, known.high)
        return Interval(low, high) if low <= high else found

    def may_wrap(self, expr: PrimExpr) -> bool:
        return self.of(expr) == dtype_range(expr.dtype)

    def is_valid_index(self, index: PrimExpr, size: int) -> bool:
        return self.is_below(self.of(index), size)

    def assuming(self, condition: PrimExpr, holds: bool) -> "ConstIntBounds":
        """These bounds, and what follows from the condition being true or false."""
        if not isinstance(condition, Apply):
            return self
        if condition.op == "not" or condition.op in HINTS:
            return self.assuming(condition.args[0], holds != (condition.op == "not"))
        op = condition.op if holds else _OPPOSITES.get(condition.op)
        if op == "and":
            return self.assuming(condition.args[0], holds).assuming(condition.args[1], holds)
        if op not in ("lt", "le", "gt", "ge") or is_float(condition.args[0].dtype):
            return self
        smaller, larger = condition.args if op in ("lt", "le") else reversed(condition.args)
        gap, below, above = int(op in ("lt", "gt")), self.of(smaller), self.of(larger)
        learned = (
            *self._at_most(smaller, below, above.high - gap),
            (larger, Interval(max(above.low, below.low + gap), above.high)),
        )
        # A buffer may change after the condition has read it.
        return ConstIntBounds(self.known | {expr: span for expr, span in learned if not buffers_read(expr)})

    def _at_most(self, expr: PrimExpr, span: Interval, limit: int) -> Iterator[tuple[PrimExpr, Interval]]:
        """What follows for `expr`, which is within `span`, and for the terms of a sum."""
        yield expr, Interval(span.low, min(span.high, limit))
        if not span.low <= limit < span.high:
            return
        match expr:
            case Apply(op="add", args=sides) if self._is_exact(expr):
                first, second = map(self.of, sides)
                yield from self._at_most(sides[0], first, limit - second.low)
                yield from self._at_most(sides[1], second, limit - first.low)
            case Apply(op="mul", args=(term, Imm(value=int(scale)))) if scale > 0 and self._is_exact(expr):
                yield from self._at_most(term, self.of(term), limit // scale)

    def _is_exact(self, expr: Apply) -> bool:
        exact, widest = self._operation(expr), dtype_range(expr.dtype)
        return exact is not None and widest.low <= exact.low and exact.high <= widest.high

    def _operation(self, expr: Apply) -> Interval | None:
        if expr.op in CHOICES:
            condition, if_true, if_false = expr.args
            first = self.assuming(condition, True).of(if_true)
            return _hull([*first, *self.assuming(condition, False).of(if_false)])
        a, *others = map(self.of, expr.args)
        if not others:
            return a if expr.op in HINTS else {"cast": a, "not": Interval(1 - a.high, 1 - a.low)}.get(expr.op)
        return self._binary(expr.op, a, others[0])

    def _binary(self, op: str, a: Interval, b: Interval) -> Interval | None:
        match op:
            case "div" | "mod" if a.low >= 0:
                return self._binary("floor" + op, a, b)
            case "floormod" if b.low == 0:
                return None
            case "and" | "or":
                return self._binary("min" if op == "and" else "max", a, b)
            case "lt":
                return Interval(int(a.high < b.low), int(a.low < b.high))
            case "le":
                return Interval(int(a.high <= b.low), int(a.low <= b.high))
            case "gt" | "ge":
                return self._binary("lt" if op == "gt" else "le", b, a)
            case "eq" if a.high < b.low or b.high < a.low:
                return NEVER
        return super()._binary(op, a, b)


@cache
def dtype_range(dtype: str) -> Interval:
    return Interval(*integer_range(dtype))


def conjuncts(condition: PrimExpr) -> Iterator[PrimExpr]:
    if isinstance(condition, Apply) and (condition.op == "and" or condition.op in HINTS):
        for side in condition.args:
            yield from conjuncts(side)
    else:
        yield condition


def negation(condition: PrimExpr) -> PrimExpr:
    """A comparison of integers becomes the opposite comparison."""
    match condition:
        case Apply(op="lt" | "le" | "gt" | "ge" | "eq" | "ne", args=(left, _)) if not is_float(left.dtype):
            return Apply(_OPPOSITES[condition.op], condition.args, "bool")
    return Apply("not", (condition,), "bool")


def _hull(values: list[int]) -> Interval:
    return Interval(min(values), max(values))


def _is_constant(interval: Interval) -> bool:
    return interval.is_numeric and interval.low == interval.high
