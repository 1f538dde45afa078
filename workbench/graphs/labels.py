"""Struct info in the few characters that fit on an edge."""

import re

from workbench.ir import (
    FuncStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TupleStructInfo,
    tensor_of,
)
from workbench.ir.struct_info import Dims

_FIELDS_SHOWN = 3
_DTYPE_FAMILY = re.compile(r"^(bf|f|i|u)(?:loat|nt|int)(?=\d)")


def short_type(struct_info: StructInfo) -> str:
    """An abbreviated struct info, such as `f32[n, 64]`."""
    if tensor := tensor_of(struct_info):
        return _DTYPE_FAMILY.sub(r"\1", tensor.dtype or "tensor") + _sizes(tensor.dims, tensor.ndim)
    match struct_info:
        case TupleStructInfo(fields=fields) if len(fields) > _FIELDS_SHOWN:
            return f"tuple of {len(fields)}"
        case TupleStructInfo(fields=fields):
            return f"({', '.join(map(short_type, fields))})"
        case ShapeStructInfo():
            return "shape" + _sizes(struct_info.values, struct_info.ndim)
        case PrimStructInfo():
            return struct_info.dtype
        case FuncStructInfo():
            return "function"
    return "object"


def _sizes(dims: Dims | None, ndim: int) -> str:
    return "[…]" if ndim < 0 else f"[{', '.join('?' * ndim if dims is None else map(str, dims))}]"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
