"""Hashable stand-ins for pieces of one function, equal when the pieces are the same but for names."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from workbench.analysis import children, structural_key, uses
from workbench.analysis.structure import Parts, StructureWalk
from workbench.analysis.usage import child_scopes
from workbench.ir import (
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    If,
    MatchCast,
    Op,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Var,
)
from workbench.ir.relations import defined_symbols
from workbench.ops import Operator
from workbench.symbolic import Symbol


class Fingerprints(StructureWalk):
    """Reads each variable, symbol and function name as the one that it is identified with, if any."""

    def __init__(self, function_names: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.variables: dict[Var, Var] = {}
        self.symbols: dict[Symbol, Symbol] = {}
        self._partners: set[Symbol] = set()
        self._renamed: set[Var] = set()
        self._renames_more = bool(function_names)
        """Whether a symbol or a function is read as another."""
        self._function_names = function_names or {}
        self._tensors: dict[TensorStructInfo, Hashable] = {}

    def identify(self, var: Var, other: Var, *, defines_symbols: bool = False) -> None:
        self.variables[var] = other
        if var is not other:
            self._renamed.add(var)
        if not defines_symbols:
            return
        for mine, theirs in zip(*map(defined_symbols, (var.struct_info, other.struct_info)), strict=False):
            if mine not in self.symbols and theirs not in self._partners:
                self.symbols[mine] = theirs
                self._partners.add(theirs)
                self._renames_more |= mine is not theirs
                self._tensors.clear()

    def reads_as_written(self, binding: Binding) -> bool:
        """Whether `binding` surely mentions nothing that is read as something else."""
        if self._renames_more or not self._renamed:
            return not self._renames_more
        return not child_scopes(binding.value) and self._renamed.isdisjoint(uses(binding))

    def value(self, expr: Expr) -> Hashable:
        """What `expr` computes from its operands, nested bindings aside. A variable gives a variable."""
        return self.variables.get(expr, expr) if isinstance(expr, Var) else self.flatten(expr)

    def binding(self, binding: Binding) -> Hashable:
        """All that a binding's own lines say."""
        value, stated = binding.value, binding.var.struct_info
        results = [scope.body for scope in child_scopes(value)]
        return isinstance(binding, MatchCast), self.flatten(value, stated, *results)

    def struct_info(self, struct_info: StructInfo) -> Hashable:
        return self.flatten(struct_info)

    def number(self, symbol: Any) -> Hashable:
        # Two symbols may share a name, and one that has no partner must not pass for another's.
        is_taken = symbol not in self.symbols and symbol in self._partners
        return f"{id(self.symbols.get(symbol, symbol))}{'_' * is_taken}"

    def visit_Var(self, var: Var) -> Parts:
        self.tokens.append(self.variables.get(var, var))
        return ()

    def visit_GlobalVar(self, function: GlobalVar) -> Parts:
        self.tokens += GlobalVar, self._function_names.get(function.name, function.name)
        return ()

    def visit_TensorStructInfo(self, tensor: TensorStructInfo) -> Parts:
        if (found := self._tensors.get(tensor)) is None:  # types repeat, and normal forms are slow
            found = self.flatten(tensor.shape, tensor.dtype, tensor.vdevice, tensor.ndim)
            self._tensors[tensor] = found
        self.tokens.append(found)
        return ()

    def visit_FuncStructInfo(self, signature: FuncStructInfo) -> Parts:
        self.tokens.append(structural_key(signature, map_free_vars=True))  # it binds symbols of its own
        return ()

    def visit_If(self, choice: If) -> Parts:
        self.tokens.append(If)
        return (choice.cond,)

    def visit_Function(self, function: Function) -> Parts:
        self.tokens += Function, len(function.params), function.is_pure
        return (function.attrs,)


def attribute(value: Any) -> Hashable:
    return structural_key(value, map_free_vars=True)


def operator_of(binding: Binding) -> object:
    value = binding.value
    return value.op if isinstance(value, Call) and isinstance(value.op, Op) else type(value)


def allocates(binding: Binding) -> bool:
    operator = operator_of(binding)
    return isinstance(operator, Operator) and operator.memory == "allocates"


def operands_of(expr: Expr) -> Iterator[Var]:
    """The variables that `expr` reads itself, rather than through a nested scope."""
    if isinstance(expr, Var):
        yield expr
    elif not isinstance(expr, SeqExpr):
        for child in children(expr):
            yield from operands_of(child)
