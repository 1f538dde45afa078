"""Passes that make memory explicit, down to the builtins of TVM's virtual machine."""

from workbench.transform.lowering.alloc_tensor import LowerAllocTensor
from workbench.transform.lowering.call_tir import CallTIRRewrite
from workbench.transform.lowering.dataflow_reshape import RewriteDataflowReshape
from workbench.transform.lowering.kills import KillAfterLastUse
from workbench.transform.lowering.memory_plan import StaticPlanBlockMemory
from workbench.transform.lowering.pipeline import vm_pipeline
from workbench.transform.lowering.runtime_builtin import LowerRuntimeBuiltin

__all__ = [
    "CallTIRRewrite",
    "KillAfterLastUse",
    "LowerAllocTensor",
    "LowerRuntimeBuiltin",
    "RewriteDataflowReshape",
    "StaticPlanBlockMemory",
    "vm_pipeline",
]
