"""The least and greatest value that an integer or bool expression can take."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from workbench.ir.dtypes import is_float
from workbench.ir.kernel import loads
from workbench.ir.scalars import CHOICES
from workbench.symbolic import Apply, Imm, PrimExpr


class Interval(NamedTuple):
    """Both ends are included. A bool is 0 or 1."""

    low: int
    high: int

    def within(self, other: "Interval") -> bool:
        return other.low <= self.low and self.high <= other.high


Facts: TypeAlias = Mapping[PrimExpr, Interval]
"""What is known of loop variables, and of whatever the enclosing conditions compare."""

NEVER, ALWAYS = Interval(0, 0), Interval(1, 1)
_OPPOSITES = {
    "lt": "ge",
    "ge": "lt",
    "le": "gt",
    "gt": "le",
    "eq": "ne",
    "ne": "eq",
    "and": "or",
    "or": "and",
}


def dtype_range(dtype: str) -> Interval:
    return Interval(0, 1) if dtype == "bool" else Interval(np.iinfo(dtype).min, np.iinfo(dtype).max)


def bounds(expr: PrimExpr, facts: Facts) -> Interval:
    if isinstance(expr, Imm):
        return Interval(int(expr.value), int(expr.value))
    found = whole = dtype_range(expr.dtype)
    if isinstance(expr, Apply) and not any(is_float(arg.dtype) for arg in expr.args):
        exact = _operation(expr, facts)
        found = exact if exact and exact.within(whole) else whole  # otherwise it may wrap around
    known = facts.get(expr, whole)
    low, high = max(found.low, known.low), min(found.high, known.high)
    return Interval(low, high) if low <= high else found


def _operation(expr: Apply, facts: Facts) -> Interval | None:
    if expr.op in CHOICES:
        condition, *sides = expr.args
        first, second = (
            bounds(side, assuming(condition, holds, facts))
            for side, holds in zip(sides, (True, False), strict=True)
        )
        return Interval(min(first.low, second.low), max(first.high, second.high))
    a, *others = (bounds(arg, facts) for arg in expr.args)
    if not others:
        return {"cast": a, "not": Interval(1 - a.high, 1 - a.low)}.get(expr.op)
    return _binary(expr.op, a, others[0])


def _binary(op: str, a: Interval, b: Interval) -> Interval | None:
    if op in ("div", "mod") and a.low >= 0:
        op = "floor" + op
    match op:
        case "add":
            return Interval(a.low + b.low, a.high + b.high)
        case "sub":
            return Interval(a.low - b.high, a.high - b.low)
        case "mul":
            return _hull([x * y for x in a for y in b])
        case "floordiv" if b.low > 0:
            return _hull([x // y for x in a for y in b])
        case "floormod" if b.low > 0:
            return a if a.within(Interval(0, b.low - 1)) else Interval(0, b.high - 1)
        case "min" | "and":
            return Interval(min(a.low, b.low), min(a.high, b.high))
        case "max" | "or":
            return Interval(max(a.low, b.low), max(a.high, b.high))
        case "lt":
            return Interval(int(a.high < b.low), int(a.low < b.high))
        case "le":
            return Interval(int(a.high <= b.low), int(a.low <= b.high))
        case "gt" | "ge":
            return _binary("lt" if op == "gt" else "le", b, a)
        case "eq" if a.high < b.low or b.high < a.low:
            return NEVER
    return None


def _hull(values: list[int]) -> Interval:
    return Interval(min(values), max(values))


def conjuncts(condition: PrimExpr) -> Iterator[PrimExpr]:
    if isinstance(condition, Apply) and condition.op == "and":
        for side in condition.args:
            yield from conjuncts(side)
    else:
        yield condition


def assuming(condition: PrimExpr, holds: bool, facts: Facts) -> Facts:
    """`facts`, and what follows from the condition being true or false."""
    if not isinstance(condition, Apply):
        return facts
    if condition.op == "not":
        return assuming(condition.args[0], not holds, facts)
    op = condition.op if holds else _OPPOSITES.get(condition.op)
    if op == "and":
        return assuming(condition.args[1], holds, assuming(condition.args[0], holds, facts))
    if op not in ("lt", "le", "gt", "ge") or is_float(condition.args[0].dtype):
        return facts
    smaller, larger = condition.args if op in ("lt", "le") else reversed(condition.args)
    gap, below, above = int(op in ("lt", "gt")), bounds(smaller, facts), bounds(larger, facts)
    learned = (
        (smaller, Interval(below.low, min(below.high, above.high - gap))),
        (larger, Interval(max(above.low, below.low + gap), above.high)),
    )
    # A buffer may change after the condition has read it.
    return {**facts, **{expr: span for expr, span in learned if not list(loads(expr))}}
