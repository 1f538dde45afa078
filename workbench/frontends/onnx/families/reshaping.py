"""Operators that give the same elements, in the same order, another shape."""

from typing import Any

from workbench import limits
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_equal
from workbench.frontends.common.shapes import on_axes, reshaped, with_rest
from workbench.frontends.common.values import (
    as_tensor,
    axis_of,
    dims_of,
    elements_of,
    length_of,
    scalar,
    sizes_in,
    vector,
)
from workbench.frontends.onnx.converters import AsItIs, Moved, converts
from workbench.ir import Constant, Expr
from workbench.ops.rules import larger, smaller
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, combine, exact_quotient, maximum, product, same_size, select

_MOST_PARTS = 200
"""Each Reshape may double the expression of a size. Past this, the host computes it and it gets a name."""


@converts("Reshape")
def reshape(x: Moved, shape: AsItIs, *, allowzero: int = 0, context: Any) -> Expr:
    """A size of 0 copies the operand's and -1 takes what is left, also where it is a symbol's value."""
    if elements_of(shape) is None or sum(map(limits.part_count, sizes_in(shape))) > _MOST_PARTS:
        return reshaped(x, sizes_in(_resolved(x, as_tensor(shape), allowzero)))
    dims, count = dims_of(x), product(dims_of(x))
    sizes = [dims[at] if size == 0 and not allowzero else size for at, size in enumerate(sizes_in(shape))]
    if sizes.count(-1) > 1:
        raise WorkbenchError("only one size can be -1")
    stated = product(size for size in sizes if size != -1)
    keeps_count = exact_quotient(count, stated) is not None if -1 in sizes else same_size(count, stated)
    for at, size in enumerate(sizes):
        if (
            isinstance(size, int)
            or allowzero
            or (at < len(dims) and exact_quotient(dims[at], size) is not None)
        ):
            continue
        if at >= len(dims):
            require_at_most(1, larger(size, -size), "a size of 0 has one to copy")
        elif keeps_count and context.is_combined:
            # Only an empty tensor has a 0 here, and it is refused. A choice between two sizes would hide from
            # all later nodes which of theirs are equal, and with that how to shard them.
            require_at_most(smaller(dims[at], 1), larger(size, -size), "no size of 0 would copy another")
        elif not at_most(1, size):
            sizes[at] = _copying(size, dims[at])
    return reshaped(x, with_rest(sizes, count))


def _copying(size: Dim, original: Dim) -> Dim:
    either = select(combine("eq", size, 0), original, size)
    return maximum(either, 0) if at_most(0, size) else either  # later nodes can tell that it is a size


def _resolved(x: Expr, shape: Expr, allowzero: int) -> Expr:
    """A shape that is computed from data, without its 0 and -1. What cannot be resolved stays negative."""
    if not allowzero:
        rank = length_of(shape)
        shape = R.where(R.equal(shape, scalar(0, shape)), vector([*dims_of(x), *[-2] * rank][:rank]), shape)
    others, one = -R.prod(shape), scalar(1, shape)
    is_rest = R.logical_and(R.equal(shape, -one), others >= one)
    return R.where(is_rest, R.size(x) // R.maximum(others, one), shape)


@converts("Flatten")
def flatten(x: Moved, *, axis: int = 1) -> Expr:
    dims = dims_of(x)
    cut = axis if axis == len(dims) else axis_of(x, axis)
    return reshaped(x, [product(dims[:cut]), product(dims[cut:])])


@converts("Squeeze")
def squeeze_by_attribute(x: Moved, *, axes: list[int] | None = None) -> Expr:
    dims = dims_of(x)
    if not axes and not all(isinstance(size, int) for size in dims):
        raise UnsupportedError("with no axes, the rank of the result would depend on a symbolic size")
    for axis in axes or ():
        if isinstance(size := dims[axis_of(x, axis)], int) and size != 1:
            raise WorkbenchError(f"axis {axis} has size {size}, not 1")
        require_equal(size, 1, "a squeezed size is 1")
    return R.squeeze(x, axes or None)


@converts("Squeeze", since=13)
def squeeze(x: Moved, axes: AsItIs | None = None) -> Expr:
    if axes is None or isinstance(axes, Constant):
        return squeeze_by_attribute(x, axes=None if axes is None else axes.data.ravel().tolist())
    dims, count = dims_of(x), length_of(axes)
    kept_first = R.argsort(on_axes(vector([1] * count), axes, [0] * len(dims)))
    sizes = sizes_in(R.take(vector(dims), kept_first))
    for size in sizes[len(dims) - count :]:
        require_equal(size, 1, "a squeezed size is 1")
    return reshaped(x, sizes[: len(dims) - count])


@converts("Unsqueeze")
def unsqueeze_by_attribute(x: Moved, *, axes: list[int]) -> Expr:
    return R.expand_dims(x, axes)


@converts("Unsqueeze", since=13)
def unsqueeze(x: Moved, axes: AsItIs) -> Expr:
    if isinstance(axes, Constant):
        return R.expand_dims(x, axes.data.ravel().tolist())
    dims, count = dims_of(x), length_of(axes)
    is_old = on_axes(vector([0] * count), axes, [1] * (len(dims) + count))
    return reshaped(x, sizes_in(R.take(vector([1, *dims]), R.cumsum(is_old) * is_old)))
