"""The sharding factors of a kernel, inferred from its index expressions.

Loops and dimensions that are tied together make one factor. It can be split if the kernel, with all of them
shrunk, computes a block of the outputs from blocks of the inputs, or a share of a reduction. Otherwise it may
need the rule in `kernel_stages`: an offset for its loops, or an all-reduce between two loop nests.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from workbench.analysis.kernel_calls import KernelCall, kernel_call
from workbench.ir import Call, tensor_of
from workbench.ir.kernel import Allocate, Axis, Block, Buffer, For, PrimFunc, Store, statements
from workbench.ops.factors import Factors
from workbench.sharding.kernel_accesses import Extent, InlinedStore, LoopAccesses
from workbench.sharding.kernel_fission import distributed
from workbench.sharding.kernel_reductions import SplitReduction, loop_of, reduction_over, shared_writes
from workbench.symbolic import Dim, as_prim, same_size, simplify, substitute, symbols_in
from workbench.symbolic.algebra import common_divisor
from workbench.tir.opacity import is_opaque


class Cut(NamedTuple):
    """The shares of a reduction must be combined before the kernel goes on."""

    end: int
    """How many statements of the kernel's body come before it."""
    reduction: SplitReduction


@dataclass(frozen=True, slots=True, eq=False)
class KernelFactor:
    extents: Set[Extent]
    size: "Dim | None"
    """Set if it is only the major part of its extents."""
    shared: Sequence[InlinedStore]
    """The stores that reduce it."""
    total: SplitReduction | None = None
    """Set if all the outputs are shares of that reduction."""
    cuts: Sequence[Cut] = ()


@dataclass(frozen=True, slots=True, eq=False)
class KernelFactors:
    """A factor is labelled by the first parameter that has it, and the dimension of that."""

    kernel: PrimFunc
    accesses: LoopAccesses
    by_label: Mapping[Hashable, KernelFactor]
    labels: Mapping[Extent | Axis, Hashable]
    """The factor of each loop, axis and dimension that has one."""
    factors: Factors
    """Its sizes are in the kernel's own symbols."""
    as_written: "KernelFactors | None" = None
    """Set if `kernel` has had its loops distributed, which lets more factors be split."""

    def dims_of(self, label: Hashable) -> set[tuple[int, int]]:
        """The tensors that have a factor, and the dimension of each. Those of None cannot be split."""
        tensors = enumerate((*self.factors.operands, *self.factors.results))
        return {(at, dim) for at, labels in tensors for dim, each in enumerate(labels) if each == label}

    def simplest_for(self, split: Iterable[Hashable]) -> "KernelFactors":
        """The kernel as it was written, if that can be split along these factors in the same way."""
        written = self.as_written
        is_enough = written and all(
            written.dims_of(label) == self.dims_of(label)
            and label not in written.factors.needs_rule
            and not self.factors.is_reduced(label)
            for label in split
        )
        return written if written and is_enough else self


class FactoredCall(NamedTuple):
    call: KernelCall
    factors: Factors
    """With sizes in the terms of the call."""
    own: KernelFactors


def factored_call(functions: Mapping[str, object], call: Call) -> FactoredCall | None:
    """None unless `call` runs a kernel that is written for global tensors, and whose factors are known."""
    found = kernel_call(functions, call)
    if found is None or found.form not in ("call_tir", "inplace", "with_grad") or not found.lists_inputs:
        return None
    for param, given in zip(found.kernel.params, found.argument_types, strict=False):
        if isinstance(param, Buffer) and getattr(tensor_of(given), "ndim", None) != len(param.shape):
            return None
    own, symbols = kernel_factors(found.kernel, len(found.inputs), found.output_positions), found.symbols
    if own is None or any(x not in symbols for size in own.factors.sizes.values() for x in symbols_in(size)):
        return None
    sizes = {f: simplify(substitute(as_prim(size), symbols)) for f, size in own.factors.sizes.items()}
    return FactoredCall(found, replace(own.factors, sizes=sizes), own)


@lru_cache(maxsize=4096)
def kernel_factors(kernel: PrimFunc, input_count: int, positions: tuple[int, ...]) -> KernelFactors | None:
    """`positions` are those of the outputs."""
    if is_opaque(kernel) or any(isinstance(each, Block) and each.windows for each in statements(kernel.body)):
        return None
    written = _Analysis(kernel, input_count, positions)
    found = written.factors()
    if not found.dims_of(None):
        return found
    nests = distributed(kernel, written.parallel_loops)
    if len(nests.body) == len(kernel.body) and len(nests.scratch) == len(kernel.scratch):
        return found
    finer = _Analysis(nests, input_count, positions).factors()
    return replace(finer, as_written=found) if finer.dims_of(None) < found.dims_of(None) else found


