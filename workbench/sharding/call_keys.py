"""Telling which calls are alike. Layers repeat, so a pass works out what it needs of a call once for each."""

from collections.abc import Hashable
from functools import lru_cache

from workbench.ir import Call, Constant, Expr, GlobalVar, PrimValue, ShapeExpr, Tuple, Var, tensor_of
from workbench.ops import Operator
from workbench.ops.parameters import itself


def call_key(call: Call) -> Hashable:
    """All that an operator's inference, factor and cost rules can see of a call, within one module."""
    sees_data = not isinstance(call.op, Operator) or _sees_expressions(call.op)
    return call.op, call.attrs, call.sinfo_args, _operand_keys(call.args, sees_data)


def _operand_keys(operands: tuple[Expr, ...], sees_data: bool) -> Hashable:
    keys: list[Hashable] = []
    for operand in operands:
        match operand:
            case Var() if tensor_of(operand.struct_info):
                keys.append(operand.struct_info)
            case Constant() if not sees_data:
                keys.append((Constant, operand.struct_info))
            case ShapeExpr():
                keys.append((ShapeExpr, operand.values))
            case PrimValue():
                keys.append((PrimValue, operand.value))
            case Tuple():
                keys.append((Tuple, _operand_keys(operand.fields, sees_data)))
            case GlobalVar():
                keys.append(operand.name)
            case _:
                keys.append(operand)
    return tuple(keys)


@lru_cache(maxsize=512)
def _sees_expressions(op: Operator) -> bool:
    return any(getattr(operand.kind, "read", None) is itself for operand in op.operands)
