"""The TensorIR toolkit. It exports the nodes of a kernel, and what users write kernel passes with.

The executor, sharding and fusion share its analyses: `accesses` (enclosing loops), `affine` (the normal form
of indices), `bounds` (intervals), `reductions`, `dependence` and `initialization`.
"""

from workbench.ir.kernel import (
    Allocate,
    Assert,
    Axis,
    Block,
    Buffer,
    For,
    IfThenElse,
    Let,
    Load,
    PrimFunc,
    Region,
    Span,
    Stmt,
    Store,
    While,
    Window,
)
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol
from workbench.tir.reductions import Reduction, match_reduction
from workbench.tir.visitors import (
    PyStmtExprMutator,
    PyStmtExprVisitor,
    post_order_visit,
    renew_defs,
    substitute,
)

__all__ = [
    "Allocate",
    "Apply",
    "Assert",
    "Axis",
    "Block",
    "Buffer",
    "For",
    "IfThenElse",
    "Imm",
    "Let",
    "Load",
    "PrimExpr",
    "PrimFunc",
    "PyStmtExprMutator",
    "PyStmtExprVisitor",
    "Reduction",
    "Region",
    "Span",
    "Stmt",
    "Store",
    "Symbol",
    "While",
    "Window",
    "match_reduction",
    "post_order_visit",
    "renew_defs",
    "substitute",
]
