"""Sharding factors: which dimensions of an operator's tensors move together.

A factor is any hashable label. Dimensions with the same label can be split alike, so that each device
computes its part of the result from its parts of the operands. For a matrix product:

    Factors(operands=[("i", "k"), ("k", "j")], results=[("i", "j")])

A factor that no result has, like "k", is reduced away. None marks a dimension that cannot be split.
Where the same call on the shards would be wrong, a factor `needs_rule`: see `partitioning`.
"""

import math
from collections.abc import Collection, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from workbench.ir import DeviceMesh, Placement
from workbench.ops.operands import Shapes, TensorArg
from workbench.symbolic import Dim

Labels: TypeAlias = Sequence[Hashable | None]
REDUCTIONS = ("sum", "prod", "min", "max", "avg")


@dataclass(frozen=True, slots=True)
class Factors:
    """A label for each dimension of a call's tensors. Dimensions with the same label are split together."""

    operands: Sequence[Labels]
    """One entry for each tensor operand, those inside tuples included."""
    results: Sequence[Labels]
    sizes: Mapping[Hashable, Dim] = field(default_factory=dict)
    """For a factor that is only the major part of a dimension, as in a reshape: its size."""
    reduction: str | None = None
    """How the parts combine when a reduced factor is split: "sum", "prod", "min", "max" or "avg".
    None if they do not, as when a bias would be added to each. Then only a partition rule can split it.
    Of several results, each is combined over the split factors that it lacks."""
    ignores_identity: bool = False
    """Whether the reduction's identity along a reduced factor, in every operand that has it, changes nothing:
    zeros in a sum, ones in a product, the lowest value in a maximum. Then it can be split unevenly."""
    needs_rule: Collection[Hashable] = ()
    """The factors that only the operator's partition rule can split. The rule masks their padding."""
    major_of: Mapping[Hashable, Hashable] = field(default_factory=dict)
    """Labels that stand for the major part of a factor, as KV heads do of query heads. Each is in `sizes`,
    and is split along as many of the factor's mesh axes as divide it. Any further axis needs the rule."""
    disjoint: bool = False
    """Whether each element of a partial sum is zero on all devices but one, so that nothing is rounded."""
    keeps: Mapping[Hashable, int] = field(default_factory=dict)
    """Factors whose share of the work is worth any bytes: if an operand comes split along one, it stays.
    Of two that compete for a mesh axis, the one with the greater number does."""

    def outline(self) -> Hashable:
        """A dictionary key that equal factors share."""
        labels = (tuple(map(tuple, side)) for side in (self.operands, self.results))
        tables = (tuple(each.items()) for each in (self.sizes, self.major_of, self.keeps))
        flags = self.reduction, self.ignores_identity, self.disjoint
        return *labels, *tables, *flags, frozenset(self.needs_rule)

    def factor_of(self, label: Hashable) -> Hashable:
        """The label itself, unless it is the major part of a factor."""
        return self.major_of.get(label, label)

    def is_reduced(self, label: Hashable) -> bool:
        has_it = [self.factor_of(label) in map(self.factor_of, labels) for labels in self.results]
        return not (all(has_it) if self.reduction else any(has_it))

    def allows(self, factor: Hashable, parts: int) -> bool:
        """Whether splitting `factor` this many ways cuts each of its dimensions at the same elements."""
        size = self.sizes.get(factor)
        return not isinstance(size, int) or size % parts == 0

    def result_placements(self, mesh: DeviceMesh, operands: Sequence[Placement | None]) -> list[Placement]:
        """The results' placements, given the operands'. As in TVM, a later dimension wins a clash."""
        split: list[set[Hashable]] = [set() for _ in mesh.shape]
        for labels, placement in zip(self.operands, operands, strict=True):
            for axis, dim in enumerate(placement or ()):
                if dim is not None and labels[dim] is not None:
                    split[axis].add(self.factor_of(labels[dim]))
        placements = []
        for labels in self.results:
            dims: list[int | None] = []
            for axis, size in enumerate(mesh.shape):
                factors = enumerate(map(self.factor_of, labels))
                dim = max((dim for dim, factor in factors if factor in split[axis]), default=None)
                parts = size * math.prod(
                    mesh.shape[earlier] for earlier in range(axis) if dims[earlier] == dim
                )
                dims.append(dim if dim is not None and self.allows(labels[dim], parts) else None)
            placements.append(Placement(dims))
        return placements


def aligned(dims: Sequence[Dim], result: Sequence[Dim]) -> list[int | None]:
    """Labels for an operand that is broadcast to `result`, whose dimensions are labelled by position."""
    offset = len(result) - len(dims)
    return [None if size == 1 and result[axis] != 1 else axis for axis, size in enumerate(dims, offset)]


def pointwise(*_: object, tensors: Sequence[TensorArg], out: Shapes) -> Factors:
    """The rule of an operator that works element by element, with broadcasting."""
    return Factors([aligned(x.dims or (), out[0]) for x in tensors], [range(len(dims)) for dims in out])


def labels_except(rank: int, unsplit: Container[int]) -> list[int | None]:
    """Dimensions labelled by position, other than those that cannot be split."""
    return [None if axis in unsplit else axis for axis in range(rank)]


def labels_around(rank: int, added: Sequence[int]) -> list[int | None]:
    """For a result with new axes at `added`: the other dimensions, labelled by position in the operand."""
    labels, total = iter(range(rank)), rank + len(added)
    return [None if axis in added or axis - total in added else next(labels) for axis in range(total)]


def whole_along_axis(*_: object, axis: int, tensors: Sequence[TensorArg], out: Shapes) -> Factors:
    """The rule of an operator whose tensors share one rank, and that mixes elements only along `axis`."""
    labels = labels_except(tensors[0].ndim, [tensors[0].axis(axis)])
    return Factors([labels] * len(tensors), [labels] * len(out))


def ruled_along_axis(*_: object, axis: int, tensors: Sequence[TensorArg], out: Shapes) -> Factors:
    """As `whole_along_axis`, if a partition rule can split `axis`. Dimensions are labelled by position."""
    labels = range(tensors[0].ndim)
    return Factors([labels] * len(tensors), [labels] * len(out), needs_rule=[tensors[0].axis(axis)])
