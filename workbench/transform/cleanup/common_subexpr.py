"""Common subexpression elimination. A repeat stays as an alias, and its uses go to the first value."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable
from functools import cache, partial

from workbench.analysis import impure_call, nested_bindings, subexpressions, uses
from workbench.analysis.aliasing import overwritable
from workbench.analysis.equality import structural_key
from workbench.analysis.lowered import killed_variable
from workbench.analysis.usage import child_scopes
from workbench.builder import Rewriter
from workbench.builder.substitution import Substitution
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    Origin,
    SeqExpr,
    TupleGetItem,
    Var,
)
from workbench.ops import Operator
from workbench.symbolic import Symbol
from workbench.transform.cleanup.coalescing import Coalescer
from workbench.transform.passes import Pass, until_unchanged


def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    """Bind each repeat of a pure value to its first variable. With `call_only`, only repeated calls."""
    if isinstance(call_only, IRModule):
        raise WorkbenchError("write EliminateCommonSubexpr()(mod)")

    def merge(module: IRModule) -> IRModule:
        return _Merger(module, call_only).rewrite_module()

    def run(module: IRModule, context: object) -> IRModule:
        # Two branches or closures may be equal only once their own repeats are gone, and a merge moves the
        # uses that a kill must follow. Otherwise one round finds every repeat.
        takes_rounds = any(
            child_scopes(b.value) or killed_variable(b) is not None for b in nested_bindings(module)
        )
        return until_unchanged(module, merge) if takes_rounds else merge(module)

    return Pass("EliminateCommonSubexpr", run)


def _candidates(function: Function) -> set[Binding]:
    """The bindings that share their operator and inputs with another, if such bindings count as one input.

    No others can be repeats, so most bindings are never compared.
    """
    groups: defaultdict[tuple[object, ...], list[Binding]] = defaultdict(list)
    leaders: dict[object, Var] = {}
    for binding in nested_bindings(function):
        group = groups[_kind(binding.value), *[leaders.get(each, each) for each in _inputs(binding.value)]]
        group.append(binding)
        leaders[binding.var] = group[0].var
    return {binding for group in groups.values() if len(group) > 1 for binding in group}


def _kind(value: Expr) -> object:
    match value:
        case Call(op=Operator() as op):
            return op
        case TupleGetItem():
            return value.index
    return type(value)


def _inputs(value: Expr) -> list[Var | Symbol]:
    return [use for use in uses(value) if not isinstance(use, GlobalVar)]


class _Repeats:
    """Finds the bindings of a function that compute what a variable in scope holds already."""

    def __init__(self, function: Function, call_only: bool, overwritable: Callable[[], set[Var]]) -> None:
        self.first: dict[Binding, Var] = {}
        self.outputs_after: dict[Binding, list[Var]] = {}
        """By the last binding of a dataflow block, its outputs that are repeats. Later uses keep them."""
        self._call_only, self._overwritable = call_only, overwritable
        self._candidates = _candidates(function)
        if not self._candidates:
            return
        self._coalescer, self._merged = Coalescer(function), Substitution({})
        self._bound = {binding.var for binding in nested_bindings(function)}
        self._used = {part for part in subexpressions(function) if isinstance(part, Var)}
        self._scope(function.body, ChainMap())

    def _scope(self, scope: SeqExpr, available: ChainMap[Hashable, Var]) -> None:
        for block in scope.blocks:
            outputs: frozenset[Var] | None = getattr(block, "outputs", None)
            in_block = available if outputs is None else available.new_child()
            for binding in block.bindings:
                for inner in child_scopes(binding.value):
                    # A closure starts afresh, or it would capture more.
                    self._scope(inner, in_block.new_child() if isinstance(binding.value, If) else ChainMap())
                is_output = outputs is not None and binding.var in outputs
                if not self._may_merge(binding, is_output):
                    continue
                computation = self._computation(binding)
                first = in_block.setdefault(computation, binding.var)
                if first is not binding.var and self._coalescer.merge(binding.var, into=first):
                    self.first[binding] = self._merged.values[binding.var] = first
                if is_output:
                    available.setdefault(computation, binding.var)
            if outputs:
                repeats = [var for var in outputs if self._merged.values.pop(var, None) is not None]
                self.outputs_after[block.bindings[-1]] = repeats

    def _may_merge(self, binding: Binding, is_output: bool) -> bool:
        value = binding.value
        if binding not in self._candidates:
            return False
        if (self._call_only and not isinstance(value, Call)) or impure_call(value):
            return False
        is_alias = value in self._bound and not isinstance(binding, MatchCast)
        if is_alias and (is_output or binding.var not in self._used):
            return False  # this is what a merge leaves behind
        return self._overwritable().isdisjoint((binding.var, *uses(value)))

    def _computation(self, binding: Binding) -> Hashable:
        value, merged = self._merged.expr(binding.value), self._merged.values
        form = isinstance(binding, MatchCast), value, self._merged.struct_info(binding.var.struct_info)
        # Structural equality renames the variables inside a scope, even those that it captures.
        return structural_key(form), *(merged.get(use, use) for use in _inputs(value))


class _Merger(Rewriter):
    _repeats: _Repeats

    def __init__(self, module: IRModule, call_only: bool) -> None:
        super().__init__(module)
        self._call_only, self._overwritable = call_only, cache(partial(overwritable, module))
        self._aliases: dict[Var, Var] = {}

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if bound_to is None:
            self._repeats = _Repeats(function, self._call_only, self._overwritable)
            if not self._repeats.first:
                return function
        return super().rewrite_function(function, bound_to)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        if binding not in self._repeats.first:
            return binding.value
        first = self.builder.atom(self._repeats.first[binding])
        alias = self._aliases[binding.var] = Var(binding.var.name, first.struct_info)
        self.builder.append(Binding(alias, first, Origin.derived(self.pass_name, binding.origin)))
        self.replace_uses(binding.var, first)
        return None

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        for output in self._repeats.outputs_after.get(binding, ()):
            self.builder.replacements[output] = self._aliases[output]
            self.builder.scope.outputs.append(self._aliases[output])
