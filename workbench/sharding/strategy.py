"""The sharding strategy of one call: which mesh axes split each of its factors.

A matrix product has the factors `ik, kj -> ij`. The strategy `{"k": (0,)}` splits the columns of the left
operand and the rows of the right one over mesh axis 0, and leaves each device with a partial sum.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Protocol, TypeAlias, TypeVar

from workbench.ir import DeviceMesh, StructInfo, TensorStructInfo, leaves, tensor_of
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.placement import block_size
from workbench.ir.relations import with_sizes
from workbench.ops.collectives import REDUCE_DTYPES, partial_dtype
from workbench.ops.factors import Factors, Labels
from workbench.sharding.resharding import Axes, Sharding, plan_resharding, sharding_of
from workbench.symbolic import Dim, evaluate, exact_quotient, same_size, simplify, symbols_in

_Label = TypeVar("_Label", bound=Hashable)
_TYPICAL_SIZE = 512
"""The value that is assumed for a symbolic size when the costs of two reshardings are compared."""


def typical_size(size: Dim) -> int:
    return (
        size if isinstance(size, int) else int(evaluate(size, dict.fromkeys(symbols_in(size), _TYPICAL_SIZE)))
    )


def typical_elements(tensor: TensorStructInfo) -> int:
    return math.prod([size if isinstance(size, int) else _TYPICAL_SIZE for size in tensor.dims or ()])


def typical_bytes(tensor: TensorStructInfo, dtype: str | None) -> int:
    return max(typical_elements(tensor), 1) * numpy_dtype(dtype or "float32").itemsize


def narrower_dtype(tensor: TensorStructInfo, reduce_dtype: str | None) -> str | None:
    """What the partial sums of `tensor` travel as under a function's `reduce_dtype`, if not as usual."""
    is_scalar = typical_elements(tensor) == 1  # rounding a loss or a norm would save nothing
    is_usual = is_scalar or tensor.dtype not in REDUCE_DTYPES or reduce_dtype == "float32"
    return None if is_usual else reduce_dtype


@dataclass(frozen=True, slots=True)
class ShardedType:
    """A tensor's global type and its sharding. Unlike a DTensor's type, it can describe partial results."""

    tensor: TensorStructInfo
    sharding: Sharding
    partial: Axes = ()
    """The mesh axes along which the devices hold partial results, which `reduction` has yet to combine."""
    reduction: str = "sum"
    reduce_dtype: str | None = None
    """What partial results travel as, where that is narrower than usual."""

    @property
    def dims(self) -> Sequence[Dim]:
        return self.tensor.dims or (1,) * len(self.sharding)  # so that an unknown size never splits evenly

    @property
    def shard_dtype(self) -> str | None:
        """Partial results of narrow floats are kept in a wider dtype, unless they travel in their own."""
        dtype = self.tensor.dtype
        return partial_dtype(dtype, self.reduction) if self.partial and self.reduce_dtype != dtype else dtype

    @property
    def sent_dtype(self) -> str | None:
        return self.reduce_dtype or self.shard_dtype

    @property
    def is_widened(self) -> bool:
        return self.shard_dtype != self.tensor.dtype

    @property
    def widened(self) -> TensorStructInfo:
        return TensorStructInfo(self.tensor.shape, self.shard_dtype) if self.is_widened else self.tensor

    def disjoint_along(self, axes: Axes) -> "ShardedType":
        """As a partial sum in which only one device's part of each element is not zero, and none rounds."""
        is_narrow = self.tensor.dtype in REDUCE_DTYPES and self.tensor.dtype != "float32"
        return ShardedType(self.tensor, self.sharding, axes, "sum", self.tensor.dtype if is_narrow else None)

    def local(self, mesh: DeviceMesh) -> TensorStructInfo:
        """The type of one device's shard."""
        parts = map(mesh.count_along, self.sharding)
        shard = with_sizes(self.widened, list(map(block_size, self.dims, parts)))
        assert isinstance(shard, TensorStructInfo)
        return shard

    def resharding_cost(self, mesh: DeviceMesh, target: Sharding) -> float:
        """The bytes that one device sends."""
        path = plan_resharding(mesh, self.dims, self.sharding, target, self.partial, self.reduction)
        return typical_bytes(self.tensor, self.sent_dtype) * path.cost


