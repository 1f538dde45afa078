"""Symbolic scalars: the sizes in shapes, and the arithmetic in kernels."""

from workbench.symbolic.algebra import at_most, exact_quotient, product, same_size, simplify
from workbench.symbolic.expr import (
    Apply,
    Dim,
    Imm,
    PrimExpr,
    Scalar,
    Symbol,
    as_prim,
    cast,
    combine,
    evaluate,
    literal,
    maximum,
    minimum,
    select,
    substitute,
    symbols_in,
)
from workbench.symbolic.text import ScalarSpelling, as_dim

__all__ = [
    "Apply",
    "Dim",
    "Imm",
    "PrimExpr",
    "Scalar",
    "ScalarSpelling",
    "Symbol",
    "as_dim",
    "as_prim",
    "at_most",
    "cast",
    "combine",
    "evaluate",
    "exact_quotient",
    "literal",
    "maximum",
    "minimum",
    "product",
    "same_size",
    "select",
    "simplify",
    "substitute",
    "symbols_in",
]
