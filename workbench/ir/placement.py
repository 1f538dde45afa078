"""Placements: how a tensor is sharded or replicated along each axis of a mesh."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from workbench.errors import WorkbenchError
from workbench.symbolic import Dim, exact_quotient, simplify

if TYPE_CHECKING:
    from workbench.ir.global_info import DeviceMesh

_SPEC = re.compile(r"\s*(?:R|S\s*\[\s*(\d+)\s*\])\s*")


@dataclass(frozen=True, slots=True, init=False)
class Placement:
    """For each mesh axis, the tensor dimension that it splits, or None where the tensor is replicated.

    `Placement("S[0], R")` splits the rows over the first mesh axis and replicates over the second.
    Where two mesh axes split one dimension, the earlier axis is the major one.
    """

    dims: tuple[int | None, ...]

    def __init__(self, spec: "str | Placement | Iterable[int | None]") -> None:
        if isinstance(spec, str):
            matches = [_SPEC.fullmatch(part) for part in spec.split(",")]
            dims = tuple(None if match[1] is None else int(match[1]) for match in matches if match)
            valid = all(matches)
        else:
            dims = tuple(spec) if isinstance(spec, Iterable) else ()
            valid = bool(dims) and all(dim is None or (isinstance(dim, int) and dim >= 0) for dim in dims)
        if not valid:
            raise WorkbenchError(
                f'a placement has "R" or "S[dim]" for each mesh axis, as in "S[0], R"; not {spec!r}'
            )
        object.__setattr__(self, "dims", dims)

    @classmethod
    def replicated(cls, mesh: "DeviceMesh") -> Self:
        """The placement that gives every device of `mesh` the full tensor."""
        return cls([None] * len(mesh.shape))

    def __iter__(self) -> Iterator[int | None]:
        return iter(self.dims)

    def __str__(self) -> str:
        return ", ".join("R" if dim is None else f"S[{dim}]" for dim in self.dims)

    def __repr__(self) -> str:
        return f'Placement("{self}")'

    def axes_splitting(self, dim: int) -> tuple[int, ...]:
        """The mesh axes that split dimension `dim`, the major one first."""
        return tuple(axis for axis, split in enumerate(self.dims) if split == dim)

    def check(self, mesh: "DeviceMesh", ndim: int) -> None:
        """Raise unless this fits `mesh` and a tensor of rank `ndim`."""
        if len(self.dims) != len(mesh.shape):
            raise WorkbenchError(
                f'the placement "{self}" needs one entry for each axis of its {mesh.shape} mesh'
            )
        for dim in self.dims:
            if dim is not None and dim >= ndim:
                rank = "unknown rank" if ndim < 0 else f"rank {ndim}"
                raise WorkbenchError(f'the placement "{self}" splits dimension {dim} of a tensor of {rank}')


def block_size(size: Dim, blocks: int) -> Dim:
    """The size of each block of a dimension that is cut this many ways: rounded up, if it is uneven."""
    exact = exact_quotient(size, blocks)
    return simplify((size + blocks - 1) // blocks) if exact is None else exact
