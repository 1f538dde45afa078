"""Indices as sums of multiples of atoms.

A remainder is written as `x - c * (x // c)`, and nested quotients are merged. So when the digits of a number
index a buffer, as in TVM's reshapes and fused loops, they cancel in the flat offset and leave the number.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from workbench.runtime.kernels.intervals import Facts, Interval, bounds, dtype_range
from workbench.symbolic import Apply, Imm, PrimExpr

Atom: TypeAlias = "PrimExpr | Quotient"


@dataclass(frozen=True, slots=True)
class Linear:
    terms: Mapping[Atom, int]
    offset: int = 0

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.offset))

    def __add__(self, other: "Linear") -> "Linear":
        terms = dict(self.terms)
        for atom, count in other.terms.items():
            terms[atom] = terms.get(atom, 0) + count
        return Linear({atom: count for atom, count in terms.items() if count}, self.offset + other.offset)

    def __mul__(self, scale: int) -> "Linear":
        return Linear({atom: n * scale for atom, n in self.terms.items() if scale}, self.offset * scale)

    def split(self, divisor: int) -> tuple["Linear", "Linear"]:
        """`whole` and `rest`, such that this is `whole * divisor + rest`."""
        whole = {atom: count // divisor for atom, count in self.terms.items() if count % divisor == 0}
        rest = {atom: count for atom, count in self.terms.items() if count % divisor}
        return Linear(whole, self.offset // divisor), Linear(rest, self.offset % divisor)


@dataclass(frozen=True, slots=True)
class Quotient:
    """Rounded down, by a positive divisor."""

    dividend: Linear
    divisor: int


def expressions_in(atom: Atom) -> Iterator[PrimExpr]:
    if isinstance(atom, Quotient):
        for inner in atom.dividend.terms:
            yield from expressions_in(inner)
    else:
        yield atom


def reach(terms: Iterable[tuple[Atom, int]], offset: int, facts: Facts) -> Interval:
    """The bounds of a sum whose terms vary independently."""
    low = high = offset
    for atom, count in terms:
        if isinstance(atom, Quotient):
            dividend = reach(atom.dividend.terms.items(), atom.dividend.offset, facts)
            ends = [end // atom.divisor * count for end in dividend]
        else:
            ends = [end * count for end in bounds(atom, facts)]
        low, high = low + min(ends), high + max(ends)
    return Interval(low, high)


def linear(expr: PrimExpr, facts: Facts) -> Linear:
    if isinstance(expr, Imm):
        return Linear({}, int(expr.value))
    if not isinstance(expr, Apply) or not all(
        part.dtype in ("int32", "int64") for part in (expr, *expr.args)
    ):
        return Linear({expr: 1})
    if expr.op in ("add", "sub", "mul"):
        left, right = (linear(arg, facts) for arg in expr.args)
        if expr.op != "mul":
            return left + right * (1 if expr.op == "add" else -1)
        if not (left.terms and right.terms):
            return left * right.offset if left.terms else right * left.offset
    elif expr.op == "cast" and _cannot_wrap(expr.args[0], facts) and _cannot_wrap(expr, facts):
        return linear(expr.args[0], facts)
    elif expr.op in ("floordiv", "floormod") and _cannot_wrap(expr.args[0], facts):
        dividend, divisor = (linear(arg, facts) for arg in expr.args)
        if not divisor.terms and divisor.offset > 0:
            quotient = _quotient(dividend, divisor.offset, facts)
            return quotient if expr.op == "floordiv" else dividend + quotient * -divisor.offset
    return Linear({expr: 1})


def flat_offset(indices: Sequence[Linear], shape: Sequence[int]) -> Linear:
    total = Linear({})
    for index, size in zip(indices, shape, strict=True):
        total = total * size + index
    return total


def _cannot_wrap(expr: PrimExpr, facts: Facts) -> bool:
    return bounds(expr, facts) != dtype_range(expr.dtype)


def _quotient(dividend: Linear, divisor: int, facts: Facts) -> Linear:
    whole, rest = dividend.split(divisor)
    if (settled := _constant_quotient(rest, divisor, facts)) is not None:
        return whole + settled
    for atom, count in rest.terms.items():
        if isinstance(atom, Quotient) and count == 1:  # (a + y // b) // c is (a * b + y) // (b * c)
            merged = (rest + Linear({atom: -1})) * atom.divisor + atom.dividend
            return whole + _quotient(merged, atom.divisor * divisor, facts)
    for factor in sorted({math.gcd(divisor, count) for count in rest.terms.values()} - {1}, reverse=True):
        high, low = rest.split(factor)
        if (carry := _constant_quotient(low, factor, facts)) is not None:
            return whole + _quotient(high + carry, divisor // factor, facts)
    return whole + Linear({Quotient(rest, divisor): 1})


def _constant_quotient(dividend: Linear, divisor: int, facts: Facts) -> Linear | None:
    low, high = reach(dividend.terms.items(), dividend.offset, facts)
    return Linear({}, low // divisor) if low // divisor == high // divisor else None
