"""The sharding strategy of one call: which mesh axes split each of its factors.

A matrix product has the factors `ik, kj -> ij`. The strategy `{"k": (0,)}` splits the columns of the left
operand and the rows of the right one over mesh axis 0, and leaves each device with a partial sum.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import TypeAlias, TypeVar

from workbench.ir import DeviceMesh, StructInfo, TensorStructInfo, leaves, tensor_of
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.collectives import partial_dtype
from workbench.ops.factors import Factors, Labels
from workbench.sharding.resharding import Axes, Sharding, plan_resharding, sharding_of
from workbench.symbolic import Dim, exact_quotient, same_size

_Label = TypeVar("_Label", bound=Hashable)
_TYPICAL_SIZE = 512
"""The value that is assumed for a symbolic size when the costs of two reshardings are compared."""


def typical_elements(tensor: TensorStructInfo) -> int:
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in tensor.dims or ())


@dataclass(frozen=True, slots=True)
class ShardedType:
    """A tensor's global type and its sharding. Unlike a DTensor's type, it can describe partial results."""

    tensor: TensorStructInfo
    sharding: Sharding
    partial: Axes = ()
    """The mesh axes along which the devices hold partial results, which `reduction` has yet to combine."""
    reduction: str = "sum"

    @property
    def dims(self) -> Sequence[Dim]:
        return self.tensor.dims or (1,) * len(self.sharding)  # so that an unknown size never splits evenly

    @property
    def shard_dtype(self) -> str | None:
        """Partial results of narrow floats are kept in a wider dtype than the tensor's."""
        return partial_dtype(self.tensor.dtype, self.reduction) if self.partial else self.tensor.dtype

    @property
    def is_widened(self) -> bool:
        return self.shard_dtype != self.tensor.dtype

    @property
    def widened(self) -> TensorStructInfo:
        return TensorStructInfo(self.tensor.shape, self.shard_dtype) if self.is_widened else self.tensor

    def resharding_cost(self, mesh: DeviceMesh, target: Sharding) -> float:
        """The bytes that one device sends."""
        path = plan_resharding(mesh, self.dims, self.sharding, target, self.partial, self.reduction)
        itemsize = numpy_dtype(self.shard_dtype or "float32").itemsize
        return max(typical_elements(self.tensor), 1) * itemsize * path.cost


_Labelled: TypeAlias = Sequence[tuple[ShardedType, Labels]]


def sharded_types(struct_info: StructInfo) -> list[ShardedType]:
    """The type of each tensor in `struct_info`."""
    return [ShardedType(tensor, sharding_of(x)) for x in leaves(struct_info) if (tensor := tensor_of(x))]


@dataclass(frozen=True, slots=True)
class Strategy:
    mesh: DeviceMesh
    factors: Factors
    factor_axes: dict[Hashable, Axes]
    """The mesh axes that split each factor. A replicated factor has no entry."""

    def sharding(self, labels: Labels) -> Sharding:
        return tuple(self.factor_axes.get(label, ()) for label in labels)

    def parts(self, factor: Hashable) -> int:
        return self.mesh.count_along(self.factor_axes.get(factor, ()))

    @property
    def reduced(self) -> list[Hashable]:
        """The split factors that no result has."""
        return [factor for factor in self.factor_axes if self.factors.is_reduced(factor)]

    @property
    def partial(self) -> Axes:
        """The mesh axes along which the call leaves partial results."""
        return tuple(sorted(axis for factor in self.reduced for axis in self.factor_axes[factor]))

    def masked_dims(self, dims: Sequence[Dim], labels: Labels) -> list[int]:
        """The dimensions of an operand whose padding must be masked, because they are reduced."""
        return [
            dim
            for dim, (size, label) in enumerate(zip(dims, labels, strict=True))
            if label in self.reduced and exact_quotient(size, self.parts(label)) is None
        ]

    def results(self, stated: Sequence[ShardedType]) -> list[ShardedType]:
        """The types of the `stated` results as each device computes them, before any collective."""
        partial = self.partial
        reduction = (self.factors.reduction if partial else None) or "sum"
        pairs = zip(stated, self.factors.results, strict=True)
        return [ShardedType(x.tensor, self.sharding(labels), partial, reduction) for x, labels in pairs]

    def is_valid(self, tensors: Sequence[ShardedType]) -> bool:
        """Whether the call can be computed shard by shard. `tensors` are its operands, then its results."""
        labelled = _labelled(self.factors, tensors)
        return all(self._can_split(factor, labelled) for factor in self.factor_axes)

    def _can_split(self, factor: Hashable, labelled: _Labelled) -> bool:
        factors, parts, is_reduced = self.factors, self.parts(factor), self.factors.is_reduced(factor)
        if is_reduced and factors.reduction is None:
            return False
        if factor in factors.sizes:  # the padding of its dimensions would not line up
            return exact_quotient(factors.sizes[factor], parts) is not None
        size, *others = (x.dims[list(labels).index(factor)] for x, labels in labelled if factor in labels)
        if not all(same_size(size, other) for other in others):  # one may turn out to be broadcast
            return False
        # Even a maximum masks its padding, whose copies would tie and take a share of the gradient.
        return not is_reduced or exact_quotient(size, parts) is not None or factors.ignores_identity


