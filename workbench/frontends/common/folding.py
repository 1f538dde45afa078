"""Computing at import what depends only on constants, so that later nodes can read it as numbers."""

import math

from workbench.analysis import uses
from workbench.ir import Call, Expr, IRModule, StructInfo, Tuple, TupleGetItem, leaves, tensor_of
from workbench.runtime.constant_folding import Arrays, fold_call
from workbench.runtime.machine import Machine

_SMALL = 4096
"""A result with more elements than this, and than its operands, is left for the program to compute."""


def folded(value: Expr) -> Expr | None:
    if isinstance(value, TupleGetItem) and isinstance(value.tuple_value, Tuple):
        return value.tuple_value.fields[value.index]
    if not isinstance(value, Call) or uses(value):
        return None
    return fold_call(Machine(IRModule()), value, _is_small)


def _is_small(result: StructInfo, operands: Arrays) -> bool:
    shapes = [getattr(tensor_of(leaf), "dims", None) for leaf in leaves(result)]
    most = max(sum(operand.size for operand in operands), _SMALL)
    return None not in shapes and sum(math.prod(shape or ()) for shape in shapes) <= most
