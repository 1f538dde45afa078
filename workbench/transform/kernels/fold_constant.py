"""Constant folding: computing now what depends on no input."""

import math
from dataclasses import replace

from workbench import limits
from workbench.analysis import uses
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    GlobalVar,
    IRModule,
    MatchCast,
    PrimFunc,
    PrimValue,
    ShapeExpr,
    ShapeStructInfo,
    StringImm,
    StructInfo,
    Tuple,
    TupleGetItem,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import implies, mentioned
from workbench.ops.placement import to_vdevice
from workbench.runtime.constant_folding import Arrays, fold_call
from workbench.runtime.machine import Machine
from workbench.transform.passes import Pass, PassContext


def FoldConstant() -> Pass:
    """Replace the pure calls of operators and kernels whose operands are constant with their results."""

    def fold(module: IRModule, context: PassContext) -> IRModule:
        try:
            return _Folder(module, reveals_sizes=True).rewrite_module()
        except WorkbenchError:
            # A size that became known contradicts a later call, which is for a run to report.
            return _Folder(module, reveals_sizes=False).rewrite_module()

    return Pass("FoldConstant", fold)


class _Folder(Rewriter):
    def __init__(self, module: IRModule, reveals_sizes: bool) -> None:
        super().__init__(module)
        self._reveals_sizes = reveals_sizes
        self._machine = Machine(module)
        self._known: dict[Expr, Expr] = {}

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        var, value = binding.var, binding.value
        if isinstance(binding, MatchCast) or var in self.overwritable:
            return value
        folded = self._evaluated(value) if isinstance(value, Call) else self._constant(value)
        if folded is None or not self._can_stand_for(folded, binding):
            return value
        self._known[var] = folded
        folded = _on_its_device(folded)
        if isinstance(folded, Constant):
            self.replace_uses(var, folded)
            return None
        return folded if isinstance(value, Call) else value

    def _can_stand_for(self, folded: Expr, binding: Binding) -> bool:
        stated = binding.var.struct_info
        if not self._reveals_sizes:
            return stated == folded.struct_info
        return stated == binding.value.struct_info or implies(folded.struct_info, stated)

    def _constant(self, expr: Expr) -> Expr | None:
        """`expr` without variables and symbols, if it can be written so."""
        match expr:
            case Constant() | StringImm() | DataTypeImm():
                return expr
            case ShapeExpr() | PrimValue():
                return None if list(uses(expr)) else expr
            case GlobalVar():
                return expr if isinstance(self.original[expr], PrimFunc) else None
            case Tuple():
                fields = tuple(field for field in map(self._constant, expr.fields) if field is not None)
                return Tuple(fields) if len(fields) == len(expr.fields) else None
            case TupleGetItem():
                packed = self._constant(expr.tuple_value)
                return packed.fields[expr.index] if isinstance(packed, Tuple) else None
        return self._known.get(expr)

    def _evaluated(self, call: Call) -> Expr | None:
        if not isinstance(operands := self._constant(Tuple(call.args)), Tuple):
            return None
        return fold_call(self._machine, replace(call, args=operands.fields), _is_worth_storing)


def _is_worth_storing(result: StructInfo, operands: Arrays) -> bool:
    if isinstance(result, ShapeStructInfo):
        return result.values is None
    elements, size = 0, 0
    for leaf in leaves(result):
        tensor = tensor_of(leaf)
        if tensor is None or tensor.dims is None or tensor.dtype is None or list(mentioned(tensor)):
            return False
        elements += (count := math.prod(map(int, tensor.dims)))
        size += count * numpy_dtype(tensor.dtype).itemsize
    if not operands:  # as in TVM, a large tensor that is made from no other is cheaper to make than to store
        return elements <= limits.FOLDED_ELEMENTS.most
    return size <= max(limits.FOLDED_BYTES.most, *(operand.nbytes for operand in operands))


def _on_its_device(folded: Expr) -> Expr:
    """Text has no way to give a constant a vdevice, so a copy puts it there."""
    if isinstance(folded, Tuple):
        return Tuple(tuple(map(_on_its_device, folded.fields)))
    vdevice = getattr(folded.struct_info, "vdevice", None)
    if vdevice is None or not isinstance(folded, Constant):
        return folded
    return to_vdevice.call(Constant.of(folded.data), vdevice)