def replicated_factors(operands: Iterable[TensorStructInfo], results: Iterable[TensorStructInfo]) -> Factors:
    """The factors of a call that cannot be sharded."""
    return Factors([[None] * x.ndim for x in operands], [[None] * x.ndim for x in results])


def axis_assignments(axes: Axes, choices: Iterable[Iterable[_Label | None]]) -> Iterator[dict[_Label, Axes]]:
    """Every way for each mesh axis to split one of its `choices`, where None means that it replicates."""
    for chosen in product(*choices):
        pairs = list(zip(axes, chosen, strict=True))
        yield {x: tuple(axis for axis, label in pairs if label == x) for x in chosen if x is not None}


def best_strategy(
    mesh: DeviceMesh,
    factors: Factors,
    operands: Sequence[ShardedType],
    results: Sequence[ShardedType],
    *,
    by_majority: bool = False,
) -> Strategy:
    """The strategy that sends the fewest bytes, and of those the one that uses the most mesh axes.

    `by_majority` first minimises the number of reshardings, so that the choice does not depend on sizes.
    """
    query = _StrategyQuery(mesh, factors, factors.outline(), (*operands, *results), by_majority)
    return Strategy(mesh, factors, dict(_best_factor_axes(query)))


@dataclass(frozen=True, slots=True)
class _StrategyQuery:
    mesh: DeviceMesh
    factors: Factors = field(compare=False)
    outline: Hashable
    tensors: tuple[ShardedType, ...]
    by_majority: bool


@lru_cache(maxsize=4096)  # layers repeat
def _best_factor_axes(query: _StrategyQuery) -> dict[Hashable, Axes]:
    mesh, factors, tensors = query.mesh, query.factors, query.tensors
    labelled, count = _labelled(factors, tensors), len(factors.operands)

    def cost(strategy: Strategy) -> tuple[int, int, float, int]:
        sources = [*tensors[:count], *strategy.results(tensors[count:])]
        targets = [*map(strategy.sharding, factors.operands), *(x.sharding for x in tensors[count:])]
        reshardings = list(zip(sources, targets, strict=True))
        sent = sum(x.resharding_cost(mesh, target) for x, target in reshardings)
        # A user who splits a contraction alike in all its operands has asked for its all-reduce.
        honoured = sum(
            all(axis in x.sharding[list(labels).index(factor)] for x, labels in labelled if factor in labels)
            for factor in strategy.reduced
            for axis in strategy.factor_axes[factor]
        )
        dropped = sum(_dropped_axes(*each) for each in reshardings) if query.by_majority else 0
        return -honoured, dropped, round(sent, 3), -sum(map(len, strategy.factor_axes.values()))

    # A mesh axis replicates, or splits a factor that it already splits in some operand or result.
    choices: list[dict[Hashable, None]] = [{None: None} for _ in mesh.shape]
    for x, labels in labelled:
        for label, axes in zip(labels, x.sharding, strict=True):
            for axis in axes:
                choices[axis][label] = None
    strategies = (Strategy(mesh, factors, x) for x in axis_assignments(tuple(range(len(choices))), choices))
    return min((each for each in strategies if each.is_valid(tensors)), key=cost).factor_axes


def _dropped_axes(source: ShardedType, target: Sharding) -> int:
    """How many mesh axes a resharding must gather or reduce along."""
    pairs = zip(source.sharding, target, strict=True)
    return sum(axis not in kept for axes, kept in pairs for axis in axes) + len(source.partial)


def _labelled(factors: Factors, tensors: Sequence[ShardedType]) -> _Labelled:
    return list(zip(tensors, (*factors.operands, *factors.results), strict=True))
