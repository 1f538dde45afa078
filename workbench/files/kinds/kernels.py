"""The kinds of entry for kernels."""

from workbench.files.kinds.kind import Kind
from workbench.ir import kernel

KINDS = (
    Kind("Buffer", kernel.Buffer, "name shape dtype scope"),
    Kind("Load", kernel.Load, "buffer indices"),
    Kind("Span", kernel.Span, "start stop"),
    Kind("Region", kernel.Region, "buffer extents"),
    Kind("Axis", kernel.Axis, "var kind domain value"),
    Kind("Window", kernel.Window, "buffer source"),
    Kind("Store", kernel.Store, "target value location"),
    Kind("Let", kernel.Let, "var value location"),
    Kind("Allocate", kernel.Allocate, "buffer location"),
    Kind("Assert", kernel.Assert, "condition message location"),
    Kind("For", kernel.For, "var span body kind step thread annotations location"),
    Kind("While", kernel.While, "condition body location"),
    Kind("IfThenElse", kernel.IfThenElse, "condition then otherwise location"),
    Kind("Block", kernel.Block, "name axes body init predicate scratch windows reads writes attrs location"),
    Kind("PrimFunc", kernel.PrimFunc, "params body scratch attrs"),
)
