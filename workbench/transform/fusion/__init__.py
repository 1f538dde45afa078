"""Passes that join neighbouring kernels into one."""

from workbench.transform.fusion.fuse_ops import FuseOps
from workbench.transform.fusion.fuse_tir import FuseTIR
from workbench.transform.fusion.op_patterns import AnnotateTIROpPattern

__all__ = ["AnnotateTIROpPattern", "FuseOps", "FuseTIR"]
