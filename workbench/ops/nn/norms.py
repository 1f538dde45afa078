"""Normalisation layers."""

import itertools
import math
from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, TupleStructInfo, tensor_of
from workbench.ir.dtypes import is_float
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, labels_except
from workbench.ops.nn.attributes import Count
from workbench.ops.nn.channels import require_multiple, spanning
from workbench.ops.nn.precision import as_real, require_floats
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Flag, Float, Int, Ints, Tensor
from workbench.ops.rules import like_input, require_dtype, require_same_size
from workbench.symbolic import same_size


def _states_sizes(x: TensorArg) -> bool:
    whole = tensor_of(x.struct_info)
    return whole is not None and whole.dims is not None


def _check_parameters(data: TensorArg, parameters: Sequence[TensorArg], axes: Sequence[int]) -> bool:
    """Refuse parameters that cannot span `axes` of `data`, and say whether the stated sizes surely agree."""
    for parameter in parameters:
        if parameter.dtype != data.dtype:
            raise WorkbenchError(
                f"{data.name} is {data.dtype or 'of unknown dtype'}, "
                f"but {parameter.name} is {parameter.dtype or 'of unknown dtype'}"
            )
        if parameter.dims is None:
            raise WorkbenchError(f"{parameter.name} must be known to have rank {len(axes)}")
        parameter.of_rank(len(axes))
    certain = True
    for position, axis in enumerate(data.axes(axes)):
        places = [(data, axis), *((parameter, position) for parameter in parameters)]
        stated = [(x, dim, x.dims[dim]) for x, dim in places if x.dims and _states_sizes(x)]
        for (left, left_dim, left_size), (right, right_dim, right_size) in itertools.combinations(stated, 2):
            require_same_size(left, left_dim, right, right_dim)
            certain = certain and bool(same_size(left_size, right_size))
    return certain


def _rank_only(x: TensorArg) -> StructInfo:
    return tensor(None, x.dtype, x.ndim)


