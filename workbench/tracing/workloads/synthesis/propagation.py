"""Pushing what a program demands of its terms back to its inputs.

If `x + 2` indexes an axis of 10, `x` ranges from -2 to 7. The rules look for values that are sufficient, and
they give up where that would cost much: `sqrt(x * y)` demands nothing, since `y` is usually `x`. What they
miss shows when the inputs are tried.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from workbench.ops.domains import ANYTHING, NONZERO, POSITIVE, TINY, Domain
from workbench.tracing.workloads.synthesis.terms import Term, TermGraph, is_scale

_Demands: TypeAlias = Iterator[tuple[Term, Domain]]


def propagate(graph: TermGraph) -> None:
    """Complete `graph.demands`. One backward sweep is enough, as a term is made after its operands."""
    for term in reversed(graph.terms):
        if (domain := graph.demands.get(term, ANYTHING)) != ANYTHING:
            for operand, needed in _of_operands(term, domain):
                graph.demand(operand, needed)


def _of_operands(term: Term, domain: Domain) -> _Demands:
    operands = term.operands
    match term.op:
        case "either":
            yield from ((operand, domain) for operand in operands)
        case "scan" | "div" if "distribution" in domain.traits:
            yield operands[0], domain
        case "sum" | "scan" if "nonzero" in domain.traits:
            yield operands[0], POSITIVE
        case "sum" | "scan" if _has_only_a_floor(domain):
            yield operands[0], POSITIVE if domain.low > 0 else Domain(0)
        case "max" if any(x.is_known and x.low >= max(domain.low, TINY) for x in operands):
            pass
        case "max" | "min" if _has_only_a_floor(domain) and domain.low > 0:
            yield from ((operand, Domain(domain.low)) for operand in operands)
        case "fabs" | "sqrt" if "nonzero" in domain.traits or domain.low > 0:
            yield operands[0], NONZERO
        case "add" | "sub":
            yield from _of_addends(term, domain)
        case "mul":
            yield from _of_factors(operands, domain)
        case "div" | "floordiv" if divisor := operands[1].constant:
            dividend = _scaled(domain, divisor)
            yield operands[0], replace(dividend, high=dividend.high + term.is_integer * (abs(divisor) - 1))
        case "shift_right" | "floordiv" if "bits" in domain.traits:
            yield operands[0], Domain.having("bits")


def _has_only_a_floor(domain: Domain) -> bool:
    return bool(domain.low > -math.inf and domain.high == math.inf)


def _of_addends(term: Term, domain: Domain) -> _Demands:
    (left, right), sign = term.operands, -1 if term.op == "sub" else 1
    if "nonzero" in domain.traits:
        domain &= POSITIVE
    if term.is_integer and domain.low > -math.inf:
        domain = replace(domain, low=math.ceil(domain.low))
    # Only the quantised integer needs all its bits, and a zero point of the same width does no harm.
    kept = domain.traits - {"nonzero", "distribution", "flag"}
    domain = replace(domain, traits=kept if term.levels else kept - {"bits"})
    if right.is_known:
        yield from _shifted(left, domain, sorted((sign * right.low, sign * right.high)))
    elif left.is_known:
        for operand, needed in _shifted(right, domain, (left.low, left.high)):
            yield operand, _scaled(needed, sign)
    elif sign > 0:
        half = replace(domain, low=domain.low / 2, high=domain.high / 2)
        yield from ((left, half), (right, half))
    else:
        yield left, Domain(traits=domain.traits & {"bits"}, magnitude=domain.magnitude)


def _shifted(term: Term, domain: Domain, offsets: Sequence[float]) -> _Demands:
    """What `term` needs, to stay in `domain` whichever offset is added. An unknown offset counts as zero."""
    least, most = (offset if math.isfinite(offset) else 0 for offset in offsets)
    if (low := domain.low - least) <= (high := domain.high - most):
        yield term, replace(domain, low=low, high=high)


def _of_factors(operands: Sequence[Term], domain: Domain) -> _Demands:
    for factor, other in (operands, operands[::-1]):
        if other.constant and math.isfinite(other.constant):
            yield factor, _scaled(domain, 1 / other.constant)
        elif is_scale(factor, other) and domain.magnitude:
            yield factor, Domain.scales(other.levels, domain.magnitude)
        else:
            magnitude = domain.magnitude if other.is_known else None
            yield factor, Domain(traits=domain.traits & {"nonzero"}, magnitude=magnitude)


def _scaled(domain: Domain, factor: float) -> Domain:
    low, high = sorted((domain.low * factor, domain.high * factor))
    return Domain(low, high, domain.traits, domain.magnitude and min(1, domain.magnitude * abs(factor)))