_Labelled: TypeAlias = Sequence[tuple[ShardedType, Labels]]


def sharded_types(struct_info: StructInfo) -> list[ShardedType]:
    """The type of each tensor in `struct_info`."""
    if tensor := tensor_of(struct_info):
        return [ShardedType(tensor, sharding_of(struct_info))]
    return [ShardedType(tensor, sharding_of(x)) for x in leaves(struct_info) if (tensor := tensor_of(x))]


@dataclass(frozen=True, slots=True)
class Strategy:
    mesh: DeviceMesh
    factors: Factors
    factor_axes: dict[Hashable, Axes]
    """The mesh axes that split each factor. A replicated factor has no entry."""

    def __hash__(self) -> int:
        return hash((self.mesh, self.factors.outline(), frozenset(self.factor_axes.items())))

    def axes(self, label: Hashable) -> Axes:
        """The mesh axes that split a factor, or as many of them as divide a major part of one."""
        if label not in self.factors.major_of:
            return self.factor_axes.get(label, ())
        axes = self.factor_axes.get(self.factors.major_of[label], ())
        while axes and exact_quotient(self.factors.sizes[label], self.mesh.count_along(axes)) is None:
            axes = axes[:-1]
        return axes

    def sharding(self, labels: Labels) -> Sharding:
        return tuple(map(self.axes, labels))

    def parts(self, label: Hashable) -> int:
        return self.mesh.count_along(self.axes(label))

    @property
    def needs_rule(self) -> bool:
        """Whether the partition rule writes the local computation, in place of the same call on shards."""
        repeats = (self.axes(major) != self.axes(factor) for major, factor in self.factors.major_of.items())
        return any(factor in self.factor_axes for factor in self.factors.needs_rule) or any(repeats)

    @property
    def reduced(self) -> list[Hashable]:
        """The split factors that are reduced away."""
        return [factor for factor in self.factor_axes if self.factors.is_reduced(factor)]

    @property
    def partial(self) -> Axes:
        """The mesh axes along which the call leaves some partial result."""
        return tuple(sorted({axis for labels in self.factors.results for axis in self._partial(labels)}))

    def _partial(self, result: Labels) -> Axes:
        if self.factors.reduction is None:  # nothing is reduced, or the rule has combined the parts
            return ()
        used = {axis for axes in self.factor_axes.values() for axis in axes}
        return tuple(sorted(used.difference(*self.sharding(result))))

    @property
    def realigned(self) -> list[Hashable]:
        """The split factors that are a major part of their dimensions, and may not divide evenly.

        Only one of symbolic size can be split so, in the hope that it divides when the function is called.
        """
        sizes = self.factors.sizes
        return [f for f in self.factor_axes if f in sizes and exact_quotient(sizes[f], self.parts(f)) is None]

    def aligned(self, x: ShardedType, labels: Labels) -> ShardedType:
        """`x`, padded until each shard holds whole elements of the `realigned` factors."""
        sizes = {factor: self.factors.sizes[factor] for factor in self.realigned}
        dims = [
            aligned_block(size, sizes[label], self.parts(label)) * self.parts(label)
            if label in sizes
            else size
            for size, label in zip(x.dims, labels, strict=True)
        ]
        return replace(x, tensor=TensorStructInfo(list(map(simplify, dims)), x.tensor.dtype)) if sizes else x

    def masked_dims(self, dims: Sequence[Dim], labels: Labels) -> list[int]:
        """The dimensions of an operand whose padding must be masked, because they are reduced."""
        masked = [factor for factor in self.reduced if factor not in self.factors.needs_rule]
        return [
            dim
            for dim, (size, label) in enumerate(zip(dims, labels, strict=True))
            if label in masked and exact_quotient(size, self.parts(label)) is None
        ]

    def results(self, stated: Sequence[ShardedType], reduce_dtype: str | None = None) -> list[ShardedType]:
        """The types of the `stated` results as each device computes them, before any collective."""
        pairs = zip(stated, self.factors.results, strict=True)
        return [self._result(x.tensor, labels, reduce_dtype) for x, labels in pairs]

    def _result(self, tensor: TensorStructInfo, labels: Labels, reduce_dtype: str | None) -> ShardedType:
        sharding, partial, reduction = self.sharding(labels), self._partial(labels), self.factors.reduction
        if not partial or reduction is None:
            return ShardedType(tensor, sharding)
        if self.factors.disjoint and all(factor in self.factors.needs_rule for factor in self.reduced):
            return ShardedType(tensor, sharding).disjoint_along(partial)
        narrower = narrower_dtype(tensor, reduce_dtype) if reduction in ("sum", "avg") else None
        return ShardedType(tensor, sharding, partial, reduction, narrower)

    def is_valid(self, tensors: Sequence[ShardedType]) -> bool:
        """Whether the call can be computed shard by shard. `tensors` are its operands, then its results."""
        labelled = _labelled(self.factors, tensors)
        return all(self._can_split(factor, labelled) for factor in self.factor_axes)

    def _can_split(self, factor: Hashable, labelled: _Labelled) -> bool:
        factors, parts, is_reduced = self.factors, self.parts(factor), self.factors.is_reduced(factor)
        is_ruled = factor in factors.needs_rule
        if factor in factors.major_of or (is_reduced and factors.reduction is None and not is_ruled):
            return False
        size, *others = (x.dims[list(labels).index(factor)] for x, labels in labelled if factor in labels)
        if factor in self.realigned:  # the padding of its dimensions would not line up
            major = factors.sizes[factor]
            is_major = all(exact_quotient(each, major) is not None for each in (size, *others))
            return is_major and not (isinstance(major, int) or is_reduced or self.needs_rule)
        if factor in factors.sizes:
            return True
        if not all(same_size(size, other) for other in others):  # one may turn out to be broadcast
            return False
        if exact_quotient(size, parts) is not None:
            return not (is_ruled and size == 0)  # which spares each rule the case of no elements
        # Even a maximum masks its padding, whose copies would tie and take a share of the gradient.
        can_pad = is_ruled or not is_reduced or factors.ignores_identity
        return can_pad and factor not in factors.major_of.values()


