"""The normal form of an index: an affine sum of multiples of atoms.

An atom is a loop variable, a quotient of another such sum, or any expression that is not understood. A
remainder is written as `x - c * (x // c)`, and nested quotients are merged. So when the digits of a number
index a buffer, as in TVM's reshapes and fused loops, they cancel in the flat offset and leave the number.

The multiples and divisors may be symbolic sizes, which are the symbols that the bounds call non-negative.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import TypeAlias

from workbench.ir.scalars import kernel_scalar
from workbench.symbolic import (
    Apply,
    Dim,
    Imm,
    PrimExpr,
    Symbol,
    exact_quotient,
    literal,
    simplify,
    symbols_in,
)
from workbench.symbolic.algebra import at_most, common_divisor
from workbench.tir.accesses import buffers_read
from workbench.tir.bounds import Bounds, Interval, Number

Atom: TypeAlias = "PrimExpr | Quotient"


@dataclass(frozen=True, slots=True)
class Affine:
    terms: Mapping[Atom, Number]
    offset: Number = 0

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.offset))

    def __add__(self, other: "Affine") -> "Affine":
        terms = dict(self.terms)
        for atom, count in other.terms.items():
            if (total := simplify(terms.get(atom, 0) + count)) != 0:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        return Affine(terms, simplify(self.offset + other.offset))

    def __mul__(self, scale: Dim) -> "Affine":
        if isinstance(scale, int) and scale == 1:
            return self
        terms = {atom: simplify(count * scale) for atom, count in self.terms.items() if scale != 0}
        return Affine(terms, simplify(self.offset * scale))

    def split(self, divisor: Dim) -> tuple["Affine", "Affine"]:
        """`multiple` and `rest`, such that this is `multiple * divisor + rest`."""
        terms = {x: n for x, count in self.terms.items() if (n := exact_quotient(count, divisor)) is not None}
        is_numeric = isinstance(self.offset, int) and isinstance(divisor, int)
        carry = self.offset // divisor if is_numeric else exact_quotient(self.offset, divisor)
        multiple = Affine(terms, 0 if carry is None else carry)
        rest = {atom: count for atom, count in self.terms.items() if atom not in terms}
        return multiple, Affine(rest, simplify(self.offset - multiple.offset * divisor))

    def quotient(self, divisor: Dim, bounds: Bounds) -> "Affine":
        """Rounded down, by a positive divisor."""
        return self if divisor == 1 else _quotient(self, divisor, bounds)

    def substituted(self, values: Mapping[Symbol, "Affine"], bounds: Bounds) -> "Affine":
        """With these values for the variables that are atoms, here or in a quotient."""
        kept: dict[Atom, Number] = {}
        changed = []
        for atom, count in self.terms.items():
            if isinstance(atom, Quotient):
                changed.append(
                    atom.dividend.substituted(values, bounds).quotient(atom.divisor, bounds) * count
                )
            elif isinstance(atom, Symbol) and atom in values:
                changed.append(values[atom] * count)
            else:
                kept[atom] = count
        return sum(changed, Affine(kept, self.offset)) if changed else self

    def interval(self, bounds: Bounds) -> Interval:
        return interval_of_sum(self.terms.items(), self.offset, bounds)

    def stride(self, var: Symbol, step: Dim) -> "Dim | None":
        """How far the index moves when `var` grows by `step`, if that is the same everywhere."""
        total: Dim = 0
        for atom, count in self.terms.items():
            if isinstance(atom, Quotient):
                moved = atom.dividend.stride(var, step)
                moved = None if moved is None else exact_quotient(moved, atom.divisor)
            else:
                moved = step if atom is var else None if var in set(symbols_in(atom)) else 0
            if moved is None:
                return None
            total += moved * count
        return simplify(total)

    def period(self, var: Symbol) -> Dim:
        """A step of `var` after which the quotients are likely to repeat. `stride` is the proof."""
        period: Dim = 1
        for atom in self.terms:
            if isinstance(atom, Quotient):
                inner = atom.dividend.period(var)
                if (moved := atom.dividend.stride(var, inner)) is not None:
                    period = _common_multiple(period, inner * _cofactor(atom.divisor, moved))
        return period


@dataclass(frozen=True, slots=True)
class Quotient:
    """Rounded down, by a positive divisor."""

    dividend: Affine
    divisor: Number
    _hash: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.dividend, self.divisor)))

    def __hash__(self) -> int:
        return self._hash


def affine_form(expr: PrimExpr, bounds: Bounds, values: Mapping[Symbol, Affine] = {}) -> Affine:
    """An index that equals `expr` wherever its variables are within `bounds`, or have these `values`."""
    if isinstance(expr, Imm):
        return Affine({}, int(expr.value))
    if isinstance(expr, Symbol) and expr in values:
        return values[expr]
    if isinstance(expr, Symbol) and bounds.known.get(expr) == (0, 0):
        return Affine({})
    if (
        (sizes := bounds.non_negative)
        and all(x in sizes for x in symbols_in(expr))
        and not buffers_read(expr)
    ):
        return Affine({}, simplify(expr))
    if not isinstance(expr, Apply) or not all(x.dtype in ("int32", "int64") for x in (expr, *expr.args)):
        return Affine({expr: 1})
    if expr.op in ("add", "sub", "mul"):
        left, right = (affine_form(arg, bounds, values) for arg in expr.args)
        if expr.op != "mul":
            return left + (right if expr.op == "add" else right * -1)
        if not (left.terms and right.terms):
            scaled, scale = (left, right) if left.terms else (right, left)
            return scaled * simplify(scale.offset)
    elif expr.op == "cast" and not bounds.may_wrap(expr.args[0]) and not bounds.may_wrap(expr):
        return affine_form(expr.args[0], bounds, values)
    elif expr.op in ("floordiv", "floormod") and not bounds.may_wrap(expr.args[0]):
        dividend, divisor = (affine_form(arg, bounds, values) for arg in expr.args)
        if not divisor.terms and divisor.offset != 0 and bounds.never_negative(divisor.offset):
            quotient = _quotient(dividend, divisor.offset, bounds)
            return quotient if expr.op == "floordiv" else dividend + quotient * -divisor.offset
    return Affine({expr: 1})


def as_expression(form: Affine, bounds: Bounds | None = None) -> PrimExpr:
    """An int64. Given `bounds`, a remainder is written as one, so that its range can be read off it."""
    if bounds is not None:
        form = _with_remainders(form, bounds)
    parts: list[PrimExpr] = []
    for atom, count in sorted(form.terms.items(), key=lambda term: -term[1]):
        term = as_expression(atom.dividend, bounds) // atom.divisor if isinstance(atom, Quotient) else atom
        term = term if term.dtype == "int64" else kernel_scalar(term, "int64")
        parts.append(term if count == 1 else term * count)
    return reduce(add, [*parts, literal(form.offset)] if form.offset or not parts else parts)


def _with_remainders(form: Affine, bounds: Bounds) -> Affine:
    """`x - c * (x // c)` as the atom `x % c`, where `x` is the dividend or else all the other terms."""
    for atom, count in form.terms.items():
        if isinstance(atom, Quotient) and count < 0:
            others, times = form + Affine({atom: -count}), -count // atom.divisor
            if others.quotient(-count, bounds) == Affine({atom: 1}):
                return Affine({as_expression(others, bounds) % -count: 1})
            rest = others + atom.dividend * -times
            if count % atom.divisor == 0 and rest.terms.keys().isdisjoint(atom.dividend.terms):
                remainder = as_expression(atom.dividend, bounds) % atom.divisor
                return _with_remainders(rest, bounds) + Affine({remainder: times})
    return form


def flat_offset(indices: Iterable[Affine], shape: Sequence[Dim]) -> Affine:
    """The position of an element in a row-major array."""
    total = Affine({})
    for index, size in zip(indices, shape, strict=True):
        total = total * simplify(size) + index
    return total


def expressions_in(atoms: Iterable[Atom]) -> Iterator[PrimExpr]:
    for atom in atoms:
        yield from expressions_in(atom.dividend.terms) if isinstance(atom, Quotient) else [atom]


def interval_of_sum(terms: Iterable[tuple[Atom, Number]], offset: Number, bounds: Bounds) -> Interval:
    """The terms are taken to vary independently."""
    low = high = offset
    for atom, count in terms:
        if isinstance(atom, Quotient):
            ends = Interval(*(end // atom.divisor for end in atom.dividend.interval(bounds)))
        else:
            ends = bounds.of(atom)
        least, most = bounds.scaled(ends, count)
        low, high = low + least, high + most
    return Interval(simplify(low), simplify(high))


def _quotient(dividend: Affine, divisor: Dim, bounds: Bounds) -> Affine:
    multiple, rest = dividend.split(divisor)
    if (settled := _constant_quotient(rest, divisor, bounds)) is not None:
        return multiple + settled
    for atom, count in rest.terms.items():
        if isinstance(atom, Quotient) and count == 1:  # (a + y // b) // c is (a * b + y) // (b * c)
            merged = (rest + Affine({atom: -1})) * atom.divisor + atom.dividend
            return multiple + _quotient(merged, simplify(atom.divisor * divisor), bounds)
    factors = [common_divisor([divisor, count]) for count in rest.terms.values()]
    for factor in sorted(factors, key=lambda factor: -factor if isinstance(factor, int) else 0):
        if factor != 1 and bounds.never_negative(factor):  # (a * f + y) // (c * f) is a // c if y < f
            high, low = rest.split(factor)
            if (carry := _constant_quotient(low, factor, bounds)) is not None:
                return multiple + _quotient(high + carry, simplify(divisor // factor), bounds)
    return multiple + Affine({Quotient(rest, divisor): 1})


def _constant_quotient(dividend: Affine, divisor: Dim, bounds: Bounds) -> Affine | None:
    low, high = dividend.interval(bounds)
    quotient = low // divisor if isinstance(low, int) and isinstance(divisor, int) else 0
    remainders = Interval(low - quotient * divisor, high - quotient * divisor)
    return Affine({}, quotient) if bounds.is_below(remainders, divisor) else None


def _cofactor(size: Dim, other: Dim) -> Dim:
    """What `other` must be multiplied by for `size` to divide it."""
    common = common_divisor([size, other])
    return simplify(size // common if at_most(0, common) else size)


def _common_multiple(first: Dim, second: Dim) -> Dim:
    return simplify(first * _cofactor(simplify(second), first))
