"""Computing at import what depends only on constants, so that later nodes can read it as numbers."""

import math

import numpy as np

from workbench.analysis import subexpressions, uses
from workbench.errors import WorkbenchError
from workbench.ir import Call, Constant, Expr, IRModule, StructInfo, Tuple, TupleGetItem, leaves, tensor_of
from workbench.ir.expr import nested_like
from workbench.ops import Operator
from workbench.runtime.machine import Machine

_SMALL = 4096
"""A result with more elements than this, and than its operands, is left for the program to compute."""


def folded(value: Expr) -> Expr | None:
    if isinstance(value, TupleGetItem) and isinstance(value.tuple_value, Tuple):
        return value.tuple_value.fields[value.index]
    if (
        not isinstance(value, Call)
        or not isinstance(value.op, Operator)
        or not value.op.pure
        or list(uses(value))
    ):
        return None
    given = sum(part.data.size for part in subexpressions(value) if isinstance(part, Constant))
    if _elements(value.struct_info) > max(given, _SMALL):
        return None
    try:
        result = Machine(IRModule()).operate(value.op, value, {})
    except WorkbenchError:  # it may lie in a branch that is never taken
        return None
    arrays = result if isinstance(result, tuple) else (result,)
    return nested_like(value.struct_info, (Constant.of(np.array(array, order="C")) for array in arrays))


def _elements(struct_info: StructInfo) -> float:
    shapes = [getattr(tensor_of(leaf), "dims", None) for leaf in leaves(struct_info)]
    return math.inf if None in shapes else sum(math.prod(shape or ()) for shape in shapes)