class PricedRule(Hashable, Protocol):
    """What the choice of a strategy asks of a `PartitionRule`."""

    def bytes_sent(self, strategy: Strategy) -> float | None: ...


def aligned_block(size: Dim, major: Dim, parts: int) -> Dim:
    """The local size of a dimension whose `major` part is split into blocks."""
    minor = 1 if size is major else exact_quotient(size, major)
    assert minor is not None
    return simplify(block_size(major, parts) * minor)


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
    rule: PricedRule | None = None,
    *,
    by_majority: bool = False,
    has_table: bool = False,
) -> Strategy:
    """The strategy that sends the fewest bytes, and of those the one that uses the most mesh axes.

    `by_majority` first minimises the number of reshardings, so that the choice does not depend on sizes.
    With `has_table`, the first operand is a weight, which stays split where the call looks things up in it.
    Without a `rule`, no strategy that needs one is chosen.
    """
    query = _StrategyQuery(
        mesh, factors, factors.outline(), (*operands, *results), rule, by_majority, has_table
    )
    return Strategy(mesh, factors, dict(_best_factor_axes(query)))


@dataclass(frozen=True, slots=True)
class _StrategyQuery:
    mesh: DeviceMesh
    factors: Factors = field(compare=False)
    outline: Hashable
    tensors: tuple[ShardedType, ...]
    rule: PricedRule | None
    by_majority: bool
    has_table: bool


