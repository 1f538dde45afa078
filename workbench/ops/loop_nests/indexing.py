"""Slices, and reads at positions that other tensors give.

As in the operators, a negative index counts from the end. One that is still out of range is an access out
of bounds, which fails the run.
"""

import math
from collections.abc import Sequence

from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.loop_nests.common import Index, broadcast_index, fill, loop_nest, provably_equal
from workbench.ops.rules import larger, smaller, with_size
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, literal, maximum, minimum, select, simplify


def _from_front(index: PrimExpr, size: Dim) -> PrimExpr:
    position = kernel_scalar(index, "int64")
    return position if index.dtype.startswith("u") else select(position < 0, position + size, position)


@loop_nest("take")
def _take(x: Tensor, indices: Tensor | PrimExpr, *, axis: int | None, mode: str, out: Tensor) -> Tensor:
    along = (axis or 0) % x.ndim
    size, picks = x.shape[along], slice(along, along + out.ndim - x.ndim + 1)

    def element(at: Index) -> PrimExpr:
        def read(position: PrimExpr) -> PrimExpr:
            return x[*at[:along], position, *at[picks.stop :]]

        index = indices[at[picks]] if isinstance(indices, Tensor) else indices
        if mode == "fast" or size == 0:
            return read(_from_front(index, size))
        position = kernel_scalar(index, "int64")
        if mode == "wrap":
            return read(position % size)
        if mode == "clip":
            return read(te.max(te.min(position, size - 1), 0))
        is_inside = te.all(position >= 0, position < size)
        return te.if_then_else(is_inside, read(position), literal(math.nan, x.dtype))

    return fill(out, "T_take", element)


@loop_nest("gather_elements", kernel="gather")
def _gather_elements(data: Tensor, indices: Tensor, *, axis: int, out: Tensor) -> Tensor:
    return fill(
        out, "T_gather", lambda at: data[with_size(at, axis, _from_front(indices[at], data.shape[axis]))]
    )


@loop_nest("gather_nd")
def _gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int, out: Tensor) -> Tensor | None:
    if not provably_equal(data.shape[:batch_dims], indices.shape[:batch_dims]):
        return None
    sizes = data.shape[batch_dims:][: int(indices.shape[-1])]

    def element(at: Index) -> PrimExpr:
        pick, rest = at[: indices.ndim - 1], at[indices.ndim - 1 :]
        coordinates = (_from_front(indices[*pick, n], size) for n, size in enumerate(sizes))
        return data[*at[:batch_dims], *coordinates, *rest]

    return fill(out, "T_gather_nd", element)


@loop_nest("index_tensor")
def _index_tensor(data: Tensor, indices: Sequence[Tensor], *, out: Tensor) -> Tensor:
    rank = out.ndim - data.ndim + len(indices)

    def element(at: Index) -> PrimExpr:
        chosen = (each[broadcast_index(each.shape, at[:rank])] for each in indices)
        return data[*map(_from_front, chosen, data.shape), *at[rank:]]

    return fill(out, "T_index_tensor", element)


def _first_position(begin: Dim, size: Dim, step: int, is_inbound: bool) -> Dim:
    """Where a slice starts. If `begin` is beyond the end that it walks toward, the slice is empty anyway."""
    forward, backward = begin, simplify(begin + size)
    if not is_inbound and step < 0:
        forward = smaller(begin, size - 1) if isinstance(begin, int) else minimum(begin, size - 1)
    elif not is_inbound:
        backward = larger(backward, 0) if isinstance(begin, int) else maximum(backward, 0)
    if isinstance(begin, int):
        return backward if begin < 0 else forward
    return select(begin < 0, backward, forward)


@loop_nest("strided_slice")
def _strided_slice(
    x: Tensor,
    axes: Sequence[PrimExpr],
    begin: Sequence[PrimExpr],
    end: Sequence[PrimExpr],
    strides: Sequence[PrimExpr] | None = None,
    *,
    assume_inbound: bool,
    out: Tensor,
) -> Tensor | None:
    walks: dict[int, tuple[Dim, int]] = {}
    for axis, first, stride in zip(map(int, axes), begin, strides or [literal(1)] * len(axes), strict=True):
        if not isinstance(step := simplify(stride), int):
            return None
        walks[axis % x.ndim] = _first_position(simplify(first), x.shape[axis], step, assume_inbound), step

    def element(at: Index) -> PrimExpr:
        index = list(at)
        for axis, (start, step) in walks.items():
            index[axis] = at[axis] * step + start if step > 0 else start - at[axis] * -step
        return x[index]

    return fill(out, "T_strided_slice", element)
