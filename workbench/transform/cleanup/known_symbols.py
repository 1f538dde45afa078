"""Replacing a symbol that a `match_cast` defines by the size that it is already known to have."""

from workbench.analysis import nested_bindings
from workbench.builder.body import ModuleScope
from workbench.builder.function import FunctionBuilder
from workbench.builder.substitution import Copier, builder_like
from workbench.ir import (
    Binding,
    BindingBlock,
    Call,
    Expr,
    Function,
    If,
    MatchCast,
    Origin,
    SeqExpr,
    StructInfo,
    Var,
)
from workbench.ir.relations import symbol_values
from workbench.symbolic import Symbol


def casts_a_call(binding: Binding) -> bool:
    """As in `R.match_cast(R.unique(x), ...)`."""
    return isinstance(binding, MatchCast) and isinstance(binding.value, Call)


def with_known_symbols(module: ModuleScope, function: Function, pass_name: str) -> Function:
    """`function` without the symbols that only rename a size. Casts in its arms keep an `If`'s type."""
    if not any(
        isinstance(each, MatchCast) or isinstance(each.value, If) for each in nested_bindings(function)
    ):
        return function
    resolver = _SymbolResolver(builder_like(function, module), pass_name)
    resolver.parameters(function)
    resolved = resolver.finish(function)
    return resolved if resolver.has_changed else function


class _SymbolResolver(Copier):
    def __init__(self, builder: FunctionBuilder, pass_name: str) -> None:
        super().__init__(builder, {})
        self.has_changed = False
        self._pass_name = pass_name
        self._resolved: list[Symbol] = []

    def scope(self, scope: SeqExpr) -> Expr:
        count = len(self._resolved)
        result = super().scope(scope)
        while len(self._resolved) > count:
            del self.values[self._resolved.pop()]
        return result

    def binding(self, binding: Binding) -> Var:
        if isinstance(binding, MatchCast) and self._learn(binding) and casts_a_call(binding):
            # On its own the call can outlive a cast that has nothing left to check.
            self.builder.origin = Origin.helping(self._pass_name, binding.origin)
            binding = MatchCast(binding.var, self.builder.atom(self.value(binding)), binding.origin)
        return super().binding(binding)

    def value(self, binding: Binding) -> Expr:
        value = super().value(binding)
        if not isinstance(value, If):
            return value
        common, origin = self.struct_info(binding.value.struct_info), binding.origin
        return If(
            value.cond,
            self._widened(value.true_branch, common, "then_branch_with_dyn", origin),
            self._widened(value.false_branch, common, "else_branch_with_dyn", origin),
        )

    def _learn(self, cast: MatchCast) -> bool:
        """Whether the cast defines a symbol whose size is known. One that is defined already is a check."""
        count = len(self._resolved)
        known = symbol_values([cast.var.struct_info], [self.expr(cast.value).struct_info])
        for symbol, size in known.items():
            if symbol not in self.builder.visible and symbol not in self.values:
                self.values[symbol] = size
                self._resolved.append(symbol)
                self.has_changed = True
        return len(self._resolved) > count

    def _widened(self, branch: SeqExpr, struct_info: StructInfo, name: str, origin: Origin) -> SeqExpr:
        if branch.struct_info == struct_info:
            return branch
        self.has_changed = True
        var = self.builder.new_var(name, struct_info)
        cast = MatchCast(var, branch.body, Origin.helping(self._pass_name, origin))
        return SeqExpr((*branch.blocks, BindingBlock((cast,))), var, struct_info)
