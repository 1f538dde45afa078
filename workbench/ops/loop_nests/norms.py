"""Normalisation layers."""

from collections.abc import Sequence

from workbench.ir.dtypes import is_float
from workbench.ops import te
from workbench.ops.loop_nests.common import (
    Formula,
    Index,
    fill,
    from_front,
    loop_nest,
    picked,
    provably_equal,
    wide,
    without,
)
from workbench.ops.loop_nests.reductions import mean_of, moments
from workbench.ops.rules import with_size
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, exact_quotient


def _widened(x: Tensor) -> Formula:
    return lambda at: wide(x[at])


def _span(parameters: Sequence[Tensor], data: Tensor, axes: Sequence[int]) -> bool:
    return all(provably_equal(each.shape, picked(data.shape, axes)) for each in parameters)


def _standard(x: PrimExpr, mean: PrimExpr, variance: PrimExpr, epsilon: float) -> PrimExpr:
    return (x - mean) / te.intrinsic("sqrt", variance + epsilon)


def _standardised(
    name: str, shape: Sequence[Dim], axes: Sequence[int], x: Formula, epsilon: float
) -> Formula:
    mean, variance = moments(name, shape, axes, x)
    return lambda at: _standard(x(at), mean(without(at, axes)), variance(without(at, axes)), epsilon)


def _affine(
    x: Formula, gamma: Tensor, beta: Tensor, axes: Sequence[int], center: bool, scale: bool
) -> Formula:
    def element(at: Index) -> PrimExpr:
        scaled: PrimExpr = x(at) * wide(gamma[picked(at, axes)]) if scale else x(at)
        return scaled + wide(beta[picked(at, axes)]) if center else scaled

    return element


@loop_nest("nn.layer_norm")
def _layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    axes: Sequence[int],
    epsilon: float,
    center: bool,
    scale: bool,
) -> Tensor:
    axes = from_front(axes, data.ndim)
    standard = _standardised("layer_norm", data.shape, axes, _widened(data), epsilon)
    return fill(data, "T_layer_norm", _affine(standard, gamma, beta, axes, center, scale))


@loop_nest("nn.rms_norm")
def _rms_norm(data: Tensor, weight: Tensor, *, axes: Sequence[int], epsilon: float) -> Tensor:
    axes = from_front(axes, data.ndim)
    mean_square = mean_of("rms_norm_squares", data.shape, axes, lambda at: wide(data[at]) * wide(data[at]))

    def element(at: Index) -> PrimExpr:
        root = te.intrinsic("sqrt", mean_square(without(at, axes)) + epsilon)
        return wide(data[at]) / root * wide(weight[picked(at, axes)])

    return fill(data, "T_rms_norm", element)


@loop_nest("nn.instance_norm")
def _instance_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float,
    center: bool,
    scale: bool,
) -> Tensor | None:
    if not is_float(data.dtype) or not _span([gamma, beta], data, [channel_axis]):
        return None
    standard = _standardised(
        "instance_norm", data.shape, from_front(axes, data.ndim), _widened(data), epsilon
    )
    return fill(data, "T_instance_norm", _affine(standard, gamma, beta, [channel_axis], center, scale))


@loop_nest("nn.group_norm")
def _group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float,
    center: bool,
    scale: bool,
) -> Tensor | None:
    channel, *others = from_front([channel_axis, *axes], data.ndim)
    members = exact_quotient(data.shape[channel], num_groups)
    if members is None or members == 0 or not _span([gamma, beta], data, [channel]):
        return None

    def grouped(at: Index) -> PrimExpr:
        """The data, as if its channels were two axes: the group, and the place in it."""
        return wide(data[*at[:channel], at[channel] * members + at[channel + 1], *at[channel + 2 :]])

    shape = [*data.shape[:channel], num_groups, members, *data.shape[channel + 1 :]]
    within_group = [axis + (axis >= channel) for axis in (channel, *others)]
    mean, variance = moments("group_norm", shape, within_group, grouped)

    def standard(at: Index) -> PrimExpr:
        group = without(with_size(at, channel, at[channel] // members), others)
        return _standard(wide(data[at]), mean(group), variance(group), epsilon)

    return fill(data, "T_group_norm", _affine(standard, gamma, beta, [channel], center, scale))


@loop_nest("nn.batch_norm")
def _batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *moving: Tensor,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    momentum: float,
    training: bool,
) -> list[Tensor]:
    def updated(old: Tensor, current: Formula) -> Tensor:
        return fill(old, f"T_{old.name}", lambda at: (1 - momentum) * wide(old[at]) + momentum * current(at))

    if training:
        others = [other for other in range(data.ndim) if other != axis % data.ndim]
        mean, variance = moments("batch_norm", data.shape, others, _widened(data))
        moving = tuple(map(updated, moving, (mean, variance)))
    else:
        mean, variance = map(_widened, moving)

    def standard(at: Index) -> PrimExpr:
        return _standard(wide(data[at]), mean([at[axis]]), variance([at[axis]]), epsilon)

    return [fill(data, "T_batch_norm", _affine(standard, gamma, beta, [axis], center, scale)), *moving]
