"""The rewriter behind `Mutator` and patterns. It accepts a lone function, and removes absorbed bindings."""

from collections.abc import Callable
from typing import Any, TypeVar

from workbench.analysis import impure_call, uses
from workbench.builder import Rewriter
from workbench.builder.frames import suspended
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Expr, Function, GlobalVar, IRModule, MatchCast, Var, as_expr
from workbench.transform.cleanup.dead_code import Eliminator

Subject = TypeVar("Subject", IRModule, Function)


def require_subject(subject: object) -> None:
    if not isinstance(subject, IRModule | Function):
        raise WorkbenchError(f"expected a module or a Relax function, not {type(subject).__name__}")


class Editor(Rewriter):
    """Asks `edit` for the new value of each binding, which it shows over the new variables."""

    def __init__(self, subject: IRModule | Function, edit: Callable[[Binding], Any], name: str) -> None:
        require_subject(subject)
        super().__init__(subject if isinstance(subject, IRModule) else IRModule())
        if self.pass_name == type(self).__name__:
            self.pass_name = name
        self.is_lone_function = isinstance(subject, Function)
        self._edit = edit
        self._superseded: set[Var] = set()

    def run(self, subject: Subject) -> Subject:
        with suspended():
            if isinstance(subject, Function):
                return self.rewrite_function(self.user_expr(subject))
            result = self.rewrite_module()
        return subject if result.functions == subject.functions else result

    def user_expr(self, value: Any) -> Any:
        """A user's value as an expression. With no module, the functions it names are taken on trust."""
        expr = as_expr(value)
        if self.is_lone_function:
            self.module.declared.update((use.name, use) for use in uses(expr) if isinstance(use, GlobalVar))
        return expr

    def supersede(self, *bindings: Binding) -> None:
        """The current binding does their work, so they go unless something else uses them."""
        self.absorb(*bindings)
        self._superseded.update(binding.var for binding in bindings)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        value = self.builder.normalize(binding.value)
        shown = binding if value is binding.value else type(binding)(binding.var, value, binding.origin)
        proposed = self._edit(shown)
        if proposed is binding.var:
            raise WorkbenchError("a binding cannot be its own value. Return None to leave it as it is.")
        return binding.value if proposed is None or proposed is value else self.user_expr(proposed)

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if bound_to is not None:
            return super().rewrite_function(function, bound_to)
        self._superseded = set()
        function = super().rewrite_function(function)
        if not self._superseded:
            return function
        # Any other dead code is the user's, and is left alone.
        sweeper = Eliminator(IRModule(), lambda each: each.var not in self._superseded or not is_plain(each))
        sweeper.module, sweeper.pass_name = self.module, self.pass_name
        return sweeper.rewrite_function(function)


def is_plain(binding: Binding) -> bool:
    """Whether a binding only names a value: it checks nothing, and has no side effect."""
    return not isinstance(binding, MatchCast) and not impure_call(binding.value)