class _Analysis:
    def __init__(self, kernel: PrimFunc, input_count: int, positions: Sequence[int]) -> None:
        self._kernel, self._accesses = kernel, LoopAccesses(kernel)
        self._inputs = [param for param in kernel.params[:input_count] if isinstance(param, Buffer)]
        self._outputs = [param for at in positions if isinstance(param := kernel.params[at], Buffer)]
        self._groups = [
            each for each in _tied_together(self._accesses) if _is_separable(each, self._accesses)
        ]

    @property
    def parallel_loops(self) -> set[For]:
        """Those whose iterations have no element in common that one of them writes."""
        free = (x for each in self._groups if not shared_writes(each, self._accesses) for x in each)
        return {x for x in free if isinstance(x, For)}.difference(loop for loop, _ in self._accesses.periods)

    def factors(self) -> KernelFactors:
        found = dict(self._splittable(may_stay_partial=True))
        totals = [each.total for each in found.values() if each.total]
        # A call's results are partial in one way, and along every factor that one of them lacks.
        lacking = (x for x in found.values() if not x.total and not all(self._has(x.extents)))
        if totals and (len({each.kind for each in totals}) > 1 or any(lacking)):
            found, totals = dict(self._splittable(may_stay_partial=False)), []
        labels: dict[Extent | Axis, Hashable] = {
            x: label for label, each in found.items() for x in each.extents
        }
        labels |= {axis: labels[loop] for axis, loop in self._accesses.axes.items() if loop in labels}
        operands, results = (
            [[labels.get((buffer, dim)) for dim in range(len(buffer.shape))] for buffer in buffers]
            for buffers in (self._inputs, self._outputs)
        )
        factors = Factors(
            operands,
            results,
            {label: each.size for label, each in found.items() if each.size is not None},
            totals[0].kind if totals else None,
            ignores_identity=bool(totals),  # the others need the rule, which masks them
            needs_rule={label for label, each in found.items() if self._needs_rule(each)},
            disjoint=bool(totals) and all(each.is_disjoint for each in totals),
        )
        return KernelFactors(self._kernel, self._accesses, found, labels, factors)

    def _splittable(self, *, may_stay_partial: bool) -> Iterator[tuple[Hashable, KernelFactor]]:
        accesses, buffers = self._accesses, self._kernel.buffers
        for extents in self._groups:
            dims = [(buffers.index(x[0]), x[1]) for x in extents if isinstance(x, tuple) and x[0] in buffers]
            counts = [count for loop, count in accesses.periods if loop in extents]
            size = common_divisor(counts) if counts else None
            if not dims or (size is not None and same_size(size, 1)):
                continue
            factor = KernelFactor(extents, size, shared_writes(extents, accesses))
            may_be_total = may_stay_partial and not any(self._has(extents))
            total = reduction_over(extents, accesses, self._inputs) if may_be_total else None
            if total and total.partial >= set(self._outputs):
                yield min(dims), replace(factor, total=total)
            elif (cuts := self._cuts(factor)) is not None and (cuts or any(self._has(extents))):
                yield min(dims), replace(factor, cuts=cuts)

    def _has(self, extents: Set[Extent]) -> list[bool]:
        """Whether each output has the factor."""
        return [any((x, dim) in extents for dim in range(len(x.shape))) for x in self._outputs]

    def _cuts(self, factor: KernelFactor) -> list[Cut] | None:
        """One after each statement that reduces the factor. None if a statement also needs the total."""
        cuts, earlier = list[Cut](), list[InlinedStore]()
        for end, statement in enumerate(self._kernel.body if factor.shared else (), 1):
            if not isinstance(statement, For | Block | Allocate | Store):  # what it defines would be cut off
                return None
            accesses = LoopAccesses(replace(self._kernel, body=(statement,)))
            if shared_writes(factor.extents, accesses):
                if (reduction := reduction_over(factor.extents, accesses, self._inputs, earlier)) is None:
                    return None
                cuts.append(Cut(end, reduction))
            earlier += accesses.writes
        return cuts

    def _needs_rule(self, factor: KernelFactor) -> bool:
        extents, accesses = factor.extents, self._accesses
        needs_offset = not extents.isdisjoint(
            {*accesses.counted, *(x for each in accesses.writes for x in each.picks)}
        )
        needs_mask = factor.total is not None and not factor.total.ignores_identity
        return needs_offset or needs_mask or bool(factor.cuts)


def _tied_together(accesses: LoopAccesses) -> list[set[Extent]]:
    groups: dict[Extent, set[Extent]] = {}
    for tie in accesses.ties:
        smaller, larger = sorted((groups.setdefault(extent, {extent}) for extent in tie), key=len)
        if smaller is not larger:
            larger |= smaller
            groups |= dict.fromkeys(smaller, larger)
    return list({id(group): group for group in groups.values()}.values())


def _is_separable(factor: Set[Extent], accesses: LoopAccesses) -> bool:
    """Not so for `A[i] * A[j]`, `A[i, i]` or `A[i] - A[0]`, which pair one of its blocks with another."""
    buffers = [extent[0] for extent in factor if not isinstance(extent, For)]
    picks = (
        (write, {index for extent, indices in write.picks.items() if extent in factor for index in indices})
        for write in accesses.writes
    )
    return (
        factor.isdisjoint(accesses.pinned)
        and len(set(buffers)) == len(buffers)
        and all(sum(loop in factor for loop in nest) <= 1 for nest in accesses.nests)
        and all(len(indices) == 1 and not loop_of(write, factor) for write, indices in picks if indices)
    )
