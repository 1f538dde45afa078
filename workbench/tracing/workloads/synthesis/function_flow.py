"""Following a Relax function's arguments through its bindings, its callees and its kernels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from workbench.analysis.kernel_calls import KernelCall, callee_name, kernel_call, operand_type
from workbench.ir import (
    Call,
    Constant,
    Expr,
    Function,
    If,
    IRModule,
    MatchCast,
    SeqExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.kernel import Buffer, written_buffers
from workbench.ir.relations import sizes_of, symbol_values
from workbench.ops import Operator
from workbench.ops.calls import call_pure_packed, invoke_closure, invoke_pure_closure, make_closure
from workbench.ops.domains import ANYTHING, DISTRIBUTION, POSITIVE, UNIT_INTERVAL, Domain
from workbench.ops.flops import free
from workbench.ops.per_device import call_per_device
from workbench.symbolic import Dim, Symbol
from workbench.tracing.workloads.synthesis.kernel_flow import follow_kernel, size_or_infinity
from workbench.tracing.workloads.synthesis.sizes import Sizes
from workbench.tracing.workloads.synthesis.terms import OPAQUE, Term, TermGraph, known

_MAX_CALL_DEPTH = 32
_MAX_SCANNED_ELEMENTS = 4096
"""The bounds of a larger constant are not worth finding."""
_PACKED_DOMAINS: Mapping[str | None, Sequence[Domain]] = {
    "vm.builtin.sample_top_p_from_logits": (ANYTHING, POSITIVE, UNIT_INTERVAL, UNIT_INTERVAL),
    "vm.builtin.sample_top_p_from_prob": (DISTRIBUTION, UNIT_INTERVAL, UNIT_INTERVAL),
    "vm.builtin.multinomial_from_uniform": (DISTRIBUTION, UNIT_INTERVAL),
    "vm.builtin.apply_repetition_penalty": (ANYTHING, Domain.indices(math.inf), POSITIVE),
    "vm.builtin.apply_softmax_with_temperature": (ANYTHING, POSITIVE),
    "vm.builtin.tensor_to_shape": (Domain(1),),
}
_INVOKING = (invoke_closure, invoke_pure_closure, call_per_device)
_SELECTING = ("sort", "topk", "unique")
_PACKED_VIEWS = ("vm.builtin.reshape", "vm.builtin.to_device", "vm.builtin.copy")


@dataclass(slots=True, eq=False)
class Cell:
    """A tensor or a scalar. Its views share the cell, and a lowered kernel call writes to it."""

    term: Term | None = None


@dataclass(frozen=True, slots=True)
class _Closure:
    function: Function
    last: tuple["Value", ...] = ()


Value: TypeAlias = "Cell | _Closure | tuple[Value, ...]"


class FunctionFlow:
    """Adds to a graph what a call computes. Operators that have a loop nest must be legalised already."""

    def __init__(self, module: IRModule, graph: TermGraph) -> None:
        self._module, self._graph = module, graph
        self._values: dict[Var, Value] = {}
        self._active: list[Function] = []
        self.recurses = self.has_empty_tensors = False

    def call(self, function: Function, args: Sequence[Value], sizes: Sizes) -> Value:
        if function in self._active or len(self._active) == _MAX_CALL_DEPTH:
            self.recurses = True
            return Cell(OPAQUE)
        self._active.append(function)
        self._values.update(zip(function.params, args, strict=False))
        result = self._scope(function.body, sizes)
        self._active.pop()
        return result

    def _scope(self, scope: SeqExpr, sizes: Sizes) -> Value:
        for binding in scope.bindings:
            if isinstance(binding, MatchCast):
                stated = symbol_values([binding.var.struct_info], [binding.value.struct_info])
                sizes = _evaluated(stated, sizes) | sizes
            self.has_empty_tensors |= any(
                size < 1 for x in _shapes(binding.var.struct_info, sizes) for size in x
            )
            self._values[binding.var] = self._value(binding.value, sizes, binding.var.struct_info)
        return self._value(scope.body, sizes)

    def _value(self, expr: Expr, sizes: Sizes, result: StructInfo | None = None) -> Value:
        match expr:
            case Var():
                return self._values.get(expr) or Cell(OPAQUE)
            case Tuple():
                return tuple(self._value(field, sizes) for field in expr.fields)
            case TupleGetItem(tuple_value=packed, index=index):
                fields = self._value(packed, sizes)
                return fields[index] if isinstance(fields, tuple) and index < len(fields) else fields
            case Constant(data=data) if 0 < data.size <= _MAX_SCANNED_ELEMENTS:
                numbers = data.astype(np.float64)
                return Cell(known(float(numbers.min()), float(numbers.max())))
            case If():
                return self._joined(
                    [self._scope(arm, sizes) for arm in (expr.true_branch, expr.false_branch)]
                )
            case Function():
                return _Closure(expr)
            case Call() if found := kernel_call(self._module.functions, expr):
                return self._kernel_call(found, sizes, result or expr.struct_info)
            case Call():
                return self._call(expr, sizes, result or expr.struct_info)
        callee = self._module.functions.get(callee_name(expr) or "")
        return _Closure(callee) if isinstance(callee, Function) else Cell(known())

    def _joined(self, values: Sequence[Any]) -> Value:
        if all(isinstance(value, tuple) for value in values):
            return tuple(map(self._joined, zip(*values, strict=False)))
        return Cell(self._term(tuple(values)))

    def _term(self, value: Value) -> Term:
        return self._graph.either(cell.term for cell in _cells(value) if cell.term)

    def _kernel_call(self, call: KernelCall, sizes: Sizes, result: StructInfo) -> Value:
        params, inputs = call.kernel.params, [self._value(each, sizes) for each in call.inputs]
        # After `VMShapeLower` no type has a symbolic size, but the kernels keep their callers' names.
        named = {symbol.name: size for symbol, size in sizes.items()}
        inner = {x: named[x.name] for x in call.kernel.size_symbols if x.name in named}
        inner |= _evaluated(call.symbols, sizes)
        arguments: dict[Buffer | Symbol, Term] = {
            param: value.term
            for param, value in zip(params, inputs, strict=False)
            if isinstance(value, Cell) and value.term
        }
        after = follow_kernel(self._graph, call.kernel, arguments, inner)
        if call.is_lowered:
            written = written_buffers(call.kernel.body)
            for param, value in zip(params, inputs, strict=False):
                if param in written and isinstance(value, Cell):
                    value.term = after.get(param, OPAQUE)
            return ()
        outputs = tuple(Cell(after.get(params[position], OPAQUE)) for position in call.output_positions)
        return outputs if isinstance(result, TupleStructInfo) else outputs[0]

    def _call(self, call: Call, sizes: Sizes, result: StructInfo) -> Value:
        op, operands = call.op, call.args
        if op is call_pure_packed:
            op, operands = operands[0], operands[1:]
        args = tuple(self._value(operand, sizes) for operand in operands)
        if isinstance(op, Operator):
            return self._operator_call(op, call, args, sizes, result)
        assert isinstance(op, Expr)
        if isinstance(callee := self._value(op, sizes), _Closure):
            return self._invoke(callee, args, list(map(operand_type, operands)), sizes)
        for arg, domain in zip(args, _PACKED_DOMAINS.get(callee_name(op), ()), strict=False):
            self._demand(arg, domain, sizes)
        if args and callee_name(op) in _PACKED_VIEWS:
            return args[0]
        for cell in _cells(args):
            cell.term = cell.term or OPAQUE  # memory that is still empty is the call's destination
        return Cell(OPAQUE)

    def _operator_call(
        self, op: Operator, call: Call, args: tuple[Value, ...], sizes: Sizes, result: StructInfo
    ) -> Value:
        match args:
            case _Closure(function=function), tuple() as given if op is make_closure:
                return _Closure(function, given)
            case _Closure() as callee, tuple() as given if op in _INVOKING:
                return self._invoke(callee, given, getattr(operand_type(call.args[1]), "fields", ()), sizes)
            case first, *_ if op.memory == "view":
                return first
        if op.memory == "allocates":
            return Cell()
        for operand, domains in op.domains(call) if op.domain_rule else ():
            self._demand(self._value(operand, sizes), domains, sizes)
        self._graph.work += _element_count(result, sizes)
        if op.name == "cumsum":
            return Cell(self._graph.scan(self._term(args)))
        if op.name in _SELECTING:
            # The elements are the operand's own. Their positions, which `topk` gives too, are not.
            elements, dtype = self._term(args[0]), getattr(operand_type(call.args[0]), "dtype", None)
            values, *others = leaves(result)
            found = Cell(elements if getattr(values, "dtype", None) == dtype else OPAQUE)
            return (found, *(Cell(OPAQUE) for _ in others)) if others else found
        # An operator that does no arithmetic only moves the elements of its first operand.
        return Cell(self._term(args[0]) if args and op.flops_rule is free else OPAQUE)

    def _invoke(
        self, callee: _Closure, args: Sequence[Value], types: Sequence[StructInfo], sizes: Sizes
    ) -> Value:
        stated = symbol_values((param.struct_info for param in callee.function.params), types)
        return self.call(callee.function, (*args, *callee.last), sizes | _evaluated(stated, sizes))

    def _demand(self, value: Value, domain: Domain | Sequence[Domain], sizes: Sizes) -> None:
        if isinstance(domain, Domain):
            low, high = (size_or_infinity(bound, sizes) for bound in (domain.low, domain.high))
            self._graph.demand(
                self._term(value), replace(domain, low=low if low < math.inf else 0, high=high)
            )
        elif isinstance(value, tuple):
            for field, each in zip(value, domain, strict=False):
                self._demand(field, each, sizes)


def _cells(value: Value) -> Iterator[Cell]:
    if isinstance(value, tuple):
        for field in value:
            yield from _cells(field)
    elif isinstance(value, Cell):
        yield value


def _evaluated(stated: Mapping[Symbol, Dim], sizes: Sizes) -> Sizes:
    """The values of those symbols whose size can be worked out."""
    values = {symbol: size_or_infinity(size, sizes) for symbol, size in stated.items()}
    return {symbol: int(value) for symbol, value in values.items() if math.isfinite(value)}


def _shapes(struct_info: StructInfo, sizes: Sizes) -> Iterator[list[float]]:
    for leaf in filter(tensor_of, leaves(struct_info)):
        yield [size_or_infinity(size, sizes) for size in sizes_of(leaf) or ()]


def _element_count(struct_info: StructInfo, sizes: Sizes) -> int:
    return int(sum(filter(math.isfinite, map(math.prod, _shapes(struct_info, sizes)))))
