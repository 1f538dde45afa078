"""Passes that turn operators into constants, simpler operators and kernels."""

from workbench.transform.kernels.decompose_ops import DecomposeOpsForInference
from workbench.transform.kernels.fold_constant import FoldConstant

__all__ = ["DecomposeOpsForInference", "FoldConstant"]
