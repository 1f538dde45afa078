"""How plain values are written: `R.const(...)`, `R.shape(...)` and the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    Constant,
    DataTypeImm,
    DTensorStructInfo,
    Expr,
    Op,
    PrimValue,
    StringImm,
    Tuple,
    TupleGetItem,
    as_expr,
)
from workbench.ir.arrays import aligned_copy
from workbench.ir.dtypes import as_dtype, is_integer, numpy_dtype, require_fits
from workbench.ir.expr import written
from workbench.ir.foreign import native
from workbench.ir.relations import contradiction
from workbench.ir.struct_info import stated_dtype
from workbench.symbolic import Imm, as_prim
from workbench.symbolic.text import read_number

_PYTHON_DEFAULTS = {"i": "int32", "u": "int32", "O": "int32", "f": "float32"}


def const(value: Any, dtype: Any = None) -> Constant:
    """A constant with a copy of `value`. Python numbers are int32 or float32; an array keeps its dtype."""
    value = native(value)
    value = value.data if isinstance(value, Constant) else value.value if isinstance(value, Imm) else value
    value = read_number(value) if isinstance(value, str) else value
    try:
        given = np.asarray(value)
    except (TypeError, ValueError):
        given = np.asarray(None)
    if given.dtype.kind in "USc" or (given.dtype == object and not _holds_numbers(given)):
        raise WorkbenchError(
            f"R.const takes a number or an array of numbers, not this {type(value).__name__}"
        )
    is_array = hasattr(value, "dtype") and given.dtype != object
    name = as_dtype(dtype) or (None if is_array else _PYTHON_DEFAULTS.get(given.dtype.kind))
    if name is None:
        return Constant.of(aligned_copy(given))
    if not is_array and is_integer(name) and given.dtype.kind == "f":
        given = np.asarray(value, object)  # one float in a list would round the integers beside it
    try:
        require_fits(given, name)
    except WorkbenchError as error:
        raise WorkbenchError(f"R.const: {error.message}. Give a dtype that holds it.") from None
    return Constant.of(aligned_copy(given, numpy_dtype(name)))


def _holds_numbers(objects: np.ndarray[Any, Any]) -> bool:
    """NumPy keeps an integer of more than 64 bits as an object."""
    return all(isinstance(item, int | float) for item in objects.flat)


def distributed_const(value: Any, struct_info: DTensorStructInfo) -> Constant:
    """A constant on a mesh. `value` is the global tensor, and `struct_info` is an `R.DTensor(...)`."""
    if not isinstance(struct_info, DTensorStructInfo):
        raise WorkbenchError(f"R.dist.const takes R.DTensor(...) after the value, not {struct_info!r}")
    constant = const(value, struct_info.dtype)
    if reason := contradiction(struct_info.tensor_sinfo, constant.struct_info):
        raise WorkbenchError(f"R.dist.const: the value does not fit its struct info: {reason}")
    return constant.retyped(struct_info)


def prim_value(value: Any) -> Expr:
    """A number or a scalar expression as a Relax value."""
    return value if isinstance(value, Expr) else PrimValue(as_prim(value))


def call_by_name(op: str, args: Sequence[Any], ty_args: Any = None) -> Expr:
    """Call an operator that has no attributes by its name in TVM's registry, such as "relax.add"."""
    keywords = {"ty_args": ty_args} if ty_args else {}
    return Op.named(op.removeprefix("relax."))(*args, **keywords)


def make_tuple(*fields: Any) -> Tuple:
    """A tuple of Relax values."""
    return Tuple(tuple(map(as_expr, fields)))


def tuple_item(tuple_value: Any, index: int) -> Expr:
    """One field of a tuple, as `tuple_value[index]` gives."""
    return written(TupleGetItem(as_expr(tuple_value), index))


def string(value: str) -> StringImm:
    """A string as a Relax value."""
    if not isinstance(value, str):
        raise WorkbenchError(f"R.str takes a string, not {value!r}")
    return StringImm(value)


def data_type(value: Any) -> DataTypeImm:
    """A dtype as a Relax value."""
    return DataTypeImm(stated_dtype(value))
