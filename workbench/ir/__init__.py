"""The frozen nodes that every other package reads and builds."""

from workbench.ir import pickling as pickling  # imported for its registrations
from workbench.ir.attrs import NO_ATTRS as NO_ATTRS, Attrs as Attrs
from workbench.ir.expr import (
    UNFINISHED as UNFINISHED,
    BaseFunc as BaseFunc,
    Binding as Binding,
    BindingBlock as BindingBlock,
    Call as Call,
    Constant as Constant,
    DataflowBlock as DataflowBlock,
    DataTypeImm as DataTypeImm,
    Expr as Expr,
    ExternFunc as ExternFunc,
    Function as Function,
    GlobalVar as GlobalVar,
    Handle as Handle,
    If as If,
    MatchCast as MatchCast,
    MissingConstant as MissingConstant,
    Op as Op,
    PrimValue as PrimValue,
    SeqExpr as SeqExpr,
    ShapeExpr as ShapeExpr,
    StringImm as StringImm,
    Tuple as Tuple,
    TupleGetItem as TupleGetItem,
    Var as Var,
    as_expr as as_expr,
    lacks_data as lacks_data,
)
from workbench.ir.external import ExternalFunction as ExternalFunction, SerializedObject as SerializedObject
from workbench.ir.global_info import (
    DeviceMesh as DeviceMesh,
    DummyGlobalInfo as DummyGlobalInfo,
    GlobalInfo as GlobalInfo,
    GlobalInfos as GlobalInfos,
    InfoRef as InfoRef,
    Target as Target,
    VDevice as VDevice,
)
from workbench.ir.kernel import PrimFunc as PrimFunc
from workbench.ir.module import IRModule as IRModule, as_module as as_module
from workbench.ir.node import Node as Node
from workbench.ir.origin import Origin as Origin
from workbench.ir.placement import Placement as Placement
from workbench.ir.struct_info import (
    OBJECT as OBJECT,
    VOID as VOID,
    Dims as Dims,
    DTensorStructInfo as DTensorStructInfo,
    FuncStructInfo as FuncStructInfo,
    ObjectStructInfo as ObjectStructInfo,
    PrimStructInfo as PrimStructInfo,
    ShapeStructInfo as ShapeStructInfo,
    StructInfo as StructInfo,
    TensorStructInfo as TensorStructInfo,
    TupleStructInfo as TupleStructInfo,
    as_struct_info as as_struct_info,
    leaves as leaves,
    tensor_of as tensor_of,
)
from workbench.ir.weight import Weight as Weight
