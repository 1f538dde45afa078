"""Normalisation layers."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Constant, Expr, StructInfo, Tuple, TupleStructInfo, tensor_of
from workbench.ir.dtypes import is_float, widened_dtype
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.flops import per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    cast_like,
    dims_of,
    element_count,
    fields_of,
    is_zeros,
    rank_of,
    reshape_like,
    reshaped,
    scalar,
    size_as_scalar,
    widen,
)
from workbench.ops.nn.channels import collected, require_multiple, spanning, spread
from workbench.ops.numerics import as_real, require_floats
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Count, Flag, Float, Int, Ints, Tensor
from workbench.ops.partitioning import Partition
from workbench.ops.reshaping import expand_dims
from workbench.ops.rules import like_input, require_dtype, require_same_size, with_size
from workbench.ops.te.nests import (
    Formula,
    Index,
    fill,
    from_front,
    mean_of,
    moments,
    picked,
    provably_equal,
    wide,
    widening,
    without,
)
from workbench.ops.unary import sqrt
from workbench.symbolic import Dim, PrimExpr, exact_quotient, product, same_size, simplify

_standardising = per_input_element(7)
"""Two sums, a subtraction, a square, a division, a scale and a shift."""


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
        dimensions = [(data, axis), *((parameter, position) for parameter in parameters)]
        stated = [(x, dim, x.dims[dim]) for x, dim in dimensions if x.dims and x.lists_sizes]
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


def _norm_nest(
    name: str,
    operands: Sequence[te.Tensor],
    spanned: Sequence[int],
    statistics: Sequence[Formula],
    group_of: Callable[[Index], Index],
    attrs: Mapping[str, Any],
) -> te.Tensor | None:
    """`_standardised` and `_affine`. An element takes the mean and the variance at `group_of` its index."""
    data, gamma, beta = operands
    if not all(provably_equal(each.shape, picked(data.shape, spanned)) for each in (gamma, beta)):
        return None

    def element(at: Index) -> PrimExpr:
        mean, variance = (statistic(group_of(at)) for statistic in statistics)
        x: PrimExpr = (wide(data[at]) - mean) / te.intrinsic("sqrt", variance + attrs["epsilon"])
        if attrs["scale"]:
            x = x * wide(gamma[picked(at, spanned)])
        return x + wide(beta[picked(at, spanned)]) if attrs["center"] else x

    return fill(data, f"T_{name}", element)


def _nest_over_axes(name: str, *operands: te.Tensor, axes: Sequence[int], **attrs: Any) -> te.Tensor | None:
    """The rule of a layer norm, and of an instance norm, whose parameters span its `channel_axis` instead."""
    if not is_float((data := operands[0]).dtype):
        return None
    axes = from_front(axes, data.ndim)
    spanned = [attrs["channel_axis"]] if "channel_axis" in attrs else axes
    statistics = moments(name, data.shape, axes, widening(data))
    return _norm_nest(name, operands, spanned, statistics, lambda at: without(at, axes), attrs)


class _Standardised:
    """Wide data, standardised over some axes in plain operators.

    That is done again in the backward pass, which keeps only a norm's data, and on the shards of split axes.
    """

    def __init__(
        self, x: Expr, over: Sequence[int] | Callable[[Expr], Expr], epsilon: float, *, centres: bool = True
    ) -> None:
        """`over` lists the axes, or is a function that takes the mean over them."""
        self._mean = over if callable(over) else partial(R.mean, axis=over, keepdims=True)
        self._centres = centres
        self.mean = self._mean(x)
        self.centred = x - self.mean if centres else x
        self.variance = self._mean(R.square(self.centred))
        self._scale = R.rsqrt(self.variance + scalar(epsilon, x))
        self.value = self.centred * self._scale

    def gradient(self, grad: Expr) -> Expr:
        """The gradient of the data, given that of `value`."""
        along_value = self.value * self._mean(grad * self.value)
        return ((grad - self._mean(grad) if self._centres else grad) - along_value) * self._scale


def _affine_gradients(call: Call, standard: Expr, grad: Expr, axes: Sequence[int]) -> tuple[Expr, Gradients]:
    """The gradient of the standardised data, and those of `gamma` and `beta`."""
    gamma, beta = call.args[1:3]
    of_beta = collected(grad, axes, beta) if call.attrs.center else None
    if not call.attrs.scale:
        return grad, [None, of_beta]
    return grad * spread(widen(gamma), axes, rank_of(grad)), [
        collected(grad * standard, axes, gamma),
        of_beta,
    ]


def _gradient_over_axes(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The rule of a layer norm and of an instance norm."""
    data, attrs = call.args[0], call.attrs
    standard = _Standardised(widen(data), attrs.axes, attrs.epsilon)
    spanned = [attrs.channel_axis] if "channel_axis" in attrs else attrs.axes
    grad, of_parameters = _affine_gradients(call, standard.value, widen(result_grad), spanned)
    return [cast_like(standard.gradient(grad), data), *of_parameters]


