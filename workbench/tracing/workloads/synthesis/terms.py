"""What a program computes from its inputs, without the indices, and what its operations demand.

`T.sqrt(A[i] + eps)` is the term `sqrt(add(A, eps))`, and it demands that `add(A, eps)` is not negative. One
term stands for all the elements of a tensor, so casts, copies and reshapes leave a term as it is.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from workbench.ir.dtypes import is_float, is_integer
from workbench.ir.scalars import CHOICES
from workbench.ops.domains import ALL_BITS, DISTRIBUTION, NONZERO, POSITIVE, UNIT_INTERVAL, Domain
from workbench.symbolic.expr import COMPARISONS, SCALAR_OPERATIONS

_OF_FIRST_OPERAND = {
    **dict.fromkeys(("log", "log2", "log10", "rsqrt"), POSITIVE),
    **dict.fromkeys(("asin", "acos", "atanh"), Domain(-1, 1)),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "shift_right", "popcount"), ALL_BITS),
    "sqrt": Domain(0),
    "log1p": Domain(-1),
    "acosh": Domain(1),
}
_OF_SECOND_OPERAND = {
    **dict.fromkeys(("div", "mod", "floordiv", "floormod", "fmod"), NONZERO),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), ALL_BITS),
    **dict.fromkeys(("shift_left", "shift_right"), Domain(0, 7)),
}
_QUANTIZED_LEVELS = range(3, 257)
_MASKING_FACTOR = -1e4
"""A value that is multiplied by this or less is a mask of attention scores."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Term:
    op: str
    """A scalar operation, or "input", "known" (of no input), "either", "sum", "scan" or "opaque"."""
    operands: tuple["Term", ...] = ()
    low: float = -math.inf
    high: float = math.inf
    """The bounds of a known term."""
    is_integer: bool = False
    levels: int = 0
    """How many values it can have, if it is a small integer such as a quantised weight."""
    is_activation: bool = False
    """Whether a reduction or unknown code went into it, so that it is not just a weight."""
    is_running_total: bool = False

    @property
    def is_known(self) -> bool:
        return self.op == "known"

    @property
    def constant(self) -> float | None:
        return self.low if self.is_known and self.low == self.high else None


def known(low: float = -math.inf, high: float = math.inf) -> Term:
    return Term("known", low=low, high=high)


OPAQUE = Term("opaque", is_activation=True)


