"""Operators that give the same elements, in the same order, another shape."""

from collections.abc import Sequence

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.interop.onnx.converters import AsItIs, Moved, converts
from workbench.interop.onnx.values import (
    Value,
    as_tensor,
    axis_of,
    dims_of,
    elements_of,
    length_of,
    scalar,
    shape_of,
    sizes_in,
    vector,
)
from workbench.ir import Constant, Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, product


def reshaped(x: Expr, sizes: Sequence[Dim]) -> Expr:
    return R.reshape(x, shape_of(sizes))


@converts("Reshape")
def reshape(x: Moved, shape: AsItIs, *, allowzero: int = 0) -> Expr:
    if elements_of(shape) is None:
        return reshaped(x, sizes_in(_resolved(x, as_tensor(shape), allowzero)))
    sizes = [
        dims_of(x)[at] if size == 0 and not allowzero else size for at, size in enumerate(sizes_in(shape))
    ]
    if sizes.count(-1) > 1:
        raise WorkbenchError("only one size can be -1")
    if -1 in sizes:
        sizes[sizes.index(-1)] = product(dims_of(x)) // product(size for size in sizes if size != -1)
    return reshaped(x, sizes)


def _resolved(x: Expr, shape: Expr, allowzero: int) -> Expr:
    """A shape that is computed from data, without its 0 and -1."""
    if not allowzero:
        rank = length_of(shape)
        shape = R.where(R.equal(shape, scalar(0, shape)), vector([*dims_of(x), *[0] * rank][:rank]), shape)
    return R.where(R.equal(shape, scalar(-1, shape)), R.size(x) // -R.prod(shape), shape)


@converts("Flatten")
def flatten(x: Moved, *, axis: int = 1) -> Expr:
    dims = dims_of(x)
    cut = axis if axis == len(dims) else axis_of(x, axis)
    return reshaped(x, [product(dims[:cut]), product(dims[cut:])])


def on_axes(values: Expr, axes: Value, others: Sequence[Dim]) -> Expr:
    """A vector with an element for each axis of a tensor: one of `values` on `axes`, or else of `others`."""
    return R.scatter_elements(vector(others), as_tensor(axes), values)


@converts("Squeeze")
def squeeze_by_attribute(x: Moved, *, axes: list[int] | None = None) -> Expr:
    dims = dims_of(x)
    if not axes and not all(isinstance(size, int) for size in dims):
        raise UnsupportedError("with no axes, the rank of the result would depend on a symbolic size")
    for axis in axes or ():
        if isinstance(size := dims[axis_of(x, axis)], int) and size != 1:
            raise WorkbenchError(f"axis {axis} has size {size}, not 1")
    return R.squeeze(x, axes or None)


@converts("Squeeze", since=13)
def squeeze(x: Moved, axes: AsItIs | None = None) -> Expr:
    if axes is None or isinstance(axes, Constant):
        return squeeze_by_attribute(x, axes=None if axes is None else axes.data.ravel().tolist())
    dims, count = dims_of(x), length_of(axes)
    kept_first = R.argsort(on_axes(vector([1] * count), axes, [0] * len(dims)))
    return reshaped(x, sizes_in(R.take(vector(dims), kept_first))[: len(dims) - count])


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
