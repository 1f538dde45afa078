"""Activation functions, softmax and dropout."""

import math
from collections.abc import Callable
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo, TupleStructInfo
from workbench.ir.dtypes import is_float
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import Operator, composite, operator
from workbench.ops.factors import pointwise, ruled_along_axis
from workbench.ops.flops import SOFTMAX_FLOPS, elementwise, free, per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    cast_like,
    fields_of,
    masked,
    pointwise_gradient,
    rank_of,
    scalar,
    widen,
)
from workbench.ops.nn.channels import collected, per_channel_factors, spanning, spread
from workbench.ops.numerics import bounded_exp, widened
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Float, Int, Tensor
from workbench.ops.partitioning import Partition
from workbench.ops.rules import like_input, require_dtype, require_held, require_same_size
from workbench.ops.te.nests import (
    Formula,
    Index,
    elementwise_nest,
    fill,
    folded,
    intrinsic,
    log_add_exp,
    provably_equal,
    wide,
    widening,
    without,
)
from workbench.ops.ternary import clip
from workbench.symbolic import PrimExpr, literal

# The pair that keeps a mean of 0 and a variance of 1 from layer to layer (Klambauer et al., 2017).
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715

_elementwise = partial(operator, factors=pointwise, flops=elementwise)


def _rounded_once(function: Callable[..., Array]) -> Callable[..., Array]:
    """Run `function` on its widened first operand, and return that operand's dtype."""

    @wraps(function)
    def rounded(xp: Backend, data: Array, *args: Any, **kwargs: Any) -> Array:
        return function(xp, widened(data), *args, **kwargs).astype(data.dtype)

    return rounded


def _like_float_input(data: TensorArg) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    return like_input(data)


def _working_dtype(x: TensorArg) -> str:
    """The dtype in which floats like `x` are computed, or the widest if that of `x` is not known."""
    return "float64" if x.dtype in (None, "float64") else "float32"


_SCALARS: Any = SimpleNamespace(erf=intrinsic("erf"), tanh=intrinsic("tanh"), where=te.if_then_else)
"""An `xp` for the scalars of a loop nest, so that one formula serves the implementation too."""


def _activation(
    name: str, slope: Callable[[Expr], Expr], on_scalars: Callable[[PrimExpr], PrimExpr] | None = None
) -> Callable[[Callable[..., Array]], Operator]:
    """Declare a function of each float, whose derivative is `slope`.

    `on_scalars` is the loop nest's formula, if that differs.
    """

    def declare(function: Callable[..., Array]) -> Operator:
        formula = on_scalars or partial(function, _SCALARS)

        @wraps(function)
        def by_itself(xp: Backend, data: Array) -> Array:
            # Fused with a product after it, each scalar of the formula would be stored at the data's size.
            return xp.opaque(function(xp, data))

        declared = _elementwise(f"nn.{name}", infer=_like_float_input)(_rounded_once(by_itself))
        declared.as_loop_nest(elementwise_nest(name, lambda x: formula(wide(x))))
        declared.differentiated_by(pointwise_gradient(lambda grad, x, _: grad * slope(x)))
        return declared

    return declare


@_elementwise("nn.relu", infer=like_input)
def relu(xp: Backend, data: Tensor) -> Array:
    """Each element, or zero where it is negative."""
    zero = np.zeros((), data.dtype)
    return xp.where(data <= zero, zero, data)


relu.as_loop_nest(
    elementwise_nest("relu", lambda x: x if x.dtype == "bool" else te.max(x, literal(0, x.dtype)))
)


@relu.differentiated_by
def _relu_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """From the result, which the next layer keeps anyway."""
    zero = scalar(0, result)
    return [R.where(result <= zero, zero, result_grad)]


@composite("nn.relu6")
def relu6(data: Expr) -> Expr:
    """Each element, held between 0 and 6."""
    return clip(data, 0, 6)


def _leaky(xp: Backend, x: Array, slope: Array) -> Array:
    return xp.where(x > 0, x, x * slope)


def _leaky_result(data: TensorArg, *, alpha: float) -> StructInfo:
    require_held(alpha, _working_dtype(data), "`alpha`")
    return _like_float_input(data)


@_elementwise("nn.leakyrelu", infer=_leaky_result, kernel_name="leaky_relu")
@_rounded_once
def leakyrelu(xp: Backend, data: Tensor, alpha: Float = 0.01) -> Array:
    """Each element, multiplied by `alpha` where it is negative."""
    return _leaky(xp, data, alpha)


@leakyrelu.as_loop_nest
def _leaky_relu_nest(data: te.Tensor, *, alpha: float) -> te.Tensor:
    return fill(data, "T_leaky_relu", lambda at: _leaky(_SCALARS, wide(data[at]), alpha))


def _leaky_gradient(grad: Expr, data: Expr, slope: Expr) -> Expr:
    return cast_like(R.where(data > scalar(0, data), grad, grad * slope), data)


@leakyrelu.differentiated_by
def _leaky_relu_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    grad = widen(result_grad)
    return [_leaky_gradient(grad, call.args[0], scalar(call.attrs.alpha, grad))]


