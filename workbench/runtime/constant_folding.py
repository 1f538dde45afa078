"""Constant folding of one call, for `FoldConstant` and for the importers.

The interpreter computes the result, so folding a call cannot differ from running it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from workbench.analysis import subexpressions
from workbench.ir import (
    Call,
    Constant,
    Expr,
    GlobalInfo,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    Tuple,
    TupleStructInfo,
)
from workbench.ops import Operator
from workbench.runtime.machine import Machine
from workbench.runtime.values import contents, matched

Arrays: TypeAlias = list[np.ndarray[Any, Any]]


def fold_call(
    machine: Machine, call: Call, is_worth_storing: Callable[[StructInfo, Arrays], bool]
) -> Expr | None:
    """The result of a call whose operands are written out as constants, or None if the call must stay.

    `is_worth_storing` is given the result's struct info and the data of the operands.
    """
    op, moves = call.op, any(isinstance(value, GlobalInfo) for value in call.attrs.values())
    if not isinstance(op, Operator) or not op.pure or op.memory not in ("value", "view") or moves:
        return None
    operands = [part.data for part in subexpressions(call) if isinstance(part, Constant)]
    try:
        call = op.settle(call)
        if not is_worth_storing(call.struct_info, operands):
            return None
        result = contents(machine.xp, machine.operate(op, call, {}))
        result = matched(call.struct_info, result, "the result", {})
    except Exception:  # The call stays, and raises the same if it is ever run.
        return None
    # A view that is its very operand, such as a hint of a device, is a mark for a later pass.
    is_mark = op.memory == "view" and any(result is data for data in operands)
    return None if is_mark else _literal(result, call.struct_info)


def _literal(value: Any, struct_info: StructInfo) -> Expr:
    if isinstance(struct_info, TupleStructInfo):
        return Tuple(tuple(map(_literal, value, struct_info.fields)))
    if isinstance(struct_info, ShapeStructInfo):
        return ShapeExpr(value)
    return Constant.of(np.array(value, order="C")).retyped(struct_info)
