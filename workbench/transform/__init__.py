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
from workbench.transform.autodiff.gradient import Gradient
from workbench.transform.cleanup.canonical_bindings import CanonicalizeBindings
from workbench.transform.cleanup.common_subexpr import EliminateCommonSubexpr
from workbench.transform.cleanup.dataflow import ConvertToDataflow, ToNonDataflow
from workbench.transform.cleanup.dead_code import DeadCodeElimination
from workbench.transform.cleanup.purity_checking import RemovePurityChecking
from workbench.transform.context import PassContext, PassInfo, PassInstrument
from workbench.transform.distributed import (
    AnnotateSharding,
    ChangePlacement,
    LegalizeRedistribute,
    LowerDistIR,
    LowerGlobalViewToLocalView,
    Pipeline,
    PropagateSharding,
)
from workbench.transform.functions.bind_params import BindParams
from workbench.transform.functions.bind_symbolic_vars import BindSymbolicVars
from workbench.transform.functions.inline_private import InlinePrivateFunctions
from workbench.transform.functions.lambda_lift import LambdaLift
from workbench.transform.functions.realize_vdevice import RealizeVDevice
from workbench.transform.functions.update_vdevice import UpdateVDevice
from workbench.transform.fusion.fuse_ops import FuseOps
from workbench.transform.fusion.fuse_tir import FuseTIR
from workbench.transform.fusion.op_patterns import AnnotateTIROpPattern
from workbench.transform.kernels.decompose_ops import DecomposeOpsForInference
from workbench.transform.kernels.fold_constant import FoldConstant
from workbench.transform.kernels.legalize_ops import LegalizeOps
from workbench.transform.lowering.alloc_tensor import LowerAllocTensor
from workbench.transform.lowering.call_tir import CallTIRRewrite
from workbench.transform.lowering.dataflow_reshape import RewriteDataflowReshape
from workbench.transform.lowering.kills import KillAfterLastUse
from workbench.transform.lowering.memory_plan import StaticPlanBlockMemory
from workbench.transform.lowering.pipeline import vm_pipeline
from workbench.transform.lowering.runtime_builtin import LowerRuntimeBuiltin
from workbench.transform.passes import Pass, Sequential, function_pass, module_pass, prim_func_pass

__all__ = [
    "AnnotateSharding",
    "AnnotateTIROpPattern",
    "BindParams",
    "BindSymbolicVars",
    "CallTIRRewrite",
    "CanonicalizeBindings",
    "ChangePlacement",
    "ConvertToDataflow",
    "DFPattern",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "DumpIR",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "Gradient",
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
    "Pipeline",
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
