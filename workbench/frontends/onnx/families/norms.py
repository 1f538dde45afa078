"""Normalisation layers."""

from collections.abc import Sequence
from typing import Any

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_broadcasts_to, require_shape
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import (
    as_real,
    axis_of,
    dims_of,
    dtype_of,
    in_dtype,
    in_one_dtype,
    scalar,
    shape_of,
)
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import product


@converts("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    context: Any,
) -> list[Expr]:
    """Before opset 14, a node asks for training by having more outputs, whether or not they are read."""
    if context.graph.opset < 14 and any(context.node.output[1:]):
        raise UnsupportedError("training, which its further outputs ask for, is supported from opset 14")
    data, gamma, beta, means, variances = in_one_dtype(x, scale, bias, mean, variance)
    # Relax's momentum weighs the batch, and ONNX's the past.
    results = R.nn.batch_norm(
        data, gamma, beta, means, variances, 1, epsilon, momentum=1 - momentum, training=bool(training_mode)
    )
    likes = [x, mean, variance] if training_mode else [x]
    return [in_dtype(results[at], dtype_of(like)) for at, like in enumerate(likes)]


def _check_stash_type(x: Expr, stash_type: int) -> None:
    """Relax's norms work in float32, or in float64 if the data is."""
    if (dtype := dtype_named(stash_type)) not in ("float32", dtype_of(x)):
        raise UnsupportedError(f"a `stash_type` of {dtype} is not supported for {dtype_of(x)}")


def _axes_from(x: Expr, axis: int) -> list[int]:
    require_at_most(1, product(dims_of(x)[axis_of(x, axis) :]), "there are elements to normalise")
    return list(range(axis_of(x, axis), len(dims_of(x))))


def _spans(parameter: Expr, x: Expr, axes: Sequence[int]) -> bool:
    """Whether it has just the shape that Relax's norms take. ONNX's take any that broadcasts."""
    return list(dims_of(parameter)) == [dims_of(x)[axis] for axis in axes]


def _inverse_root(x: Expr, epsilon: float) -> Expr:
    return R.rsqrt(x + scalar(epsilon, x))


@converts("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    context: Any,
) -> list[Expr]:
    _check_stash_type(x, stash_type)
    axes, shift = _axes_from(x, axis), R.zeros_like(scale) if bias is None else bias
    for parameter in scale, shift:
        require_broadcasts_to(parameter, dims_of(x), "scale and bias fit the input")
    if _spans(scale, x, axes) and _spans(shift, x, axes) and not any(map(context.is_used, (1, 2))):
        return [R.nn.layer_norm(x, scale, shift, axes, epsilon)]
    real = as_real(x)
    mean, inverse = R.mean(real, axes, True), _inverse_root(R.variance(real, axes, True), epsilon)
    result = in_dtype((real - mean) * inverse, dtype_of(x)) * scale + shift
    return [result, *(in_dtype(each, dtype_named(stash_type)) for each in (mean, inverse))]


@converts("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Expr:
    _check_stash_type(x, stash_type)
    axes = _axes_from(x, axis)
    require_broadcasts_to(scale, dims_of(x), "the scale fits the input")
    if _spans(scale, x, axes) and dtype_of(scale) == dtype_of(x):
        return R.nn.rms_norm(x, scale, axes, epsilon)
    real = as_real(x)
    return (
        in_dtype(real * _inverse_root(R.mean(R.square(real), axes, True), epsilon), dtype_of(scale)) * scale
    )


@converts("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Expr:
    return R.nn.instance_norm(x, scale, bias, 1, _axes_from(x, 2), epsilon)


@converts("GroupNormalization")
def group_norm_scaled_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Expr:
    """Before opset 21, the scale and the bias have an element for each group."""
    for parameter in scale, bias:
        require_shape(parameter, [num_groups], "scale and bias fit the groups")
    channels = dims_of(x)[1]
    spread = shape_of([num_groups, channels // num_groups])
    scale, bias = (reshaped(R.broadcast_to(R.expand_dims(p, 1), spread), [channels]) for p in (scale, bias))
    return group_norm(x, scale, bias, num_groups=num_groups, epsilon=epsilon)


@converts("GroupNormalization", since=21)
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    _check_stash_type(x, stash_type)
    return R.nn.group_norm(x, scale, bias, num_groups, 1, list(range(2, len(dims_of(x)))), epsilon)


@converts("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Expr:
    """The channels are pooled as the rows of an image."""
    batch, channels, *others = dims_of(x)
    real = as_real(x)
    squares = reshaped(R.square(real), [batch, 1, channels, product(others)])
    means = R.nn.avg_pool2d(
        squares, (size, 1), padding=((size - 1) // 2, 0, size // 2, 0), count_include_pad=True
    )
    base = scalar(bias, real) + scalar(alpha, real) * reshaped(means, dims_of(x))
    return in_dtype(real / R.power(base, scalar(beta, real)), dtype_of(x))


@converts("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Expr:
    real, along = as_real(x), list(axes) or None
    deviation = R.std(real, along, True) + scalar(epsilon, real)
    return in_dtype((real - R.mean(real, along, True)) / deviation, dtype_of(x))


@converts("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Expr:
    if p not in (1, 2):
        raise WorkbenchError(f"`p` must be 1 or 2, not {p}")
    real = as_real(x)
    norm = R.sum(R.abs(real), axis, True) if p == 1 else R.sqrt(R.sum(R.square(real), axis, True))
    return in_dtype(real / R.where(R.equal(norm, scalar(0, norm)), scalar(1, norm), norm), dtype_of(x))