def _standardised_shard(
    call: Call, split: Partition, axes: Sequence[int], *, centres: bool = True
) -> _Standardised:
    x, axes = widen(call.args[0]), from_front(axes, rank_of(call.args[0]))
    mean = partial(split.reduce, reduction="mean", axes=axes)
    return _Standardised(x, mean, call.attrs.epsilon, centres=centres)


def _affine_shard(call: Call, x: Expr, axes: Sequence[int]) -> Expr:
    gamma, beta = (spread(widen(parameter), axes, rank_of(x)) for parameter in call.args[1:3])
    x = x * gamma if call.attrs.scale else x
    return x + beta if call.attrs.center else x


def _shard_over_axes(call: Call, split: Partition) -> Expr:
    """The partition rule of a layer norm and of an instance norm."""
    spanned = [call.attrs.channel_axis] if "channel_axis" in call.attrs else call.attrs.axes
    return _affine_shard(call, _standardised_shard(call, split, call.attrs.axes).value, spanned)


def _layer_result(data: TensorArg, *parameters: TensorArg, axes: Sequence[int]) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    return like_input(data) if _check_parameters(data, parameters, axes) else _rank_only(data)


def _layer_factors(data: TensorArg, *parameters: TensorArg, axes: Sequence[int]) -> Factors:
    labels, spanned = range(data.ndim), data.axes(axes)
    return Factors([labels, *(spanned for _ in parameters)], [labels], needs_rule=spanned)


@operator(
    "nn.layer_norm", infer=_layer_result, factors=_layer_factors, flops=_standardising, fusion="reduction"
)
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


layer_norm.as_loop_nest(partial(_nest_over_axes, "layer_norm"))
layer_norm.differentiated_by(_gradient_over_axes)
layer_norm.partitioned_by(_shard_over_axes)


@operator(
    "nn.rms_norm", infer=_layer_result, factors=_layer_factors, flops=per_input_element(4), fusion="reduction"
)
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


@rms_norm.as_loop_nest
def _rms_nest(data: te.Tensor, weight: te.Tensor, *, axes: Sequence[int], epsilon: float) -> te.Tensor:
    axes = from_front(axes, data.ndim)
    mean_square = mean_of("rms_norm_squares", data.shape, axes, lambda at: wide(data[at]) * wide(data[at]))

    def element(at: Index) -> PrimExpr:
        root = te.intrinsic("sqrt", mean_square(without(at, axes)) + epsilon)
        return wide(data[at]) / root * wide(weight[picked(at, axes)])

    return fill(data, "T_rms_norm", element)


@rms_norm.differentiated_by
def _rms_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data, weight), axes, grad = call.args, call.attrs.axes, widen(result_grad)
    unit = _Standardised(widen(data), axes, call.attrs.epsilon, centres=False)
    of_data = unit.gradient(grad * spread(widen(weight), axes, rank_of(data)))
    return [cast_like(of_data, data), collected(grad * unit.value, axes, weight)]


