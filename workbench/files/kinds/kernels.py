"""The kinds of entry for kernels."""

from workbench.files.forms import checked_unparsed
from workbench.files.kinds.kind import Kind
from workbench.ir import kernel, kernel_exprs as exprs

KINDS = (
    Kind(
        "Buffer",
        kernel.Buffer,
        "name shape dtype scope",
        added="strides elem_offset align offset_factor axis_separators layout",
    ),
    Kind("Load", kernel.Load, "buffer indices"),
    Kind("BufferData", kernel.BufferData, "buffer is_bare"),
    Kind("Pointer", exprs.Pointer, "name dtype element scope"),
    Kind("PointerType", exprs.PointerType, "element scope"),
    Kind("KernelString", exprs.StringImm, "value"),
    Kind("Ramp", exprs.Ramp, "base stride lanes"),
    Kind("Broadcast", exprs.Broadcast, "value lanes"),
    Kind("Shuffle", exprs.Shuffle, "vectors indices"),
    Kind("LetExpr", exprs.LetExpr, "var value body"),
    Kind("CommReducer", exprs.CommReducer, "lhs rhs results identities"),
    Kind("Intrinsic", exprs.Intrinsic, "name args dtype keywords"),
    Kind("GlobalCall", exprs.GlobalCall, "name args dtype keywords"),
    Kind("Span", kernel.Span, "start stop"),
    Kind("Region", kernel.Region, "buffer extents"),
    Kind("Axis", kernel.Axis, "var kind domain value"),
    Kind("Window", kernel.Window, "buffer source"),
    Kind("Store", kernel.Store, "target value location"),
    Kind("Let", kernel.Let, "var value location", added="is_local_scalar"),
    Kind("Allocate", kernel.Allocate, "buffer location", added="annotations"),
    Kind("DeclBuffer", kernel.DeclBuffer, "buffer data location"),
    Kind("Evaluate", kernel.Evaluate, "value location"),
    Kind("Attr", kernel.Attr, "node key value body location"),
    Kind("Return", kernel.Return, "value location"),
    Kind("Break", kernel.Break, "location"),
    Kind("Continue", kernel.Continue, "location"),
    Kind(
        "Unparsed", kernel.Unparsed, "signature lines type_variables uses reason location", checked_unparsed
    ),
    Kind("Assert", kernel.Assert, "condition message location", added="kind parts"),
    Kind("For", kernel.For, "var span body kind step thread annotations location"),
    Kind("While", kernel.While, "condition body location"),
    Kind("IfThenElse", kernel.IfThenElse, "condition then otherwise location"),
    Kind(
        "Block",
        kernel.Block,
        "name axes body init predicate scratch windows reads writes attrs location",
        added="no_realize",
    ),
    Kind("PrimFunc", kernel.PrimFunc, "params body scratch attrs", added="result s_tir"),
)
