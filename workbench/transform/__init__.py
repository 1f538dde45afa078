"""Passes, under TVM's names, and the means to write more."""
# ruff: noqa: F403, F405

from workbench.transform.authoring import *
from workbench.transform.cleanup import *
from workbench.transform.functions import *
from workbench.transform.fusion import *
from workbench.transform.kernels import *
from workbench.transform.lowering import *
from workbench.transform.passes import Pass, PassContext, Sequential, function_pass, module_pass
from workbench.transform.propagate_sharding import PropagateSharding

__all__ = [
    "DeadCodeElimination",
    "Pass",
    "PassContext",
    "PropagateSharding",
    "Sequential",
    "UpdateVDevice",
    "function_pass",
    "module_pass",
]
