"""Which calls a generated program may hold: those whose result is defined, small and finite."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from workbench.analysis.usage import leaf_operands
from workbench.errors import WorkbenchError
from workbench.ir import Call, Constant, IRModule, ShapeStructInfo, TensorStructInfo, Tuple, leaves
from workbench.ir.relations import sizes_of
from workbench.ops import Operator
from workbench.runtime.machine import Machine
from workbench.runtime.values import Environment, Shape, matched, tensors_in
from workbench.symbolic import evaluate

_MOST_ELEMENTS = 1500
_MOST_AXES = 6
_LARGEST_NUMBER = 1000
"""Larger numbers would drown their neighbours, and soon overflow in 16 bits."""

_machine = Machine(IRModule())


def checked_value(op: Operator, call: Call, values: Environment) -> Any:
    """The result of a call. It raises if the call is of no use in a program."""
    for leaf in leaves(call.struct_info):
        if not isinstance(leaf, TensorStructInfo | ShapeStructInfo):
            raise WorkbenchError("the result is not made of tensors and shapes")
        if (sizes := sizes_of(leaf)) is None and not op.on_host:
            raise WorkbenchError("the operands fit only by chance, as 5 does `n` on these inputs")
        require_small([int(evaluate(size, values)) for size in sizes or ()])
    value = _machine.operate(op, call, values)
    for shape in [value] if isinstance(value, Shape) else [x.shape for x in tensors_in(value)]:
        require_small(shape)
    # A NaN would hide any difference after it.
    if not all(np.abs(x.astype(np.float64)).max() <= _LARGEST_NUMBER for x in tensors_in(value)):
        raise WorkbenchError("the result is large or not finite")
    if _has_negative_index(op, call, values):
        raise WorkbenchError("TVM does not define what a negative index reads")
    return matched(call.struct_info, value, "the result", values)


def require_small(shape: Sequence[int]) -> None:
    """Nor may it be empty, since TVM does not define what an empty reduction gives."""
    if len(shape) > _MOST_AXES or min(shape, default=1) < 1 or math.prod(shape) > _MOST_ELEMENTS:
        raise WorkbenchError("the tensor is empty or has too many elements")


def _has_negative_index(op: Operator, call: Call, values: Environment) -> bool:
    """An integer tensor is taken for an index if the call fails when its negative elements are made large."""

    def enlarged(operand: Any) -> Any:
        if isinstance(operand, Tuple):
            return Tuple(tuple(map(enlarged, operand.fields)))
        if operand not in negative:
            return operand
        data = _machine.value(operand, values)
        return Constant.of(np.where(data < 0, 127, data).astype(data.dtype))

    held = {each: _machine.value(each, values) for each in leaf_operands(call)}
    negative = {
        each
        for each, x in held.items()
        if isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "i" and x.min() < 0
    }
    with suppress(WorkbenchError):
        if negative:
            _machine.operate(op, Call(op, tuple(map(enlarged, call.args)), call.attrs), values)
        return False
    return True
