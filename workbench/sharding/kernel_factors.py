"""The sharding factors of a kernel, inferred from its index expressions.

Loops and dimensions that are tied together make one factor. It can be split if the kernel, with all of them
shrunk, computes a block of the outputs from blocks of the inputs, or a share of a reduction.
"""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, replace
from functools import lru_cache

from workbench.analysis.kernel_calls import KernelCall, kernel_call
from workbench.ir import Call, tensor_of
from workbench.ir.kernel import Axis, Block, Buffer, For, PrimFunc, statements
from workbench.ops.factors import Factors
from workbench.sharding.kernel_accesses import Extent, LoopAccesses
from workbench.sharding.kernel_reductions import SplitReduction, reduction_over, shared_writes
from workbench.symbolic import Dim, as_prim, same_size, simplify, substitute, symbols_in
from workbench.symbolic.algebra import common_divisor
from workbench.tir.opacity import is_opaque


@dataclass(frozen=True, slots=True)
class KernelFactors:
    factors: Factors
    labels: Mapping[Extent | Axis, Hashable]
    """The factor of each loop, axis and dimension that has one."""
    shares: frozenset[Buffer]
    """The buffers that hold one device's share of a sum or a product, once a reduced factor is split."""


@dataclass(frozen=True, slots=True)
class FactoredCall(KernelFactors):
    """The factors of a kernel, with sizes in the terms of one call of it."""

    call: KernelCall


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
    return FactoredCall(replace(own.factors, sizes=sizes), own.labels, own.shares, found)


@lru_cache(maxsize=512)
def kernel_factors(kernel: PrimFunc, input_count: int, positions: tuple[int, ...]) -> KernelFactors | None:
    """`positions` are those of the outputs. The sizes of the factors are in the kernel's own symbols."""
    if is_opaque(kernel) or any(isinstance(each, Block) and each.windows for each in statements(kernel.body)):
        return None
    accesses = LoopAccesses(kernel)
    inputs = [param for param in kernel.params[:input_count] if isinstance(param, Buffer)]
    outputs = [param for at in positions if isinstance(param := kernel.params[at], Buffer)]
    labels: dict[Extent | Axis, Hashable] = {}
    sizes: dict[Hashable, Dim] = {}
    reductions: list[SplitReduction] = []
    unsplittable: dict[Extent | Axis, Hashable] = {}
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
                unsplittable |= dict.fromkeys(factor, label)
            if reduction is None or any(reduction.kind != other.kind for other in reductions):
                continue
            reductions.append(reduction)
        labels |= dict.fromkeys(factor, label)
        if counts:
            sizes[label] = size
    if not reductions:  # no strategy splits them then, and `split_epilogues` can find them
        labels |= unsplittable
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