def _mean(xp: Backend, x: Array, axes: Sequence[int]) -> Array:
    # `np.mean` warns about an empty axis, even where the result is empty too.
    return xp.sum(x, axis=tuple(axes), keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def _moments(xp: Backend, x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """The mean and the variance, in two passes: one pass cancels badly when the mean is large."""
    mean = _mean(xp, x, axes)
    return mean, _mean(xp, xp.square(x - mean), axes)


def _standardised(xp: Backend, x: Array, mean: Array, variance: Array, epsilon: float) -> Array:
    return (x - mean) / xp.sqrt(variance + epsilon)


def _affine(x: Array, gamma: Array, beta: Array, axes: Sequence[int], center: bool, scale: bool) -> Array:
    """`x * gamma + beta` or the part of it that is asked for, rounded to the parameters' dtype."""
    if scale:
        x = x * spanning(as_real(gamma), axes, x.ndim)
    if center:
        x = x + spanning(as_real(beta), axes, x.ndim)
    return x.astype(gamma.dtype)


def _layer_result(data: TensorArg, *parameters: TensorArg, axes: Sequence[int]) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    return like_input(data) if _check_parameters(data, parameters, axes) else _rank_only(data)


def _layer_factors(data: TensorArg, *parameters: TensorArg, axes: Sequence[int]) -> Factors:
    labels = labels_except(data.ndim, data.axes(axes))
    return Factors([labels, *([None] * len(axes) for _ in parameters)], [labels])


@operator("nn.layer_norm", infer=_layer_result, factors=_layer_factors)
def layer_norm(
    xp: Backend,
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axes: Ints,
    epsilon: Float = 1e-5,
    center: Flag = True,
    scale: Flag = True,
) -> Array:
    """Standardise over `axes`, then scale by `gamma` and shift by `beta`, which span those axes."""
    x = as_real(data)
    return _affine(_standardised(xp, x, *_moments(xp, x, axes), epsilon), gamma, beta, axes, center, scale)


@operator("nn.rms_norm", infer=_layer_result, factors=_layer_factors)
def rms_norm(
    xp: Backend,
    data: Tensor,
    weight: Tensor,
    axes: Ints = -1,  # type: ignore[assignment]
    epsilon: Float = 1e-5,
) -> Array:
    """Divide by the root mean square over `axes`, then scale by `weight`, which spans those axes."""
    x = as_real(data)
    unit = x / xp.sqrt(_mean(xp, xp.square(x), axes) + epsilon)
    return (unit * spanning(as_real(weight), axes, x.ndim)).astype(data.dtype)


def _instance_result(
    data: TensorArg, gamma: TensorArg, beta: TensorArg, *, channel_axis: int, axes: Sequence[int]
) -> StructInfo:
    if data.axis(channel_axis) in data.axes(axes):
        raise WorkbenchError(
            f"axis {channel_axis} of {data.name} holds the channels, so `axes` cannot name it"
        )
    _check_parameters(data, [gamma, beta], [channel_axis])
    return like_input(data)


def _instance_factors(data: TensorArg, *_: TensorArg, channel_axis: int, axes: Sequence[int]) -> Factors:
    labels, channels = labels_except(data.ndim, data.axes(axes)), [data.axis(channel_axis)]
    return Factors([labels, channels, channels], [labels])


@operator("nn.instance_norm", infer=_instance_result, factors=_instance_factors)
def instance_norm(
    xp: Backend,
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    channel_axis: Int,
    axes: Ints,
    epsilon: Float = 1e-5,
    center: Flag = True,
    scale: Flag = True,
) -> Array:
    """Standardise over `axes`, then scale and shift each channel."""
    require_floats(data)
    x = as_real(data)
    standard = _standardised(xp, x, *_moments(xp, x, axes), epsilon)
    return _affine(standard, gamma, beta, [channel_axis], center, scale)


def _group_result(
    data: TensorArg,
    gamma: TensorArg,
    beta: TensorArg,
    *,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    if data.dims is not None:
        require_multiple(
            data, "channels", data.dims[data.axis(channel_axis)], num_groups, "the number of groups"
        )
    return _instance_result(data, gamma, beta, channel_axis=channel_axis, axes=axes)


def _group_factors(data: TensorArg, *_: TensorArg, channel_axis: int, axes: Sequence[int]) -> Factors:
    labels = labels_except(data.ndim, data.axes([channel_axis, *axes]))
    return Factors([labels, [None], [None]], [labels])


@operator("nn.group_norm", infer=_group_result, factors=_group_factors)
def group_norm(
    xp: Backend,
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: Count,
    channel_axis: Int,
    axes: Ints,
    epsilon: Float = 1e-5,
    center: Flag = True,
    scale: Flag = True,
) -> Array:
    """Standardise over `axes` and each group of channels, then scale and shift each channel."""
    channel, *others = (axis % data.ndim for axis in (channel_axis, *axes))
    split = [num_groups, data.shape[channel] // num_groups]
    x = as_real(data).reshape(*data.shape[:channel], *split, *data.shape[channel + 1 :])
    within_group = [axis + (axis >= channel) for axis in (channel, *others)]
    standard = _standardised(xp, x, *_moments(xp, x, within_group), epsilon).reshape(data.shape)
    return _affine(standard, gamma, beta, [channel], center, scale)


def _batch_result(data: TensorArg, *parameters: TensorArg, axis: int) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    like = like_input if _check_parameters(data, parameters, [axis]) else _rank_only
    return TupleStructInfo(like(x) for x in (data, *parameters[2:]))


def _batch_factors(data: TensorArg, *parameters: TensorArg, axis: int, training: bool) -> Factors:
    channels = [data.axis(axis)]
    labels = labels_except(data.ndim, set(range(data.ndim)) - set(channels) if training else ())
    return Factors([labels, *(channels for _ in parameters)], [labels, channels, channels])


@operator("nn.batch_norm", infer=_batch_result, factors=_batch_factors)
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
        mean, variance = _moments(xp, x, [other for other in range(x.ndim) if other != axis % x.ndim])
        moving_mean, moving_var = (
            ((1 - momentum) * as_real(moving) + momentum * current.reshape(moving.shape)).astype(data.dtype)
            for moving, current in ((moving_mean, mean), (moving_var, variance))
        )
    else:
        mean, variance = (spanning(as_real(moving), [axis], x.ndim) for moving in (moving_mean, moving_var))
    result = _affine(_standardised(xp, x, mean, variance, epsilon), gamma, beta, [axis], center, scale)
    return result, moving_mean, moving_var
