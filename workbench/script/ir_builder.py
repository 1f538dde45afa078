"""TVM's one-shot frames. The namespaces are the same ones as in `workbench.script`."""

from workbench.builder import IRBuilder
from workbench.script import ir, relax, tir, tirx

__all__ = ["IRBuilder", "ir", "relax", "tir", "tirx"]
