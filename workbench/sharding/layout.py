"""Which shard of a tensor each device of a mesh holds, from the tensor's type alone.

Mesh axes divide a dimension into equal blocks, and a shard is one block of each dimension. The block size is
rounded up, so the last blocks may be short or empty: 5 rows over 4 devices are 2, 2, 1 and 0.
Nothing here visits every device unless it is asked to, so a mesh of a million costs what one of four does.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from workbench.ir import DeviceMesh, DTensorStructInfo, Placement
from workbench.ir.dtypes import DTYPES, numpy_dtype
from workbench.ir.placement import block_size
from workbench.symbolic import Dim, Symbol, exact_quotient, minimum, product, simplify

Index: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class IndexRange:
    """The elements `start:stop` of one dimension."""

    start: Dim
    stop: Dim

    @property
    def size(self) -> Dim:
        return simplify(self.stop - self.start)


@dataclass(frozen=True, slots=True)
class Split:
    """How one dimension of a tensor is sharded."""

    size: Dim
    axes: tuple[int, ...]
    """The mesh axes that split it, major first."""
    blocks: int

    @property
    def is_even(self) -> bool:
        """Whether the blocks have one size, whatever values the symbols take."""
        return exact_quotient(self.size, self.blocks) is not None

    @property
    def block_size(self) -> Dim:
        return block_size(self.size, self.blocks)

    def span(self, block: int) -> IndexRange:
        return IndexRange(self._boundary(block), self._boundary(block + 1))

    def _boundary(self, block: int) -> Dim:
        if block == self.blocks:
            return self.size
        offset = simplify(self.block_size * block)
        # The first block always fits.
        return offset if block <= 1 or self.is_even else minimum(offset, self.size)


@dataclass(frozen=True, slots=True)
class Shard:
    """The part of a tensor that one device holds."""

    device: int
    position: Index
    """Where the device is in the mesh."""
    block: Index
    """Which block it has of each dimension."""
    spans: tuple[IndexRange, ...]
    nbytes: "Dim | None"

    @property
    def shape(self) -> tuple[Dim, ...]:
        return tuple(span.size for span in self.spans)


class Layout:
    """A DTensor's shards and the devices that own them. Unknown sizes are called `d0`, `d1`, ..."""

    def __init__(self, struct_info: DTensorStructInfo) -> None:
        self.mesh = struct_info.mesh
        self.placement = struct_info.placement
        self.tensor = struct_info.tensor_sinfo

    @cached_property
    def splits(self) -> tuple[Split, ...]:
        """One for each dimension, and so none if the rank is unknown."""
        sizes = self.tensor.dims or [Symbol.named(f"d{dim}") for dim in range(self.tensor.ndim)]
        split_axes = map(self.placement.axes_splitting, range(len(sizes)))
        return tuple(
            Split(size, axes, self.mesh.count_along(axes))
            for size, axes in zip(sizes, split_axes, strict=True)
        )

    @property
    def replica_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, dim in enumerate(self.placement) if dim is None)

    @property
    def replicas(self) -> int:
        """How many devices hold each shard."""
        return self.mesh.count_along(self.replica_axes)

    def nbytes(self, shape: Iterable[Dim]) -> "Dim | None":
        """The size of a piece of this tensor, or None if its dtype or rank is unknown."""
        dtype = self.tensor.dtype
        if dtype is None or dtype not in DTYPES or self.tensor.ndim < 0:
            return None
        return product([numpy_dtype(dtype).itemsize, *shape])

    def block_at(self, position: Index) -> Index:
        return tuple(index_along(self.mesh, position, split.axes) for split in self.splits)

    def shard_at(self, position: Index) -> Shard:
        block = self.block_at(position)
        spans = tuple(map(Split.span, self.splits, block))
        nbytes = self.nbytes(span.size for span in spans)
        return Shard(device_at(self.mesh, position), position, block, spans, nbytes)

    def shards(self) -> Iterator[Shard]:
        """Every device's shard, in mesh order."""
        return map(self.shard_at, positions(self.mesh))

    def owners(self, block: Index) -> Iterator[int]:
        """The devices that hold a block, in mesh order."""
        choices: list[Sequence[int]] = [range(extent) for extent in self.mesh.shape]
        for split, index in zip(self.splits, block, strict=True):
            for axis in reversed(split.axes):
                index, along_axis = divmod(index, self.mesh.shape[axis])
                choices[axis] = [along_axis]
        return (device_at(self.mesh, position) for position in itertools.product(*choices))


def positions(mesh: DeviceMesh) -> Iterator[Index]:
    """The coordinates of a mesh's devices, in the order of its ids."""
    return itertools.product(*map(range, mesh.shape))


def groups_along(mesh: DeviceMesh, axis: int) -> Iterator[tuple[int, ...]]:
    """The devices that differ only along `axis`, and so take part in its collectives together."""
    stride = math.prod(mesh.shape[axis + 1 :])
    span = stride * mesh.shape[axis]
    for start in range(0, len(mesh.device_ids), span):
        for offset in range(stride):
            yield mesh.device_ids[start + offset : start + span : stride]


def device_at(mesh: DeviceMesh, position: Index) -> int:
    return mesh.device_ids[index_along(mesh, position, range(len(position)))]


def index_along(mesh: DeviceMesh, position: Index, axes: Iterable[int]) -> int:
    """A device's rank among those that differ from it only along `axes`, of which the first is major."""
    flat = 0
    for axis in axes:
        flat = flat * mesh.shape[axis] + position[axis]
    return flat


def uneven_dims(leaf: DTensorStructInfo, shape: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """The dimensions that their mesh axes do not divide, with those axes."""
    cutting = {dim: leaf.placement.axes_splitting(dim) for dim in range(len(shape))}
    return {dim: axes for dim, axes in cutting.items() if shape[dim] % leaf.mesh.count_along(axes)}


def even_placement(leaf: DTensorStructInfo, shape: Sequence[int]) -> Placement:
    """The placement without its uneven splits, which a JAX array cannot have."""
    uneven = uneven_dims(leaf, shape)
    return Placement(None if dim in uneven else dim for dim in leaf.placement)
