"""Building IR. Every function is made by `FunctionBuilder`, which normalises, infers struct info and checks.

function, body, scope, names, module   The builders of a function and of a module.
kernel, te_calls                       The builder of a kernel, and kernels from tensor expressions.
frames, draft, site                    The `with` frames of `I` and `R`, their state, and their call sites.
workspace/                             Frames that span notebook cells.
rewriter, substitution, blame          What passes use to rebuild a function and to report errors.
"""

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