def _prelu_result(data: TensorArg, alpha: TensorArg, *, axis: int) -> StructInfo:
    channels = data.axis(axis)
    if alpha.of_rank(1) != (1,):
        require_same_size(data, channels, alpha, 0)
    return _like_float_input(data)


@operator(
    "nn.prelu", infer=_prelu_result, factors=per_channel_factors, flops=elementwise, fusion="elementwise"
)
@_rounded_once
def prelu(xp: Backend, data: Tensor, alpha: Tensor, axis: Int = 1) -> Array:
    """A leaky ReLU with a slope for each index of `axis`, or one slope for all."""
    return _leaky(xp, data, spanning(alpha.astype(data.dtype), [axis], data.ndim))


@prelu.as_loop_nest
def _prelu_nest(data: te.Tensor, alpha: te.Tensor, *, axis: int) -> te.Tensor | None:
    is_shared = alpha.shape == (1,)
    if not is_shared and not provably_equal(alpha.shape, [data.shape[axis]]):
        return None

    def element(at: Index) -> Any:
        x = wide(data[at])
        return _leaky(_SCALARS, x, alpha[0 if is_shared else at[axis]].astype(x.dtype))

    return fill(data, "T_prelu", element)


@prelu.differentiated_by
def _prelu_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data, alpha), axes, grad = call.args, [call.attrs.axis], widen(result_grad)
    of_data = _leaky_gradient(grad, data, spread(cast_like(alpha, grad), axes, rank_of(data)))
    return [of_data, collected(masked(data <= scalar(0, data), grad * widen(data)), axes, alpha)]


def _gelu_slope(x: Expr) -> Expr:
    half = scalar(0.5, x)
    density = scalar(1 / math.sqrt(2 * math.pi), x) * R.exp(scalar(-0.5, x) * x * x)
    return half + half * R.erf(x * scalar(math.sqrt(0.5), x)) + x * density


@_activation("gelu", _gelu_slope)
def gelu(xp: Backend, data: Tensor) -> Array:
    """Each element times the normal distribution function at it."""
    return 0.5 * data * (1 + xp.erf(data * math.sqrt(0.5)))


def _gelu_tanh_slope(x: Expr) -> Expr:
    """With `1 + tanh(u)` written as `2 * sigmoid(2 * u)`."""
    linear, square = scalar(2 * GELU_SCALE, x), x * x
    gate = R.sigmoid(x * (linear + scalar(2 * GELU_SCALE * GELU_CUBIC, x) * square))
    return gate + gate * (scalar(1, x) - gate) * x * (
        linear + scalar(6 * GELU_SCALE * GELU_CUBIC, x) * square
    )


@_activation("gelu_tanh", _gelu_tanh_slope)
def gelu_tanh(xp: Backend, data: Tensor) -> Array:
    """The approximation of GELU by tanh that GPT-2 uses."""
    return 0.5 * data * (1 + xp.tanh(GELU_SCALE * (data + GELU_CUBIC * data * data * data)))


def _scalar_selu(x: PrimExpr) -> PrimExpr:
    half = te.intrinsic("tanh", x * 0.5)  # `exp(x) - 1` by way of tanh, which does not cancel near zero
    return SELU_SCALE * te.if_then_else(x > 0, x, 2 * SELU_ALPHA * half / (1 - half))


def _selu_slope(x: Expr) -> Expr:
    return R.where(x > scalar(0, x), scalar(SELU_SCALE, x), scalar(SELU_SCALE * SELU_ALPHA, x) * R.exp(x))


@_activation("selu", _selu_slope, _scalar_selu)
def selu(xp: Backend, data: Tensor) -> Array:
    """The self-normalising exponential linear unit."""
    # An overflow in the branch that is not taken would still make the gradient NaN.
    decay = SELU_ALPHA * xp.expm1(xp.where(data > 0, 0, data))
    return SELU_SCALE * xp.where(data > 0, data, decay)


def _silu_slope(x: Expr) -> Expr:
    gate = R.sigmoid(x)
    return gate + x * gate * (scalar(1, x) - gate)


@_activation("silu", _silu_slope, lambda x: x * te.intrinsic("sigmoid", x))
def silu(xp: Backend, data: Tensor) -> Array:
    """Each element times its sigmoid."""
    decay = xp.exp(-xp.abs(data))  # unlike `exp(-data)`, this cannot overflow
    return data * xp.where(data >= 0, 1, decay) / (1 + decay)


def _softplus_result(data: TensorArg, *, beta: float) -> StructInfo:
    if beta == 0:
        raise WorkbenchError("the result is divided by `beta`, so it cannot be 0")
    require_held(beta, _working_dtype(data), "`beta`")
    return _like_float_input(data)


@_elementwise("nn.softplus", infer=_softplus_result)
@_rounded_once
def softplus(xp: Backend, data: Tensor, beta: Float = 1.0, threshold: Float = 20.0) -> Array:
    """`log(1 + exp(beta * data)) / beta`, or `data` itself where `beta * data` is above `threshold`."""
    return xp.where(beta * data > threshold, data, xp.logaddexp(0, beta * data) / beta)


