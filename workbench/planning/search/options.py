"""The search space: the options for computing each call and for storing each tensor, with their costs."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import TypeVar

from workbench.analysis import structural_hash
from workbench.analysis.kernel_calls import kernel_call
from workbench.ir import Call, DeviceMesh, IRModule
from workbench.ops import Operator
from workbench.planning.fusion import FusedCall, Fusion
from workbench.planning.fusion_graph import is_bitcast
from workbench.planning.search.call_costs import CallCost, CallCostModel
from workbench.planning.search.cost_model import CostModel, GraphSizes, ReshardCost, SizedType
from workbench.planning.search.rule_costs import MemoryPhase
from workbench.planning.sizes import bound
from workbench.sharding.graph import ShardingEdge, ShardingGraph, TensorNode, nodes_in
from workbench.sharding.reduce_dtypes import reduce_dtypes
from workbench.sharding.resharding import Axes, Sharding, dims_by_axis
from workbench.sharding.strategy import ShardedType, Strategy, axis_assignments
from workbench.symbolic import Dim, Symbol, exact_quotient

_Label = TypeVar("_Label", bound=Hashable)
_AXES_RESHARDED_FREELY = 2


@dataclass(frozen=True, slots=True)
class SearchSpace:
    """The shardings and reshardings that the search considers on one mesh."""

    mesh: DeviceMesh
    allows_idle_axes: bool
    """Whether an axis may split a dimension without shrinking its shards. That seldom pays."""

    @property
    def axes(self) -> Axes:
        return self.nontrivial(tuple(range(len(self.mesh.shape))))

    @property
    def reshards_freely(self) -> bool:
        return len(self.axes) <= _AXES_RESHARDED_FREELY

    def assignments(self, sizes: Mapping[_Label, int]) -> Iterator[dict[_Label, Axes]]:
        """Every way for each mesh axis to replicate, or to split one of the factors that have these sizes."""
        for each in axis_assignments(self.axes, [[None, *sizes]] * len(self.axes)):
            if self.allows_idle_axes or not any(self._idles(sizes[x], axes) for x, axes in each.items()):
                yield each

    def shardings(self, tensor: SizedType) -> list[Sharding]:
        dims = range(len(tensor.shape))
        assignments = self.assignments(dict(enumerate(tensor.shape)) if tensor.itemsize else {})
        return [tuple(each.get(dim, ()) for dim in dims) for each in assignments]

    def nontrivial(self, axes: Axes) -> Axes:
        """Those of `axes` that have more than one device."""
        return tuple(axis for axis in axes if self.mesh.shape[axis] > 1)

    def has_idle_axes(self, tensor: SizedType, sharding: Sharding) -> bool:
        return any(map(self._idles, tensor.shape, map(self.nontrivial, sharding)))

    def _idles(self, size: int, axes: Axes) -> bool:
        """Whether the shards would be as small without one of the axes."""
        parts = self.mesh.count_along(axes)
        return any(-(-size // parts) == -(-size // (parts // self.mesh.shape[axis])) for axis in axes)

    def reachable(
        self, source: Sharding, targets: Sequence[Sharding], partial: Axes = ()
    ) -> Sequence[Sharding]:
        """Those of `targets` that the search lets one resharding of `source` reach.

        A tensor of rank 4 has 625 pairs of shardings on two axes, and 15,625 on three. So on three, the axes
        that a resharding changes must all change in the same way, as they do in one collective.
        """
        if self.reshards_freely or len(targets) == 1:
            return targets
        before: dict[int, object] = {**dims_by_axis(source), **dict.fromkeys(partial, "partial")}

        def changes(after: Mapping[int, int]) -> set[tuple[object, object]]:
            pairs = ((before.get(axis), after.get(axis)) for axis in self.axes)
            return {(old, new) for old, new in pairs if old != new}

        return [target for target in targets if len(changes(dims_by_axis(target))) <= 1]


@dataclass(frozen=True, slots=True)
class Option:
    """One way to compute a call, or to store a tensor."""

    shardings: tuple[Sharding, ...]
    """The shardings of the operands, and then of the results."""
    factor_axes: dict[Hashable, Axes] = field(default_factory=dict)
    seconds: float = 0.0
    """The time of the call, and of reducing its partial results."""
    phases: Sequence[MemoryPhase] = ()
    result_bytes: int = 0
    """The peak memory of the results while they are reduced."""
    is_stored: bool = True
    """False if the results stay within a kernel."""
    all_reduce: tuple[Axes, float] = (), 0.0
    """The mesh axes and the part of `seconds` of an all-reduce that ends the call, and could wait."""

    @property
    def split_count(self) -> int:
        return sum(len(axes) for sharding in self.shardings for axes in sharding)

    def working_bytes(self, is_live: Sequence[bool]) -> int:
        """The call's peak memory beyond its operands. `is_live` says which of them outlive the call."""
        held = (x.nbytes - sum(n for at, n in x.freed.items() if not is_live[at]) for x in self.phases)
        return max(held, default=0)


