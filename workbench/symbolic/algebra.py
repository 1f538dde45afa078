"""A small algebra of sizes.

The normal form of a size is a sum of products of atoms with integer coefficients. An atom is a symbol,
or an operation that does not distribute: floor division, modulo, min, max. Two sizes with one normal
form are equal for every value of their symbols; the converse is not promised, so a comparison answers
True, False or None.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.symbolic.expr import Apply, Dim, Imm, PrimExpr, Symbol, as_prim, combine, evaluate

Monomial: TypeAlias = tuple[PrimExpr, ...]
Polynomial: TypeAlias = dict[Monomial, int]


def simplify(size: Dim) -> Dim:
    """The size in normal form: a plain `int` if it depends on no symbol."""
    return size if isinstance(size, (int, Symbol)) else _expression(_polynomial(size))


def same_size(left: Dim, right: Dim) -> bool | None:
    """Whether two sizes are always equal (True), never equal (False), or it depends (None)."""
    if isinstance(left, int) and isinstance(right, int):
        return left == right
    if left is right:
        return True
    gap = _constant(_add(_polynomial(left), _polynomial(right), -1))
    return None if gap is None else gap == 0


def at_most(left: Dim, right: Dim) -> bool | None:
    """Whether `left <= right`, given that every symbol is a size and so not negative."""
    gap = _add(_polynomial(right), _polynomial(left), -1)
    if _never_negative(gap):
        return True
    return False if _never_negative(_add({(): -1}, gap, -1)) else None


def product(sizes: Iterable[Dim]) -> Dim:
    return simplify(math.prod(sizes))


def exact_quotient(dividend: Dim, divisor: Dim) -> "Dim | None":
    """`dividend / divisor` if that provably leaves no remainder."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and not dividend % divisor else None
    remainder, below = _polynomial(dividend), _polynomial(divisor)
    if not below:
        return None
    lead = min(below, key=_term_order)
    quotient: Polynomial = {}
    while remainder:
        top = min(remainder, key=_term_order)
        if Counter(lead) - Counter(top) or remainder[top] % below[lead]:
            return None
        term = {_monomial((Counter(top) - Counter(lead)).elements()): remainder[top] // below[lead]}
        quotient = _add(quotient, term)
        remainder = _add(remainder, _multiply(term, below), -1)
    return _expression(quotient)


def common_divisor(sizes: Sequence[Dim]) -> Dim:
    """One of `sizes` or the greatest divisor of their numbers, if it provably divides all; or else 1."""
    number = math.gcd(*(size for size in sizes if isinstance(size, int)))
    candidates: list[Dim] = [*(size for size in sizes if not isinstance(size, int)), number]
    return next((c for c in candidates if all(exact_quotient(size, c) is not None for size in sizes)), 1)


def _polynomial(size: Dim) -> Polynomial:
    if isinstance(size, Imm) and "int" in size.dtype:
        size = int(size.value)
    if isinstance(size, int):
        return {(): size} if size else {}
    if not isinstance(size, Apply) or "int" not in size.dtype or hasattr(size, "is_atom"):
        return {(size,): 1}
    if size.op in ("add", "sub", "mul", "floordiv", "floormod", "min", "max"):
        return _binary(size.op, *map(_polynomial, size.args))
    if all(isinstance(arg, Imm) for arg in size.args):
        return _polynomial(evaluate(size, {}))
    return {(size,): 1}


def _binary(op: str, left: Polynomial, right: Polynomial) -> Polynomial:
    if op in ("add", "sub"):
        return _add(left, right, 1 if op == "add" else -1)
    if op == "mul":
        return _multiply(left, right)
    if op in ("min", "max"):
        gap = _constant(_add(left, right, -1))
        if gap is not None:
            return left if (gap <= 0) == (op == "min") else right
        return _atom(op, *sorted((left, right), key=lambda side: _atom_order(as_prim(_expression(side)))))
    return _divide(op, left, right)


def _divide(op: str, left: Polynomial, right: Polynomial) -> Polynomial:
    divisor = _constant(right)
    if divisor == 0:
        raise WorkbenchError(f"the size `{_expression(left)}` is divided by zero")
    if divisor is None:
        quotient = exact_quotient(_expression(left), _expression(right))
        if quotient is None:
            return _atom(op, left, right)
        return _polynomial(quotient) if op == "floordiv" else {}
    # (d*q + r) // d is q + r // d, and (d*q + r) % d is r % d.
    multiple = {term: count // divisor for term, count in left.items() if not term or count % divisor == 0}
    rest = _add(left, multiple, -divisor)
    if _constant(rest) is not None:
        return _add({}, multiple) if op == "floordiv" else rest
    if op == "floormod":
        return _atom(op, rest, right)
    common = math.gcd(divisor, *rest.values())
    return _add(_atom(op, {term: n // common for term, n in rest.items()}, {(): divisor // common}), multiple)


def _atom(op: str, left: Polynomial, right: Polynomial) -> Polynomial:
    atom = combine(op, _expression(left), _expression(right))
    limits.SIZE_PARTS.check(limits.part_count(atom))
    object.__setattr__(atom, "is_atom", True)  # or each question about a nested size would redo every level
    return {(atom,): 1}


def _add(left: Polynomial, right: Polynomial, scale: int = 1) -> Polynomial:
    total = dict(left)
    for term, count in right.items():
        total[term] = total.get(term, 0) + scale * count
    return {term: count for term, count in total.items() if count}


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    limits.SIZE_TERMS.check(len(left) * len(right))
    total: Polynomial = {}
    for first, first_count in left.items():
        for second, second_count in right.items():
            term = _monomial(first + second)
            total[term] = total.get(term, 0) + first_count * second_count
    return _add({}, total)


def _constant(polynomial: Polynomial) -> int | None:
    return None if any(polynomial.keys()) else polynomial.get((), 0)


def _never_negative(polynomial: Polynomial) -> bool:
    return all(count > 0 and all(map(_atom_never_negative, term)) for term, count in polynomial.items())


def _atom_never_negative(atom: PrimExpr) -> bool:
    if isinstance(atom, Apply) and atom.op in ("floordiv", "floormod", "min", "max"):
        left, right = (_never_negative(_polynomial(arg)) for arg in atom.args)
        return {"floormod": right, "max": left or right}.get(atom.op, left and right)
    return isinstance(atom, Symbol)


def _monomial(atoms: Iterable[PrimExpr]) -> Monomial:
    return tuple(sorted(atoms, key=_atom_order))


def _atom_order(atom: PrimExpr) -> tuple[bool, bool, str, int]:
    if isinstance(atom, Symbol):
        return False, False, atom.name, id(atom)
    return True, isinstance(atom, Imm), repr(atom), 0


def _term_order(term: Monomial) -> tuple[int, tuple[object, ...]]:
    """Highest degree first, then by name: an order that multiplication keeps, as long division needs."""
    return -len(term), tuple(map(_atom_order, term))


def _expression(polynomial: Polynomial) -> Dim:
    total: Dim = 0
    terms = sorted(polynomial.items(), key=lambda item: (item[1] < 0, _term_order(item[0])))
    for position, (term, count) in enumerate(terms):
        scale = count if position == 0 else abs(count)
        size: Dim = scale
        if term:
            size = math.prod(term[1:], start=term[0])
            size = size if scale == 1 else size * scale
        total = size if position == 0 else total + size if count > 0 else total - size
    return total
