"""Normalisation layers."""

from collections.abc import Callable, Sequence

import numpy as np

from workbench.frontends.common.values import as_real, dims_of, dtype_of, in_dtype, in_one_dtype, scalar
from workbench.frontends.torch.converters import Context, Result, converts
from workbench.frontends.torch.families.operands import as_operand, filled, in_opmath, with_dims
from workbench.ir import Expr
from workbench.ir.dtypes import widened_dtype
from workbench.script import relax as R
from workbench.symbolic import Dim, product


def _operands(
    x: Expr, weight: Expr | None, bias: Expr | None, dims: Sequence[Dim]
) -> tuple[Expr, Expr, Expr]:
    """Relax needs both parameters, in the dtype of the data. PyTorch's may be wider."""
    weight = filled(dims, 1, dtype_of(x)) if weight is None else weight
    x, weight, bias = in_one_dtype(x, weight, filled(dims, 0, dtype_of(x)) if bias is None else bias)
    return x, weight, bias


def _last_axes(count: int) -> list[int]:
    return list(range(-count, 0))


def _statistics(
    data: Callable[[], Expr], axes: Sequence[int], eps: float, context: Context
) -> list[Expr | None]:
    """The mean and the reciprocal of the deviation, which the native operators return for the gradient."""
    if context.used.isdisjoint({1, 2}):
        return [None, None]
    x = as_real(data())
    found = R.mean(x, axes), R.rsqrt(R.variance(x, axes) + scalar(eps, x))
    wanted = context.result(1), context.result(2)
    return [with_dims(in_dtype(y, out.dtype), out.dims) for y, out in zip(found, wanted, strict=True)]


@converts("layer_norm")
def layer_norm(
    x: Expr, dims: Sequence[Dim], weight: Expr | None, bias: Expr | None, eps: float, *_: bool
) -> Expr:
    return in_dtype(
        R.nn.layer_norm(*_operands(x, weight, bias, dims), _last_axes(len(dims)), eps), dtype_of(x)
    )


@converts("native_layer_norm")
def native_layer_norm(
    x: Expr, dims: Sequence[Dim], weight: Expr | None, bias: Expr | None, eps: float, *, context: Context
) -> list[Expr | None]:
    return [
        layer_norm(x, dims, weight, bias, eps),
        *_statistics(lambda: x, _last_axes(len(dims)), eps, context),
    ]


@converts("rms_norm")
def rms_norm(x: Expr, dims: Sequence[Dim], weight: Expr | None, eps: float | None, *, out: Result) -> Expr:
    eps = float(np.finfo(widened_dtype(dtype_of(x))).eps) if eps is None else eps
    x, weight = in_one_dtype(x, filled(dims, 1, dtype_of(x)) if weight is None else weight)
    return in_dtype(R.nn.rms_norm(x, weight, _last_axes(len(dims)), eps), out.dtype)


@converts("group_norm")
def group_norm(x: Expr, groups: int, weight: Expr | None, bias: Expr | None, eps: float, *_: bool) -> Expr:
    dims = dims_of(x)
    operands = _operands(x if len(dims) > 2 else R.expand_dims(x, 2), weight, bias, dims[1:2])
    result = R.nn.group_norm(*operands, groups, 1, list(range(2, max(len(dims), 3))), eps)
    return with_dims(in_dtype(result, dtype_of(x)), dims)


@converts("native_group_norm")
def native_group_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    batch: Dim,
    channels: Dim,
    pixels: Dim,
    groups: int,
    eps: float,
    *,
    context: Context,
) -> list[Expr | None]:
    grouped = [batch, groups, channels // groups * pixels]
    result = group_norm(x, groups, weight, bias, eps)
    return [result, *_statistics(lambda: with_dims(x, grouped), [2], eps, context)]


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr,
    variance: Expr,
    momentum: float,
    eps: float,
    *,
    context: Context,
) -> list[Expr | None]:
    data, *rest = in_one_dtype(*_operands(x, weight, bias, dims_of(mean)), mean, variance)
    weight, bias, mean, variance = rest
    result = in_dtype(
        R.nn.batch_norm(data, weight, bias, mean, variance, 1, eps, training=False)[0], dtype_of(x)
    )
    unsaved = (context.result(at) if at in context.used else None for at in (1, 2))
    return [result, *(filled(out.dims, 0, out.dtype) if out else None for out in unsaved)]


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_by_batch(
    x: Expr, weight: Expr | None, bias: Expr | None, _: bool, momentum: float, eps: float, *, context: Context
) -> list[Expr | None]:
    """PyTorch's instance norm also comes to this, with its batch folded into the channels."""
    axes = [0, *range(2, len(dims_of(x)))]
    result = R.nn.instance_norm(*_operands(x, weight, bias, dims_of(x)[1:2]), 1, axes, eps)
    return [in_dtype(result, dtype_of(x)), *_statistics(lambda: x, axes, eps, context)]


@converts("_native_batch_norm_legit_functional")
def batch_norm_with_update(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr,
    variance: Expr,
    is_training: bool,
    momentum: float,
    eps: float,
    *,
    context: Context,
) -> list[Expr | None]:
    """Relax's own operator would update the running variance with the biased one."""
    if not is_training:
        found = batch_norm(x, weight, bias, mean, variance, momentum, eps, context=context)
        return [*found, mean, variance]
    axes, wide = [0, *range(2, len(dims_of(x)))], as_real(x)
    count = as_operand(product(dims_of(x)[axis] for axis in axes), dtype_of(wide))
    current = R.mean(wide, axes), R.variance(wide, axes) * (count / (count - scalar(1, count)))
    updated = (
        in_opmath(lambda old, new: old + (new - old) * scalar(momentum, old), dtype_of(old), old, new)
        for old, new in zip((mean, variance), current, strict=True)
    )
    return [*batch_norm_by_batch(x, weight, bias, True, momentum, eps, context=context), *updated]
