"""The sharding factors of a kernel, read from its index expressions.

Loops and dimensions that are tied together make one factor. It can be split if the kernel, with all of them
shrunk, computes a block of the outputs from blocks of the inputs, or a share of a reduction.
"""

import math
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import lru_cache

from workbench.ir import Call, GlobalVar, PrimValue, StructInfo, Tuple, leaves, tensor_of
from workbench.ir.kernel import Axis, Block, Buffer, For, PrimFunc, statements
from workbench.ir.relations import sizes_of
from workbench.ops.factors import Factors
from workbench.ops.kernel_calls import call_tir, call_tir_inplace, call_tir_with_grad
from workbench.sharding.kernel_accesses import Accesses, Extent
from workbench.sharding.kernel_reductions import Reduction, reduction_over, shared_writes
from workbench.symbolic import (
    Dim,
    Symbol,
    as_prim,
    exact_quotient,
    same_size,
    simplify,
    substitute,
    symbols_in,
)


@dataclass(frozen=True, slots=True)
class Reading:
    factors: Factors
    """With sizes in the kernel's own symbols."""
    labels: Mapping[Extent | Axis, Hashable]
    """The factor of each loop, axis and dimension that has one."""
    shares: frozenset[Buffer]
    """The buffers that hold one device's share of a sum or a product, once a reduced factor is split."""


@dataclass(frozen=True, slots=True)
class KernelCall:
    kernel: PrimFunc
    reading: Reading
    symbols: Mapping[Symbol, Dim]
    """What the caller has for the kernel's sizes."""

    @property
    def factors(self) -> Factors:
        factors = self.reading.factors
        sizes = {f: simplify(substitute(as_prim(size), self.symbols)) for f, size in factors.sizes.items()}
        return replace(factors, sizes=sizes)


def kernel_call(functions: Mapping[str, object], call: Call) -> KernelCall | None:
    """None unless `call` runs a kernel that is written for whole tensors, and that can be read."""
    if call.op not in (call_tir, call_tir_inplace, call_tir_with_grad):
        return None
    callee, args, *tir_vars = call.args
    kernel = functions.get(callee.name) if isinstance(callee, GlobalVar) else None
    if not isinstance(kernel, PrimFunc) or not isinstance(args, Tuple):
        return None
    results = list(leaves(call.sinfo_args[0]))
    reused = call.attrs.get("inplace_indices") or [-1] * len(results)
    fresh = [result for result, index in zip(results, reused, strict=True) if index == -1]
    positions = iter(range(len(args.fields), len(kernel.params)))
    outputs = tuple(next(positions) if index == -1 else index for index in reused)
    given: list[StructInfo | PrimValue] = [
        *(arg if isinstance(arg, PrimValue) else arg.struct_info for arg in args.fields),
        *fresh,
    ]
    symbols: dict[Symbol, Dim] = {}
    for param, arg in zip(kernel.params, given, strict=False):
        if isinstance(param, Buffer):
            tensor = None if isinstance(arg, PrimValue) else tensor_of(arg)
            if tensor is None or tensor.ndim != len(param.shape):
                return None
            pairs = zip(param.shape, tensor.dims or (), strict=False)
            symbols |= {size: dim for size, dim in pairs if isinstance(size, Symbol)}
        elif isinstance(arg, PrimValue):
            symbols[param] = arg.value
    for sizes in tir_vars:
        scalars = (param for param in kernel.params[len(given) :] if isinstance(param, Symbol))
        symbols |= dict(zip(scalars, sizes_of(sizes.struct_info) or (), strict=False))
    reading = read_kernel(kernel, len(args.fields), outputs)
    if reading is None or any(set(symbols_in(s)) - set(symbols) for s in reading.factors.sizes.values()):
        return None
    return KernelCall(kernel, reading, symbols)


@lru_cache(maxsize=512)
def read_kernel(kernel: PrimFunc, input_count: int, output_positions: tuple[int, ...]) -> Reading | None:
    if any(isinstance(each, Block) and each.windows for each in statements(kernel.body)):
        return None
    accesses = Accesses(kernel)
    inputs = [param for param in kernel.params[:input_count] if isinstance(param, Buffer)]
    outputs = [param for at in output_positions if isinstance(param := kernel.params[at], Buffer)]
    labels: dict[Extent | Axis, Hashable] = {}
    sizes: dict[Hashable, Dim] = {}
    reductions: list[Reduction] = []
    stranded: dict[Extent | Axis, Hashable] = {}
    for label, factor in enumerate(_tied_together(accesses)):
        counts = [count for loop, count in accesses.periods if loop in factor]
        size = _common_divisor(counts)
        if not _is_separable(factor, accesses) or (counts and (size is None or same_size(size, 1))):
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
        if size is not None:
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
    return Reading(Factors(operands, results, sizes, kind, ignores_identity), labels, shares)


def _tied_together(accesses: Accesses) -> list[set[Extent]]:
    groups: dict[Extent, set[Extent]] = {}
    for tie in accesses.ties:
        smaller, larger = sorted((groups.setdefault(extent, {extent}) for extent in tie), key=len)
        if smaller is not larger:
            larger |= smaller
            groups |= dict.fromkeys(smaller, larger)
    return list({id(group): group for group in groups.values()}.values())


def _is_separable(factor: Set[Extent], accesses: Accesses) -> bool:
    """Not so for `A[i] * A[j]` or `A[i, i]`, which pair one block of the factor with another."""
    buffers = [extent[0] for extent in factor if not isinstance(extent, For)]
    return (
        factor.isdisjoint(accesses.pinned)
        and len(set(buffers)) == len(buffers)
        and all(sum(loop in factor for loop in nest) <= 1 for nest in accesses.nests)
    )


def _common_divisor(sizes: Sequence[Dim]) -> "Dim | None":
    numbers = [size for size in sizes if isinstance(size, int)]
    candidates = [*sizes, *([math.gcd(*numbers)] if numbers else [])]
    return next((c for c in candidates if all(exact_quotient(size, c) is not None for size in sizes)), None)
