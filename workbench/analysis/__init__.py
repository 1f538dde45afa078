"""Analyses of the IR: uses, liveness, aliasing, purity, structural equality and well-formedness."""

from workbench.analysis.equality import (
    assert_structural_equal,
    structural_equal,
    structural_hash,
    structural_key,
)
from workbench.analysis.purity import FORCE_PURE, impure_call
from workbench.analysis.usage import children, nested_bindings, reachable, subexpressions, typed_values, uses
from workbench.analysis.well_formedness import check_well_formed, well_formed

__all__ = [
    "FORCE_PURE",
    "assert_structural_equal",
    "check_well_formed",
    "children",
    "impure_call",
    "nested_bindings",
    "reachable",
    "structural_equal",
    "structural_hash",
    "structural_key",
    "subexpressions",
    "typed_values",
    "uses",
    "well_formed",
]
