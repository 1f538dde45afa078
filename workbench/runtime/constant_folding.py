"""Constant folding of one call, for `FoldConstant` and for the importers.

The interpreter computes the result, so folding a call cannot differ from running it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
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
    Weight,
    leaves,
    tensor_of,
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
    constants = [part for part in subexpressions(call) if isinstance(part, Constant)]
    operands = [each.data for each in constants]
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
    if is_mark:
        return None
    weights = _weights_of_results(op, call, constants)
    return _literal(result, call.struct_info, chain(weights, repeat(None)))


def _weights_of_results(op: Operator, call: Call, operands: Sequence[Constant]) -> Iterator[Weight | None]:
    """What is made from one weight, such as its transpose, is still that weight along their factors."""
    weights = [(position, each.weight) for position, each in enumerate(operands) if each.weight]
    factors = op.factors(call, call.struct_info) if len(weights) == 1 else None
    if factors is None or len(factors.operands) != len(operands):
        return
    ((position, weight),) = weights
    # A reshape gives one factor to dimensions of different sizes, whose shards need not line up.
    sized = zip(factors.operands[position], operands[position].data.shape, weight.dims, strict=True)
    dim_of = {(label, size): dim for label, size, dim in sized if label is not None}
    results = filter(None, map(tensor_of, leaves(call.struct_info)))
    for labels, result in zip(factors.results, results, strict=True):
        dims = tuple(dim_of.get(each) for each in zip(labels, result.dims or (), strict=False))
        yield Weight(weight.name, dims) if any(dim is not None for dim in dims) else None


def _literal(value: Any, struct_info: StructInfo, weights: Iterator[Weight | None]) -> Expr:
    if isinstance(struct_info, TupleStructInfo):
        return Tuple(tuple(map(_literal, value, struct_info.fields, repeat(weights))))
    if isinstance(struct_info, ShapeStructInfo):
        return ShapeExpr(value)
    return replace(Constant.of(np.array(value, order="C")), struct_info=struct_info, weight=next(weights))
