"""What the normalisation layers share: standardising over some axes, and then a scale and a shift."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.flops import per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    rank_of,
    scalar,
    widen,
)
from workbench.ops.nn.channels import collected, spanning, spread
from workbench.ops.numerics import as_real
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array
from workbench.ops.partitioning import Partition
from workbench.ops.rules import require_same_size
from workbench.ops.te.nests import (
    Formula,
    Index,
    fill,
    from_front,
    picked,
    provably_equal,
    wide,
)
from workbench.symbolic import PrimExpr, same_size

standardising_flops = per_input_element(7)
"""Two sums, a subtraction, a square, a division, a scale and a shift."""


def check_parameters(data: TensorArg, parameters: Sequence[TensorArg], axes: Sequence[int]) -> bool:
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


def rank_only(x: TensorArg) -> StructInfo:
    return tensor(None, x.dtype, x.ndim)


def mean_over(xp: Backend, x: Array, axes: Sequence[int]) -> Array:
    # `np.mean` warns about an empty axis, even where the result is empty too.
    return xp.sum(x, axis=tuple(axes), keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def moments_over(xp: Backend, x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """The mean and the variance, in two passes: one pass cancels badly when the mean is large."""
    mean = mean_over(xp, x, axes)
    return mean, mean_over(xp, xp.square(x - mean), axes)


def standardised(xp: Backend, x: Array, mean: Array, variance: Array, epsilon: float) -> Array:
    return (x - mean) / xp.sqrt(variance + epsilon)


def affine(x: Array, gamma: Array, beta: Array, axes: Sequence[int], center: bool, scale: bool) -> Array:
    """`x * gamma + beta` or the part of it that is asked for, rounded to the parameters' dtype."""
    if scale:
        x = x * spanning(as_real(gamma), axes, x.ndim)
    if center:
        x = x + spanning(as_real(beta), axes, x.ndim)
    return x.astype(gamma.dtype)


def norm_nest(
    name: str,
    operands: Sequence[te.Tensor],
    spanned: Sequence[int],
    statistics: Sequence[Formula],
    group_of: Callable[[Index], Index],
    attrs: Mapping[str, Any],
) -> te.Tensor | None:
    """`standardised` and `affine`. An element takes the mean and the variance at `group_of` its index."""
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


class Standardised:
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


def affine_gradients(call: Call, standard: Expr, grad: Expr, axes: Sequence[int]) -> tuple[Expr, Gradients]:
    """The gradient of the standardised data, and those of `gamma` and `beta`."""
    gamma, beta = call.args[1:3]
    of_beta = collected(grad, axes, beta) if call.attrs.center else None
    if not call.attrs.scale:
        return grad, [None, of_beta]
    return grad * spread(widen(gamma), axes, rank_of(grad)), [
        collected(grad * standard, axes, gamma),
        of_beta,
    ]


def standardised_shard(
    call: Call, split: Partition, axes: Sequence[int], *, centres: bool = True
) -> Standardised:
    x, axes = widen(call.args[0]), from_front(axes, rank_of(call.args[0]))
    mean = partial(split.reduce, reduction="mean", axes=axes)
    return Standardised(x, mean, call.attrs.epsilon, centres=centres)


def affine_shard(call: Call, x: Expr, axes: Sequence[int]) -> Expr:
    gamma, beta = (spread(widen(parameter), axes, rank_of(x)) for parameter in call.args[1:3])
    x = x * gamma if call.attrs.scale else x
    return x + beta if call.attrs.center else x
