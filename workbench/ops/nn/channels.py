"""Operands that hold values for some of a tensor's axes only, such as one scale for each channel."""

from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array
from workbench.symbolic import Dim


def spanning(parameter: Array, axes: Sequence[int], rank: int) -> Array:
    """`parameter`, whose dimensions stand for `axes` in that order, ready to broadcast against the tensor."""
    targets = [axis % rank for axis in axes]
    sizes = dict(zip(targets, parameter.shape, strict=True))
    in_order = parameter.transpose([targets.index(axis) for axis in sorted(targets)])
    return in_order.reshape([sizes.get(axis, 1) for axis in range(rank)])


def require_multiple(x: TensorArg, what: str, size: Dim, divisor: Dim, of_what: str) -> None:
    """Refuse a number of channels or heads that provably does not divide evenly."""
    if isinstance(size, int) and isinstance(divisor, int) and (size % divisor if divisor else size):
        raise WorkbenchError(f"{x.name} has {size} {what}, which is not a multiple of {divisor}, {of_what}")
