"""Layers that normalise each sample by its own statistics."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import is_float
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
    rank_of,
    reshape_like,
    reshaped,
    size_as_scalar,
    widen,
)
from workbench.ops.nn.channels import collected, require_multiple, spanning, spread
from workbench.ops.nn.standardising import (
    Standardised,
    affine,
    affine_gradients,
    affine_shard,
    check_parameters,
    mean_over,
    moments_over,
    norm_nest,
    rank_only,
    standardised,
    standardised_shard,
    standardising_flops,
)
from workbench.ops.numerics import as_real, require_floats
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Count, Flag, Float, Int, Ints, Tensor
from workbench.ops.partitioning import Partition
from workbench.ops.rules import like_input, require_dtype, with_size
from workbench.ops.te.nests import (
    Index,
    fill,
    from_front,
    mean_of,
    moments,
    picked,
    wide,
    widening,
    without,
)
from workbench.symbolic import Dim, PrimExpr, exact_quotient, product, simplify


def _nest_over_axes(name: str, *operands: te.Tensor, axes: Sequence[int], **attrs: Any) -> te.Tensor | None:
    """The rule of a layer norm, and of an instance norm, whose parameters span its `channel_axis` instead."""
    if not is_float((data := operands[0]).dtype):
        return None
    axes = from_front(axes, data.ndim)
    spanned = [attrs["channel_axis"]] if "channel_axis" in attrs else axes
    statistics = moments(name, data.shape, axes, widening(data))
    return norm_nest(name, operands, spanned, statistics, lambda at: without(at, axes), attrs)


def _gradient_over_axes(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The rule of a layer norm and of an instance norm."""
    data, attrs = call.args[0], call.attrs
    standard = Standardised(widen(data), attrs.axes, attrs.epsilon)
    spanned = [attrs.channel_axis] if "channel_axis" in attrs else attrs.axes
    grad, of_parameters = affine_gradients(call, standard.value, widen(result_grad), spanned)
    return [cast_like(standard.gradient(grad), data), *of_parameters]


def _shard_over_axes(call: Call, split: Partition) -> Expr:
    """The partition rule of a layer norm and of an instance norm."""
    spanned = [call.attrs.channel_axis] if "channel_axis" in call.attrs else call.attrs.axes
    return affine_shard(call, standardised_shard(call, split, call.attrs.axes).value, spanned)


def _layer_result(data: TensorArg, *parameters: TensorArg, axes: Sequence[int]) -> StructInfo:
    require_dtype(data, is_float, "a float tensor")
    return like_input(data) if check_parameters(data, parameters, axes) else rank_only(data)


def _layer_factors(data: TensorArg, *parameters: TensorArg, axes: Sequence[int]) -> Factors:
    labels, spanned = range(data.ndim), data.axes(axes)
    return Factors([labels, *(spanned for _ in parameters)], [labels], needs_rule=spanned)


@operator(
    "nn.layer_norm",
    infer=_layer_result,
    factors=_layer_factors,
    flops=standardising_flops,
    fusion="reduction",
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
    return affine(standardised(xp, x, *moments_over(xp, x, axes), epsilon), gamma, beta, axes, center, scale)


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
    unit = x / xp.sqrt(mean_over(xp, xp.square(x), axes) + epsilon)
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
    unit = Standardised(widen(data), axes, call.attrs.epsilon, centres=False)
    of_data = unit.gradient(grad * spread(widen(weight), axes, rank_of(data)))
    return [cast_like(of_data, data), collected(grad * unit.value, axes, weight)]


@rms_norm.partitioned_by
def _rms_shard(call: Call, split: Partition) -> Expr:
    unit = standardised_shard(call, split, call.attrs.axes, centres=False).value
    return unit * spread(widen(call.args[1]), call.attrs.axes, rank_of(unit))


def _instance_result(
    data: TensorArg, gamma: TensorArg, beta: TensorArg, *, channel_axis: int, axes: Sequence[int]
) -> StructInfo:
    if data.axis(channel_axis) in data.axes(axes):
        raise WorkbenchError(
            f"axis {channel_axis} of {data.name} holds the channels, so `axes` cannot name it"
        )
    check_parameters(data, [gamma, beta], [channel_axis])
    return like_input(data)


def _instance_factors(data: TensorArg, *_: TensorArg, channel_axis: int, axes: Sequence[int]) -> Factors:
    labels, channels = range(data.ndim), [data.axis(channel_axis)]
    return Factors([labels, channels, channels], [labels], needs_rule=data.axes(axes))


@operator(
    "nn.instance_norm",
    infer=_instance_result,
    factors=_instance_factors,
    flops=standardising_flops,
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
    standard = standardised(xp, x, *moments_over(xp, x, axes), epsilon)
    return affine(standard, gamma, beta, [channel_axis], center, scale)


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
    "nn.group_norm",
    infer=_group_result,
    factors=_group_factors,
    flops=standardising_flops,
    fusion="reduction",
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
    standard = standardised(xp, x, *moments_over(xp, x, within_group), epsilon).reshape(data.shape)
    return affine(standard, gamma, beta, [channel], center, scale)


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
    return norm_nest("group_norm", [data, *parameters], [channel], statistics, group_of, attrs)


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
    standard = Standardised(widen(grouped(data)), within_group, attrs.epsilon)
    grad, of_parameters = affine_gradients(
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

    standard = Standardised(widen(grouped), mean, attrs.epsilon)
    return affine_shard(call, reshape_like(standard.value, data), [channel])
