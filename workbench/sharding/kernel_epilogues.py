"""Cutting a fused kernel in two, so that an all-reduce fits between a reduction and what follows it.

`relu(x @ w + b)` cannot be computed from shares of the product. As two kernels, the first gives the shares.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from workbench.builder import Rewriter
from workbench.ir import (
    Binding,
    Call,
    DTensorStructInfo,
    Expr,
    GlobalVar,
    IRModule,
    PrimValue,
    Tuple,
)
from workbench.ir.kernel import Block, Body, Buffer, For, PrimFunc, loads, statements, written_buffers
from workbench.ir.relations import substitute_symbols
from workbench.ops.kernel_calls import call_tir
from workbench.sharding.kernel_factors import KernelCall, kernel_call, read_kernel
from workbench.sharding.local_kernels import private_attrs, told_sizes
from workbench.symbolic import as_prim


def split_epilogues(module: IRModule) -> IRModule:
    """Only where an operand is split along such a reduction, and would otherwise be gathered."""
    if not any(isinstance(function, PrimFunc) for function in module.functions.values()):
        return module
    split = _Splitter(module).rewrite_module()
    return module if split.functions == module.functions else split


class _Splitter(Rewriter):
    def rewrite_binding(self, binding: Binding) -> Expr | None:
        value = binding.value
        while isinstance(value, Call) and value.op is call_tir and (rest := self._split(value, binding)):
            value = rest
        return value

    def _split(self, call: Call, binding: Binding) -> Call | None:
        """Emit the first reduction of `call` that needs it, and return the call of what is left."""
        callee, args, *tir_vars = call.args
        if tir_vars or not isinstance(callee, GlobalVar) or not isinstance(args, Tuple):
            return None
        tensors = [arg for arg in args.fields if isinstance(arg.struct_info, DTensorStructInfo)]
        found = kernel_call(self.module.functions, call) if tensors else None
        if found is None or not told_sizes(found.kernel.params) <= set(found.symbols):
            return None
        kernel = found.kernel
        given = {p: arg for p, arg in zip(kernel.params, args.fields, strict=False) if isinstance(p, Buffer)}
        outputs = [param for param in kernel.params[len(args.fields) :] if isinstance(param, Buffer)]
        if len(tensors) != len(given) or not all(isinstance(each, For | Block) for each in kernel.body):
            return None
        for end, operand, dim in sorted(_stranded(found, given), key=lambda each: each[0]):
            head, tail = kernel.body[:end], kernel.body[end:]
            carried = [b for b in kernel.scratch if b in written_buffers(head) & _buffers_in(tail)]
            if len(carried) != 1 or carried[0] in written_buffers(tail) or _buffers_in(head) & set(outputs):
                continue
            first, inputs = _part(found, head, given, carried)
            reading = read_kernel(first, len(inputs), (len(inputs),))
            if reading is None or not reading.factors.reduction or (operand, dim) not in reading.labels:
                continue
            types = [arg.struct_info for arg in inputs if isinstance(arg.struct_info, DTensorStructInfo)]
            (placement,) = reading.factors.result_placements(types[0].mesh, [x.placement for x in types])
            total = substitute_symbols(carried[0].struct_info, found.symbols)
            stated = DTensorStructInfo(total, types[0].mesh, placement)  # type: ignore[arg-type]
            reducing = call_tir.call(self.add_function(f"{callee.name}_reduce", first), Tuple(inputs), stated)
            given[carried[0]] = self.builder.emit(reducing, f"{binding.var.name}_total")
            second, inputs = _part(found, tail, given, outputs)
            return replace(call, args=(self.add_function(f"{callee.name}_rest", second), Tuple(inputs)))
        return None


def _stranded(found: KernelCall, given: dict[Buffer, Expr]) -> Iterator[tuple[int, Buffer, int]]:
    """Each split dimension that the kernel reduces in vain, after the number of statements that it takes."""
    factors, labels = found.reading.factors, found.reading.labels
    for buffer, arg in given.items():
        assert isinstance(arg.struct_info, DTensorStructInfo)
        for dim in arg.struct_info.placement:
            label = None if dim is None else labels.get((buffer, dim))
            if dim is not None and label is not None and factors.is_reduced(label) and not factors.reduction:
                yield _end_of(label, found), buffer, dim


def _end_of(label: Hashable, found: KernelCall) -> int:
    return max(
        end
        for end, top in enumerate(found.kernel.body, 1)
        for each in statements((top,))
        if isinstance(each, For) and found.reading.labels.get(each) == label
    )


def _buffers_in(body: Body) -> set[Buffer]:
    found = written_buffers(body)
    for each in statements(body):
        found.update(load.buffer for expr in each.expressions for load in loads(expr))
        if isinstance(each, Block):
            found.update(region.buffer for region in (*(each.reads or ()), *(each.writes or ())))
    return found


def _part(
    found: KernelCall, body: Body, given: dict[Buffer, Expr], outputs: Sequence[Buffer]
) -> tuple[PrimFunc, tuple[Expr, ...]]:
    """A kernel of some of the statements, and its arguments."""
    used = _buffers_in(body)
    inputs = [buffer for buffer in given if buffer in used]
    scalars = [symbol for symbol in found.symbols if symbol not in told_sizes([*inputs, *outputs])]
    scratch = tuple(b for b in found.kernel.scratch if b in used and b not in (*inputs, *outputs))
    args = (*(given[buffer] for buffer in inputs), *(PrimValue(as_prim(found.symbols[s])) for s in scalars))
    return PrimFunc((*inputs, *scalars, *outputs), body, scratch, private_attrs(found.kernel)), args
