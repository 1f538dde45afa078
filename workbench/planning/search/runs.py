"""What one device does for a call under a strategy, until it has its part of the results."""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.ir import Call, Expr, IRModule, PrimFunc, PrimStructInfo, StructInfo, Tuple, Var, leaves
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Buffer
from workbench.ir.relations import substitute_symbols, with_sizes
from workbench.ops import Operator
from workbench.ops.collectives import partial_dtype
from workbench.planning.charges import kernel_of
from workbench.planning.hardware import call_seconds, collective_seconds
from workbench.planning.kernels import Work, kernel_work
from workbench.planning.search.prices import Prices, Sized
from workbench.planning.sizes import bound, total
from workbench.sharding.blocks import retyped, tensors_in
from workbench.sharding.graph import Edge
from workbench.sharding.kernel_epilogues import Cut, cuts_of
from workbench.sharding.kernel_factors import KernelCall, kernel_call
from workbench.sharding.local_calls import operand_casts
from workbench.sharding.local_kernels import local_kernel
from workbench.sharding.routes import Splits
from workbench.sharding.strategy import ShardedType, Strategy
from workbench.symbolic import Dim, Symbol, as_prim


@dataclass(frozen=True, slots=True)
class SizedCall:
    module: IRModule
    call: Call
    edge: Edge
    tensors: Sequence[Sized]
    """The operands, and then the results."""
    fixed: Sequence[Splits | None]
    """For each result, the layout that the program demands of it."""
    sizes: Mapping[Symbol, Dim]

    @property
    def is_view(self) -> bool:
        return getattr(self.call.op, "memory", None) == "view"


class Phase(NamedTuple):
    """One step of a call, as its memory sees it."""

    nbytes: int
    """Besides the operands."""
    finished: Mapping[int, int]
    """The bytes of each operand that the call has no more use for, by position."""


class Run(NamedTuple):
    seconds: float
    phases: Sequence[Phase]
    is_combined: bool = False
    """Whether the parts of a reduction were combined on the way."""


class _Cost(NamedTuple):
    seconds: float
    written: int
    scratch: int


