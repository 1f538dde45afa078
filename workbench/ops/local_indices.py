"""Indices into an axis that is split over devices, for the partition rules of gathers and scatters.

Each device shifts the indices into its own block, where those of other blocks become -1. A gather then reads
zeros for them, and the devices' results add up to the whole. A scatter leaves them out.
"""

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Annotated, TypeAlias

import numpy as np

from workbench.ir import DeviceMesh, Expr, StructInfo
from workbench.ir.placement import block_size
from workbench.ops.backend import Backend
from workbench.ops.collectives import group_size
from workbench.ops.declaration import operator
from workbench.ops.flops import free
from workbench.ops.gradients import R, as_tensor, expanded, masked, scalar
from workbench.ops.numerics import as_indices, checked_indices
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, IntPrim, Ints, Tensor, one_of
from workbench.ops.partitioning import Partition, block_start, index_dtype
from workbench.ops.placement import Mesh
from workbench.ops.rules import require_indices, shaped_like
from workbench.symbolic import Dim

TakeMode: TypeAlias = Annotated[str, one_of("fast", "clip", "wrap", "nan")]
ELSEWHERE = -1
"""The local index of what another device holds. It is safe to read with, as it counts from the end."""


def inside_indices(xp: Backend, indices: Array, size: int, mode: str) -> Array:
    """Indices between 0 and `size`. One that is outside fails the run, wraps, or else is clipped."""
    if mode == "fast" or size == 0:
        return checked_indices(xp, indices, size)
    if mode != "wrap":
        return xp.clip(as_indices(xp, indices), 0, size - 1)
    if size <= np.iinfo(indices.dtype).max:
        indices = indices % indices.dtype.type(size)  # while the largest unsigned ones have their values
    return as_indices(xp, indices) % size


def in_own_block(xp: Backend, inside: Array, size: int, mesh: DeviceMesh, mesh_axes: Ints) -> Array:
    shifted = inside - block_start(xp, size, mesh, mesh_axes)
    is_inside = (shifted >= 0) & (shifted < block_size(size, mesh.count_along(mesh_axes)))
    return xp.where(is_inside, shifted, ELSEWHERE).astype(index_dtype(size))


def local_indices_result(x: TensorArg, size: Dim, *, device_mesh: DeviceMesh, mesh_axes: Ints) -> StructInfo:
    require_indices(x)
    group_size(device_mesh, mesh_axes)
    return shaped_like(x, index_dtype(size))


@operator("dist.local_indices", infer=local_indices_result, flops=free, per_device=True)
def local_indices(
    xp: Backend, indices: Tensor, size: IntPrim, device_mesh: Mesh, mesh_axes: Ints, mode: TakeMode = "fast"
) -> Array:
    """Indices into a split axis of `size`, as indices into this device's block, or -1 for another's."""
    inside = inside_indices(xp, indices, size, mode)
    own = in_own_block(xp, inside, size, device_mesh, mesh_axes)
    # What is outside the axis stays outside, so that every device reads NaN for it.
    return xp.where(inside == as_indices(xp, indices), own, size).astype(own.dtype) if mode == "nan" else own


def localized(split: Partition, indices: Expr, factor: Hashable, mode: str = "fast") -> Expr:
    """Checked indices into this device's block of a factor."""
    return local_indices.call(as_tensor(indices), split.size(factor), split.mesh, split.axes(factor), mode)


def is_own(*indices: Expr) -> Expr:
    """Whether this device holds what all of these local indices name."""
    return reduce(R.logical_and, (R.not_equal(each, scalar(ELSEWHERE, each)) for each in indices))


def where_own(values: Expr, indices: Sequence[Expr], trailing: int = 0) -> Expr:
    """`values` where this device holds what all the local `indices` name, and zero elsewhere.

    The values have `trailing` more dimensions than the indices. They are chosen and not multiplied, so that a
    NaN in what was read instead stays out.
    """
    return masked(expanded(is_own(*indices), range(-trailing, 0)), values)
