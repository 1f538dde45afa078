"""Activation functions and softmax."""

import math
from collections.abc import Callable

from workbench.frontends.common.formulas import expm1
from workbench.frontends.common.values import dtype_of, in_dtype, scalar
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import Operand, in_opmath, of_rank, with_an_axis
from workbench.frontends.torch.families.unary import declare_operator
from workbench.ir import Expr
from workbench.script import relax as R

declare_operator("relu", R.nn.relu)
declare_operator("silu", R.nn.silu)


@converts("gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    return R.nn.gelu_tanh(x) if approximate == "tanh" else R.nn.gelu(x)


@converts("leaky_relu")
def leaky_relu(x: Expr, slope: float) -> Expr:
    return R.nn.leakyrelu(x, float(slope))


@converts("softplus")
def softplus(x: Expr, beta: float, threshold: float) -> Expr:
    return R.nn.softplus(x, float(beta), float(threshold))


@converts("elu")
def elu(x: Expr, alpha: Operand, scale: Operand, input_scale: Operand) -> Expr:
    def formula(x: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Expr:
        return R.where(x > scalar(0, x), x, expm1(x * input_scale) * alpha) * scale

    return in_opmath(formula, dtype_of(x), x, alpha, scale, input_scale)


def _declare_softmax(name: str, operator: Callable[[Expr, int], Expr]) -> None:
    @converts(f"_{name}", f"{name}.int")
    def convert(x: Expr, axis: int, *_: object, out: Result) -> Expr:
        return of_rank(operator(with_an_axis(in_dtype(x, out.dtype)), axis), out)


_declare_softmax("softmax", R.nn.softmax)
_declare_softmax("log_softmax", R.nn.log_softmax)


@converts("_safe_softmax")
def safe_softmax(x: Expr, axis: int, *_: object, out: Result) -> Expr:
    """A row that is masked in full gives zeros."""
    x = with_an_axis(in_dtype(x, out.dtype))
    is_masked = R.equal(R.max(x, axis, True), scalar(-math.inf, x))
    return of_rank(R.where(is_masked, scalar(0, x), R.nn.softmax(x, axis)), out)