class Runs:
    def __init__(self, site: SizedCall, prices: Prices) -> None:
        self._site, self._prices, self._count = site, prices, len(site.edge.operands)
        self._found = kernel_call(site.module.functions, site.call)
        self._cuts = list(cuts_of(self._found)) if self._found else []
        self._costs: dict[Hashable, _Cost] = {}

    def under(self, strategy: Strategy) -> Run:
        if self._site.is_view:
            return Run(0.0, ())
        tensors, labelled = self._site.tensors[: self._count], self._site.edge.labelled
        read = [
            self._prices.held(x, strategy.splits(f)) for x, (_, f) in zip(tensors, labelled, strict=False)
        ]
        seconds, phases, masked = 0.0, list[Phase](), dict[int, int]()
        for position in self._padded(strategy):
            seconds += self._prices.copy_seconds(read[position])
            phases.append(Phase(sum(masked.values()) + read[position], dict(masked)))
            masked[position] = read[position]
        copies = dict(masked)
        cut = next((each for each in self._cuts if each.label in strategy.reduced), None)
        for position, dtype in self._casts(strategy).items():
            cast = self._prices.held(
                tensors[position].of_dtype(dtype), strategy.splits(labelled[position][1])
            )
            seconds += self._prices.cast_seconds(read[position], cast)
            phases.append(Phase(sum(copies.values()) + cast, dict(masked)))
            masked[position], copies[position] = read[position], cast
        first = self._cost(strategy, cut.head, cut.shares) if cut else self._cost(strategy)
        phases.append(Phase(sum(copies.values()) + first.written + first.scratch, masked))
        if cut is None:
            return Run(seconds + first.seconds, phases)
        rest = self._after(cut, first.written, read, strategy)
        return Run(seconds + first.seconds + rest.seconds, [*phases, *rest.phases], is_combined=True)

    def _padded(self, strategy: Strategy) -> Iterator[int]:
        """An operand's position, once for each dimension whose padding is blanked in a copy."""
        for position, labels in enumerate(strategy.factors.operands):
            yield from (position for _ in strategy.masked_dims(self._site.tensors[position].dims, labels))

    def _results(self, strategy: Strategy) -> list[ShardedType]:
        return [strategy.result(x.whole, labels) for x, labels in self._site.edge.labelled[self._count :]]

    def _casts(self, strategy: Strategy) -> dict[int, str]:
        return operand_casts(self._site.module, self._site.call, self._results(strategy))

    def _after(self, cut: Cut, partial_bytes: int, read: Sequence[int], strategy: Strategy) -> Run:
        """The all-reduce within a fused kernel, and the rest of that kernel."""
        assert self._found is not None
        axes = sorted(axis for factor in strategy.reduced for axis in strategy.cutting[factor])
        hardware, mesh = self._prices.hardware, self._prices.mesh
        combining = collective_seconds(hardware, "all_reduce", partial_bytes, mesh.shape, axes)
        inputs = [param for param in self._found.kernel.params if isinstance(param, Buffer)][: self._count]
        finished = {at: read[at] for at, buffer in enumerate(inputs) if buffer not in cut.tail.params}
        tail, total_bytes = self._cost(strategy, cut.tail), partial_bytes
        if partial_dtype(cut.total.dtype, cut.factors.reduction or "sum") != cut.total.dtype:
            total_bytes = (
                partial_bytes // numpy_dtype("float32").itemsize * numpy_dtype(cut.total.dtype).itemsize
            )
            combining += self._prices.cast_seconds(partial_bytes, total_bytes)
        most = max(2 * partial_bytes, total_bytes + tail.written + tail.scratch)
        return Run(combining + tail.seconds, [Phase(most, finished)])

    def _cost(
        self, strategy: Strategy, part: PrimFunc | None = None, shares: Set[Buffer] = frozenset()
    ) -> _Cost:
        """Of the call, or of a part of its kernel. Which axes make the blocks does not matter."""
        key = part, frozenset((factor, strategy.parts(factor)) for factor in strategy.cutting)
        if key not in self._costs:
            found = self._found
            if found and part is None and strategy.reduced:
                shares = found.reading.shares
            work = (
                self._of_kernel(part or found.kernel, shares, found, strategy)
                if found
                else self._of_call(strategy)
            )
            operations, touched, written, scratch = map(
                self._number, (work.operations, work.touched_bytes, work.written, work.scratch)
            )
            self._costs[key] = _Cost(
                call_seconds(self._prices.hardware, operations, touched), written, scratch
            )
        return self._costs[key]

    def _of_kernel(
        self, kernel: PrimFunc, shares: Set[Buffer], found: KernelCall, strategy: Strategy
    ) -> Work:
        parts = {extent: strategy.parts(label) for extent, label in found.reading.labels.items()}
        local, _ = local_kernel(kernel, parts, 0, shares)
        sizes = {symbol: bound(size, self._site.sizes) for symbol, size in found.symbols.items()}
        types = (
            x.struct_info if isinstance(x, Buffer) else PrimStructInfo(x.dtype, as_prim(x))
            for x in local.params
        )
        return kernel_work(local, [substitute_symbols(each, sizes) for each in types])

    def _of_call(self, strategy: Strategy) -> Work:
        site, call, prices = self._site, self._site.call, self._prices
        layouts = [strategy.splits(labels) for _, labels in site.edge.labelled]
        dtypes = self._casts(strategy) | dict(
            enumerate((x.held.dtype for x in self._results(strategy)), self._count)
        )
        tensors = [x.of_dtype(dtypes.get(position)) for position, x in enumerate(site.tensors)]
        nbytes = list(map(prices.held, tensors, layouts))
        read, written = nbytes[: self._count], sum(nbytes[self._count :])
        if not isinstance(call.op, Operator) or call.op.on_host or not all(x.itemsize for x in site.tensors):
            return Work(0, read, written)
        blocks = (
            with_sizes(tensor.whole, prices.block(sized, splits))
            for (tensor, _), sized, splits in zip(site.edge.labelled, site.tensors, layouts, strict=True)
        )
        args = tuple(_as_blocks(arg, blocks) for arg in call.args)
        result = retyped(call.struct_info, blocks)
        if kernel := kernel_of(site.module, call):  # one whose factors cannot be read, and so is whole
            given = leaves(substitute_symbols(Tuple(args).struct_info, site.sizes))
            return kernel_work(kernel, [*given, *tensors_in(result)])
        return Work(self._number(call.op.operations(replace(call, args=args), result)), read, written)

    def _number(self, count: "Dim | None") -> int:
        known = bound(total([count]), self._site.sizes)
        return known if isinstance(known, int) else 0


def _as_blocks(operand: Expr, types: Iterator[StructInfo]) -> Expr:
    if isinstance(operand, Tuple):
        return Tuple(tuple(_as_blocks(each, types) for each in operand.fields))
    has_tensors = next(tensors_in(operand.struct_info), None) is not None
    return Var("block", retyped(operand.struct_info, types)) if has_tensors else operand
