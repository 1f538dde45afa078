"""Which operands of in-place calls are read again afterwards, and so may not be overwritten."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from workbench.analysis.overwriting import called_within, shared_with, written_operands
from workbench.analysis.usage import children, nested_bindings
from workbench.ir import (
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    If,
    IRModule,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
)

_Memory: TypeAlias = "frozenset[object] | tuple[_Memory, ...]"
"""Tokens for the bytes that a value may be, nested as the value is."""


def still_needed(module: IRModule) -> set[tuple[Binding, Expr]]:
    """Each in-place call, with each operand that it may not overwrite."""
    called = called_within(module)
    return {
        found
        for name, function in module.relax_functions().items()
        for found in _needed_in(function, is_called=name in called)
    }


def _needed_in(function: Function, *, is_called: bool) -> set[tuple[Binding, Expr]]:
    bindings = list(nested_bindings(function))
    writers = {b: b.value for b in bindings if isinstance(b.value, Call) and written_operands(b.value)}
    if not writers:
        return set()
    memory, last_use = _Memories(), dict[object, int]()
    for position, binding in enumerate(bindings):
        memory.define(binding)
        last_use.update(dict.fromkeys(memory.tokens(_read_by(binding.value)), position))
    # A caller may read its arguments again, or have given one tensor for two parameters.
    outliving = [function.body.body, *(function.params if is_called else ())]
    last_use.update(dict.fromkeys(memory.tokens(outliving), len(bindings)))
    return {
        (binding, operand)
        for position, binding in enumerate(bindings)
        for operand in (written_operands(writers[binding]) if binding in writers else ())
        if isinstance(operand, Constant)
        or any(last_use[token] > position for token in memory.tokens([operand]))
        or memory.repeated(children(writers[binding])) & memory.tokens([operand])
    }


def _read_by(value: Expr) -> Iterable[Expr]:
    if isinstance(value, If):  # what its arms read has been seen
        return value.cond, *shared_with(value)
    if isinstance(value, Function):
        return shared_with(value)
    return children(value) if isinstance(value, Call) else (value,)


class _Memories:
    def __init__(self) -> None:
        self._known: dict[Var, _Memory] = {}

    def define(self, binding: Binding) -> None:
        value = binding.value
        if isinstance(value, Var | Tuple | TupleGetItem):
            self._known[binding.var] = self._of(value)
        else:
            # Whatever can return one of its operands can also return one tensor in two fields.
            # What it overwrites is copied or is dead afterwards, so the result has that to itself.
            overwritten = written_operands(value) if isinstance(value, Call) else []
            sources = [source for source in shared_with(value) if source not in overwritten]
            shared = self.tokens(sources) | {object()} if sources else frozenset()
            self._known[binding.var] = _fresh(binding.var.struct_info, shared)

    def tokens(self, exprs: Iterable[Expr]) -> frozenset[object]:
        return frozenset(token for expr in exprs for token in _flat(self._of(expr)))

    def repeated(self, exprs: Iterable[Expr]) -> set[object]:
        """The tokens that two of the tensors in `exprs` have."""
        counts = Counter(_flat(tuple(map(self._of, exprs))))
        return {token for token, count in counts.items() if count > 1}

    def _of(self, expr: Expr) -> _Memory:
        match expr:
            case Var():
                return self._known.setdefault(expr, _fresh(expr.struct_info, frozenset()))
            case Tuple():
                return tuple(map(self._of, expr.fields))
            case TupleGetItem():
                whole = self._of(expr.tuple_value)
                return whole[expr.index] if isinstance(whole, tuple) else whole
        return frozenset()


def _fresh(struct_info: StructInfo, shared: frozenset[object]) -> _Memory:
    if isinstance(struct_info, TupleStructInfo):
        return tuple(_fresh(field, shared) for field in struct_info.fields)
    return shared | {object()}


def _flat(memory: _Memory) -> Iterable[object]:
    return [token for part in memory for token in _flat(part)] if isinstance(memory, tuple) else memory
