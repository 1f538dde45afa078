"""The lowering pipeline, from operators to the builtins of the virtual machine."""

from workbench.transform.cleanup.dataflow import ToNonDataflow
from workbench.transform.cleanup.purity_checking import RemovePurityChecking
from workbench.transform.functions.lambda_lift import LambdaLift
from workbench.transform.functions.realize_vdevice import RealizeVDevice
from workbench.transform.kernels.legalize_ops import LegalizeOps
from workbench.transform.lowering.alloc_tensor import LowerAllocTensor
from workbench.transform.lowering.call_tir import CallTIRRewrite
from workbench.transform.lowering.dataflow_reshape import RewriteDataflowReshape
from workbench.transform.lowering.kills import KillAfterLastUse
from workbench.transform.lowering.memory_plan import StaticPlanBlockMemory
from workbench.transform.lowering.runtime_builtin import LowerRuntimeBuiltin
from workbench.transform.passes import Sequential


def vm_pipeline() -> Sequential:
    """Every pass that a module needs to reach VM builtins. It still runs after any prefix of `.passes`."""
    passes = [
        RealizeVDevice(),
        LambdaLift(),
        LegalizeOps(),
        RewriteDataflowReshape(),
        ToNonDataflow(),
        RemovePurityChecking(),
        CallTIRRewrite(),
        StaticPlanBlockMemory(),
        LowerAllocTensor(),
        KillAfterLastUse(),
        LowerRuntimeBuiltin(),
    ]
    return Sequential(passes, name="vm_pipeline")
