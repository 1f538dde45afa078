"""Primitives that make tensors, or move their elements without looking at them."""

from collections.abc import Sequence
from functools import reduce

from workbench.frontends.common.padding import padded
from workbench.frontends.common.shapes import expanded, permuted, positions, reshaped, tiled
from workbench.frontends.common.slicing import part, parts_of
from workbench.frontends.common.values import dims_of, in_dtype, shape_of, size_tensor
from workbench.frontends.jax.converters import Result, converts
from workbench.ir import Expr
from workbench.ops.rules import larger, with_size
from workbench.script import relax as R
from workbench.symbolic import Dim, same_size


@converts("transpose")
def transpose(x: Expr, *, permutation: Sequence[int]) -> Expr:
    return permuted(x, permutation)


@converts("broadcast_in_dim", ignores="shape")
def broadcast(x: Expr, *, broadcast_dimensions: Sequence[int], out: Result) -> Expr:
    kept = sorted(broadcast_dimensions)
    x = permuted(x, [broadcast_dimensions.index(axis) for axis in kept])
    if kept and (added := [axis for axis in range(len(out.dims)) if axis not in kept]):
        x = R.expand_dims(x, added)
    return expanded(x, out.dims)


@converts("reshape", ignores="new_sizes")
def reshape(x: Expr, *, dimensions: Sequence[int] | None, out: Result) -> Expr:
    return reshaped(permuted(x, dimensions or ()), out.dims)


@converts("squeeze")
def squeeze(x: Expr, *, dimensions: Sequence[int]) -> Expr:
    return R.squeeze(x, list(dimensions)) if dimensions else x


@converts("rev")
def flipped(x: Expr, *, dimensions: Sequence[int]) -> Expr:
    return reduce(R.flip, dimensions, x)


@converts("concatenate")
def concatenate(*parts: Expr, dimension: int) -> Expr:
    return R.concat(parts, dimension)


@converts("stack")
def stack(*parts: Expr, axis: int) -> Expr:
    return R.stack(parts, axis)


@converts("split")
def split(x: Expr, *, sizes: Sequence[Dim], axis: int) -> list[Expr]:
    return parts_of(x, sizes, axis)


@converts("unstack")
def unstack(x: Expr, *, axis: int) -> list[Expr]:
    return [R.squeeze(row, [axis]) for row in parts_of(x, [1] * int(dims_of(x)[axis]), axis)]


@converts("tile")
def tile(x: Expr, *, reps: Sequence[Dim]) -> Expr:
    return tiled(x, reps)


@converts("slice")
def slice_(
    x: Expr, *, start_indices: Sequence[Dim], limit_indices: Sequence[Dim], strides: Sequence[int] | None
) -> Expr:
    for axis, (size, start, end) in enumerate(zip(dims_of(x), start_indices, limit_indices, strict=True)):
        step = strides[axis] if strides else 1
        if start != 0 or step != 1 or not same_size(end, size):
            x = part(x, axis, start, end, step)
    return x


@converts("pad")
def pad(x: Expr, fill: Expr, *, padding_config: Sequence[tuple[Dim, Dim, Dim]]) -> Expr:
    """For each axis: how much goes before, after and between the elements. A negative amount crops."""
    if 0 in dims_of(x):  # TVM would read a 0 in the reshapes below as "keep the size"
        pairs = zip(dims_of(x), padding_config, strict=True)
        return R.full(
            shape_of(low + size + larger(size - 1, 0) * gap + high for size, (low, high, gap) in pairs), fill
        )
    for axis, (_, _, between) in enumerate(padding_config):
        if between != 0:
            x = _spread(x, axis, between, fill)
    widths = [(before, after) for before, after, _ in padding_config]
    added = [(larger(before, 0), larger(after, 0)) for before, after in widths]
    if any(pair != (0, 0) for pair in added):
        x = padded(x, added, fill)
    # Cropping comes last, because it may reach into what the other side has added.
    starts = [larger(-before, 0) for before, _ in widths]
    ends = [size - larger(-after, 0) for size, (_, after) in zip(dims_of(x), widths, strict=True)]
    return slice_(x, start_indices=starts, limit_indices=ends, strides=None)


def _spread(x: Expr, axis: int, between: Dim, fill: Expr) -> Expr:
    dims = dims_of(x)
    gaps = R.full(shape_of([*dims[: axis + 1], between, *dims[axis + 1 :]]), fill)
    length = dims[axis] * (between + 1)
    joined = reshaped(R.concat([R.expand_dims(x, axis + 1), gaps], axis + 1), with_size(dims, axis, length))
    return part(joined, axis, 0, larger(length - between, 0))


@converts("iota", ignores="dtype shape")
def iota(*, dimension: int, out: Result) -> Expr:
    counted = positions(out.dims[dimension], dimension, len(out.dims))
    return expanded(in_dtype(counted, out.dtype), out.dims)


@converts("empty", "empty2", ignores="dtype shape memory_space")
def empty(*, out: Result) -> Expr:
    return R.zeros(shape_of(out.dims), out.dtype)


@converts("dim_as_value")
def size_as_value(*, dim: Dim, out: Result) -> Expr:
    return in_dtype(size_tensor(dim), out.dtype)
