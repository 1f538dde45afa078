"""Removing what no result and no side effect depends on."""

from collections.abc import Iterable
from typing import Any

from workbench.analysis import impure_call, reachable, uses
from workbench.builder import Rewriter
from workbench.ir import Binding, Expr, Function, If, IRModule, MatchCast, SeqExpr
from workbench.ir.relations import defined_symbols, mentioned
from workbench.symbolic import Symbol
from workbench.transform.passes import Pass, PassContext


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Remove unused pure bindings, and the private functions that no public or entry function reaches."""
    entries = list(entry_functions or ())

    def eliminate(module: IRModule, context: PassContext) -> IRModule:
        module = _Eliminator(module).rewrite_module()
        kept = set(reachable(module, [*entries, *(name for name in module if not module[name].is_private)]))
        return IRModule(
            {name: module[name] for name in module if name in kept}, module.attrs, module.global_infos
        )

    return Pass("DeadCodeElimination", eliminate, opt_level=1)


class _Eliminator(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._live: set[Binding] = set()
        for function in module.relax_functions().values():
            self._mark_function(function, set(), set())

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        return binding.value if binding in self._live else None

    def _mark_function(self, function: Function, known: set[Symbol], needed: set[Any]) -> None:
        for param in function.params:
            known = known | set(defined_symbols(param.struct_info))
            needed.update(mentioned(param.struct_info))
        self._mark_scope(function.body, known, needed)

    def _mark_scope(self, scope: SeqExpr, known: set[Symbol], needed: set[Any]) -> None:
        """Sweep backward. `known` has the symbols that are bound on entry; `needed` gathers what is used."""
        known_before = []
        for binding in scope.bindings:
            known_before.append(known)
            if isinstance(binding, MatchCast):
                known = known | set(defined_symbols(binding.var.struct_info))
        needed.update(uses(scope.body))
        for binding, known in zip(reversed(scope.bindings), reversed(known_before), strict=True):
            value = binding.value
            new_symbols = (
                set(defined_symbols(binding.var.struct_info)) - known
                if isinstance(binding, MatchCast)
                else ()
            )
            if binding.var not in needed and needed.isdisjoint(new_symbols) and not impure_call(value):
                continue
            self._live.add(binding)
            needed.update(mentioned(binding.var.struct_info))
            if isinstance(value, Function):
                self._mark_function(value, known, needed)
            elif isinstance(value, If):
                needed.update(uses(value.cond))
                self._mark_scope(value.true_branch, known, needed)
                self._mark_scope(value.false_branch, known, needed)
            else:
                needed.update(uses(value))
            needed.difference_update(new_symbols)
