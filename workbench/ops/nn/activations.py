"""Activation functions, softmax and dropout."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Expr, Op, StructInfo, TupleStructInfo
from workbench.ir.dtypes import is_float
from workbench.ops.backend import Backend
from workbench.ops.declaration import composite, operator
from workbench.ops.factors import pointwise, whole_along_axis
from workbench.ops.nn.channels import per_channel_factors, spanning
from workbench.ops.nn.precision import working_dtype
from workbench.ops.numerics import widened
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Float, Int, Tensor
from workbench.ops.rules import like_input, require_dtype, require_held, require_same_size

# The pair that keeps a mean of 0 and a variance of 1 from layer to layer (Klambauer et al., 2017).
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _rounded_once(function: Callable[..., Array]) -> Callable[..., Array]:
    """Run `function` on its widened first operand, and return that operand's dtype."""

    @wraps(function)
    def rounded(xp: Backend, data: Array, *args: Any, **kwargs: Any) -> Array:
        return function(xp, widened(data), *args, **kwargs).astype(data.dtype)

    return rounded


def _like_float_input(data: TensorArg) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    return like_input(data)


@operator("nn.relu", infer=like_input, factors=pointwise)
def relu(xp: Backend, data: Tensor) -> Array:
    """Each element, or zero where it is negative."""
    zero = np.zeros((), data.dtype)
    return xp.where(data <= zero, zero, data)


@composite("nn.relu6")
def relu6(data: Expr) -> Expr:
    """Each element, held between 0 and 6."""
    return Op.registry["clip"](data, 0, 6)


def _leaky_result(data: TensorArg, *, alpha: float) -> StructInfo:
    require_held(alpha, working_dtype(data), "`alpha`")
    return _like_float_input(data)


@operator("nn.leakyrelu", infer=_leaky_result, factors=pointwise)
@_rounded_once
def leakyrelu(xp: Backend, data: Tensor, alpha: Float = 0.01) -> Array:
    """Each element, multiplied by `alpha` where it is negative."""
    return xp.where(data > 0, data, data * alpha)


def _prelu_result(data: TensorArg, alpha: TensorArg, *, axis: int) -> StructInfo:
    channels = data.axis(axis)
    if alpha.of_rank(1) != (1,):
        require_same_size(data, channels, alpha, 0)
    return _like_float_input(data)


@operator("nn.prelu", infer=_prelu_result, factors=per_channel_factors)
@_rounded_once
def prelu(xp: Backend, data: Tensor, alpha: Tensor, axis: Int = 1) -> Array:
    """A leaky ReLU with a slope for each index of `axis`, or one slope for all."""
    return xp.where(data > 0, data, data * spanning(alpha.astype(data.dtype), [axis], data.ndim))


@operator("nn.gelu", infer=_like_float_input, factors=pointwise)
@_rounded_once
def gelu(xp: Backend, data: Tensor) -> Array:
    """Each element times the normal distribution function at it."""
    return 0.5 * data * (1 + xp.erf(data * math.sqrt(0.5)))


@operator("nn.gelu_tanh", infer=_like_float_input, factors=pointwise)
@_rounded_once
def gelu_tanh(xp: Backend, data: Tensor) -> Array:
    """The approximation of GELU by tanh that GPT-2 uses."""
    return 0.5 * data * (1 + xp.tanh(math.sqrt(2 / math.pi) * (data + 0.044715 * data * data * data)))


@operator("nn.selu", infer=_like_float_input, factors=pointwise)
@_rounded_once
def selu(xp: Backend, data: Tensor) -> Array:
    """The self-normalising exponential linear unit."""
    # An overflow in the branch that is not taken would still make the gradient NaN.
    decay = SELU_ALPHA * xp.expm1(xp.where(data > 0, 0, data))
    return xp.opaque(SELU_SCALE * xp.where(data > 0, data, decay))


@operator("nn.silu", infer=_like_float_input, factors=pointwise)
@_rounded_once
def silu(xp: Backend, data: Tensor) -> Array:
    """Each element times its sigmoid."""
    decay = xp.exp(-xp.abs(data))  # unlike `exp(-data)`, this cannot overflow
    return data * xp.where(data >= 0, 1, decay) / (1 + decay)


def _softplus_result(data: TensorArg, *, beta: float) -> StructInfo:
    if beta == 0:
        raise WorkbenchError("the result is divided by `beta`, so it cannot be 0")
    require_held(beta, working_dtype(data), "`beta`")
    return _like_float_input(data)


@operator("nn.softplus", infer=_softplus_result, factors=pointwise)
@_rounded_once
def softplus(xp: Backend, data: Tensor, beta: Float = 1.0, threshold: Float = 20.0) -> Array:
    """`log(1 + exp(beta * data)) / beta`, or `data` itself where `beta * data` is above `threshold`."""
    return xp.where(beta * data > threshold, data, xp.logaddexp(0, beta * data) / beta)


def _softmax_result(data: TensorArg, *, axis: int) -> StructInfo:
    data.axis(axis)
    return _like_float_input(data)


def below_peak(xp: Backend, x: Array, axis: int) -> Array:
    return x - xp.max(x, axis=axis, keepdims=True, initial=-math.inf)


@operator("nn.softmax", infer=_softmax_result, factors=whole_along_axis)
@_rounded_once
def softmax(xp: Backend, data: Tensor, axis: Int = -1) -> Array:
    """Exponentials, scaled to sum to one along `axis`."""
    weights = xp.exp(below_peak(xp, data, axis))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


@operator("nn.log_softmax", infer=_softmax_result, factors=whole_along_axis)
@_rounded_once
def log_softmax(xp: Backend, data: Tensor, axis: Int = -1) -> Array:
    """The logarithm of softmax, finite even where softmax rounds to zero."""
    shifted = below_peak(xp, data, axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))


def _dropout_result(data: TensorArg) -> StructInfo:
    return TupleStructInfo([like_input(data)] * 2)


@operator("nn.dropout", infer=_dropout_result, factors=pointwise)
def dropout(xp: Backend, data: Tensor, rate: Float = 0.5) -> tuple[Array, Array]:
    """Dropout at inference time, whatever the rate: the data as it is, and a mask of ones."""
    return data, xp.ones_like(data)
