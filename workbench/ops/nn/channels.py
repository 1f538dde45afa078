"""Operands that hold values for some of a tensor's axes only, such as one scale for each channel."""

from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.ir import Expr
from workbench.ops.factors import Factors, Labels, labels_except
from workbench.ops.gradients import cast_like, expanded, inverse_order, permuted, rank_of, sum_like, summed
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array
from workbench.ops.te.nests import from_front
from workbench.symbolic import Dim, product, same_size


def spanning(parameter: Array, axes: Sequence[int], rank: int) -> Array:
    """`parameter`, whose dimensions stand for `axes` in that order, ready to broadcast against the tensor."""
    targets = [axis % rank for axis in axes]
    sizes = dict(zip(targets, parameter.shape, strict=True))
    in_order = parameter.transpose([targets.index(axis) for axis in sorted(targets)])
    return in_order.reshape([sizes.get(axis, 1) for axis in range(rank)])


def spread(parameter: Expr, axes: Sequence[int], rank: int) -> Expr:
    """`spanning`, for an expression."""
    targets = from_front(axes, rank)
    first = min(targets, default=rank)
    added = [axis - first for axis in range(first, rank) if axis not in targets]
    return expanded(permuted(parameter, inverse_order(targets)), added)


def collected(grad: Expr, axes: Sequence[int], parameter: Expr) -> Expr:
    """The gradient of `spread`: the sum over all other axes, with the type of `parameter`."""
    targets = from_front(axes, rank := rank_of(grad))
    total = summed(grad, [axis for axis in range(rank) if axis not in targets])
    return cast_like(sum_like(permuted(total, inverse_order(inverse_order(targets))), parameter), parameter)


def may_or_may_not_broadcast(size: Dim, full: Dim) -> bool:
    """Whether only the run will tell if `size` is 1 or `full`. Such an axis cannot be split."""
    return not isinstance(size, int) and not same_size(size, full)


def per_channel_factors(data: TensorArg, *parameters: TensorArg, axis: int) -> Factors:
    """The rule of an elementwise operator with parameters for all of `axis`, or for each index of it."""
    axis = data.axis(axis) if data.ndim else 0
    channels = data.dims[axis] if data.dims else 1
    lengths = [product(parameter.dims or ()) for parameter in parameters]
    in_doubt = any(may_or_may_not_broadcast(length, channels) for length in lengths)
    labels = labels_except(data.ndim, [axis] * in_doubt)
    followers: list[Labels] = [
        [axis] if parameter.ndim == 1 and length != 1 and not in_doubt else [None] * parameter.ndim
        for parameter, length in zip(parameters, lengths, strict=True)
    ]
    return Factors([labels, *followers], [labels])


def require_multiple(x: TensorArg, what: str, size: Dim, divisor: Dim, of_what: str) -> None:
    """Refuse a number of channels or heads that provably does not divide evenly."""
    if isinstance(size, int) and isinstance(divisor, int) and (size % divisor if divisor else size):
        raise WorkbenchError(f"{x.name} has {size} {what}, which is not a multiple of {divisor}, {of_what}")
