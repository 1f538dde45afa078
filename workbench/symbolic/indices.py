"""A normal form for the index expressions of kernels.

It writes every remainder with a quotient, merges nested quotients, and drops those that the loop bounds make
zero. What is left are polynomials, which can be compared.
"""

from collections.abc import Iterator

from workbench.symbolic.algebra import at_most, same_size, simplify
from workbench.symbolic.expr import Apply, Dim, Symbol, as_prim
from workbench.symbolic.ranges import Ranges


def reduced_index(index: Dim, ranges: Ranges) -> Dim:
    """An expression that equals `index` wherever its variables are within `ranges`."""
    match index:
        case Symbol() if index in ranges.known and same_size(ranges.known[index].high, 0):
            return 0
        case Apply(op="floordiv" | "floormod", args=(above, below)):
            dividend, divisor = reduced_index(above, ranges), simplify(below)
            if not ranges.never_negative(divisor):
                return index
            quotient = _quotient(dividend, divisor, ranges)
            return quotient if index.op == "floordiv" else simplify(dividend - quotient * divisor)
        case Apply(op="add" | "sub" | "mul"):
            return simplify(index.with_operands(tuple(as_prim(reduced_index(a, ranges)) for a in index.args)))
    return simplify(index)


def _quotient(dividend: Dim, divisor: Dim, ranges: Ranges) -> Dim:
    for term in _terms(dividend):
        if isinstance(term, Apply) and term.op == "floordiv" and ranges.never_negative(term.args[1]):
            above, below = term.args  # (q + a // b) // c is (q * b + a) // (b * c)
            return _quotient(simplify((dividend - term) * below + above), simplify(below * divisor), ranges)
    low, high = ranges.of(dividend)
    if ranges.never_negative(low) and at_most(high + 1, divisor):
        return 0
    quotient = simplify(as_prim(dividend) // divisor)
    for term in _terms(quotient):
        if isinstance(term, Apply) and term.op == "floordiv":
            (low, high), below = ranges.of(term.args[0]), term.args[1]
            if ranges.never_negative(low) and at_most(high + 1, below):
                return simplify(quotient - term)
    return quotient


def _terms(size: Dim) -> Iterator[Dim]:
    """What a size in normal form adds up, less what it subtracts."""
    if isinstance(size, Apply) and size.op in ("add", "sub"):
        for side in size.args if size.op == "add" else size.args[:1]:
            yield from _terms(side)
    else:
        yield size
