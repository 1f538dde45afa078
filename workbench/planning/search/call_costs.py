"""The cost model for calls: one device's time and memory under a strategy, up to its local results."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.analysis.kernel_calls import kernel_call, operand_type
from workbench.ir import Call, IRModule, PrimStructInfo, Tuple, Var, leaves
from workbench.ir.kernel import Buffer
from workbench.ir.relations import substitute_symbols, with_sizes
from workbench.planning.arithmetic import Arithmetic, arithmetic_of
from workbench.planning.fusion import FusedCall
from workbench.planning.fusion_graph import is_bitcast
from workbench.planning.hardware import call_seconds
from workbench.planning.kernels import Work, kernel_work, operator_work
from workbench.planning.search.cost_model import CostModel, SizedType
from workbench.planning.search.rule_costs import MemoryPhase, rule_cost
from workbench.planning.sizes import bound, total
from workbench.sharding.graph import ShardingEdge
from workbench.sharding.kernel_factors import FactoredCall, factored_call
from workbench.sharding.local_calls import operand_casts, shrunk_kernel
from workbench.sharding.strategy import ShardedType, Strategy
from workbench.sharding.trees import tensors_in, with_tensors
from workbench.symbolic import Dim, Symbol, as_prim


class CallCost(NamedTuple):
    seconds: float
    phases: Sequence[MemoryPhase]
    is_stored: bool = True
    cut_share: float = 0
    """The traffic that reducing its partial results adds to the work after it, for each byte of a result."""


class _ComputeCost(NamedTuple):
    seconds: float
    written: int
    scratch: int


@dataclass
class CallCostModel:
    module: IRModule
    call: Call
    edge: ShardingEdge
    tensors: Sequence[SizedType]
    """The operands, and then the results."""
    sizes: Mapping[Symbol, Dim]
    costs: CostModel
    fused: FusedCall | None
    owns_operand: bool
    """Whether nothing else needs its first operand, so that an update need not copy that."""
    reduce_dtype: str | None

    def __post_init__(self) -> None:
        self._count, self._found = len(self.edge.operands), factored_call(self.module.functions, self.call)
        self._cache: dict[Hashable, _ComputeCost] = {}
        self._is_update = getattr(self.call.op, "fusion", None) == "update"

    def cost(self, strategy: Strategy) -> CallCost | None:
        """None if the call's partition rule declines the strategy."""
        is_in_place = self._is_update and self.owns_operand
        if strategy.needs_rule:
            if (program := self.edge.kind.rule.program(strategy) if self.edge.kind.rule else None) is None:
                return None
            ruled = rule_cost(program, self.sizes, self.costs.hardware, is_in_place=is_in_place)
            return CallCost(*ruled, cut_share=self._cut_share(strategy) if strategy.partial else 0)
        if is_bitcast(self.call):
            return CallCost(0.0, (), is_stored=False)
        costs, tensors, fused, casts = self.costs, self.tensors, self.fused, self._casts(strategy)
        shardings = list(map(strategy.sharding, strategy.factors.operands))
        read = list(map(costs.shard_bytes, tensors, shardings))
        seconds, phases, freed = 0.0, list[MemoryPhase](), dict[int, int]()
        copies: dict[int, int] = {}
        for position, labels in enumerate(strategy.factors.operands):
            # A mask and a cast are fused into the call, or else make one copy of the operand together.
            if not fused and (position in casts or strategy.masked_dims(tensors[position].dims, labels)):
                copy = costs.shard_bytes(tensors[position].of_dtype(casts.get(position)), shardings[position])
                seconds += costs.pass_seconds(read[position] + copy)
                phases.append(MemoryPhase(sum(copies.values()) + copy, dict(freed)))
                freed[position], copies[position] = read[position], copy
        computed = self._compute(strategy)
        is_stored = not fused or fused.is_stored or bool(strategy.partial)
        # The output of a product's or a reduction's kernel is counted at once, while the operands are live.
        written = computed.written if (is_stored and not is_in_place) or (fused and fused.is_anchor) else 0
        phases.append(MemoryPhase(sum(copies.values()) + written + computed.scratch, freed))
        return CallCost(seconds + computed.seconds, phases, is_stored, self._cut_share(strategy))

    def _cut_share(self, strategy: Strategy) -> float:
        """What was to run in the call's kernel now has its own, which reads the results again."""
        if not self.fused or not strategy.partial:
            return 0
        epilogue = self.fused.write_share - self.fused.is_stored
        return epilogue + 1 if epilogue > 0 or not self.fused.is_stored else 0

    def _results(self, strategy: Strategy) -> list[ShardedType]:
        return strategy.results(self.edge.kind.types[self._count :], self.reduce_dtype)

    def _casts(self, strategy: Strategy) -> dict[int, str]:
        return operand_casts(self.module, self.call, self._results(strategy))

    def _compute(self, strategy: Strategy) -> _ComputeCost:
        """The cost of the call itself. It depends only on the shard counts."""
        key = frozenset((factor, strategy.parts(factor)) for factor in strategy.factor_axes)
        if key not in self._cache:
            work = self._kernel_work(self._found, strategy) if self._found else self._operator_work(strategy)
            counts = work.operations, work.touched_bytes, work.written, work.scratch
            operations, touched, written, scratch = map(self._number, counts)
            fused, is_fused = self.fused, False
            if fused:
                touched = self._fused_traffic(fused, strategy, written)
                is_fused = fused.is_fused and not strategy.partial
            arithmetic = self._arithmetic(strategy, operations)
            seconds = call_seconds(self.costs.hardware, operations, touched, arithmetic, is_fused=is_fused)
            self._cache[key] = _ComputeCost(seconds, written, scratch)
        return self._cache[key]

    def _fused_traffic(self, fused: FusedCall, strategy: Strategy, written: int) -> int:
        read = map(self.costs.shard_bytes, self.tensors, map(strategy.sharding, strategy.factors.operands))
        copied = 2 if self._is_update and not self.owns_operand else 0
        shares = [*fused.read_shares, 1 if strategy.partial else fused.write_share + copied]
        return round(sum(share * nbytes for share, nbytes in zip(shares, [*read, written], strict=True)))

    def _arithmetic(self, strategy: Strategy, operations: int) -> Arithmetic:
        shards = [
            with_sizes(tensor.global_type, self.costs.local_shape(sized, strategy.sharding(labels)))
            for (tensor, labels), sized in zip(self.edge.labelled, self.tensors, strict=True)
        ]
        return arithmetic_of(operations, shards[: self._count], shards[self._count :])

    def _kernel_work(self, found: FactoredCall, strategy: Strategy) -> Work:
        local, _ = shrunk_kernel(found, strategy)
        sizes = {symbol: bound(size, self.sizes) for symbol, size in found.call.symbols.items()}
        types = (
            x.struct_info if isinstance(x, Buffer) else PrimStructInfo(x.dtype, as_prim(x))
            for x in local.params
        )
        return kernel_work(local, [substitute_symbols(each, sizes) for each in types])

    def _operator_work(self, strategy: Strategy) -> Work:
        call, costs = self.call, self.costs
        shardings = [strategy.sharding(labels) for _, labels in self.edge.labelled]
        result_dtypes = enumerate((x.shard_dtype for x in self._results(strategy)), self._count)
        dtypes = self._casts(strategy) | dict(result_dtypes)
        tensors = [x.of_dtype(dtypes.get(position)) for position, x in enumerate(self.tensors)]
        nbytes = list(map(costs.shard_bytes, tensors, shardings))
        read, written = nbytes[: self._count], sum(nbytes[self._count :])
        if not all(x.itemsize for x in self.tensors):
            return Work(0, read, written)
        local_types = (
            with_sizes(tensor.global_type, costs.local_shape(sized, sharding))
            for (tensor, _), sized, sharding in zip(self.edge.labelled, self.tensors, shardings, strict=True)
        )
        args = tuple(
            Var("shard", with_tensors(x.struct_info, local_types)) if any(tensors_in(x.struct_info)) else x
            for x in call.args
        )
        result = with_tensors(call.struct_info, local_types)
        if opaque := kernel_call(self.module.functions, call):  # a kernel with no factors
            given = leaves(substitute_symbols(Tuple(args).struct_info, self.sizes))
            return kernel_work(opaque.kernel, [*given, *tensors_in(result)])
        operands = [substitute_symbols(operand_type(arg), self.sizes) for arg in args]
        return replace(operator_work(call, operands, result), read=read, written=written)

    def _number(self, count: "Dim | None") -> int:
        known = bound(total([count]), self.sizes)
        return known if isinstance(known, int) else 0
