"""Computing now what depends on no input. The interpreter does it, so folding cannot differ from running."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.analysis import children, impure_call, subexpressions, uses
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    Function,
    GlobalInfo,
    GlobalVar,
    IRModule,
    MatchCast,
    PrimFunc,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    StringImm,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import implies, mentioned
from workbench.ops import Operator
from workbench.runtime.machine import Machine
from workbench.runtime.values import contents, matched
from workbench.transform.passes import Pass, PassContext

_MAX_BYTES = 16 * 2**20
"""A folded result is no larger than this, or than the largest constant that it is made of."""
_MAX_CREATED_ELEMENTS = 1024
"""As in TVM, a larger tensor that is made from no other is cheaper to make than to store."""


def FoldConstant() -> Pass:
    """Replace the pure calls of operators and kernels whose operands are constant with their results."""

    def fold(module: IRModule, context: PassContext) -> IRModule:
        try:
            return _Folder(module, reveals_sizes=True).rewrite_module()
        except WorkbenchError:
            # A size that became known contradicts a later call. That is for a run to report, if it gets there.
            return _Folder(module, reveals_sizes=False).rewrite_module()

    return Pass("FoldConstant", fold)


class _Folder(Rewriter):
    def __init__(self, module: IRModule, reveals_sizes: bool) -> None:
        super().__init__(module)
        self._reveals_sizes = reveals_sizes
        self._machine = Machine(module)
        self._overwritten = _overwritten(module)
        self._known: dict[Expr, Expr] = {}

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        var, value = binding.var, binding.value
        if isinstance(binding, MatchCast) or var in self._overwritten:
            return value
        folded = self._evaluated(value) if isinstance(value, Call) else self._constant(value)
        if folded is None or not self._can_stand_for(folded, binding):
            return value
        self._known[var] = folded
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
                whole = self._constant(expr.tuple_value)
                return whole.fields[expr.index] if isinstance(whole, Tuple) else None
        return self._known.get(expr)

    def _evaluated(self, call: Call) -> Expr | None:
        op, operands = call.op, self._constant(Tuple(call.args))
        if not isinstance(op, Operator) or not isinstance(operands, Tuple) or not _only_computes(op, call):
            return None
        constants = [part.data for part in subexpressions(operands) if isinstance(part, Constant)]
        try:
            call = op.settle(replace(call, args=operands.fields))
            if not _is_worth_storing(call.struct_info, constants):
                return None
            result = self._machine.operate(op, call, {})
            result = matched(call.struct_info, contents(self._machine.xp, result), "the result", {})
        except Exception:  # The call stays, and raises the same if it is ever run.
            return None
        # A view that is its very operand, such as a hint of a device, is a mark for a later pass.
        is_mark = op.memory == "view" and any(result is data for data in constants)
        return None if is_mark else _literal(result, call.struct_info)


def _only_computes(op: Operator, call: Call) -> bool:
    moves = any(isinstance(value, GlobalInfo) for value in call.attrs.values())
    return op.pure and op.memory in ("value", "view") and not moves


def _is_worth_storing(result: StructInfo, operands: list[np.ndarray[Any, Any]]) -> bool:
    if isinstance(result, ShapeStructInfo):
        return result.values is None
    elements, size = 0, 0
    for leaf in leaves(result):
        tensor = tensor_of(leaf)
        if tensor is None or tensor.dims is None or tensor.dtype is None or list(mentioned(tensor)):
            return False
        elements += (count := math.prod(map(int, tensor.dims)))
        size += count * numpy_dtype(tensor.dtype).itemsize
    if not operands:
        return elements <= _MAX_CREATED_ELEMENTS
    return size <= max(_MAX_BYTES, *(operand.nbytes for operand in operands))


def _literal(value: Any, struct_info: StructInfo) -> Expr:
    if isinstance(struct_info, TupleStructInfo):
        return Tuple(tuple(map(_literal, value, struct_info.fields)))
    if isinstance(struct_info, ShapeStructInfo):
        return ShapeExpr(value)
    return Constant.of(np.array(value, order="C")).retyped(struct_info)


def _overwritten(module: IRModule) -> set[Any]:
    """The variables whose memory may be written to or freed, under their own name or another."""
    parts = [part for function in module.relax_functions().values() for part in subexpressions(function)]
    found: set[Any] = set()
    if not any(map(_writes, parts)):
        return found

    def sweep(expr: Expr, result_is_written: bool) -> None:
        if isinstance(expr, SeqExpr):
            sweep(expr.body, result_is_written)
            for binding in reversed(expr.bindings):
                sweep(binding.value, binding.var in found)
        elif isinstance(expr, Function):
            sweep(expr.body, True)
        elif isinstance(expr, Call):
            op = expr.op
            runs_other_code = not isinstance(op, Operator) or op.on_host
            is_view = isinstance(op, Operator) and op.memory == "view"
            if runs_other_code or _writes(expr) or (is_view and result_is_written):
                found.update(uses(expr))
        else:
            found.update([expr] if result_is_written else [])
            for child in children(expr):
                sweep(child, result_is_written)

    called = {part.name for part in parts if isinstance(part, GlobalVar)}
    for name, function in module.relax_functions().items():
        sweep(function.body, name in called)
    return found


def _writes(expr: Expr) -> bool:
    if not isinstance(expr, Call):
        return False
    if isinstance(expr.op, Operator):
        return "inplace_indices" in expr.attrs or expr.op.memory in ("writes", "kills")
    return impure_call(expr) is not None
