"""The least and greatest value of a size, given those of its symbols. The ends may be symbolic too.

With `n` from 0 to 8, `2 * n + m` ranges from `m` to `m + 16`: a symbol with no range stands for itself.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from workbench.symbolic.algebra import at_most, simplify
from workbench.symbolic.expr import Apply, Dim, Symbol, maximum, minimum, symbols_in


class Range(NamedTuple):
    """Both ends are included."""

    low: Dim
    high: Dim


@dataclass(frozen=True, slots=True)
class Ranges:
    known: Mapping[Symbol, Range]
    non_negative: Collection[Symbol]

    def of(self, size: Dim) -> Range:
        if isinstance(size, Symbol) and size in self.known:
            return self.known[size]
        found = None
        if isinstance(size, Apply) and len(size.args) == 2 and "int" in size.dtype:
            found = self._combined(size.op, *map(self.of, size.args))
        return Range(*map(simplify, found or (size, size)))

    def never_negative(self, size: Dim) -> bool:
        return bool(at_most(0, size)) and all(symbol in self.non_negative for symbol in symbols_in(size))

    def _combined(self, op: str, a: Range, b: Range) -> Range | None:
        is_positive_divisor = isinstance(b.low, int) and b.low > 0
        match op:
            case "add":
                return Range(a.low + b.low, a.high + b.high)
            case "sub":
                return Range(a.low - b.high, a.high - b.low)
            case "mul":
                return self._product(a, b) or self._product(b, a)
            case "floordiv" if is_positive_divisor and _is_constant(b):
                return Range(a.low // b.low, a.high // b.low)
            case "floordiv" if is_positive_divisor and self.never_negative(a.low):
                return Range(0, a.high // b.low)
            case "floormod" if self.never_negative(b.low):
                fits = self.never_negative(a.low) and at_most(a.high + 1, b.low)
                return a if fits else Range(0, b.high - 1)
            case "min":
                constants = [high for high in (a.high, b.high) if isinstance(high, int)]
                return Range(minimum(a.low, b.low), min(constants) if constants else minimum(a.high, b.high))
            case "max":
                return Range(maximum(a.low, b.low), maximum(a.high, b.high))
        return None

    def _product(self, a: Range, b: Range) -> Range | None:
        if _is_constant(b):
            ends = a.low * b.low, a.high * b.low
            return Range(*ends) if self.never_negative(b.low) else Range(*reversed(ends))
        if self.never_negative(a.low) and self.never_negative(b.low):
            return Range(a.low * b.low, a.high * b.high)
        return None


def _is_constant(span: Range) -> bool:
    return isinstance(span.low, int) and isinstance(span.high, int) and span.low == span.high
