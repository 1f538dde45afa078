"""The public names of `workbench`. Editors and type checkers read this file, and so does `__init__.py`."""

from workbench import extend as extend, tir as tir, transform as transform
from workbench.analysis import (
    assert_structural_equal as assert_structural_equal,
    check_well_formed as check_well_formed,
    structural_equal as structural_equal,
    structural_hash as structural_hash,
    well_formed as well_formed,
)
from workbench.builder import (
    OrderWarning as OrderWarning,
    StaleWarning as StaleWarning,
    Workspace as Workspace,
)
from workbench.cluster import Cluster as Cluster, local_cluster as local_cluster
from workbench.errors import (
    Location as Location,
    UnsupportedError as UnsupportedError,
    WorkbenchError as WorkbenchError,
)
from workbench.exploring import explore as explore
from workbench.files import load as load, save as save
from workbench.frontends.jax import from_jax as from_jax
from workbench.frontends.onnx import from_onnx as from_onnx, onnx_weights as onnx_weights
from workbench.frontends.torch import from_torch as from_torch, torch_weights as torch_weights
from workbench.frontends.tvm import from_tvm as from_tvm, to_tvm as to_tvm, tvm_recorder as tvm_recorder
from workbench.graphs import Graph as Graph, graph as graph
from workbench.ir import (
    Binding as Binding,
    BindingBlock as BindingBlock,
    Call as Call,
    Constant as Constant,
    DataflowBlock as DataflowBlock,
    DataTypeImm as DataTypeImm,
    DeviceMesh as DeviceMesh,
    DTensorStructInfo as DTensorStructInfo,
    Expr as Expr,
    ExternFunc as ExternFunc,
    FuncStructInfo as FuncStructInfo,
    Function as Function,
    GlobalVar as GlobalVar,
    If as If,
    IRModule as IRModule,
    MatchCast as MatchCast,
    ObjectStructInfo as ObjectStructInfo,
    Origin as Origin,
    Placement as Placement,
    PrimFunc as PrimFunc,
    PrimStructInfo as PrimStructInfo,
    PrimValue as PrimValue,
    SeqExpr as SeqExpr,
    ShapeExpr as ShapeExpr,
    ShapeStructInfo as ShapeStructInfo,
    StringImm as StringImm,
    StructInfo as StructInfo,
    TensorStructInfo as TensorStructInfo,
    Tuple as Tuple,
    TupleGetItem as TupleGetItem,
    TupleStructInfo as TupleStructInfo,
    Var as Var,
    VDevice as VDevice,
)
from workbench.ops.externs import register_func as register_func
from workbench.planning import Hardware as Hardware, Plan as Plan, plan as plan
from workbench.planning.degrees import TrainingSearch as TrainingSearch, search_training as search_training
from workbench.planning.exports import JaxShardings as JaxShardings, TorchPlacements as TorchPlacements
from workbench.planning.search import (
    Candidate as Candidate,
    DoesNotFitError as DoesNotFitError,
    ShardingSearch as ShardingSearch,
    auto_shard as auto_shard,
    search_shardings as search_shardings,
)
from workbench.planning.steps import Collective as Collective, Computation as Computation
from workbench.runtime import (
    Shape as Shape,
    compile as compile,
    get_global_func as get_global_func,
    interpret as interpret,
    set_cpu_devices as set_cpu_devices,
)
from workbench.runtime.compiled import CompiledFunction as CompiledFunction, CompiledModule as CompiledModule
from workbench.runtime.kernels import BlockTier as BlockTier, kernel_tiers as kernel_tiers
from workbench.runtime.program import Program as Program, Runnable as Runnable
from workbench.runtime.weights import Weights as Weights, load_weights as load_weights
from workbench.script.parser import parse as parse
from workbench.sharding import per_worker as per_worker, why_sharded as why_sharded
from workbench.sharding.explanation import Explanation as Explanation
from workbench.tracing import (
    Diff as Diff,
    Trace as Trace,
    Values as Values,
    diff as diff,
    trace as trace,
    values as values,
)
from workbench.tracing.diffs import Change as Change
from workbench.tracing.divergence import Divergence as Divergence
from workbench.tracing.fuzzing import check_pass as check_pass
from workbench.tracing.mismatches import Mismatch as Mismatch
from workbench.tracing.run_values import Recorded as Recorded
from workbench.tracing.shrinking import shrink as shrink
from workbench.tracing.steps import Step as Step
from workbench.tracing.traces import Lineage as Lineage
from workbench.transform.training.state import training_state as training_state
from workbench.transform.training.step import training_step as training_step

__version__: str
