"""What holding a tensor costs one device, and what moving it does, as `wb.plan` would count them."""

import math
from dataclasses import dataclass
from itertools import pairwise

from workbench.ir import DeviceMesh
from workbench.planning.hardware import Hardware, call_seconds, collective_seconds
from workbench.sharding.routes import Axes, Splits, route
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
        self, tensor: Sized, source: Splits, target: Splits, pending: Axes = (), reduction: str = "sum"
    ) -> Passage:
        seconds, blocks = 0.0, [self.held(tensor, source)]
        for hop in route(self.mesh, tensor.dims, source, target, pending, reduction).hops:
            blocks.append(self.held(tensor, hop.after))
            if hop.kind == "slice":
                seconds += self.copy_seconds(blocks[-1])
            else:
                seconds += collective_seconds(
                    self.hardware, hop.kind, blocks[-2], self.mesh.shape, hop.mesh_axes
                )
        return Passage(seconds, tuple(blocks))

    def copy_seconds(self, nbytes: int) -> float:
        return call_seconds(self.hardware, 0, 2 * nbytes)
