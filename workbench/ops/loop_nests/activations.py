"""Activation functions, softmax and dropout."""

import math

from workbench.ops import te
from workbench.ops.loop_nests.common import (
    Formula,
    Index,
    fill,
    folded,
    log_add_exp,
    loop_nest,
    provably_equal,
    wide,
    without,
)
from workbench.ops.loop_nests.elementwise import declare
from workbench.ops.nn.activations import SELU_ALPHA, SELU_SCALE
from workbench.ops.te import Tensor
from workbench.symbolic import PrimExpr, literal


def _leaky(x: PrimExpr, slope: PrimExpr | float) -> PrimExpr:
    return te.if_then_else(x > 0, x, x * slope)


def _gelu(x: PrimExpr) -> PrimExpr:
    return 0.5 * x * (1 + te.intrinsic("erf", x * math.sqrt(0.5)))


def _gelu_tanh(x: PrimExpr) -> PrimExpr:
    return 0.5 * x * (1 + te.intrinsic("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _selu(x: PrimExpr) -> PrimExpr:
    half = te.intrinsic("tanh", x * 0.5)  # `exp(x) - 1` by way of tanh, which does not cancel near zero
    return SELU_SCALE * te.if_then_else(x > 0, x, 2 * SELU_ALPHA * half / (1 - half))


declare("nn.relu", lambda x: x if x.dtype == "bool" else te.max(x, literal(0, x.dtype)))
declare("nn.gelu", lambda x: _gelu(wide(x)))
declare("nn.gelu_tanh", lambda x: _gelu_tanh(wide(x)))
declare("nn.selu", lambda x: _selu(wide(x)))
declare("nn.silu", lambda x: wide(x) * te.intrinsic("sigmoid", wide(x)))


@loop_nest("nn.leakyrelu", kernel="leaky_relu")
def _leaky_relu(data: Tensor, *, alpha: float) -> Tensor:
    return fill(data, "T_leaky_relu", lambda at: _leaky(wide(data[at]), alpha))


@loop_nest("nn.prelu")
def _prelu(data: Tensor, alpha: Tensor, *, axis: int) -> Tensor | None:
    is_shared = alpha.shape == (1,)
    if not is_shared and not provably_equal(alpha.shape, [data.shape[axis]]):
        return None

    def element(at: Index) -> PrimExpr:
        x = wide(data[at])
        return _leaky(x, alpha[0 if is_shared else at[axis]].astype(x.dtype))

    return fill(data, "T_prelu", element)


@loop_nest("nn.softplus")
def _softplus(data: Tensor, *, beta: float, threshold: float) -> Tensor:
    def element(at: Index) -> PrimExpr:
        x = wide(data[at])
        return te.if_then_else(x * beta > threshold, x, log_add_exp(literal(0, x.dtype), x * beta) / beta)

    return fill(data, "T_softplus", element)


def below_peak(data: Tensor, axis: int) -> Formula:
    peak = folded(te.max, "T_softmax_maxelem", data.shape, [axis], lambda at: wide(data[at]))
    return lambda at: wide(data[at]) - peak[without(at, [axis])]


@loop_nest("nn.softmax")
def softmax(data: Tensor, *, axis: int) -> Tensor:
    axis %= data.ndim
    shifted = below_peak(data, axis)
    weights = te.compute(data.shape, lambda *at: te.intrinsic("exp", shifted(at)), "T_softmax_exp")
    total = folded(te.sum, "T_softmax_expsum", data.shape, [axis], weights.__getitem__)
    return fill(data, "T_softmax_norm", lambda at: weights[at] / total[without(at, [axis])])


@loop_nest("nn.log_softmax")
def _log_softmax(data: Tensor, *, axis: int) -> Tensor:
    axis %= data.ndim
    shifted = below_peak(data, axis)
    total = folded(
        te.sum, "T_softmax_expsum", data.shape, [axis], lambda at: te.intrinsic("exp", shifted(at))
    )
    return fill(
        data, "T_log_softmax", lambda at: shifted(at) - te.intrinsic("log", total[without(at, [axis])])
    )


@loop_nest("nn.dropout")
def _dropout(data: Tensor) -> tuple[Tensor, Tensor]:
    return data, fill(data, "T_mask", lambda at: literal(1, data.dtype))
