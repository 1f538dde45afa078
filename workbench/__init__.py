"""A notebook workbench for TVM's Relax IR: build a module, see it, shard it, and run it on JAX."""

from workbench import transform
from workbench.analysis import (
    assert_structural_equal,
    check_well_formed,
    structural_equal,
    structural_hash,
    well_formed,
)
from workbench.builder import StaleWarning, Workspace
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    DeviceMesh,
    DTensorStructInfo,
    FuncStructInfo,
    IRModule,
    ObjectStructInfo,
    Placement,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    VDevice,
)
from workbench.ops.externs import register_func
from workbench.runtime import Shape, compile, interpret, set_cpu_devices
from workbench.runtime.kernels import kernel_tiers
from workbench.script.parser import parse
from workbench.tracing import diff

__all__ = [
    "DTensorStructInfo",
    "DeviceMesh",
    "FuncStructInfo",
    "IRModule",
    "ObjectStructInfo",
    "Placement",
    "PrimStructInfo",
    "Shape",
    "ShapeStructInfo",
    "StaleWarning",
    "StructInfo",
    "TensorStructInfo",
    "TupleStructInfo",
    "UnsupportedError",
    "VDevice",
    "WorkbenchError",
    "Workspace",
    "assert_structural_equal",
    "check_well_formed",
    "compile",
    "diff",
    "interpret",
    "kernel_tiers",
    "parse",
    "register_func",
    "set_cpu_devices",
    "structural_equal",
    "structural_hash",
    "transform",
    "well_formed",
]
