"""How plain values are written: `R.const(...)`, `R.shape(...)` and the rest."""

from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    Constant,
    DataTypeImm,
    DTensorStructInfo,
    Expr,
    PrimValue,
    StringImm,
    Tuple,
    TupleGetItem,
    as_expr,
)
from workbench.ir.arrays import aligned_copy
from workbench.ir.dtypes import as_dtype, is_integer, numpy_dtype
from workbench.ir.expr import written
from workbench.ir.relations import contradiction
from workbench.symbolic import Imm, as_prim

_PYTHON_DEFAULTS = {"i": "int32", "u": "int32", "f": "float32"}


def const(value: Any, dtype: Any = None) -> Constant:
    """A constant with a copy of `value`. Python numbers are int32 or float32; an array keeps its dtype."""
    value = value.data if isinstance(value, Constant) else value.value if isinstance(value, Imm) else value
    try:
        given = np.asarray(float(value) if isinstance(value, str) else value)  # TVM prints "inf" and "nan"
    except (TypeError, ValueError):
        given = np.asarray(None)
    if given.dtype.kind in "OUSc":
        raise WorkbenchError(
            f"R.const takes a number or an array of numbers, not this {type(value).__name__}"
        )
    name = as_dtype(dtype) or (None if hasattr(value, "dtype") else _PYTHON_DEFAULTS.get(given.dtype.kind))
    with np.errstate(all="ignore"):
        data = aligned_copy(given, numpy_dtype(name) if name else None)
    if (
        name
        and is_integer(name)
        and not np.array_equal(data, np.trunc(given) if given.dtype.kind == "f" else given)
    ):
        raise WorkbenchError(f"R.const: the value does not fit in {name}. Give a wider dtype.")
    return Constant.of(data)


def distributed_const(value: Any, struct_info: DTensorStructInfo) -> Constant:
    """A constant on a mesh."""
    if not isinstance(struct_info, DTensorStructInfo):
        raise WorkbenchError(f"R.dist.const takes R.DTensor(...) after the value, not {struct_info!r}")
    whole = const(value, struct_info.dtype)
    if reason := contradiction(struct_info.tensor_sinfo, whole.struct_info):
        raise WorkbenchError(f"R.dist.const: the value does not fit its struct info: {reason}")
    return whole.retyped(struct_info)


def prim_value(value: Any) -> Expr:
    return value if isinstance(value, Expr) else PrimValue(as_prim(value))


def make_tuple(*fields: Any) -> Tuple:
    return Tuple(tuple(map(as_expr, fields)))


def tuple_item(tuple_value: Any, index: int) -> Expr:
    return written(TupleGetItem(as_expr(tuple_value), index))


def string(value: str) -> StringImm:
    if not isinstance(value, str):
        raise WorkbenchError(f"R.str takes a string, not {value!r}")
    return StringImm(value)


def data_type(value: Any) -> DataTypeImm:
    return DataTypeImm(as_dtype(value))