@lru_cache(maxsize=4096)  # layers repeat
def _best_factor_axes(query: _StrategyQuery) -> dict[Hashable, Axes]:
    mesh, factors, tensors = query.mesh, query.factors, query.tensors
    labelled, count = _labelled(factors, tensors), len(factors.operands)

    # A mesh axis replicates, or splits a factor that it already splits in some operand or result.
    choices: list[dict[Hashable, None]] = [{None: None} for _ in mesh.shape]
    for x, labels in labelled:
        for label, axes in zip(labels, x.sharding, strict=True):
            for axis in axes:
                choices[axis][factors.factor_of(label)] = None
    to_keep = {
        (factor, axis)
        for x, labels in labelled[:count]
        for factor, axes in zip(map(factors.factor_of, labels), x.sharding, strict=True)
        for axis in (axes if factor in factors.keeps else ())
    }
    # Whether a table or the tokens that read it should travel depends on nothing but their sizes. So does
    # whether a norm's split gain is a reason to split its data.
    offered = {factor for each in choices for factor in each} - {None}
    ruled = offered.intersection(factors.needs_rule)
    of_data = {f for x, labels in labelled[:1] for f, axes in zip(labels, x.sharding, strict=True) if axes}
    by_size = bool(ruled) and (any(map(factors.is_reduced, offered)) or not ruled <= of_data)

    def sent_by_rule(strategy: Strategy) -> float | None:
        if not strategy.needs_rule:
            return 0
        return None if query.rule is None else query.rule.bytes_sent(strategy)

    def reshardings(strategy: Strategy) -> list[tuple[ShardedType, Sharding]]:
        sources = [*tensors[:count], *strategy.results(tensors[count:])]
        targets = [*map(strategy.sharding, factors.operands), *(x.sharding for x in tensors[count:])]
        return list(zip(sources, targets, strict=True))

    def rank(strategy: Strategy) -> tuple[float, ...]:
        moves = reshardings(strategy)
        dropped = sum(_dropped_axes(*each) for each in moves) if query.by_majority and not by_size else 0
        kept = sum(factors.keeps[factor] for factor, axis in to_keep if axis in strategy.axes(factor))
        # Propagation or the search has chosen a rule that the operands fit, and has resharded them for it.
        fits = strategy.needs_rule and all(x.sharding == target for x, target in moves[:count])
        return (
            -kept,
            -(fits and not query.by_majority),
            -_honoured(strategy, labelled, query.has_table),
            dropped,
        )

    def cost(strategy: Strategy) -> tuple[float, ...]:
        sent = sum(x.resharding_cost(mesh, target) for x, target in reshardings(strategy))
        used = sum(map(len, strategy.factor_axes.values()))
        return round(sent + (sent_by_rule(strategy) or 0), 3), len(strategy.realigned), -used

    strategies = (Strategy(mesh, factors, x) for x in axis_assignments(tuple(range(len(choices))), choices))
    valid = [(rank(x), x) for x in strategies if x.is_valid(tensors) and sent_by_rule(x) is not None]
    first = min(ranking for ranking, _ in valid)  # only these need their routes, which are slow on many axes
    return min((x for ranking, x in valid if ranking == first), key=cost).factor_axes


def _honoured(strategy: Strategy, labelled: _Labelled, has_table: bool) -> int:
    """How many mesh axes split a reduced factor as its operands are split already.

    A user who splits a contraction alike in all its operands has asked for its all-reduce. So has one who
    splits a table, unless the same mesh axis splits the indices, as it does in a fully sharded model.
    """
    factors, operands = strategy.factors, labelled[: len(strategy.factors.operands)]

    def is_asked_for(factor: Hashable, axis: int) -> bool:
        if not all(axis in x.sharding[list(each).index(factor)] for x, each in labelled if factor in each):
            return False
        if not factors.needs_rule:
            return True
        others = (axes for x, labels in operands if factor not in labels for axes in x.sharding)
        is_lookup = has_table and factors.disjoint
        is_contraction = factor not in factors.needs_rule or sum(factor in each for _, each in operands) > 1
        return (is_lookup or is_contraction) and not any(axis in x for x in others)

    reduced = [f for f in strategy.reduced if not any(f in labels for labels in factors.results)]
    return sum(is_asked_for(factor, axis) for factor in reduced for axis in strategy.factor_axes[factor])


def _dropped_axes(source: ShardedType, target: Sharding) -> int:
    """How many mesh axes a resharding must gather or reduce along."""
    pairs = zip(source.sharding, target, strict=True)
    return sum(axis not in kept for axes, kept in pairs for axis in axes) + len(source.partial)


def _labelled(factors: Factors, tensors: Sequence[ShardedType]) -> _Labelled:
    return list(zip(tensors, (*factors.operands, *factors.results), strict=True))
