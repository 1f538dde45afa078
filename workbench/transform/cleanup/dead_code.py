"""Dead-code elimination: removing what no result and no side effect depends on."""

from collections.abc import Callable, Iterable

from workbench.analysis import impure_call, reachable, subexpressions
from workbench.analysis.liveness import live_bindings
from workbench.analysis.state import state_users
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, Expr, ExternalFunction, Function, IRModule, MatchCast
from workbench.transform.passes import Pass


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Remove unused pure bindings, and the private functions that no public or entry function reaches."""
    if isinstance(entry_functions, str | IRModule):
        raise WorkbenchError('write DeadCodeElimination()(mod), or DeadCodeElimination(["main"])(mod)')
    entries = list(entry_functions or ())
    return Pass("DeadCodeElimination", lambda module, _: without_dead_code(module, entries), opt_level=1)


def without_dead_code(module: IRModule, entries: Iterable[str]) -> IRModule:
    uses_state = state_users(module)
    module = Eliminator(
        module, lambda each: _stays_if_unused(each) or uses_state(each.value)
    ).rewrite_module()
    return without_unreachable(module, [*entries, *(name for name in module if not module[name].is_private)])


def without_unreachable(module: IRModule, roots: Iterable[str]) -> IRModule:
    kept = {
        *reachable(module, roots),
        *(name for name in module if isinstance(module[name], ExternalFunction)),
    }
    functions = {name: module[name] for name in module if name in kept}
    return IRModule(functions, module.attrs, module.global_infos)


class Eliminator(Rewriter):
    """Removes each binding that nothing uses, unless it `is_kept`."""

    def __init__(self, module: IRModule, is_kept: Callable[[Binding], bool]) -> None:
        super().__init__(module)
        self._is_kept = is_kept

    def prepare(self, function: Function) -> None:
        self._live = live_bindings(function, self._is_kept)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        return binding.value if binding in self._live else None


def _stays_if_unused(binding: Binding) -> bool:
    """A cast is a check, and may define a symbol. As in TVM, an effect counts even inside a closure."""
    calls = (part for part in subexpressions(binding.value) if isinstance(part, Call))
    return isinstance(binding, MatchCast) or any(map(impure_call, calls))
