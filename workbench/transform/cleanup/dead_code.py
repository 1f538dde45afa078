"""Removing what no result and no side effect depends on."""

from collections.abc import Iterable
from typing import Any

from workbench.analysis import children, impure_call, reachable, subexpressions, uses
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, Expr, Function, If, IRModule, MatchCast, SeqExpr
from workbench.ir.relations import mentioned
from workbench.transform.passes import Pass


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Remove unused pure bindings, and the private functions that no public or entry function reaches."""
    if isinstance(entry_functions, str | IRModule):
        raise WorkbenchError('write DeadCodeElimination()(mod), or DeadCodeElimination(["main"])(mod)')
    entries = list(entry_functions or ())
    return Pass("DeadCodeElimination", lambda module, _: without_dead_code(module, entries), opt_level=1)


def without_dead_code(module: IRModule, entries: Iterable[str]) -> IRModule:
    module = _Eliminator(module).rewrite_module()
    kept = set(reachable(module, [*entries, *(name for name in module if not module[name].is_private)]))
    return IRModule(
        {name: module[name] for name in module if name in kept}, module.attrs, module.global_infos
    )


class _Eliminator(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._live: set[Binding] = set()
        for function in module.relax_functions().values():
            self._mark(function, set())

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        return binding.value if binding in self._live else None

    def _mark(self, expr: Expr, needed: set[Any]) -> None:
        """Add to `needed` what the live parts of `expr` use, sweeping each scope backward."""
        match expr:
            case Function():
                needed.update(mentioned(expr.struct_info))
                self._mark(expr.body, needed)
            case If():
                for part in children(expr):
                    self._mark(part, needed)
            case SeqExpr():
                needed.update(uses(expr.body))
                for binding in reversed(expr.bindings):
                    if binding.var in needed or _stays_if_unused(binding):
                        self._live.add(binding)
                        needed.update(mentioned(binding.var.struct_info))
                        self._mark(binding.value, needed)
            case _:
                needed.update(uses(expr))


def _stays_if_unused(binding: Binding) -> bool:
    """A cast is a check, and may define a symbol. As in TVM, an effect counts even inside a closure."""
    calls = (part for part in subexpressions(binding.value) if isinstance(part, Call))
    return isinstance(binding, MatchCast) or any(map(impure_call, calls))
