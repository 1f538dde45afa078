"""Operators that combine two tensors element by element, with broadcasting."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Call, Constant, PrimStructInfo, PrimValue, StructInfo, tensor_of
from workbench.ops.backend import Backend
from workbench.ops.declaration import Operator, operator
from workbench.ops.factors import pointwise
from workbench.ops.numerics import (
    EXACT_EXPONENTS,
    constant,
    converted,
    countable,
    floor_quotient,
    floor_remainder,
    holds_floats,
    quotient,
    remainder,
    require_bits,
    widened,
)
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, TensorOrPrim
from workbench.ops.rules import broadcast_result, common_dtype
from workbench.symbolic import Imm

Formula: TypeAlias = Callable[[Backend, Array, Array], Array]


def _check_scalars(x1: TensorArg, x2: TensorArg) -> None:
    """A scalar may stand in for one of the tensors, if it has the other's dtype."""
    for scalar, other in ((x1, x2), (x2, x1)):
        if not isinstance(scalar.struct_info, PrimStructInfo):
            continue
        if isinstance(other.struct_info, PrimStructInfo):
            raise UnsupportedError(
                "both operands are scalars. Combine them with Python's operators, as in n + 1."
            )
        if other.dtype not in (None, scalar.dtype):
            raise WorkbenchError(
                f"{other.name} is {other.dtype}, but {scalar.name} is a scalar of {scalar.dtype}. "
                f'Write a number as R.const(number, "{other.dtype}").'
            )


def _widen_literals(call: Call) -> Call:
    """TVM prints an int64 scalar bare, although it reads a bare integer as an int32."""
    if not any(isinstance(arg, PrimValue) for arg in call.args):
        return call
    is_wide = any(getattr(tensor_of(arg.struct_info), "dtype", None) == "int64" for arg in call.args)
    args = tuple(
        PrimValue(Imm(arg.value.value))
        if is_wide
        and isinstance(arg, PrimValue)
        and isinstance(arg.value, Imm)
        and arg.value.dtype == "int32"
        else arg
        for arg in call.args
    )
    return call if args == call.args else replace(call, args=args)


def _arithmetic_result(x1: TensorArg, x2: TensorArg) -> StructInfo:
    _check_scalars(x1, x2)
    return broadcast_result([x1, x2], common_dtype(x1, x2))


def _comparison_result(x1: TensorArg, x2: TensorArg) -> StructInfo:
    _check_scalars(x1, x2)
    return broadcast_result([x1, x2], "bool")


def _in_one_dtype(xp: Backend, *operands: Array) -> list[Array]:
    """Only a comparison mixes dtypes. As in TVM, a float wins over an integer, and then the wider dtype."""
    arrays = [x for x in operands if hasattr(x, "dtype")]
    dtype = max(arrays, key=lambda x: (holds_floats(x), x.dtype.itemsize, x.dtype.kind)).dtype
    return [x.astype(dtype) if hasattr(x, "dtype") else constant(xp, x, dtype) for x in operands]


def _as_dtype(xp: Backend, result: Array, dtype: np.dtype[Any]) -> Array:
    return result.astype(dtype) if holds_floats(result) else converted(xp, result, dtype)


def _declare(
    name: str, summary: str, formula: Formula, infer: Callable[..., StructInfo] = _arithmetic_result
) -> Operator:
    def implementation(xp: Backend, x1: TensorOrPrim, x2: TensorOrPrim) -> Array:
        x1, x2 = _in_one_dtype(xp, x1, x2)
        result = formula(xp, countable(x1), countable(x2))
        return result if infer is _comparison_result else _as_dtype(xp, result, x1.dtype)

    implementation.__doc__ = summary
    return operator(name, infer=infer, factors=pointwise, settle=_widen_literals)(implementation)


def _library(function: str) -> Formula:
    return lambda xp, x1, x2: getattr(xp, function)(x1, x2)


def _on_floats(function: str) -> Formula:
    def formula(xp: Backend, *operands: Array) -> Array:
        if holds_floats(operands[0]):
            return getattr(xp, function)(*map(widened, operands))
        with xp.with_64_bits():
            return getattr(xp, function)(*(x.astype(np.float64) for x in operands)).astype(operands[0].dtype)

    return formula


def _on_bits(function: str) -> Formula:
    def formula(xp: Backend, x1: Array, x2: Array) -> Array:
        require_bits(x1)
        return getattr(xp, function)(x1, x2)

    return formula


def _power(xp: Backend, x1: Array, x2: Array) -> Array:
    if holds_floats(x1):
        return xp.power(widened(x1), widened(x2))
    xp.require(x2 >= 0, "an integer cannot be raised to a negative power")
    # Square and multiply. `jax.numpy.power` reads only the six lowest bits of an integer exponent.
    result = xp.ones_like(x1)
    for bit in range(np.iinfo(x2.dtype).max.bit_length()):
        result, x1 = xp.where((x2 >> bit) & 1, result * x1, result), x1 * x1
    return result


def _square_or_cube(call: Call) -> list[Constant]:
    if isinstance(exponent := call.args[1], Constant) and exponent.data.size == 1:
        return [exponent] if exponent.data.item() in EXACT_EXPONENTS else []
    return []


_declare("add", "The sum.", _library("add"))
_declare("subtract", "The difference.", _library("subtract"))
_declare("multiply", "The product.", _library("multiply"))
_declare("divide", "The quotient. Integers stay integers, and round toward zero.", quotient)
_declare("mod", "The remainder of `divide`, which has the sign of the dividend.", remainder)
_declare("floor_divide", "The quotient, rounded down.", floor_quotient)
_declare("floor_mod", "The remainder of `floor_divide`, which has the sign of the divisor.", floor_remainder)
_declare("power", "`x1` raised to `x2`.", _power).with_literals(_square_or_cube)
_declare("maximum", "The greater of the two values.", _library("maximum"))
_declare("minimum", "The lesser of the two values.", _library("minimum"))
_declare("atan2", "The angle of the point (x2, x1), in radians.", _on_floats("atan2"))
_declare("log_add_exp", "log(exp(x1) + exp(x2)), without overflow.", _on_floats("logaddexp"))

for _name, _relation in {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}.items():
    _declare(_name, f"Whether `x1 {_relation} x2`.", _library(_name), _comparison_result)

for _name, _meaning in {"and": "both", "or": "either", "xor": "exactly one"}.items():
    _declare(
        f"logical_{_name}", f"True where {_meaning} of the operands would be.", _library(f"logical_{_name}")
    )
    _declare(
        f"bitwise_{_name}",
        f"The bits that are set in {_meaning} of the operands.",
        _on_bits(f"bitwise_{_name}"),
    )

_declare("left_shift", "`x1` shifted left by `x2` bits.", _on_bits("left_shift"))
_declare("right_shift", "`x1` shifted right by `x2` bits, keeping its sign.", _on_bits("right_shift"))
