"""Cutting a fused kernel in two, so that an all-reduce fits between a reduction and what follows it.

`relu(x @ w + b)` cannot be computed from shares of the product. As two kernels, the first gives the shares.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from workbench.builder import Rewriter
from workbench.ir import (
    Binding,
    Call,
    DTensorStructInfo,
    Expr,
    IRModule,
    PrimValue,
    TensorStructInfo,
    Tuple,
    leaves,
)
from workbench.ir.kernel import (
    Allocate,
    Block,
    Body,
    Buffer,
    For,
    PrimFunc,
    statements,
    symbols_defined_by,
    written_buffers,
)
from workbench.ir.relations import substitute_symbols
from workbench.ops.factors import Factors
from workbench.ops.kernel_calls import call_tir
from workbench.sharding.kernel_factors import FactoredCall, factored_call, kernel_factors
from workbench.symbolic import Symbol, as_prim
from workbench.tir.visitors import post_order


class Cut(NamedTuple):
    label: Hashable
    """The factor that `head` reduces."""
    head: PrimFunc
    factors: Factors
    """Those of `head`."""
    total: Buffer
    tail: PrimFunc
    shares: frozenset[Buffer]
    """Those of `head`."""


def factors_once_cut(found: FactoredCall) -> Factors:
    """What propagation may count on: a reduction can be split if the kernel can be cut after it."""
    factors, cuts = found.factors, list(cuts_of(found))
    if len({cut.factors.reduction for cut in cuts}) != 1:
        return factors
    usable = {cut.label for cut in cuts}
    operands = [
        [f if f in usable or not factors.is_reduced(f) else None for f in x] for x in factors.operands
    ]
    ignores_identity = all(cut.factors.ignores_identity for cut in cuts)
    reduction = cuts[0].factors.reduction
    return replace(factors, operands=operands, reduction=reduction, ignores_identity=ignores_identity)


def split_epilogues(module: IRModule) -> IRModule:
    """Only where an operand is split along such a reduction, and would otherwise be gathered."""
    if not any(isinstance(function, PrimFunc) for function in module.functions.values()):
        return module
    split = _EpilogueSplitter(module).rewrite_module()
    return module if split.functions == module.functions else split


class _EpilogueSplitter(Rewriter):
    def rewrite_binding(self, binding: Binding) -> Expr | None:
        value = binding.value
        while isinstance(value, Call) and value.op is call_tir and (rest := self._split(value, binding)):
            value = rest
        return value

    def _split(self, call: Call, binding: Binding) -> Call | None:
        """Emit the first reduction of `call` that needs it, and return the call of what is left."""
        sharded = [x for x in leaves(call.args[1].struct_info) if isinstance(x, DTensorStructInfo)]
        found = factored_call(self.module.functions, call) if sharded else None
        if found is None or len(sharded) != len(found.factors.operands):
            return None
        operands = zip(sharded, found.factors.operands, strict=True)
        split = {labels[dim] for x, labels in operands for dim in x.placement if dim is not None}
        cut = next((cut for cut in cuts_of(found) if cut.label in split), None)
        if cut is None:
            return None
        given: dict[Buffer | Symbol, Expr] = {s: PrimValue(as_prim(v)) for s, v in found.call.symbols.items()}
        given.update(zip(found.call.kernel.params, found.call.inputs, strict=False))
        inputs, mesh = _arguments(cut.head, given), sharded[0].mesh
        placements = [x.placement for x in leaves(inputs.struct_info) if isinstance(x, DTensorStructInfo)]
        total = substitute_symbols(cut.total.struct_info, found.call.symbols)
        assert isinstance(total, TensorStructInfo)
        stated = DTensorStructInfo(total, mesh, *cut.factors.result_placements(mesh, placements))
        reducing = call_tir.call(self.add_function(f"{found.call.callee}_reduce", cut.head), inputs, stated)
        given[cut.total] = self.builder.emit(reducing, f"{binding.var.name}_total")
        rest = self.add_function(f"{found.call.callee}_rest", cut.tail)
        return replace(call, args=(rest, _arguments(cut.tail, given)))


def _arguments(kernel: PrimFunc, given: Mapping[Buffer | Symbol, Expr]) -> Tuple:
    return Tuple(tuple(given[param] for param in kernel.params if param in given))


def cuts_of(found: FactoredCall) -> Iterator[Cut]:
    """The ways to cut a kernel whose outputs are no shares of a reduction, in the order of its text."""
    kernel, factors, labels = found.call.kernel, found.factors, found.labels
    is_plain = all(isinstance(each, For | Block | Allocate) for each in kernel.body)
    needed = symbols_defined_by(kernel.params).difference(*(x.layout_symbols for x in kernel.buffers))
    if factors.reduction or not is_plain or not needed <= set(found.call.symbols):
        return
    inputs, outputs = kernel.buffers[: len(factors.operands)], kernel.buffers[len(factors.operands) :]
    last_loops = {
        labels[each]: (end, each)
        for end, top in enumerate(kernel.body, 1)
        for each in statements((top,))
        if isinstance(each, For) and each in labels and factors.is_reduced(labels[each])
    }
    for label, (end, loop) in sorted(last_loops.items(), key=lambda item: item[1][0]):
        before, after = kernel.body[:end], kernel.body[end:]
        carried = list(written_buffers(before) & _buffers_in(after))
        if len(carried) != 1 or carried[0] in written_buffers(after) or _buffers_in(before) & set(outputs):
            continue
        head = _part(found, before, inputs, carried)
        reduced = kernel_factors(head, len(head.params) - 1, (len(head.params) - 1,))
        if reduced and reduced.factors.reduction and loop in reduced.labels:
            tail = _part(found, after, [*inputs, *carried], outputs)
            yield Cut(label, head, reduced.factors, carried[0], tail, reduced.shares)


def _buffers_in(body: Body) -> set[Buffer]:
    return {node for node in post_order(body) if isinstance(node, Buffer)}


def _part(
    found: FactoredCall, body: Body, available: Sequence[Buffer], outputs: Sequence[Buffer]
) -> PrimFunc:
    """A kernel of some of the statements."""
    body = tuple(each for each in body if not isinstance(each, Allocate))
    used, kernel = _buffers_in(body), found.call.kernel
    inputs = [buffer for buffer in available if buffer in used]
    defined = symbols_defined_by([*inputs, *outputs])
    scalars = [symbol for symbol in found.call.symbols if symbol not in defined]
    allocated = (each.buffer for each in kernel.body if isinstance(each, Allocate))
    scratch = tuple(b for b in (*kernel.scratch, *allocated) if b in used and b not in (*inputs, *outputs))
    return PrimFunc((*inputs, *scalars, *outputs), body, scratch, kernel.attrs.without("global_symbol"))
