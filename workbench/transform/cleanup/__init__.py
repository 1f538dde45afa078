"""Passes that tidy the bindings of a function, and change none of its computations."""

from workbench.transform.cleanup.canonical_bindings import CanonicalizeBindings
from workbench.transform.cleanup.common_subexpr import EliminateCommonSubexpr
from workbench.transform.cleanup.dataflow import ConvertToDataflow
from workbench.transform.cleanup.dead_code import DeadCodeElimination
from workbench.transform.cleanup.non_dataflow import ToNonDataflow
from workbench.transform.cleanup.purity_checking import RemovePurityChecking

__all__ = [
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DeadCodeElimination",
    "EliminateCommonSubexpr",
    "RemovePurityChecking",
    "ToNonDataflow",
]
