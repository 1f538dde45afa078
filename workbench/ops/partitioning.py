"""Partition rules: what one device computes where the same call on its shards would be wrong.

A softmax whose axis is split needs the maximum and the sum of the whole axis. So its factors list that axis
in `needs_rule`, and its rule writes the device's part in ordinary Relax, with the collectives that it needs:

    @softmax.partitioned_by
    def _softmax_shard(call: Call, split: Partition) -> Expr:
        ...
        total = split.all_reduce(R.sum(weights, axis, keepdims=True), "sum", axis)
        return weights / total

This is the idea of JAX's `custom_partitioning`. The rule is also the cost model: a strategy is priced by
what the rule emits.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, Constant, DeviceMesh, Expr, GlobalVar, StructInfo
from workbench.ir.placement import block_size
from workbench.ops import collectives
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.flops import free
from workbench.ops.gradients import R, size_as_scalar
from workbench.ops.operands import tensor
from workbench.ops.parameters import Array, IntPrim, Ints
from workbench.ops.placement import Mesh
from workbench.symbolic import Dim, exact_quotient, product


@dataclass(frozen=True, slots=True)
class Partition:
    """How the factors of one call are split. Each method also takes a factor that is not split."""

    mesh: DeviceMesh
    factors: Factors
    factor_axes: Mapping[Hashable, tuple[int, ...]]
    factor_sizes: Mapping[Hashable, Dim]
    result: StructInfo
    """The type of the shard that the rule must return. A tensor is cast to this dtype for it."""
    add_function: Callable[[str, BaseFunc], GlobalVar]
    """Adds a kernel for the rule to call, under a name like the given one."""

    @property
    def result_dtype(self) -> str | None:
        """The dtype of a lone result, which is wider than the call's if it is a partial sum."""
        return getattr(self.result, "dtype", None)

    def axes(self, factor: Hashable) -> tuple[int, ...]:
        """The mesh axes that split a factor, major first."""
        return self.factor_axes[self._known(factor)]

    def is_split(self, factor: Hashable) -> bool:
        return bool(self.axes(factor))

    def is_reduced(self, factor: Hashable) -> bool:
        return self.factors.is_reduced(factor)

    def parts(self, factor: Hashable) -> int:
        return self.mesh.count_along(self.axes(factor))

    def size(self, factor: Hashable) -> Dim:
        """The global size."""
        return self.factor_sizes[self._known(factor)]

    def block(self, factor: Hashable) -> Dim:
        """The local size, with any padding."""
        return block_size(self.size(factor), self.parts(factor))

    def is_even(self, factor: Hashable) -> bool:
        """Whether the shards are sure to have no padding."""
        return exact_quotient(self.size(factor), self.parts(factor)) is not None

    def offset(self, factor: Hashable) -> Expr:
        """Where this device's block starts, as a scalar tensor of `index_dtype`."""
        if not self.is_split(factor):
            return Constant.of(np.zeros((), index_dtype(self.size(factor))))
        return shard_offset.call(self.size(factor), self.mesh, self.axes(factor))

    def positions(self, factor: Hashable) -> Expr:
        """The global position of each local element, as a vector. Padding repeats the last one."""
        return shard_positions.call(self.size(factor), self.mesh, self.axes(factor))

    def masked(self, x: Expr, axis: int, factor: Hashable, value: int | str = 0) -> Expr:
        """`x` with an integer, "lowest" or "highest" in the padding of `axis`, which has this factor."""
        if self.is_even(factor):
            return x
        return collectives.fill_padding.call(x, self.size(factor), axis, value, self.mesh, self.axes(factor))

    def all_reduce(self, x: Expr, reduction: str, *factors: Hashable) -> Expr:
        """`x`, combined over the devices that hold the other blocks of these factors."""
        axes = sorted(axis for factor in factors for axis in self.axes(factor))
        return collectives.all_reduce.call(x, reduction, self.mesh, axes) if axes else x

    def all_gather(self, x: Expr, axis: int, factor: Hashable) -> Expr:
        """`x` with the whole of `axis`, which has this factor."""
        if not self.is_split(factor):
            return x
        return collectives.all_gather.call(x, self.size(factor), axis, self.mesh, self.axes(factor))

    def reduce(self, x: Expr, reduction: str, axes: Sequence[int]) -> Expr:
        """The "sum", "mean", "max" or "min" over whole `axes`, which are kept with size 1.

        Each of these axes must have its own position as its label.
        """
        if reduction == "mean":
            return self.reduce(x, "sum", axes) / size_as_scalar(product(map(self.size, axes)), x)
        for axis in axes:
            x = self.masked(x, axis, axis, collectives.IDENTITIES[reduction])
        return self.all_reduce(getattr(R, reduction)(x, axes, keepdims=True), reduction, *axes)

    def _known(self, factor: Hashable) -> Hashable:
        if factor not in self.factor_sizes:
            raise WorkbenchError(f"{factor!r} is not one of the call's factors, {list(self.factor_sizes)}")
        return factor


def index_dtype(size: Dim) -> str:
    """For positions in a dimension: int32 where that will do, as the user's JAX may have nothing wider."""
    return "int64" if isinstance(size, int) and size > 2**30 else "int32"


def block_start(xp: Backend, size: int, mesh: DeviceMesh, mesh_axes: Ints) -> Array:
    """The global position of the first element that this device holds of a dimension."""
    index = xp.index_along(mesh_axes) if mesh_axes else 0
    return xp.asarray(index).astype(int) * block_size(size, mesh.count_along(mesh_axes))


def _offset_result(size: Dim, *, device_mesh: DeviceMesh, mesh_axes: Ints) -> StructInfo:
    collectives.group_size(device_mesh, mesh_axes)
    return tensor((), index_dtype(size))


@operator("dist.shard_offset", infer=_offset_result, flops=free, per_device=True)
def shard_offset(xp: Backend, size: IntPrim, device_mesh: Mesh, mesh_axes: Ints) -> Any:
    """Where this device's block starts, in a split dimension of `size`. Nothing is sent."""
    return xp.asarray(block_start(xp, size, device_mesh, mesh_axes)).astype(index_dtype(size))


def _positions_result(size: Dim, *, device_mesh: DeviceMesh, mesh_axes: Ints) -> StructInfo:
    return tensor([block_size(size, collectives.group_size(device_mesh, mesh_axes))], index_dtype(size))


@operator("dist.shard_positions", infer=_positions_result, flops=free, per_device=True)
def shard_positions(xp: Backend, size: IntPrim, device_mesh: Mesh, mesh_axes: Ints) -> Array:
    """The positions of this device's block in a split dimension of `size`. Padding repeats the last."""
    own = xp.arange(block_size(size, device_mesh.count_along(mesh_axes)))
    return xp.minimum(own + block_start(xp, size, device_mesh, mesh_axes), size - 1).astype(index_dtype(size))
