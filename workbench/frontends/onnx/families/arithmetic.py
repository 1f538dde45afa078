"""Operators that combine tensors element by element."""

from collections.abc import Callable
from functools import reduce

from workbench.frontends.common.checks import require_one_element
from workbench.frontends.common.formulas import remainder
from workbench.frontends.common.values import chosen, dtype_of, in_dtype, scalar
from workbench.frontends.onnx.converters import Moved, Tensor, converts
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R


def _declare_binary(name: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(name)
    def binary(a: Tensor, b: Tensor) -> Expr:
        return operator(a, b)


def _declare_variadic(name: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(name)
    def variadic(first: Tensor, *others: Tensor) -> Expr:
        return reduce(operator, others, first)


for _name, _operator in {
    "Add": R.add,
    "Sub": R.subtract,
    "Mul": R.multiply,
    "Div": R.divide,
    "Equal": R.equal,
    "Less": R.less,
    "LessOrEqual": R.less_equal,
    "Greater": R.greater,
    "GreaterOrEqual": R.greater_equal,
    "And": R.logical_and,
    "Or": R.logical_or,
    "Xor": R.logical_xor,
    "BitwiseAnd": R.bitwise_and,
    "BitwiseOr": R.bitwise_or,
    "BitwiseXor": R.bitwise_xor,
}.items():
    _declare_binary(_name, _operator)

for _name, _operator in {"Sum": R.add, "Max": R.maximum, "Min": R.minimum}.items():
    _declare_variadic(_name, _operator)


@converts("Mean")
def mean(first: Tensor, *others: Tensor) -> Expr:
    return reduce(R.add, others, first) / scalar(1 + len(others), first)


@converts("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Expr:
    return R.mod(a, b) if fmod else remainder(a, b)


@converts("Pow")
def power(x: Tensor, y: Tensor) -> Expr:
    """The exponent may have another dtype, and the base's may be too narrow for it."""
    dtype = dtype_of(x)
    if dtype == dtype_of(y) or not (is_float(dtype) or is_float(dtype_of(y))):
        return R.power(x, in_dtype(y, dtype))
    if isinstance(y, Constant) and is_float(dtype):
        narrowed = in_dtype(y, dtype)
        if isinstance(narrowed, Constant) and (narrowed.data.astype(float) == y.data.astype(float)).all():
            return R.power(x, narrowed)
    return in_dtype(R.power(in_dtype(x, "float64"), in_dtype(y, "float64")), dtype)


@converts("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Expr:
    return chosen({"LEFT": R.left_shift, "RIGHT": R.right_shift}, direction, "direction")(x, y)


@converts("Where")
def where(condition: Tensor, x: Moved, y: Moved) -> Expr:
    return R.where(condition, x, y)


@converts("Clip")
def clip_by_attributes(
    x: Tensor, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Expr:
    return R.clip(x, min, max)


@converts("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Expr:
    for bound in low, high:
        if bound is not None:
            require_one_element(bound, "a bound")
    if isinstance(low, Constant) and isinstance(high, Constant) and dtype_of(x) == "float32":
        least, greatest = low.data.item(), high.data.item()
        if least <= greatest:  # otherwise `R.clip` gives the lower bound, and ONNX the upper
            return R.clip(x, least, greatest)
    x = x if low is None else R.maximum(x, low)
    return x if high is None else R.minimum(x, high)
