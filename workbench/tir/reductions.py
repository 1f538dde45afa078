"""Recognising a reduction: a store that combines an element with a term, as in `C[i] = C[i] + term`.

The combiners are commutative and associative, so the element may stand anywhere in a chain of one of them.
`A + (B + C)`, `C + A + B` and `A - (B - C)` all accumulate into `C`, and `A - C` does not.

This is the only matcher of a reduction into one buffer; `tuple_reductions.py` matches the pair of stores of
an argmax. Whether a reduction may be reordered, split across devices or fused is decided on top of it, in
`dependence.py`, `sharding/kernel_reductions.py` and `fusion/op_patterns.py`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.ir.kernel import Load, Store, loads
from workbench.ir.scalars import kernel_scalar
from workbench.symbolic import Apply, PrimExpr

_COMBINERS = {"add": "add", "sub": "add", "mul": "mul", "min": "min", "max": "max"}
_BOOL_COMBINERS = {"or": "max", "and": "min", "add": "max", "mul": "min", "min": "min", "max": "max"}


class Reduction(NamedTuple):
    """The store is `target = combiner(target, term)`, where `combiner` is "add", "mul", "min" or "max"."""

    combiner: str
    term: PrimExpr


def combiner_of(expr: PrimExpr) -> str | None:
    """The combiner that the operation at the top of `expr` belongs to. A difference is a sum."""
    combiners = _BOOL_COMBINERS if expr.dtype == "bool" else _COMBINERS
    return combiners.get(expr.op) if isinstance(expr, Apply) else None


def match_reduction(store: Store) -> Reduction | None:
    """None unless the value reads the stored element exactly once, as an operand of a combiner."""
    if not isinstance(store, Store):  # None would say of a loop that it does not reduce
        raise WorkbenchError(
            f"match_reduction takes a Store, not {type(store).__name__}. A `visit_store` hook gets each one."
        )
    value, target = store.value, store.target
    if (combiner := combiner_of(value)) is None:
        return None
    own = [load for load in loads(value) if load.buffer is target.buffer and load == target]
    operands = list(_operands(value, combiner, own[0], False)) if len(own) == 1 else []
    if not any(operand is own[0] and not is_subtracted for operand, is_subtracted in operands):
        return None
    assert isinstance(value, Apply)
    (term, is_subtracted), *others = (each for each in operands if each[0] is not own[0])
    if is_subtracted:
        term = Apply("sub", (kernel_scalar(0, value.dtype), term), value.dtype)
    op = "add" if value.op == "sub" else value.op
    for other, is_subtracted in others:
        term = Apply("sub" if is_subtracted else op, (term, other), value.dtype)
    return Reduction(combiner, term)


def _operands(expr: PrimExpr, combiner: str, own: Load, is_negated: bool) -> Iterator[tuple[PrimExpr, bool]]:
    """Only the parentheses around `own` are opened, so that the others round as they were written."""
    if isinstance(expr, Apply) and combiner_of(expr) == combiner and any(x is own for x in loads(expr)):
        yield from _operands(expr.args[0], combiner, own, is_negated)
        yield from _operands(expr.args[1], combiner, own, is_negated != (expr.op == "sub"))
    else:
        yield expr, is_negated
