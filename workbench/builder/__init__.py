"""Making IR: the builder, the frames and workspace over it, and the rewriter."""

from workbench.builder.frames import IRBuilder
from workbench.builder.function import FunctionBuilder, Header
from workbench.builder.module import ModuleBuilder
from workbench.builder.rewriter import Rewriter
from workbench.builder.workspace import OrderWarning, StaleWarning, Workspace

__all__ = [
    "FunctionBuilder",
    "Header",
    "IRBuilder",
    "ModuleBuilder",
    "OrderWarning",
    "Rewriter",
    "StaleWarning",
    "Workspace",
]
