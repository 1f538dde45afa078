"""The cost model for calls: one device's time and memory under a strategy, up to its local results."""

from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.analysis.aliasing import is_view
from workbench.analysis.kernel_calls import kernel_call
from workbench.ir import Call, IRModule, PrimFunc, PrimStructInfo, Tuple, Var, leaves
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Buffer
from workbench.ir.relations import substitute_symbols, with_sizes
from workbench.ops import Operator
from workbench.ops.collectives import partial_dtype
from workbench.planning.arithmetic import Arithmetic, arithmetic_of
from workbench.planning.hardware import call_seconds
from workbench.planning.kernels import Work, kernel_work
from workbench.planning.search.cost_model import CostModel, SizedType
from workbench.planning.sizes import bound, total
from workbench.sharding.graph import ShardingEdge
from workbench.sharding.kernel_epilogues import Cut, cuts_of
from workbench.sharding.kernel_factors import FactoredCall, factored_call
from workbench.sharding.local_calls import operand_casts
from workbench.sharding.local_kernels import local_kernel
from workbench.sharding.strategy import ShardedType, Strategy
from workbench.sharding.trees import tensors_in, with_tensors
from workbench.symbolic import Dim, Symbol, as_prim


class MemoryPhase(NamedTuple):
    """The memory during one step of a call: a mask, a cast, the computation, or a fused epilogue."""

    nbytes: int
    """Not counting the operands."""
    freed: Mapping[int, int]
    """The bytes of each operand that the call no longer reads, by position."""


class CallCost(NamedTuple):
    seconds: float
    phases: Sequence[MemoryPhase]
    is_reduced: bool = False
    """Whether the call includes the all-reduce of its partial results, as a fused kernel may."""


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

    def __post_init__(self) -> None:
        self._count, self._found = len(self.edge.operands), factored_call(self.module.functions, self.call)
        self._cuts = list(cuts_of(self._found)) if self._found else []
        self._cache: dict[Hashable, _ComputeCost] = {}

    def cost(self, strategy: Strategy) -> CallCost:
        if is_view(self.call):
            return CallCost(0.0, ())
        costs, tensors = self.costs, self.tensors
        shardings = list(map(strategy.sharding, strategy.factors.operands))
        read = list(map(costs.shard_bytes, tensors, shardings))
        seconds, phases, freed = 0.0, list[MemoryPhase](), dict[int, int]()
        for position, labels in enumerate(strategy.factors.operands):
            for _ in strategy.masked_dims(tensors[position].dims, labels):  # each mask makes a copy
                seconds += costs.copy_seconds(read[position])
                phases.append(MemoryPhase(sum(freed.values()) + read[position], dict(freed)))
                freed[position] = read[position]
        copies = dict(freed)  # an operand that has been copied is no longer read
        for position, dtype in self._casts(strategy).items():
            cast = costs.shard_bytes(tensors[position].of_dtype(dtype), shardings[position])
            seconds += costs.cast_seconds(read[position], cast)
            phases.append(MemoryPhase(sum(copies.values()) + cast, dict(freed)))
            freed[position], copies[position] = read[position], cast
        cut = next((each for each in self._cuts if each.label in strategy.reduced), None)
        first = self._compute(strategy, cut.head, cut.shares) if cut else self._compute(strategy)
        phases.append(MemoryPhase(sum(copies.values()) + first.written + first.scratch, freed))
        if cut is None:
            return CallCost(seconds + first.seconds, phases)
        rest = self._epilogue(cut, first.written, read, strategy)
        return CallCost(seconds + first.seconds + rest.seconds, [*phases, *rest.phases], is_reduced=True)

    def _results(self, strategy: Strategy) -> list[ShardedType]:
        return strategy.results(self.edge.types[self._count :])

    def _casts(self, strategy: Strategy) -> dict[int, str]:
        return operand_casts(self.module, self.call, self._results(strategy))

    def _epilogue(self, cut: Cut, partial_bytes: int, read: Sequence[int], strategy: Strategy) -> CallCost:
        """The all-reduce inside a fused kernel, and the rest of that kernel."""
        assert self._found is not None
        seconds = self.costs.collective_seconds("all_reduce", partial_bytes, strategy.partial)
        inputs = self._found.call.kernel.buffers[: self._count]
        freed = {at: read[at] for at, buffer in enumerate(inputs) if buffer not in cut.tail.params}
        tail, total_bytes = self._compute(strategy, cut.tail), partial_bytes
        if partial_dtype(cut.total.dtype, cut.factors.reduction or "sum") != cut.total.dtype:
            elements = partial_bytes // numpy_dtype("float32").itemsize
            total_bytes = elements * numpy_dtype(cut.total.dtype).itemsize
            seconds += self.costs.cast_seconds(partial_bytes, total_bytes)
        most = max(2 * partial_bytes, total_bytes + tail.written + tail.scratch)
        return CallCost(seconds + tail.seconds, [MemoryPhase(most, freed)])

    def _compute(
        self, strategy: Strategy, part: PrimFunc | None = None, shares: Set[Buffer] = frozenset()
    ) -> _ComputeCost:
        """The cost of the call, or of a `part` of its kernel. It depends only on the shard counts."""
        key = part, frozenset((factor, strategy.parts(factor)) for factor in strategy.factor_axes)
        if key not in self._cache:
            if found := self._found:
                shares = found.shares if part is None and strategy.reduced else shares
                work = self._kernel_work(part or found.call.kernel, shares, found, strategy)
            else:
                work = self._operator_work(strategy)
            counts = work.operations, work.touched_bytes, work.written, work.scratch
            operations, touched, written, scratch = map(self._number, counts)
            seconds = call_seconds(
                self.costs.hardware, operations, touched, self._arithmetic(strategy, operations)
            )
            self._cache[key] = _ComputeCost(seconds, written, scratch)
        return self._cache[key]

    def _arithmetic(self, strategy: Strategy, operations: int) -> Arithmetic:
        shards = [
            with_sizes(tensor.global_type, self.costs.local_shape(sized, strategy.sharding(labels)))
            for (tensor, labels), sized in zip(self.edge.labelled, self.tensors, strict=True)
        ]
        return arithmetic_of(operations, shards[: self._count], shards[self._count :])

    def _kernel_work(
        self, kernel: PrimFunc, shares: Set[Buffer], found: FactoredCall, strategy: Strategy
    ) -> Work:
        parts = {extent: strategy.parts(label) for extent, label in found.labels.items()}
        local, _ = local_kernel(kernel, parts, 0, shares)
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
        if not isinstance(call.op, Operator) or call.op.on_host or not all(x.itemsize for x in self.tensors):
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
        count = call.op.operations(replace(call, args=args), result)
        return Work(None if count is None else self._number(count), read, written)

    def _number(self, count: "Dim | None") -> int:
        known = bound(total([count]), self.sizes)
        return known if isinstance(known, int) else 0
