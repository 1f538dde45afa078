"""Passes, under TVM's names, and the means to write more."""

from workbench.transform.dead_code import DeadCodeElimination
from workbench.transform.passes import Pass, PassContext, Sequential, function_pass, module_pass
from workbench.transform.propagate_sharding import PropagateSharding
from workbench.transform.update_vdevice import UpdateVDevice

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
