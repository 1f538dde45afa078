"""What holding a tensor costs one device, and what moving it does, as `wb.plan` would count them."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from workbench.ir import DeviceMesh
from workbench.ir.dtypes import numpy_dtype
from workbench.planning.hardware import Hardware, call_seconds, collective_seconds
from workbench.sharding.routes import Splits, route
from workbench.sharding.strategy import ShardedType
from workbench.symbolic import Dim


@dataclass(frozen=True, slots=True)
class Sized:
    """A tensor's type. One that does not tell its size has an `itemsize` of 0, and so counts as empty."""

    dims: tuple[Dim, ...]
    """As the program states them. They decide which splits are even."""
    shape: tuple[int, ...]
    """At the sizes that are planned for."""
    itemsize: int

    @property
    def whole(self) -> Splits:
        return ((),) * len(self.shape)

    def of_dtype(self, dtype: str | None) -> "Sized":
        return replace(self, itemsize=numpy_dtype(dtype).itemsize) if dtype and self.itemsize else self


@dataclass(frozen=True, slots=True)
class Passage:
    """A tensor on its way from one layout to another."""

    seconds: float
    blocks: tuple[int, ...]
    """One device's bytes at the start, and after each step."""

    def extra_bytes(self, *, source_stays: bool) -> int:
        """The most that is held on the way, beyond the source. A step holds what it reads and writes."""
        source, *made = self.blocks
        later = (before + after - (0 if source_stays else source) for before, after in pairwise(made))
        return max([*made[:1], *later], default=0)


@dataclass(frozen=True, slots=True)
class Prices:
    mesh: DeviceMesh
    hardware: Hardware

    def block(self, tensor: Sized, splits: Splits) -> list[int]:
        cut = zip(tensor.shape, map(self.mesh.count_along, splits), strict=True)
        return [-(-size // parts) for size, parts in cut]

    def held(self, tensor: Sized, splits: Splits) -> int:
        return math.prod(self.block(tensor, splits)) * tensor.itemsize

    def passage(
        self, tensor: Sized, source: Splits, target: Splits, made: ShardedType | None = None
    ) -> Passage:
        """`made` is how a call has left the tensor, if that may be as parts of a reduction."""
        parts = (made.pending, made.reduction) if made else ((), "sum")
        hops = route(self.mesh, tensor.dims, source, target, *parts).hops
        moving = tensor.of_dtype(made.held.dtype) if made else tensor
        seconds, blocks = 0.0, [self.held(moving, source)]
        for position, hop in enumerate(hops):
            blocks.append(self.held(moving, hop.after))
            if hop.kind == "slice":
                seconds += self.copy_seconds(blocks[-1])
            else:
                seconds += collective_seconds(
                    self.hardware, hop.kind, blocks[-2], self.mesh.shape, hop.mesh_axes
                )
            if moving != tensor and not any(later.reduces for later in hops[position + 1 :]):
                moving = tensor
                blocks.append(self.held(tensor, hop.after))
                seconds += self.copy_seconds(blocks[-1])
        return Passage(seconds, tuple(blocks))

    def cast_seconds(self, read: int, written: int) -> float:
        return call_seconds(self.hardware, 0, min(read, written) + written)

    def copy_seconds(self, nbytes: int) -> float:
        return call_seconds(self.hardware, 0, 2 * nbytes)
