"""Inlining: replacing calls of private functions with their bodies."""

from typing import cast

from workbench.analysis import impure_call, nested_bindings, reachable, subexpressions, uses
from workbench.analysis.usage import callees
from workbench.builder import Rewriter
from workbench.builder.substitution import Copier, fresh, substituted
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, Expr, Function, GlobalVar, If, IRModule, MatchCast, Origin, Var
from workbench.symbolic import Dim, Symbol
from workbench.transform.cleanup.canonical_bindings import canonicalized
from workbench.transform.cleanup.dead_code import without_dead_code
from workbench.transform.functions.arguments import checked, pass_arguments, sizes_given_by
from workbench.transform.passes import Pass, PassContext

_NAME = "InlinePrivateFunctions"


def InlinePrivateFunctions() -> Pass:
    """Inline each private Relax function that is not recursive, remove it, and tidy what remains."""

    def inline(module: IRModule, context: PassContext) -> IRModule:
        names = {name for name in module.relax_functions() if _can_inline(module, name)}
        if not names:
            return module
        inlined = _Inliner(module, names).rewrite_module()
        return without_dead_code(canonicalized(inlined), set(module) - names)

    return Pass(_NAME, inline)


def with_functions_inlined(module: IRModule, names: set[str]) -> IRModule:
    """Each call of these functions is replaced by the body. None of them may call itself."""
    return _Inliner(module, names).rewrite_module()


def with_local_functions_inlined(module: IRModule) -> IRModule:
    """The same for each local function that does not call itself. Their definitions stay."""
    if not any(isinstance(binding.value, Function) for binding in nested_bindings(module)):
        return module
    return _Inliner(module, set(), inlines_local=True).rewrite_module()


def _can_inline(module: IRModule, name: str) -> bool:
    return module[name].is_private and name not in reachable(module, callees(module[name]))


class _Inliner(Rewriter):
    def __init__(self, module: IRModule, names: set[str], *, inlines_local: bool = False) -> None:
        super().__init__(module)
        self._callees, self._inlines_local = names, inlines_local

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        call, builder = binding.value, self.builder
        if not isinstance(call, Call) or (callee := self._callee(call)) is None:
            return call
        if impure_call(callee.body) and not builder.allows_effects:
            return call  # It is pure only by decree, which would not cover its body here.
        arguments = dict(zip(callee.params, map(builder.atom, call.args), strict=True))
        sizes = sizes_given_by(callee.params, arguments.values())
        if not self._can_specialize(callee, sizes):
            return call
        # The callee's `n` may be the very object that is the caller's, so no symbol is left as it is.
        # A local function shares those that are in scope.
        own = (use for use in uses(callee) if not (self._inlines_local and use in builder.visible))
        symbols: dict[Symbol, Dim] = {use: fresh(use) for use in own if isinstance(use, Symbol)}
        copier = _BodyCopier(builder, symbols | sizes)
        pass_arguments(copier, arguments)
        in_dataflow = builder.scope.in_dataflow
        builder.end_dataflow()
        result = copier.scope(callee.body)
        if in_dataflow:
            builder.begin_dataflow()
        return checked(copier, result, callee.ret_struct_info, binding.var.name)

    def _callee(self, call: Call) -> Function | None:
        """The function to inline, which may be called through an alias."""
        target = call.op
        while isinstance(target, Var) and (alias := self.definition(target)):
            if isinstance(alias, MatchCast):
                return None
            if isinstance(target := alias.value, Function):
                return target if self._inlines_local and alias.var not in uses(target) else None
        if isinstance(target, GlobalVar) and target.name in self._callees:
            return cast(Function, self.module.functions[target.name])
        return None

    def _can_specialize(self, callee: Function, sizes: dict[Symbol, Dim]) -> bool:
        """A branch may make no sense at the sizes for which it is not taken."""
        if sizes and not self._inlines_local and any(isinstance(part, If) for part in subexpressions(callee)):
            try:
                substituted(self.module, callee, {s: n for s, n in sizes.items() if isinstance(n, int)})
            except WorkbenchError:
                return False
        return True


class _BodyCopier(Copier):
    def origin(self, binding: Binding) -> Origin:
        return Origin.derived(_NAME, binding.origin)
