"""A cache of inferred struct info. A model makes the same few calls in every layer and in every pass."""

from collections.abc import Callable, Hashable

from workbench.ir import (
    Call,
    Constant,
    Dims,
    Expr,
    PrimValue,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
    leaves,
)

CAPACITY = 4096

_cache: dict[Hashable, StructInfo] = {}


def cached_inference(infer: Callable[[Call], StructInfo], call: Call) -> StructInfo:
    """`infer(call)`, which must depend on nothing but the attributes and the keys of the operands."""
    if (operands := _keys(call.args)) is None:
        return infer(call)
    key = call.op, operands, *call.attrs.items()
    if (result := _cache.get(key)) is None:
        result = infer(call)
        if all(map(_is_plain, leaves(result))):
            if len(_cache) >= CAPACITY:
                _cache.clear()
            _cache[key] = result
    return result


def _keys(operands: tuple[Expr, ...]) -> tuple[Hashable, ...] | None:
    """All that a rule can see of each operand, without its name and data. None unless all are plain."""
    keys: list[Hashable] = []
    for operand in operands:
        match operand:
            case Var() | Constant() | Call() if _is_plain(operand.struct_info):
                keys.append(operand.struct_info)
            case ShapeExpr():
                keys.append((ShapeExpr, operand.values))
            case PrimValue():
                keys.append((PrimValue, operand.value))
            case Tuple() if (fields := _keys(operand.fields)) is not None:
                keys.append((Tuple, fields))
            case _:
                return None
    return tuple(keys)


def _is_plain(struct_info: StructInfo) -> bool:
    """Whether it means the same in every module: it refers to no variable, vdevice or mesh."""
    return (
        isinstance(struct_info, TensorStructInfo)
        and isinstance(struct_info.shape, Dims)
        and struct_info.vdevice is None
    )