@rms_norm.partitioned_by
def _rms_shard(call: Call, split: Partition) -> Expr:
    unit = _standardised_shard(call, split, call.attrs.axes, centres=False).value
    return unit * spread(widen(call.args[1]), call.attrs.axes, rank_of(unit))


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
    labels, channels = range(data.ndim), [data.axis(channel_axis)]
    return Factors([labels, channels, channels], [labels], needs_rule=data.axes(axes))


@operator(
    "nn.instance_norm",
    infer=_instance_result,
    factors=_instance_factors,
    flops=_standardising,
    fusion="reduction",
)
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


instance_norm.as_loop_nest(partial(_nest_over_axes, "instance_norm"))
instance_norm.differentiated_by(_gradient_over_axes)
instance_norm.partitioned_by(_shard_over_axes)


def _group_result(data: TensorArg, *parameters: TensorArg, num_groups: int, **attrs: Any) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    if data.dims is not None:
        channels = data.dims[data.axis(attrs["channel_axis"])]
        require_multiple(data, "channels", channels, num_groups, "the number of groups")
    return _instance_result(data, *parameters, channel_axis=attrs["channel_axis"], axes=attrs["axes"])


def _group_factors(
    data: TensorArg, *_: TensorArg, num_groups: int, channel_axis: int, axes: Sequence[int]
) -> Factors:
    """The channels are split between groups, of which each device then has fewer."""
    labels, channel = range(data.ndim), data.axis(channel_axis)
    ruled = data.axes([channel_axis, *axes])
    return Factors([labels, [channel], [channel]], [labels], {channel: num_groups}, needs_rule=ruled)


@operator(
    "nn.group_norm", infer=_group_result, factors=_group_factors, flops=_standardising, fusion="reduction"
)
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


