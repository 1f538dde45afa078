"""The annotations that an operator's parameters take.

Each says how a user's argument is checked and stored, and for an operand, what the rules are handed.
The annotated type is what the implementation receives.
"""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    Expr,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    StructInfo,
    Tuple,
    TupleStructInfo,
    as_expr,
    as_struct_info,
)
from workbench.ir.dtypes import is_float, is_integer, numpy_dtype
from workbench.ir.struct_info import as_dims, stated_dtype
from workbench.ops.operands import Operands, TensorArg
from workbench.symbolic import Imm, PrimExpr, Scalar

Array: TypeAlias = Any
"""A NumPy array or a JAX array, whichever the executor uses."""


@dataclass(frozen=True, slots=True)
class Operand:
    """A parameter that is stored in `Call.args`. One whose default is None may be left out."""

    describes: str
    read: Callable[[Operands, Expr, str], Any]
    convert: Callable[[Any], Expr] = as_expr
    receive: Callable[[Any, Expr], Any] = lambda value, expr: value
    """What the executor hands to the implementation, given the operand's value and its expression."""


@dataclass(frozen=True, slots=True)
class Attribute:
    """A parameter that is stored in `Call.attrs`. `convert` raises TypeError or ValueError to refuse."""

    describes: str
    convert: Callable[[Any], Any]
    examples: tuple[Any, ...] = ()
    """Values that it takes, for `wb.check_pass` to try, where its type does not tell."""


@dataclass(frozen=True, slots=True)
class Types:
    """The parameter that is stored in `Call.sinfo_args`, under any of the names that TVM has given it."""

    describes: str = "struct info, or a list of it"
    spellings = ("out_ty", "ty_args", "out_sinfo", "sinfo_args")

    @staticmethod
    def convert(value: Any) -> tuple[StructInfo, ...]:
        return tuple(map(as_struct_info, value if isinstance(value, list | tuple) else [value]))


def as_shape(value: Any) -> Expr:
    return (
        value
        if isinstance(value, Expr)
        else ShapeExpr(as_dims([value] if isinstance(value, Integral) else value))
    )


def optional(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else convert(value)


def integers(value: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, value if isinstance(value, Iterable) else [value]))


def _number(value: Any) -> float:
    if not isinstance(value, Real | Imm):
        raise TypeError(value)
    return float(value)


def _flag(value: Any) -> bool:
    return (False, True)[(False, True).index(value)]


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def known_dtype(value: Any) -> str:
    if (dtype := stated_dtype(value)) is None:
        raise WorkbenchError("a dtype is needed here")
    return dtype


def _typed_scalar(operands: Operands, expr: Expr, name: str) -> TensorArg:
    if not isinstance(struct_info := expr.struct_info, PrimStructInfo):
        raise WorkbenchError(f"{name} must be a scalar")
    return TensorArg(name, (), struct_info.dtype, struct_info)


def _with_dtype(value: Any, expr: Expr) -> Any:
    assert isinstance(expr.struct_info, PrimStructInfo)
    return np.asarray(value).astype(numpy_dtype(expr.struct_info.dtype))[()]


def _as_narrow_scalar(value: Any) -> Expr:
    """Beside a tensor, TVM reads a Python number as 32 bits wide."""
    if type(value) is float or (type(value) is int and -(2**31) <= value < 2**31):
        return PrimValue(Imm(value, f"{type(value).__name__}32"))
    return as_expr(value)


def _tensor_or_scalar(operands: Operands, expr: Expr, name: str) -> TensorArg:
    read = _typed_scalar if isinstance(expr.struct_info, PrimStructInfo) else Operands.tensor
    return read(operands, expr, name)


def _integer(value: Scalar | PrimExpr, name: str) -> Scalar | PrimExpr:
    if not (is_integer(value.dtype) if isinstance(value, PrimExpr) else isinstance(value, int)):
        raise WorkbenchError(f"{name} must be an integer, not {value}")
    return value


def _integer_scalar(operands: Operands, expr: Expr, name: str) -> Scalar | PrimExpr:
    return _integer(operands.scalar(expr, name), name)


