"""The gradients that TVM's `Gradient` pass emits as single operators."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.relations import contradiction
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import Domain
from workbench.ops.factors import Factors
from workbench.ops.flops import per_input_element
from workbench.ops.gradients import (
    GradientRule,
    Gradients,
    R,
    cast_like,
    dims_of,
    dtype_of,
    expanded,
    masked,
    of_first,
    rank_of,
    widen,
)
from workbench.ops.local_indices import localized, where_own
from workbench.ops.nn.channels import spread
from workbench.ops.nn.layouts import layout_of, out_layout_follows
from workbench.ops.nn.losses import (
    LossReduction,
    TargetShard,
    class_axis,
    nll_factors,
    nll_loss,
    sample_weights,
)
from workbench.ops.nn.pooling import Pooling, pool_layouts, pooled_result, pooling_factors
from workbench.ops.nn.windows import Slide, per_axis, per_side, tap_slices
from workbench.ops.numerics import as_real, checked_indices, require_floats
from workbench.ops.operands import Operands, TensorArg, tensor
from workbench.ops.parameters import Array, Flag, Int, Ints, MaybeInt, Tensor, or_none
from workbench.ops.partitioning import Partition
from workbench.ops.rules import like_input, require_indices


def gradient_type(x: TensorArg, output_grad: TensorArg, result: StructInfo) -> StructInfo:
    """The type of the gradient of `x`, given the `result` of the forward operator."""
    stated = tensor(output_grad.dims, output_grad.dtype)
    if reason := contradiction(Operands().complete(result), Operands().complete(stated)):
        raise WorkbenchError(f"{output_grad.name} must be like the forward operator's result, but {reason}")
    return like_input(x)


def _nll_result(
    output_grad: TensorArg, predictions: TensorArg, *others: TensorArg, reduction: str
) -> StructInfo:
    return gradient_type(
        predictions, output_grad, nll_loss.infer_rule(predictions, *others, reduction=reduction)
    )


def _nll_factors(_: TensorArg, *operands: TensorArg, reduction: str) -> Factors:
    forward, scores = nll_factors(*operands, reduction=reduction), range(operands[0].ndim)
    ruled = scores if reduction == "mean" else [class_axis(len(scores))]
    return Factors([*forward.results, *forward.operands], [scores], needs_rule=ruled)


@operator(
    "grad.nll_loss_backward",
    infer=_nll_result,
    factors=_nll_factors,
    flops=lambda _, predictions, *rest: predictions.size,
)
def nll_loss_backward(
    xp: Backend,
    output_grad: Tensor,
    predictions: Tensor,
    targets: Tensor,
    weights: Tensor = None,
    reduction: LossReduction = "mean",
    ignore_index: Int = -100,
) -> Array:
    """The gradient of `R.nn.nll_loss` by its predictions."""
    require_floats(predictions)
    axis, output_grad = class_axis(predictions.ndim), as_real(output_grad)
    classes = predictions.shape[axis]
    is_counted, targets, weight = sample_weights(
        xp, targets, weights, classes, ignore_index, output_grad.dtype
    )
    slopes = -weight * (output_grad / xp.sum(weight) if reduction == "mean" else output_grad)
    is_target = is_counted[..., None] & (targets[..., None] == xp.arange(classes))
    return xp.moveaxis(xp.where(is_target, slopes[..., None], 0), -1, axis).astype(predictions.dtype)


@nll_loss_backward.partitioned_by
def _nll_shard(call: Call, split: Partition) -> Expr:
    grad, *operands = call.args
    targets, grad = TargetShard(call, split, operands), widen(grad)
    slopes = targets.weighted(
        -(grad / targets.total_weight(grad) if call.attrs.reduction == "mean" else grad)
    )
    classes = R.arange(split.block(targets.classes), dtype=dtype_of(targets.local))
    added = [targets.classes]
    is_target = R.equal(expanded(targets.local, added), spread(classes, added, rank_of(operands[0])))
    return masked(is_target, cast_like(expanded(slopes, added if rank_of(slopes) else ()), operands[0]))


@nll_loss_backward.takes_values_in
def _nll_domains(_: TensorArg, *operands: TensorArg) -> Any:
    assert nll_loss.domain_rule is not None
    return nll_loss.domain_rule(*operands)


@nll_loss_backward.differentiated_by
def _nll_backward_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """Its product with `result_grad` is that of `output_grad` with the loss of `result_grad`."""
    output_grad, _, *labels = call.args
    loss = nll_loss.call(result_grad, *labels, **call.attrs)
    return [loss, None, *nll_loss.gradient(loss, loss, output_grad)[1:]]


def _take_result(output_grad: TensorArg, x: TensorArg, indices: TensorArg, *, axis: int | None) -> StructInfo:
    require_indices(indices)
    if x.dims is None or indices.dims is None:
        return like_input(x)
    dims, at = ((x.size,), 0) if axis is None else (x.dims, x.axis(axis))
    return gradient_type(x, output_grad, tensor([*dims[:at], *indices.dims, *dims[at + 1 :]], x.dtype))


def _take_factors(_: TensorArg, x: TensorArg, indices: TensorArg, *, axis: int | None) -> Factors:
    """Each device adds up the slices of its own indices, or those that belong in its own rows."""
    picks = range(x.ndim, x.ndim + indices.ndim)
    if axis is None and x.ndim != 1:
        whole = [None] * x.ndim
        return Factors([picks, whole, picks], [whole], reduction="sum", ignores_identity=True)
    data, at = range(x.ndim), x.axis(axis or 0)
    operands = [[*data[:at], *picks, *data[at + 1 :]], data, picks]
    return Factors(operands, [data], reduction="sum", ignores_identity=True, needs_rule=[at])


# TVM gives this the attributes of `take`, and prints an empty `mode`.
@operator(
    "grad.take_backward",
    infer=_take_result,
    factors=_take_factors,
    flops=per_input_element(1),
    ignores={"mode": ""},
)
def take_backward(
    xp: Backend, output_grad: Tensor, x: Tensor, indices: Tensor, axis: MaybeInt = None
) -> Array:
    """The gradient of `R.take` by its data. Without an axis, the indices count through all of `x`."""
    require_floats(x)
    shape, at = ((x.size,), 0) if axis is None else (x.shape, axis % x.ndim)
    slices = as_real(output_grad).reshape(*shape[:at], indices.size, *shape[at + 1 :])
    total = _added_up(
        xp, xp.moveaxis(slices, at, 0), checked_indices(xp, indices.reshape(-1), shape[at]), shape[at]
    )
    return xp.moveaxis(total, 0, at).reshape(x.shape).astype(x.dtype)


@take_backward.partitioned_by
def _take_shard(call: Call, split: Partition) -> Expr:
    grad, x, indices = call.args
    axis = (call.attrs.axis or 0) % rank_of(x)
    local = localized(split, indices, axis)
    grad = where_own(grad, [local], rank_of(x) - 1 - axis)
    if split.result_dtype != dtype_of(x):  # a partial sum
        grad, x = widen(grad), widen(x)
    return take_backward(grad, x, local, axis)


@take_backward.takes_values_in
def _take_domains(_: TensorArg, x: TensorArg, indices: TensorArg, *, axis: int | None) -> dict[str, Domain]:
    return {"indices": Domain.indices(x.size if axis is None else x.of_rank(x.ndim)[axis])}


@take_backward.differentiated_by
def _take_backward_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    axis = call.attrs.axis
    return of_first(call, R.take(R.flatten(result_grad) if axis is None else result_grad, call.args[2], axis))


def _added_up(xp: Backend, slices: Array, places: Array, count: int) -> Array:
    """`count` slices, each the sum of those of `slices` that have its place."""
    zeros = xp.zeros((count, *slices.shape[1:]), slices.dtype)
    return xp.scatter(zeros, [places], slices, "add") if slices.size and count else zeros


def _pool_result(output_grad: TensorArg, data: TensorArg, **attributes: Any) -> StructInfo:
    return gradient_type(data, output_grad, pooled_result(data, **attributes))


def _pool_factors(output_grad: TensorArg, data: TensorArg, *, layout: str, out_layout: str) -> Factors:
    forward = pooling_factors(data, layout=layout, out_layout=out_layout)
    return Factors([*forward.results, *forward.operands], forward.operands)


def _share_of_maximum(xp: Backend, pooling: Pooling, data: Array, taps: Array, is_inside: Array) -> Array:
    """All of a window's gradient goes to the first of its largest elements."""
    values = xp.where(
        is_inside, data.reshape(*data.shape[:2], math.prod(data.shape[2:]))[..., taps], -math.inf
    )
    is_largest = is_inside & ~(values < xp.max(values, axis=-1, keepdims=True))
    return xp.argmax(is_largest, axis=-1)[..., None] == np.arange(taps.shape[-1])


