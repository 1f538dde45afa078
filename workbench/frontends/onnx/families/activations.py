"""Activation functions."""

from typing import Literal

from workbench.frontends.common.formulas import expm1
from workbench.frontends.common.values import dtype_of, in_dtype, scalar
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.families.unary import declare_unary
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R

declare_unary("Relu", R.nn.relu)
declare_unary("Softsign", lambda x: x / (scalar(1, x) + R.abs(x)))


@converts("Softplus")
def softplus(x: Tensor) -> Expr:
    # The default threshold, past which the result is `x`, is exact only to the precision of float32.
    return R.nn.softplus(x, threshold=40.0) if dtype_of(x) == "float64" else R.nn.softplus(x)


declare_unary("Mish", lambda x: x * R.tanh(softplus(x)))


@converts("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Expr:
    return R.nn.leakyrelu(x, alpha)


@converts("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Expr:
    return R.where(x < scalar(0, x), x * slope, x)


@converts("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Expr:
    return R.where(x > scalar(alpha, x), x, scalar(0, x))


@converts("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Expr:
    return R.where(x < scalar(0, x), expm1(x) * scalar(alpha, x), x)


@converts("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Expr:
    return R.where(x < scalar(0, x), expm1(x / scalar(alpha, x)) * scalar(alpha, x), x)


@converts("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Expr:
    return elu(x, alpha=alpha) * scalar(gamma, x)


@converts("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return R.clip(x * scalar(alpha, x) + scalar(beta, x), 0.0, 1.0)


declare_unary("HardSwish", lambda x: x * hard_sigmoid(x, alpha=1 / 6))


@converts("Shrink")
def shrink(x: Tensor, *, lambd: float = 0.5, bias: float = 0.0) -> Expr:
    wide = x if is_float(dtype_of(x)) else R.astype(x, "float64")
    limit, shift = scalar(lambd, wide), scalar(bias, wide)
    shrunk = R.where(wide < -limit, wide + shift, R.where(wide > limit, wide - shift, scalar(0, wide)))
    return in_dtype(shrunk, dtype_of(x))


@converts("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Expr:
    return R.nn.gelu_tanh(x) if approximate == "tanh" else R.nn.gelu(x)


@converts("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Expr:
    return R.nn.silu(x) if alpha == 1 else x * R.sigmoid(x * scalar(alpha, x))


@converts("GeGLU")
def gated_gelu(gate: Tensor, value: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Expr:
    return gelu(gate, approximate=approximate) * value


@converts("SwiGLU")
def gated_swish(gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Expr:
    return swish(gate, alpha=alpha) * value
