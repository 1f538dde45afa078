"""The sharding factors of a kernel, read from its index expressions.

Loops and dimensions that are tied together make one factor. It can be split if the kernel, with all of them
shrunk, computes a block of the outputs from blocks of the inputs, or a share of a reduction.
"""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, replace
from functools import lru_cache

from workbench.analysis import kernel_calls
from workbench.ir import Call, tensor_of
from workbench.ir.kernel import Axis, Block, Buffer, For, PrimFunc, statements
from workbench.ops.factors import Factors
from workbench.sharding.kernel_accesses import Extent, LoopAccesses
from workbench.sharding.kernel_reductions import SplitReduction, reduction_over, shared_writes
from workbench.symbolic import (
    Dim,
    Symbol,
    as_prim,
    same_size,
    simplify,
    substitute,
    symbols_in,
)
from workbench.symbolic.algebra import common_divisor


@dataclass(frozen=True, slots=True)
class KernelFactors:
    factors: Factors
    """With sizes in the kernel's own symbols."""
    labels: Mapping[Extent | Axis, Hashable]
    """The factor of each loop, axis and dimension that has one."""
    shares: frozenset[Buffer]
    """The buffers that hold one device's share of a sum or a product, once a reduced factor is split."""


@dataclass(frozen=True, slots=True)
class KernelCall:
    call: kernel_calls.KernelCall
    kernel: PrimFunc
    reading: KernelFactors
    symbols: Mapping[Symbol, Dim]
    """What the caller has for the kernel's sizes."""

    @property
    def factors(self) -> Factors:
        factors = self.reading.factors
        sizes = {f: simplify(substitute(as_prim(size), self.symbols)) for f, size in factors.sizes.items()}
        return replace(factors, sizes=sizes)


def kernel_call(functions: Mapping[str, object], call: Call) -> KernelCall | None:
    """None unless `call` runs a kernel that is written for global tensors, and whose factors are known."""
    found = kernel_calls.kernel_call(functions, call)
    if found is None or found.form not in ("call_tir", "inplace", "with_grad") or not found.lists_inputs:
        return None
    for param, given in zip(found.kernel.params, found.argument_types, strict=False):
        if isinstance(param, Buffer) and getattr(tensor_of(given), "ndim", None) != len(param.shape):
            return None
    reading, symbols = read_kernel(found.kernel, len(found.inputs), found.output_positions), found.symbols
    if reading is None or any(set(symbols_in(s)) - set(symbols) for s in reading.factors.sizes.values()):
        return None
    return KernelCall(found, found.kernel, reading, symbols)


@lru_cache(maxsize=512)
def read_kernel(
    kernel: PrimFunc, input_count: int, output_positions: tuple[int, ...]
) -> KernelFactors | None:
    if any(isinstance(each, Block) and each.windows for each in statements(kernel.body)):
        return None
    accesses = LoopAccesses(kernel)
    inputs = [param for param in kernel.params[:input_count] if isinstance(param, Buffer)]
    outputs = [param for at in output_positions if isinstance(param := kernel.params[at], Buffer)]
    labels: dict[Extent | Axis, Hashable] = {}
    sizes: dict[Hashable, Dim] = {}
    reductions: list[SplitReduction] = []
    stranded: dict[Extent | Axis, Hashable] = {}
    for label, factor in enumerate(_tied_together(accesses)):
        counts = [count for loop, count in accesses.periods if loop in factor]
        size = common_divisor(counts)
        if not _is_separable(factor, accesses) or (counts and same_size(size, 1)):
            continue
        if any(extent[0] in outputs for extent in factor if isinstance(extent, tuple)):
            if shared_writes(factor, accesses):
                continue
        else:
            reduction = reduction_over(factor, accesses, inputs, outputs)
            if reduction is None:
                stranded |= dict.fromkeys(factor, label)
            if reduction is None or any(reduction.kind != other.kind for other in reductions):
                continue
            reductions.append(reduction)
        labels |= dict.fromkeys(factor, label)
        if counts:
            sizes[label] = size
    if not reductions:  # no strategy splits them then, and `split_epilogues` can find them
        labels |= stranded
    labels |= {axis: labels[loop] for axis, loop in accesses.axes.items() if loop in labels}
    operands, results = (
        [[labels.get((buffer, dim)) for dim in range(len(buffer.shape))] for buffer in buffers]
        for buffers in (inputs, outputs)
    )
    kind = reductions[0].kind if reductions else None
    ignores_identity = bool(reductions) and all(each.ignores_identity for each in reductions)
    shares = frozenset(x for each in reductions if each.kind in ("sum", "prod") for x in each.partial)
    return KernelFactors(Factors(operands, results, sizes, kind, ignores_identity), labels, shares)


def _tied_together(accesses: LoopAccesses) -> list[set[Extent]]:
    groups: dict[Extent, set[Extent]] = {}
    for tie in accesses.ties:
        smaller, larger = sorted((groups.setdefault(extent, {extent}) for extent in tie), key=len)
        if smaller is not larger:
            larger |= smaller
            groups |= dict.fromkeys(smaller, larger)
    return list({id(group): group for group in groups.values()}.values())


def _is_separable(factor: Set[Extent], accesses: LoopAccesses) -> bool:
    """Not so for `A[i] * A[j]` or `A[i, i]`, which pair one block of the factor with another."""
    buffers = [extent[0] for extent in factor if not isinstance(extent, For)]
    return (
        factor.isdisjoint(accesses.pinned)
        and len(set(buffers)) == len(buffers)
        and all(sum(loop in factor for loop in nest) <= 1 for nest in accesses.nests)
    )
