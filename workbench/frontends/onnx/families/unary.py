"""Functions of one element, and changes of dtype."""

import math
from collections.abc import Callable

from workbench.errors import WorkbenchError
from workbench.frontends.common.formulas import expm1, log1p
from workbench.frontends.common.values import Value, as_tensor, dtype_of, in_dtype, scalar
from workbench.frontends.onnx.converters import AsItIs, MaybePacked, Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.frontends.onnx.narrow import numbers_in
from workbench.ir import Expr
from workbench.ir.dtypes import BITS, numpy_dtype
from workbench.ops.numerics import limits
from workbench.script import relax as R


def declare_unary(name: str, function: Callable[[Expr], Expr]) -> None:
    @converts(name)
    def unary(x: Tensor) -> Expr:
        return function(x)


for _name in (
    *("Abs", "Ceil", "Floor", "IsNaN", "Round", "Sign", "Erf", "Exp", "Log", "Sigmoid", "Sqrt"),
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"),
):
    declare_unary(_name, getattr(R, _name.lower()))
declare_unary("Neg", R.negative)
declare_unary("Not", R.logical_not)
declare_unary("BitwiseNot", R.bitwise_not)
declare_unary("Reciprocal", lambda x: scalar(1, x) / x)


declare_unary("Expm1", expm1)
declare_unary("Log1p", log1p)


@converts("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    if detect_negative and detect_positive:
        return R.isinf(x)
    if not (detect_negative or detect_positive):
        return R.zeros_like(x, "bool")
    x = in_dtype(x, "float32") if dtype_of(x).startswith("float8") else x
    return R.equal(x, scalar(math.inf if detect_positive else -math.inf, x))


def converted(x: Expr, dtype: str, saturate: int) -> Expr:
    if saturate and dtype.startswith("float8"):
        greatest = float(limits(numpy_dtype(dtype))[1])
        x = R.clip(x if dtype_of(x) == "float64" else in_dtype(x, "float32"), -greatest, greatest)
    return in_dtype(x, dtype)


@converts("Cast")
def cast(x: MaybePacked, *, to: int, saturate: int = 1, round_mode: str = "up") -> Expr:
    """`round_mode` is only for a cast to `FLOAT8E8M0`, which is refused."""
    return converted(numbers_in(x), dtype_named(to), saturate)


@converts("CastLike")
def cast_like(x: AsItIs, like: AsItIs, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x if dtype_of(x) == dtype_of(like) else converted(as_tensor(x), dtype_of(like), saturate)


@converts("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Expr:
    if BITS[dtype := dtype_named(to)] != BITS[dtype_of(x)]:
        raise WorkbenchError(f"{dtype_of(x)} and {dtype} do not have the same number of bits")
    return R.memory.view(x, dtype=dtype)
