"""Replacing what a pattern matches. Each binding is tried once, so no rewrite can loop."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, Expr, Function, If, IRModule, MatchCast, Var
from workbench.ops import Operator
from workbench.transform.authoring.editing import Editor, Subject, is_plain
from workbench.transform.authoring.patterns import DFPattern, Match
from workbench.transform.passes import Pass, Required, module_pass

Replacement: TypeAlias = Callable[[Expr, Mapping[DFPattern, Any]], Expr | None]


def rewrite_call(pattern: DFPattern, rewriter: Replacement, func: Subject) -> Subject:
    """Replace each match in a function or a module by `rewriter(expr, matches)`.

    `matches[p]` is what the part `p` of the pattern matched. Returning `expr` or None declines. The matched
    intermediate bindings are removed, unless something else uses them.
    """
    _require_pattern(pattern)
    return _PatternEditor(func, pattern, rewriter).run(func)


def pattern_pass(
    pattern: DFPattern, opt_level: int = 0, name: str | None = None, required: Required = None
) -> Callable[[Replacement], Pass]:
    """A decorator that makes a pass of the `rewriter` that `rewrite_call` takes."""
    _require_pattern(pattern)

    def decorate(rewriter: Replacement) -> Pass:
        def transform(mod: IRModule, context: object) -> IRModule:
            return rewrite_call(pattern, rewriter, mod)

        return cast(Pass, module_pass(transform, opt_level, name or rewriter.__name__, required))

    return decorate


def _require_pattern(pattern: object) -> None:
    if not isinstance(pattern, DFPattern):
        raise WorkbenchError(
            f'a pattern comes first, such as is_op("relax.exp")(wildcard()); not {pattern!r}'
        )


class _PatternEditor(Editor):
    def __init__(self, subject: IRModule | Function, pattern: DFPattern, replacement: Replacement) -> None:
        super().__init__(subject, self._replace, "rewrite_call")
        self._pattern, self._replacement = pattern, replacement
        self._pinned: set[Var] = set()
        """Variables whose operands may have been overwritten since, so their work cannot be moved."""

    def _replace(self, binding: Binding) -> Expr | None:
        value = binding.value
        if isinstance(value, Var | If | Function):  # an alias would match again what it stands for
            return None
        if (match := next(self._pattern.matches(value, Match(self._visible_definition)), None)) is None:
            return None
        result = self._replacement(value, match.values)
        if result is not None and result is not value:
            self.supersede(*dict.fromkeys(match.inner))
        return result

    def _visible_definition(self, var: Expr) -> Binding | None:
        binding = None if var in self._pinned else self.definition(var)
        return binding if binding and is_plain(binding) else None

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        value = binding.value
        writes = isinstance(value, Call) and isinstance(value.op, Operator) and value.op.memory == "writes"
        if writes or not (is_plain(binding) or isinstance(binding, MatchCast)):
            for name in reversed(self.builder.visible):
                if name in self._pinned:
                    break
                if isinstance(name, Var):
                    self._pinned.add(name)