def _share_of_mean(xp: Backend, pooling: Pooling, data: Array, taps: Array, is_inside: Array) -> Array:
    counts = np.outer(*pooling.counts(data, with_padding=pooling.count_include_pad))
    return (1 / np.maximum(counts, 1))[..., None].astype(data.dtype)


def _mean_backward_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [R.nn.avg_pool2d(result_grad, **call.attrs), None]


def _maximum_backward_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """What `result_grad` holds where each window of the data is greatest."""
    (output_grad, data), attrs = call.args, dict(call.attrs)
    source, target = pool_layouts(attrs.pop("layout"), attrs.pop("out_layout"))
    window = Pooling(**attrs).window

    def taps(x: Expr, fill: float) -> Expr:
        x = source.unpacked(x)
        stops = list(map(Slide.output_size, window, dims_of(x)[2:]))
        return R.stack(tap_slices(x, window, stops, fill), -1)

    first = R.argmax(taps(widen(data), -math.inf), -1, keepdims=True)
    picked = R.squeeze(R.gather_elements(taps(result_grad, 0), first, -1), -1)
    return [target.packed_like(picked, output_grad), None]


def _declare_pool_backward(name: str, share: Callable[..., Array], gradient: GradientRule) -> None:
    @operator(
        f"grad.{name}_backward",
        infer=_pool_result,
        factors=_pool_factors,
        flops=lambda output_grad, _, *, pool_size: output_grad.size * math.prod(pool_size),
        settle=out_layout_follows("layout"),
        doc=f"The gradient of `R.nn.{name}` by its data.",
    )
    def backward(
        xp: Backend,
        output_grad: Tensor,
        data: Tensor,
        pool_size: Annotated[Ints, per_axis(2)] = (1, 1),
        strides: Annotated[Ints, per_axis(2)] = (1, 1),
        padding: Annotated[Ints, per_side(2)] = (0, 0, 0, 0),
        dilation: Annotated[Ints, per_axis(2)] = (1, 1),
        ceil_mode: Flag = False,
        count_include_pad: Flag = False,
        layout: Annotated[str, layout_of("NCHW")] = "NCHW",
        out_layout: Annotated[str | None, or_none(layout_of("NCHW"))] = None,
    ) -> Array:
        require_floats(data)
        if not data.size:
            return data
        pooling = Pooling(pool_size, strides, padding, dilation, ceil_mode, count_include_pad)
        source, target = pool_layouts(layout, out_layout)
        x = as_real(source.unpack(data))
        taps, is_inside = _taps(pooling, *x.shape[2:])
        # A blocked layout may have filled up the result's last block.
        stops = as_real(target.unpack(output_grad))[tuple(map(slice, (*x.shape[:2], *taps.shape[:2])))]
        shares = xp.where(is_inside, stops[..., None] * share(xp, pooling, x, taps, is_inside), 0)
        slices = xp.moveaxis(shares.reshape(*x.shape[:2], taps.size), 2, 0)
        total = _added_up(xp, slices, taps.reshape(-1), math.prod(x.shape[2:]))
        return source.pack(xp, xp.moveaxis(total, 0, 2).reshape(x.shape).astype(data.dtype))

    backward.differentiated_by(gradient)


def _taps(pooling: Pooling, height: int, width: int) -> tuple[Array, Array]:
    """For each window and each of its taps: the place in the flat image, and whether it is inside."""
    down, across = pooling.window
    rows, columns = down.positions(height)[:, None, :, None], across.positions(width)[None, :, None, :]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    shape = *is_inside.shape[:2], down.taps * across.taps
    return np.where(is_inside, rows * width + columns, 0).reshape(shape), is_inside.reshape(shape)


_declare_pool_backward("max_pool2d", _share_of_maximum, _maximum_backward_gradient)
_declare_pool_backward("avg_pool2d", _share_of_mean, _mean_backward_gradient)
