"""Normalising each channel by the statistics of the batch, or by their moving averages."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import Call, Constant, Expr, StructInfo, Tuple, TupleStructInfo, tensor_of
from workbench.ir.dtypes import is_float, widened_dtype
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.gradients import (
    Gradients,
    R,
    cast_like,
    element_count,
    fields_of,
    is_zeros,
    rank_of,
    scalar,
    widen,
)
from workbench.ops.nn.channels import collected, spanning, spread
from workbench.ops.nn.standardising import (
    Standardised,
    affine,
    affine_gradients,
    affine_shard,
    check_parameters,
    moments_over,
    norm_nest,
    rank_only,
    standardised,
    standardised_shard,
    standardising_flops,
)
from workbench.ops.numerics import as_real
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Flag, Float, Int, Tensor
from workbench.ops.partitioning import Partition
from workbench.ops.reshaping import expand_dims
from workbench.ops.rules import like_input, require_dtype
from workbench.ops.te.nests import (
    Formula,
    fill,
    moments,
    wide,
    widening,
)
from workbench.ops.unary import sqrt


def _batch_result(data: TensorArg, *parameters: TensorArg, axis: int) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    like = like_input if check_parameters(data, parameters, [axis]) else rank_only
    return TupleStructInfo(like(x) for x in (data, *parameters[2:]))


def _batch_factors(data: TensorArg, *parameters: TensorArg, axis: int, training: bool) -> Factors:
    channels = [data.axis(axis)]
    labels = range(data.ndim)
    ruled = [other for other in labels if training and other not in channels]
    return Factors([labels, *(channels for _ in parameters)], [labels, channels, channels], needs_rule=ruled)


@operator(
    "nn.batch_norm",
    infer=_batch_result,
    factors=_batch_factors,
    flops=standardising_flops,
    fusion="reduction",
)
def batch_norm(
    xp: Backend,
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: Int,
    epsilon: Float = 1e-5,
    center: Flag = True,
    scale: Flag = True,
    momentum: Float = 0.1,
    training: Flag = True,
) -> tuple[Array, Array, Array]:
    """Standardise each channel, and return the moving mean and variance too, updated if `training`."""
    x = as_real(data)
    if training:
        mean, variance = moments_over(xp, x, [other for other in range(x.ndim) if other != axis % x.ndim])
        moving_mean, moving_var = (
            ((1 - momentum) * as_real(moving) + momentum * current.reshape(moving.shape)).astype(data.dtype)
            for moving, current in ((moving_mean, mean), (moving_var, variance))
        )
    else:
        mean, variance = (spanning(as_real(moving), [axis], x.ndim) for moving in (moving_mean, moving_var))
    result = affine(standardised(xp, x, mean, variance, epsilon), gamma, beta, [axis], center, scale)
    return result, moving_mean, moving_var


@batch_norm.as_loop_nest
def _batch_nest(data: te.Tensor, *parameters: te.Tensor, axis: int, **attrs: Any) -> list[te.Tensor] | None:
    affine, moving, momentum = parameters[:2], parameters[2:], attrs["momentum"]

    def updated(old: te.Tensor, current: Formula) -> te.Tensor:
        return fill(old, f"T_{old.name}", lambda at: (1 - momentum) * wide(old[at]) + momentum * current(at))

    statistics: Sequence[Formula] = list(map(widening, moving))
    if attrs["training"]:
        others = [other for other in range(data.ndim) if other != axis % data.ndim]
        statistics = moments("batch_norm", data.shape, others, widening(data))
        moving = tuple(map(updated, moving, statistics))
    result = norm_nest("batch_norm", [data, *affine], [axis], statistics, lambda at: [at[axis]], attrs)
    return None if result is None else [result, *moving]


@batch_norm.partitioned_by
def _batch_shard(call: Call, split: Partition) -> Expr:
    """The statistics are those of the whole batch, as in PyTorch's `SyncBatchNorm`."""
    (data, _, _, *moving), attrs = call.args, call.attrs
    others = [axis for axis in range(rank_of(data)) if axis != attrs.axis % rank_of(data)]
    standard = standardised_shard(call, split, others)
    kept, gained = (scalar(share, standard.value) for share in (1 - attrs.momentum, attrs.momentum))
    currents = zip(moving, (standard.mean, standard.variance), strict=True)
    updated = (kept * widen(old) + gained * R.squeeze(current, others) for old, current in currents)
    return Tuple((affine_shard(call, standard.value, [attrs.axis]), *updated))


@batch_norm.decomposed_by
def _batch_parts(call: Call) -> Expr | None:
    """For inference: it uses the moving statistics and returns them, whatever `training` says."""
    data, gamma, beta, mean, variance = call.args
    stated = tensor_of(data.struct_info)
    if stated is None or stated.ndim < 0 or stated.dtype is None:
        return None
    others = [axis for axis in range(stated.ndim) if axis != call.attrs.axis % stated.ndim]
    # Like the operator, round once. In 16 bits `epsilon` could vanish, and the centred data overflow.
    working = widened_dtype(stated.dtype)

    def converted(x: Expr, dtype: str = working) -> Expr:
        return x if working == stated.dtype else x.astype(dtype)

    def per_channel(x: Expr) -> Expr:
        return expand_dims(converted(x), others) if others else converted(x)

    epsilon = Constant.of(np.array(call.attrs.epsilon, working))
    result = (converted(data) - per_channel(mean)) / sqrt(per_channel(variance) + epsilon)
    if call.attrs.scale:
        result = result * per_channel(gamma)
    if call.attrs.center:
        result = result + per_channel(beta)
    return Tuple((converted(result, stated.dtype), mean, variance))


@batch_norm.differentiated_by
def _batch_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data, _, _, *moving), attrs, rank = call.args, call.attrs, rank_of(call.args[0])
    channel = [attrs.axis % rank]
    grad, of_mean, of_variance = fields_of(result_grad)

    def per_channel(x: Expr) -> Expr:
        return spread(widen(x), channel, rank)

    if not attrs.training:
        mean, variance = map(per_channel, moving)
        scale = R.rsqrt(variance + scalar(attrs.epsilon, variance))
        value = (widen(data) - mean) * scale
        grad, of_parameters = affine_gradients(call, value, widen(grad), channel)
        of_data = grad * scale
        of_mean = -collected(of_data, channel, moving[0]) + of_mean
        of_variance = (
            collected(of_data * value * scale * scalar(-0.5, scale), channel, moving[1]) + of_variance
        )
        return [cast_like(of_data, data), *of_parameters, of_mean, of_variance]

    others = [axis for axis in range(rank) if axis not in channel]
    standard = Standardised(widen(data), others, attrs.epsilon)
    grad, of_parameters = affine_gradients(call, standard.value, widen(grad), channel)
    of_data = standard.gradient(grad)
    share = scalar(attrs.momentum, grad) / element_count(data, others, grad)
    if not is_zeros(of_mean):
        of_data = of_data + share * per_channel(of_mean)
    if not is_zeros(of_variance):
        of_data = of_data + (share + share) * per_channel(of_variance) * standard.centred
    of_moving = (each * scalar(1 - attrs.momentum, each) for each in (of_mean, of_variance))
    return [cast_like(of_data, data), *of_parameters, *of_moving]
