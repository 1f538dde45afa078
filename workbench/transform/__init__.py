"""Passes, under TVM's names, and the means to write more."""

from workbench.transform.authoring.instruments import (
    DumpIR,
    PassTimingInstrument,
    PrintAfterAll,
    PrintBeforeAll,
    pass_instrument,
)
from workbench.transform.authoring.pattern_rewriting import pattern_pass, rewrite_call
from workbench.transform.authoring.patterns import (
    DFPattern,
    is_call_tir,
    is_const,
    is_gv,
    is_op,
    is_tuple,
    is_tuple_get_item,
    wildcard,
)
from workbench.transform.authoring.visitors import Mutator, Visitor
from workbench.transform.cleanup import (
    CanonicalizeBindings,
    ConvertToDataflow,
    DeadCodeElimination,
    EliminateCommonSubexpr,
    RemovePurityChecking,
    ToNonDataflow,
)
from workbench.transform.context import PassContext, PassInfo, PassInstrument
from workbench.transform.distributed import (
    AnnotateSharding,
    LegalizeRedistribute,
    LowerDistIR,
    LowerGlobalViewToLocalView,
    PropagateSharding,
)
from workbench.transform.functions import (
    BindParams,
    BindSymbolicVars,
    InlinePrivateFunctions,
    LambdaLift,
    RealizeVDevice,
    UpdateVDevice,
)
from workbench.transform.fusion import AnnotateTIROpPattern, FuseOps, FuseTIR
from workbench.transform.kernels import DecomposeOpsForInference, FoldConstant, LegalizeOps
from workbench.transform.lowering import (
    CallTIRRewrite,
    KillAfterLastUse,
    LowerAllocTensor,
    LowerRuntimeBuiltin,
    RewriteDataflowReshape,
    StaticPlanBlockMemory,
    vm_pipeline,
)
from workbench.transform.passes import Pass, Sequential, function_pass, module_pass, prim_func_pass

__all__ = [
    "AnnotateSharding",
    "AnnotateTIROpPattern",
    "BindParams",
    "BindSymbolicVars",
    "CallTIRRewrite",
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DFPattern",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "DumpIR",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "InlinePrivateFunctions",
    "KillAfterLastUse",
    "LambdaLift",
    "LegalizeOps",
    "LegalizeRedistribute",
    "LowerAllocTensor",
    "LowerDistIR",
    "LowerGlobalViewToLocalView",
    "LowerRuntimeBuiltin",
    "Mutator",
    "Pass",
    "PassContext",
    "PassInfo",
    "PassInstrument",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "PropagateSharding",
    "RealizeVDevice",
    "RemovePurityChecking",
    "RewriteDataflowReshape",
    "Sequential",
    "StaticPlanBlockMemory",
    "ToNonDataflow",
    "UpdateVDevice",
    "Visitor",
    "function_pass",
    "is_call_tir",
    "is_const",
    "is_gv",
    "is_op",
    "is_tuple",
    "is_tuple_get_item",
    "module_pass",
    "pass_instrument",
    "pattern_pass",
    "prim_func_pass",
    "rewrite_call",
    "vm_pipeline",
    "wildcard",
]