@softplus.as_loop_nest
def _softplus_nest(data: te.Tensor, *, beta: float, threshold: float) -> te.Tensor:
    def element(at: Index) -> PrimExpr:
        x = wide(data[at])
        return te.if_then_else(x * beta > threshold, x, log_add_exp(literal(0, x.dtype), x * beta) / beta)

    return fill(data, "T_softplus", element)


@softplus.differentiated_by
def _softplus_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    grad = widen(result_grad)
    scaled = widen(call.args[0]) * scalar(call.attrs.beta, grad)
    is_linear = scaled > scalar(call.attrs.threshold, grad)
    return [cast_like(R.where(is_linear, grad, grad * R.sigmoid(scaled)), result)]


def _softmax_result(data: TensorArg, *, axis: int) -> StructInfo:
    data.axis(axis)
    return _like_float_input(data)


_softmax_flops = per_input_element(SOFTMAX_FLOPS)
_softmax = partial(
    operator, infer=_softmax_result, factors=ruled_along_axis, flops=_softmax_flops, fusion="reduction"
)


def below_peak(xp: Backend, x: Array, axis: int) -> Array:
    return x - xp.max(x, axis=axis, keepdims=True, initial=-math.inf)


def below_peak_nest(data: te.Tensor, axis: int) -> Formula:
    peak = folded(te.max, "T_softmax_maxelem", data.shape, [axis], widening(data))
    return lambda at: wide(data[at]) - peak[without(at, [axis])]


@_softmax("nn.softmax")
@_rounded_once
def softmax(xp: Backend, data: Tensor, axis: Int = -1) -> Array:
    """Exponentials, scaled to sum to one along `axis`."""
    # XLA's CPU library can take all the rest as one kernel. If it took the sum with a mask before it too, XLA
    # would store the mask at the size of the data.
    weights = bounded_exp(xp, below_peak(xp, xp.opaque(data), axis))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


@softmax.as_loop_nest
def softmax_nest(data: te.Tensor, *, axis: int) -> te.Tensor:
    axis %= data.ndim
    shifted = below_peak_nest(data, axis)
    weights = te.compute(data.shape, lambda *at: te.intrinsic("exp", shifted(at)), "T_softmax_exp")
    total = folded(te.sum, "T_softmax_expsum", data.shape, [axis], weights.__getitem__)
    return fill(data, "T_softmax_norm", lambda at: weights[at] / total[without(at, [axis])])


@softmax.differentiated_by
def _softmax_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    weights, grad = widen(result), widen(result_grad)
    return [cast_like(weights * (grad - R.sum(grad * weights, call.attrs.axis, keepdims=True)), result)]


@_softmax("nn.log_softmax")
@_rounded_once
def log_softmax(xp: Backend, data: Tensor, axis: Int = -1) -> Array:
    """The logarithm of softmax, finite even where softmax rounds to zero."""
    shifted = below_peak(xp, data, axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))


@log_softmax.as_loop_nest
def _log_softmax_nest(data: te.Tensor, *, axis: int) -> te.Tensor:
    axis %= data.ndim
    shifted = below_peak_nest(data, axis)
    exp, log = intrinsic("exp"), intrinsic("log")
    total = folded(te.sum, "T_softmax_expsum", data.shape, [axis], lambda at: exp(shifted(at)))
    return fill(data, "T_log_softmax", lambda at: shifted(at) - log(total[without(at, [axis])]))


@log_softmax.differentiated_by
def _log_softmax_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    weights, grad = R.exp(widen(result)), widen(result_grad)
    return [cast_like(grad - weights * R.sum(grad, call.attrs.axis, keepdims=True), result)]


def _below_global_peak(call: Call, split: Partition) -> tuple[Expr, list[int]]:
    data, axes = call.args[0], [call.attrs.axis % rank_of(call.args[0])]
    return widen(data) - widen(split.reduce(data, "max", axes)), axes


@softmax.partitioned_by
def _softmax_shard(call: Call, split: Partition) -> Expr:
    shifted, axes = _below_global_peak(call, split)
    weights = R.exp(shifted)
    return weights / split.reduce(weights, "sum", axes)


@log_softmax.partitioned_by
def _log_softmax_shard(call: Call, split: Partition) -> Expr:
    shifted, axes = _below_global_peak(call, split)
    return shifted - R.log(split.reduce(R.exp(shifted), "sum", axes))


def _dropout_result(data: TensorArg) -> StructInfo:
    return TupleStructInfo([like_input(data)] * 2)


@operator("nn.dropout", infer=_dropout_result, factors=pointwise, flops=free)
def dropout(xp: Backend, data: Tensor, rate: Float = 0.5) -> tuple[Array, Array]:
    """Dropout at inference time, whatever the rate: the data as it is, and a mask of ones."""
    return data, xp.ones_like(data)


@dropout.as_loop_nest
def _dropout_nest(data: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
    return data, fill(data, "T_mask", lambda at: literal(1, data.dtype))


@dropout.differentiated_by
def _dropout_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The mask is all ones here. It is applied all the same, so that a plan counts what training keeps."""
    return [masked(fields_of(result)[1].astype("bool"), fields_of(result_grad)[0])]