@group_norm.as_loop_nest
def _group_nest(data: te.Tensor, *parameters: te.Tensor, num_groups: int, **attrs: Any) -> te.Tensor | None:
    channel, *others = from_front([attrs["channel_axis"], *attrs["axes"]], data.ndim)
    members = exact_quotient(data.shape[channel], num_groups)
    if members is None or members == 0:
        return None

    def grouped(at: Index) -> PrimExpr:
        """The data, as if its channels were two axes: the group, and the position in it."""
        return wide(data[*at[:channel], at[channel] * members + at[channel + 1], *at[channel + 2 :]])

    def group_of(at: Index) -> Index:
        return without(with_size(at, channel, at[channel] // members), others)

    shape = [*data.shape[:channel], num_groups, members, *data.shape[channel + 1 :]]
    within_group = [axis + (axis >= channel) for axis in (channel, *others)]
    statistics = moments("group_norm", shape, within_group, grouped)
    return _norm_nest("group_norm", [data, *parameters], [channel], statistics, group_of, attrs)


def _in_groups(x: Expr, channel: int, groups: Dim) -> Expr:
    """`x` with its channels as two axes: the group, and the position in it."""
    dims = dims_of(x)
    members = simplify(dims[channel] // groups)
    return reshaped(x, [*dims[:channel], groups, members, *dims[channel + 1 :]])


@group_norm.differentiated_by
def _group_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    data, attrs = call.args[0], call.attrs
    channel, *others = from_front([attrs.channel_axis, *attrs.axes], rank_of(data))
    grouped = partial(_in_groups, channel=channel, groups=attrs.num_groups)
    within_group = [axis + (axis >= channel) for axis in (channel, *others)]
    standard = _Standardised(widen(grouped(data)), within_group, attrs.epsilon)
    grad, of_parameters = _affine_gradients(
        call, reshape_like(standard.value, data), widen(result_grad), [channel]
    )
    return [reshape_like(cast_like(standard.gradient(grouped(grad)), data), data), *of_parameters]


@group_norm.partitioned_by
def _group_shard(call: Call, split: Partition) -> Expr:
    data, attrs = call.args[0], call.attrs
    channel, *others = from_front([attrs.channel_axis, *attrs.axes], rank_of(data))
    groups = split.block(channel)
    if not any(map(split.is_split, others)):
        return group_norm(*call.args, **{**attrs, "num_groups": groups})
    grouped = _in_groups(data, channel, groups)
    count = product([dims_of(grouped)[channel + 1], *map(split.size, others)])

    def mean(x: Expr) -> Expr:
        for axis in others:
            x = split.masked(x, axis + (axis > channel), axis)
        within_group = [axis + (axis >= channel) for axis in (channel, *others)]
        total = split.all_reduce(R.sum(x, within_group, keepdims=True), "sum", *others)
        return total / size_as_scalar(count, x)

    standard = _Standardised(widen(grouped), mean, attrs.epsilon)
    return _affine_shard(call, reshape_like(standard.value, data), [channel])


def _batch_result(data: TensorArg, *parameters: TensorArg, axis: int) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    like = like_input if _check_parameters(data, parameters, [axis]) else _rank_only
    return TupleStructInfo(like(x) for x in (data, *parameters[2:]))


def _batch_factors(data: TensorArg, *parameters: TensorArg, axis: int, training: bool) -> Factors:
    channels = [data.axis(axis)]
    labels = range(data.ndim)
    ruled = [other for other in labels if training and other not in channels]
    return Factors([labels, *(channels for _ in parameters)], [labels, channels, channels], needs_rule=ruled)


@operator(
    "nn.batch_norm", infer=_batch_result, factors=_batch_factors, flops=_standardising, fusion="reduction"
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
        mean, variance = _moments(xp, x, [other for other in range(x.ndim) if other != axis % x.ndim])
        moving_mean, moving_var = (
            ((1 - momentum) * as_real(moving) + momentum * current.reshape(moving.shape)).astype(data.dtype)
            for moving, current in ((moving_mean, mean), (moving_var, variance))
        )
    else:
        mean, variance = (spanning(as_real(moving), [axis], x.ndim) for moving in (moving_mean, moving_var))
    result = _affine(_standardised(xp, x, mean, variance, epsilon), gamma, beta, [axis], center, scale)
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
    result = _norm_nest("batch_norm", [data, *affine], [axis], statistics, lambda at: [at[axis]], attrs)
    return None if result is None else [result, *moving]


@batch_norm.partitioned_by
def _batch_shard(call: Call, split: Partition) -> Expr:
    """The statistics are those of the whole batch, as in PyTorch's `SyncBatchNorm`."""
    (data, _, _, *moving), attrs = call.args, call.attrs
    others = [axis for axis in range(rank_of(data)) if axis != attrs.axis % rank_of(data)]
    standard = _standardised_shard(call, split, others)
    kept, gained = (scalar(share, standard.value) for share in (1 - attrs.momentum, attrs.momentum))
    currents = zip(moving, (standard.mean, standard.variance), strict=True)
    updated = (kept * widen(old) + gained * R.squeeze(current, others) for old, current in currents)
    return Tuple((_affine_shard(call, standard.value, [attrs.axis]), *updated))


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
        grad, of_parameters = _affine_gradients(call, value, widen(grad), channel)
        of_data = grad * scale
        of_mean = -collected(of_data, channel, moving[0]) + of_mean
        of_variance = (
            collected(of_data * value * scale * scalar(-0.5, scale), channel, moving[1]) + of_variance
        )
        return [cast_like(of_data, data), *of_parameters, of_mean, of_variance]

    others = [axis for axis in range(rank) if axis not in channel]
    standard = _Standardised(widen(data), others, attrs.epsilon)
    grad, of_parameters = _affine_gradients(call, standard.value, widen(grad), channel)
    of_data = standard.gradient(grad)
    share = scalar(attrs.momentum, grad) / element_count(data, others, grad)
    if not is_zeros(of_mean):
        of_data = of_data + share * per_channel(of_mean)
    if not is_zeros(of_variance):
        of_data = of_data + (share + share) * per_channel(of_variance) * standard.centred
    of_moving = (each * scalar(1 - attrs.momentum, each) for each in (of_mean, of_variance))
    return [cast_like(of_data, data), *of_parameters, *of_moving]