def _call_options(
    model: CallCostModel, demanded: Sequence[Sharding | None], space: SearchSpace
) -> Iterator[Option]:
    """The first replicates every tensor. `demanded` has the sharding of each result whose type fixes one."""
    edge, count = model.edge, len(model.edge.operands)
    types, sizes = edge.kind.types, dict[Hashable, int]()
    for tensor, (_, labels) in zip(model.tensors, edge.labelled, strict=True):
        sizes |= {f: size for f, size in zip(labels, tensor.shape, strict=True) if f is not None}
    for factor_axes in space.assignments(sizes):
        strategy = Strategy(space.mesh, edge.factors, factor_axes)
        if not strategy.is_valid(types) or _misaligns(strategy, model.sizes):
            continue
        if (cost := model.cost(strategy)) is None:
            continue
        operands = tuple(map(strategy.sharding, edge.factors.operands))
        computed, endings = strategy.results(types[count:], model.reduce_dtype), []
        for x, tensor, fixed in zip(computed, model.tensors[count:], demanded, strict=True):
            partial = x if x.partial else None
            # A partial result can be reduced into any sharding.
            targets: Sequence[Sharding] = [fixed if partial and fixed is not None else x.sharding]
            if partial and fixed is None and len(edge.results) == 1:
                targets = space.reachable(x.sharding, space.shardings(tensor), x.partial)
            endings.append({each: _ending(model, cost, tensor, x, each) for each in targets})
        for results in product(*endings):
            reshards = [each[target] for each, target in zip(endings, results, strict=True)]
            seconds = cost.seconds + sum(each.seconds for each in reshards)
            option = Option((*operands, *results), factor_axes, seconds, cost.phases)
            option = replace(option, result_bytes=_result_bytes(reshards), is_stored=cost.is_stored)
            if strategy.partial and results == (computed[0].sharding,):
                option = replace(option, all_reduce=(strategy.partial, reshards[0].seconds))
            yield option


def _misaligns(strategy: Strategy, symbols: Mapping[Symbol, Dim]) -> bool:
    """Whether a split that is even only for some sizes would gather at these."""
    sizes = {factor: bound(strategy.factors.sizes[factor], symbols) for factor in strategy.realigned}
    return any(exact_quotient(size, strategy.parts(factor)) is None for factor, size in sizes.items())


def _ending(
    model: CallCostModel, cost: CallCost, tensor: SizedType, computed: ShardedType, target: Sharding
) -> ReshardCost:
    """From a result as the call leaves it to the `target` sharding."""
    partial = computed if computed.partial else None
    is_read_fused = bool(model.fused and model.fused.is_read_fused)
    found = model.costs.reshard(tensor, computed.sharding, target, partial, is_read_fused=is_read_fused)
    cut_seconds = model.costs.pass_seconds(cost.cut_share * found.nbytes[-1])
    return replace(found, seconds=found.seconds + cut_seconds)


def _result_bytes(reshards: Sequence[ReshardCost]) -> int:
    """The results are resharded one after the other."""
    held, most = sum(each.nbytes[0] for each in reshards), 0
    for each in reshards:
        if len(each.nbytes) > 1:
            most = max(most, held + each.extra_bytes(source_stays=False))
            held += each.nbytes[-1] - each.nbytes[0]
    return most


@dataclass(frozen=True, eq=False, slots=True)
class OptionSet:
    """Equal calls share one of these, so its identity tells which steps of a program repeat."""

    options: Sequence[Option]
    is_view: bool = False
    fused: FusedCall | None = None


class OptionTable:
    """Enumerates the options of a graph's edges and tensors, once for all that are equal."""

    def __init__(
        self,
        module: IRModule,
        graph: ShardingGraph,
        sizes: GraphSizes,
        space: SearchSpace,
        costs: CostModel,
        donated: Collection[TensorNode],
    ) -> None:
        self._reduce_dtypes = reduce_dtypes(module)
        self.sizes, self.space, self.costs, self._module = sizes, space, costs, module
        self._calls = {edge: (x, binding) for x in graph.instances for binding, edge in x.edges.items()}
        self._kept = set(nodes_in(graph.instances[0].signature.params)).difference(donated)
        self._fusion = Fusion(module, graph.instances[0].name)
        self._cache: dict[Hashable, OptionSet] = {}
        self._kernel_hash = cache(structural_hash)

    def for_edge(self, edge: ShardingEdge) -> OptionSet:
        if edge.is_data_flow:
            return self.for_storage(edge.results[0])
        instance, binding = self._calls[edge]
        call, fused = binding.value, self._fusion.of(binding.var)
        assert isinstance(call, Call)
        tensors = tuple(self.sizes.tensors[tensor] for tensor in edge.tensors)
        fixed, found = tuple(map(self._fixed, edge.results)), kernel_call(self._module.functions, call)
        op = call.op if isinstance(call.op, Operator) else None
        work = op, call.attrs, found and self._kernel_hash(found.kernel), fused and fused.outline()
        is_owned = getattr(op, "fusion", None) == "update" and self._may_overwrite(edge.operands[0])
        reduce_dtype = self._reduce_dtypes[instance.name]
        if (key := (work, edge.factors.outline(), tensors, fixed, is_owned, reduce_dtype)) not in self._cache:
            symbols = self.sizes.symbols[instance]
            model = CallCostModel(
                self._module, call, edge, tensors, symbols, self.costs, fused, is_owned, reduce_dtype
            )
            self._cache[key] = OptionSet(
                list(_call_options(model, fixed, self.space)), is_bitcast(call), fused
            )
        return self._cache[key]

    def for_storage(self, tensor: TensorNode) -> OptionSet:
        key = sized, fixed = self.sizes.tensors[tensor], self._fixed(tensor)
        if key not in self._cache:
            shardings = self.space.shardings(sized) if fixed is None else [fixed]
            self._cache[key] = OptionSet([Option((sharding,)) for sharding in shardings])
        return self._cache[key]

    def _may_overwrite(self, tensor: TensorNode) -> bool:
        return tensor.use_count == 1 and tensor.constant is None and tensor not in self._kept

    def _fixed(self, tensor: TensorNode) -> Sharding | None:
        return tuple(map(self.space.nontrivial, tensor.sharding)) if tensor.is_fixed else None
