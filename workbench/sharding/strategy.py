"""Which factors of one call to split, given how its operands lie and how its results must."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product

from workbench.ir import DeviceMesh, TensorStructInfo
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.collectives import partial_dtype
from workbench.ops.factors import Factors, Labels
from workbench.sharding.routes import Axes, Splits, route
from workbench.symbolic import Dim, exact_quotient, same_size

_TYPICAL_SIZE = 512
"""What a symbolic size counts as, when two ways to move data are weighed."""


def typical_elements(tensor: TensorStructInfo) -> int:
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in tensor.dims or ())


@dataclass(frozen=True, slots=True)
class ShardedType:
    """A tensor, and how it is cut."""

    tensor: TensorStructInfo
    splits: Splits
    pending: Axes = ()
    """The mesh axes along which the devices hold parts that are still to be combined by `reduction`."""
    reduction: str = "sum"

    @property
    def dims(self) -> Sequence[Dim]:
        return self.tensor.dims or (1,) * len(self.splits)  # sizes that are not known split evenly nowhere

    @property
    def held(self) -> TensorStructInfo:
        """The tensor in the dtype of its blocks, which may be wider while they are parts of a reduction."""
        dtype = partial_dtype(self.tensor.dtype, self.reduction) if self.pending else self.tensor.dtype
        return self.tensor if dtype == self.tensor.dtype else TensorStructInfo(self.tensor.shape, dtype)

    def cost_to(self, mesh: DeviceMesh, target: Splits) -> float:
        nbytes = max(typical_elements(self.tensor), 1) * numpy_dtype(self.held.dtype or "float32").itemsize
        return nbytes * route(mesh, self.dims, self.splits, target, self.pending, self.reduction).cost


@dataclass(frozen=True, slots=True)
class Strategy:
    mesh: DeviceMesh
    factors: Factors
    cutting: dict[Hashable, Axes]
    """The mesh axes that split each factor that is split."""

    def splits(self, labels: Labels) -> Splits:
        return tuple(self.cutting.get(label, ()) for label in labels)

    def parts(self, factor: Hashable) -> int:
        return self.mesh.count_along(self.cutting.get(factor, ()))

    @property
    def reduced(self) -> list[Hashable]:
        """The split factors that no result has."""
        return [factor for factor in self.cutting if self.factors.is_reduced(factor)]

    def masked_dims(self, dims: Sequence[Dim], labels: Labels) -> list[int]:
        """The dimensions of an operand whose padding must be masked, because they are reduced."""
        return [
            dim
            for dim, (size, label) in enumerate(zip(dims, labels, strict=True))
            if label in self.reduced and exact_quotient(size, self.parts(label)) is None
        ]

    def result(self, tensor: TensorStructInfo, labels: Labels) -> ShardedType:
        """How a result lies as soon as each device has computed it."""
        pending = sorted(axis for factor in self.reduced for axis in self.cutting[factor])
        return ShardedType(tensor, self.splits(labels), tuple(pending), self.factors.reduction or "sum")


def whole(tensors: Sequence[ShardedType], results: Sequence[ShardedType]) -> Factors:
    """The factors of a call that nothing can split."""
    return Factors([[None] * len(x.splits) for x in tensors], [[None] * len(x.splits) for x in results])


def best_strategy(
    mesh: DeviceMesh,
    factors: Factors,
    operands: Sequence[ShardedType],
    results: Sequence[ShardedType],
    *,
    by_majority: bool = False,
) -> Strategy:
    """The one that sends least, and of those the one that shares out the most work.

    `by_majority` first moves as few tensors as it can, so that a layout means the same at any size.
    """
    choice = _Choice(mesh, factors, factors.outline(), tuple(operands), tuple(results), by_majority)
    return Strategy(mesh, factors, dict(_best_cutting(choice)))


@dataclass(frozen=True, slots=True)
class _Choice:
    mesh: DeviceMesh
    factors: Factors = field(compare=False)
    outline: Hashable
    operands: tuple[ShardedType, ...]
    results: tuple[ShardedType, ...]
    by_majority: bool


@lru_cache(maxsize=4096)  # layers repeat
def _best_cutting(choice: _Choice) -> dict[Hashable, Axes]:
    mesh, factors, operands, results = choice.mesh, choice.factors, choice.operands, choice.results
    labelled = list(zip((*operands, *results), (*factors.operands, *factors.results), strict=True))

    def cost(strategy: Strategy) -> tuple[int, int, float, int]:
        sent = sum(x.cost_to(mesh, strategy.splits(labels)) for x, labels in labelled[: len(operands)])
        for wanted, labels in labelled[len(operands) :]:
            sent += strategy.result(wanted.tensor, labels).cost_to(mesh, wanted.splits)
        # Whoever splits a contraction alike in all its operands has asked for its all-reduce.
        honoured = sum(
            all(axis in x.splits[list(labels).index(factor)] for x, labels in labelled if factor in labels)
            for factor in strategy.reduced
            for axis in strategy.cutting[factor]
        )
        outvoted = _outvoted(strategy, labelled, len(operands)) if choice.by_majority else 0
        return -honoured, outvoted, round(sent, 3), -sum(map(len, strategy.cutting.values()))

    feasible = (
        strategy
        for strategy in _strategies(mesh, factors, labelled)
        if all(can_split(strategy, factor, labelled) for factor in strategy.cutting)
    )
    return min(feasible, key=cost).cutting


def _outvoted(strategy: Strategy, labelled: Sequence[tuple[ShardedType, Labels]], operand_count: int) -> int:
    """How many times a tensor must give up a split, or a result be combined."""

    def lost(before: Splits, after: Splits) -> int:
        return sum(axis not in kept for axes, kept in zip(before, after, strict=True) for axis in axes)

    count = sum(lost(x.splits, strategy.splits(labels)) for x, labels in labelled[:operand_count])
    for wanted, labels in labelled[operand_count:]:
        computed = strategy.result(wanted.tensor, labels)
        count += lost(computed.splits, wanted.splits) + len(computed.pending)
    return count


def _strategies(
    mesh: DeviceMesh, factors: Factors, labelled: Sequence[tuple[ShardedType, Labels]]
) -> Iterator[Strategy]:
    """Each mesh axis splits nothing, or a factor that it splits in some operand or result."""
    offered: list[dict[Hashable, None]] = [{None: None} for _ in mesh.shape]
    for x, labels in labelled:
        for label, axes in zip(labels, x.splits, strict=True):
            for axis in axes:
                offered[axis][label] = None
    for choice in product(*offered):
        cutting = {
            factor: tuple(axis for axis, chosen in enumerate(choice) if chosen == factor)
            for factor in choice
            if factor is not None
        }
        yield Strategy(mesh, factors, cutting)


def can_split(strategy: Strategy, factor: Hashable, labelled: Sequence[tuple[ShardedType, Labels]]) -> bool:
    factors, parts = strategy.factors, strategy.parts(factor)
    if factors.is_reduced(factor) and factors.reduction is None:
        return False
    if factor in factors.sizes:  # the padding of its dimensions would not line up
        return exact_quotient(factors.sizes[factor], parts) is not None
    size, *others = (x.dims[list(labels).index(factor)] for x, labels in labelled if factor in labels)
    if not all(same_size(size, other) for other in others):  # one may turn out to be broadcast
        return False
    # Padding is masked even before a maximum, where its copies would tie and take a share of the gradient.
    return (
        not factors.is_reduced(factor) or exact_quotient(size, parts) is not None or factors.ignores_identity
    )
