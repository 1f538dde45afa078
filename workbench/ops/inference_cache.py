"""A cache of inferred struct info. A model makes the same few calls in every layer and in every pass."""

from collections.abc import Callable, Hashable

from workbench.ir import (
    NO_ATTRS,
    OBJECT,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    PrimValue,
    ShapeExpr,
    StringImm,
    StructInfo,
    Tuple,
    Var,
    leaves,
)
from workbench.ir.struct_info import is_plain_tensor
from workbench.symbolic import Imm

CAPACITY = 4096

_cache: dict[Hashable, StructInfo] = {}


def cached_inference(infer: Callable[[Call], StructInfo], call: Call) -> StructInfo:
    """`infer(call)`, which must depend on nothing but the attributes and the keys of the operands."""
    parts: list[Hashable] = [call.op]
    if not _add_keys(call.args, parts):
        return infer(call)
    if call.attrs is not NO_ATTRS:
        parts += call.attrs.items()
    key = tuple(parts)
    if (result := _cache.get(key)) is None:
        result = infer(call)
        if result == OBJECT or all(map(is_plain_tensor, leaves(result))):
            if len(_cache) >= CAPACITY:
                _cache.clear()
            _cache[key] = result
    return result


def _add_keys(operands: tuple[Expr, ...], keys: list[Hashable]) -> bool:
    """Adds all that a rule can see of each operand, without its name and data. False unless all are plain.

    A tensor's key is its shape and dtype, which Python hashes and compares without calling back.
    """
    for operand in operands:
        if isinstance(operand, (Var, Constant, Call)):
            if is_plain_tensor(tensor := operand.struct_info):
                keys += tensor.shape, tensor.dtype
            elif tensor == OBJECT:
                keys.append(OBJECT)
            else:
                return False
        elif isinstance(operand, ShapeExpr):
            keys += ShapeExpr, operand.values
        elif isinstance(operand, PrimValue):
            # The written form of a symbol is its address, which another may get once it is freed.
            scalar = operand.value
            keys += PrimValue, scalar.written_form() if isinstance(scalar, Imm) else scalar
        elif isinstance(operand, (DataTypeImm, StringImm)):
            keys += DataTypeImm if isinstance(operand, DataTypeImm) else StringImm, operand.value
        elif isinstance(operand, Tuple):
            keys += Tuple, len(operand.fields)
            if not _add_keys(operand.fields, keys):
                return False
        else:
            return False
    return True