class TermGraph:
    """The terms of one run in the order that they were made, with what is demanded of each."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.demands: dict[Term, Domain] = {}
        self.work = 0
        """Roughly how many stores the run makes."""
        self.combiners: set[str] = set()
        """Those of the reductions that it makes."""

    def demand(self, term: Term, domain: Domain) -> None:
        # Arithmetic with an infinite constant can give bounds that no number is within.
        if domain.low < math.inf and domain.high > -math.inf:
            self.demands[term] = self.demands[term] & domain if term in self.demands else domain

    def input(self, dtype: str) -> Term:
        levels = 256 if dtype in ("int8", "uint8") else 0
        self.terms.append(term := Term("input", is_integer=is_integer(dtype), levels=levels))
        return term

    def either(self, terms: Iterable[Term]) -> Term:
        """A value whose elements each come from one of `terms`."""
        choices = list(dict.fromkeys(terms))
        if varying := [term for term in choices if not term.is_known]:
            return varying[0] if len(varying) == 1 else self._add("either", varying)
        return known(min(x.low for x in choices), max(x.high for x in choices)) if choices else known()

    def sum(self, term: Term, count: int) -> Term:
        """The sum of `count` elements. If they are products, one side is taken to be a layer's weights."""
        if term.op == "mul" and not term.is_integer and term.operands[0] is not term.operands[1]:
            data, weight = sorted(term.operands, key=lambda side: not side.is_activation)
            if not (weight.is_activation or data.is_known):
                # He's initialisation: a rectifier has halved the variance.
                gain = 2 if data.op == "max" else 1
                self.demand(weight, Domain(magnitude=math.sqrt(gain / max(count, 1))))
        return known() if term.is_known else self._add("sum", [term])

    def scan(self, term: Term) -> Term:
        """The running totals of `term`."""
        return known() if term.is_known else self._add("scan", [term])

    def apply(self, op: str, operands: Sequence[Term], dtype: str) -> Term:
        """The result, of this `dtype`, of a kernel's scalar operation."""
        if op in CHOICES:
            return self.either(operands[1:])
        if op == "cast":
            return operands[0]
        if all(operand.is_known for operand in operands):
            return _folded(op, operands)
        for operand, domains in zip(operands, (_OF_FIRST_OPERAND, _OF_SECOND_OPERAND), strict=False):
            if op in domains:
                self.demand(operand, domains[op])
        if len(operands) == 2:
            self._demand_of_pair(op, operands[0], operands[1], dtype)
        return self._add(op, operands, is_integer=is_integer(dtype))

    def difference(self, end: Term, start: Term) -> None:
        """Two integers delimit a range. If both are elements of one input, that is a table of offsets."""
        if end is start and end.op == "input" and end.is_integer:
            self.demand(end, Domain.offsets())

    def _demand_of_pair(self, op: str, left: Term, right: Term, dtype: str) -> None:
        if op == "sub":
            self.difference(left, right)
        elif op == "pow" and (right.constant is None or right.constant % 1):
            self.demand(left, POSITIVE)
        elif op == "pow" and right.low < 0:
            self.demand(left, NONZERO)
        elif op in ("mod", "floormod") and dtype.startswith("uint"):
            self.demand(left, ALL_BITS)
        for term, other in ((left, right), (right, left)):
            if op in COMPARISONS:
                self._demand_of_compared(term, other, is_ordered=op not in ("eq", "ne"))
            elif op == "mul" and is_float(dtype):
                self._demand_of_factor(term, other)

    def _demand_of_compared(self, term: Term, other: Term, *, is_ordered: bool) -> None:
        if other.is_running_total and not (term.is_running_total or term.is_integer or other.is_integer):
            # This is how a sample is drawn, and how top-p cuts a distribution.
            self.demand(other, DISTRIBUTION)
            self.demand(term, UNIT_INTERVAL)
        elif term.is_integer and other.constant in (0, 1):
            self.demand(term, Domain.having("flag"))
        elif term.is_integer and other.is_known and 0 <= other.low < other.high < math.inf:
            # It is compared with each position: a length that masks a row, or a class.
            self.demand(term, Domain(other.low + is_ordered, other.high + is_ordered))

    def _demand_of_factor(self, term: Term, other: Term) -> None:
        if other.high <= _MASKING_FACTOR:
            self.demand(term, Domain.having("mask", low=0, high=1))
        elif is_scale(term, other):
            self.demand(term, Domain.scales(other.levels))
            self.demand(other, ALL_BITS)

    def _add(self, op: str, operands: Sequence[Term], *, is_integer: bool | None = None) -> Term:
        term = Term(
            op,
            tuple(operands),
            is_integer=all(x.is_integer for x in operands) if is_integer is None else is_integer,
            levels=_levels(op, operands),
            is_activation=op in ("sum", "scan") or any(x.is_activation for x in operands),
            is_running_total=op == "scan" or (op in ("either", "div") and operands[0].is_running_total),
        )
        self.terms.append(term)
        return term


def is_scale(factor: Term, other: Term) -> bool:
    """Whether a product of the two dequantises `other`."""
    return other.levels in _QUANTIZED_LEVELS and not (factor.levels or factor.is_activation)


def _levels(op: str, operands: Sequence[Term]) -> int:
    constant = operands[-1].constant
    if op in ("bitwise_and", "mod", "floormod") and constant is not None and 0 < constant < math.inf:
        return int(constant) + (op == "bitwise_and")
    return max(x.levels for x in operands) if op in ("either", "add", "sub", "shift_right") else 0


def _folded(op: str, operands: Sequence[Term]) -> Term:
    constants = [operand.constant for operand in operands]
    if op in SCALAR_OPERATIONS and None not in constants:
        with suppress(ArithmeticError, TypeError, ValueError):
            return known(value := SCALAR_OPERATIONS[op](*constants), value)
    return known()
