"""Passes that turn operators into constants, simpler operators and kernels."""

from workbench.transform.kernels.decompose_ops import DecomposeOpsForInference
from workbench.transform.kernels.fold_constant import FoldConstant
from workbench.transform.kernels.legalize_ops import LegalizeOps

__all__ = ["DecomposeOpsForInference", "FoldConstant", "LegalizeOps"]