def _integer_scalars(operands: Operands, expr: Expr, name: str) -> tuple[Scalar | PrimExpr, ...]:
    return tuple(_integer(value, f"each field of {name}") for value in operands.scalar_list(expr, name))


def itself(operands: Operands, expr: Expr, name: str) -> Expr:
    """Hands the rules the expression as it is."""
    return expr


def as_tuple(value: Any) -> Expr:
    """A tuple operand, where a lone item stands for a tuple of one."""
    expr = as_expr(value)
    # Asking a tuple for its struct info would count, in a workspace, as the cell reading its fields' sizes.
    is_tuple = isinstance(expr, Tuple) or isinstance(expr.struct_info, TupleStructInfo)
    return expr if is_tuple else Tuple((expr,))


def one_of(*choices: str | None) -> Attribute:
    describes = "one of " + ", ".join(map(repr, choices))
    return Attribute(describes, lambda value: choices[choices.index(value)], choices)


def or_none(kind: Attribute) -> Attribute:
    return Attribute(f"{kind.describes}, or None", optional(kind.convert), kind.examples)


def _positive(value: Any) -> int:
    if (number := operator.index(value)) < 1:
        raise ValueError(value)
    return number


def float_literal(value: Any) -> Imm:
    """A number that TVM keeps with a dtype, which is float32 unless one is given."""
    return value if isinstance(value, Imm) and is_float(value.dtype) else Imm(_number(value), "float32")


Tensor: TypeAlias = Annotated[Array, Operand("a tensor", Operands.tensor)]
Tensors: TypeAlias = Annotated[tuple[Array, ...], Operand("a tuple of tensors", Operands.tensor_list)]
ShapeValue: TypeAlias = Annotated[tuple[int, ...], Operand("a shape", Operands.shape, as_shape)]
Prim: TypeAlias = Annotated[Any, Operand("a scalar", Operands.scalar)]
IntPrim: TypeAlias = Annotated[int, Operand("an integer", _integer_scalar)]
MaybeIntPrim: TypeAlias = Annotated[Any, Operand("an integer", _integer_scalar)]
IntPrims: TypeAlias = Annotated[tuple[int, ...], Operand("a tuple of integers", _integer_scalars, as_tuple)]
TypedPrim: TypeAlias = Annotated[Any, Operand("a scalar", _typed_scalar, receive=_with_dtype)]
"""A scalar whose dtype matters. The implementation gets a NumPy scalar. The rules see a tensor of rank 0,
which `Factors.operands` leaves out."""
TENSOR_OR_SCALAR = Operand("a tensor or a scalar", _tensor_or_scalar, _as_narrow_scalar)
TensorOrPrim: TypeAlias = Annotated[Array, TENSOR_OR_SCALAR]
Value: TypeAlias = Annotated[Any, Operand("any value", itself)]
"""The rules get the expression itself."""
ResultTypes: TypeAlias = Annotated[tuple[StructInfo, ...], Types()]

Int: TypeAlias = Annotated[int, Attribute("an integer", operator.index)]
MaybeInt: TypeAlias = Annotated[int | None, Attribute("an integer or None", optional(operator.index))]
Ints: TypeAlias = Annotated[tuple[int, ...], Attribute("one or more integers", integers)]
MaybeInts: TypeAlias = Annotated[tuple[int, ...] | None, Attribute("integers or None", optional(integers))]
Float: TypeAlias = Annotated[float, Attribute("a number", _number)]
Flag: TypeAlias = Annotated[bool, Attribute("True or False", _flag)]
Text: TypeAlias = Annotated[str, Attribute("a string", _text)]
DType: TypeAlias = Annotated[str, Attribute("a dtype", known_dtype)]
MaybeDType: TypeAlias = Annotated[str | None, Attribute("a dtype or None", stated_dtype)]
_COUNT = Attribute("a positive integer", _positive)
Count: TypeAlias = Annotated[int, _COUNT]
MaybeCount: TypeAlias = Annotated[int | None, or_none(_COUNT)]
