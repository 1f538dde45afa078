"""Computing once what a function computes twice. The repeat stays as an alias, and its uses move on."""

from collections import ChainMap
from dataclasses import dataclass

from workbench.analysis import (
    impure_call,
    nested_bindings,
    structural_equal,
    structural_hash,
    subexpressions,
    uses,
)
from workbench.analysis.overwriting import overwritable
from workbench.builder import Rewriter
from workbench.builder.substitution import Substitution
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, Expr, Function, If, IRModule, MatchCast, Origin, SeqExpr, Var
from workbench.symbolic import Symbol
from workbench.transform.cleanup.killed_names import Lifetimes
from workbench.transform.passes import Pass, PassContext


def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    """Bind each repeat of a pure value to its first variable. With `call_only`, only repeated calls."""
    if isinstance(call_only, IRModule):
        raise WorkbenchError("write EliminateCommonSubexpr()(mod)")

    def eliminate(module: IRModule, context: PassContext) -> IRModule:
        # Two branches or closures may be equal only once their own repeats are gone.
        while True:
            result = _Merger(module, call_only).rewrite_module()
            if result.functions == module.functions:
                return module
            module = result

    return Pass("EliminateCommonSubexpr", eliminate)


@dataclass(frozen=True, slots=True, eq=False)
class _Computation:
    """What a binding computes, as a dictionary key."""

    form: object
    inputs: tuple[object, ...]
    """Structural equality renames the variables inside a scope, even those that it captures."""
    digest: int

    def __hash__(self) -> int:
        return self.digest

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Computation)
            and self.inputs == other.inputs
            and structural_equal(self.form, other.form)
        )


class _Repeats:
    """Finds the bindings of a function that compute what a variable in scope holds already."""

    def __init__(self, function: Function, call_only: bool, changing: set[Var]) -> None:
        self.first: dict[Binding, Var] = {}
        self.outputs_after: dict[Binding, list[Var]] = {}
        """By the last binding of a dataflow block, its outputs that are repeats. Later uses keep them."""
        self._call_only, self._changing = call_only, changing
        self._lifetimes, self._merged = Lifetimes(function), Substitution({})
        self._bound = {binding.var for binding in nested_bindings(function)}
        self._used = {part for part in subexpressions(function) if isinstance(part, Var)}
        self._scope(function.body, ChainMap())

    def _scope(self, scope: SeqExpr, available: ChainMap[_Computation, Var]) -> None:
        for block in scope.blocks:
            outputs: frozenset[Var] | None = getattr(block, "outputs", None)
            in_block = available if outputs is None else available.new_child()
            for binding in block.bindings:
                self._nested(binding.value, in_block)
                is_output = outputs is not None and binding.var in outputs
                if not self._may_merge(binding, is_output):
                    continue
                computation = self._computation(binding)
                first = in_block.setdefault(computation, binding.var)
                if first is not binding.var and self._lifetimes.merge(binding.var, into=first):
                    self.first[binding] = self._merged.values[binding.var] = first
                if is_output:
                    available.setdefault(computation, binding.var)
            if outputs:
                repeats = [var for var in outputs if self._merged.values.pop(var, None) is not None]
                self.outputs_after[block.bindings[-1]] = repeats

    def _nested(self, value: Expr, available: ChainMap[_Computation, Var]) -> None:
        if isinstance(value, If):
            self._scope(value.true_branch, available.new_child())
            self._scope(value.false_branch, available.new_child())
        elif isinstance(value, Function):
            self._scope(value.body, ChainMap())  # or the closure would capture more

    def _may_merge(self, binding: Binding, is_output: bool) -> bool:
        value = binding.value
        if (self._call_only and not isinstance(value, Call)) or impure_call(value):
            return False
        is_alias = value in self._bound and not isinstance(binding, MatchCast)
        if is_alias and (is_output or binding.var not in self._used):
            return False  # this is what a merge leaves behind
        return self._changing.isdisjoint((binding.var, *uses(value)))

    def _computation(self, binding: Binding) -> _Computation:
        value, merged = self._merged.expr(binding.value), self._merged.values
        form = isinstance(binding, MatchCast), value, self._merged.struct_info(binding.var.struct_info)
        inputs = tuple(merged.get(use, use) for use in uses(value) if isinstance(use, Var | Symbol))
        return _Computation(form, inputs, hash((structural_hash(form), inputs)))


class _Merger(Rewriter):
    _repeats: _Repeats

    def __init__(self, module: IRModule, call_only: bool) -> None:
        super().__init__(module)
        self._call_only, self._changing = call_only, overwritable(module)
        self._aliases: dict[Var, Var] = {}

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if bound_to is None:
            self._repeats = _Repeats(function, self._call_only, self._changing)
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
