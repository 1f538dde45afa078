"""Giving the call in `R.match_cast(R.unique(x), ...)` a variable of its own.

The meaning is the same either way. TVM does it when the cast's variable enters or leaves a dataflow block.
"""

from workbench.analysis.usage import dataflow_locals
from workbench.builder import Rewriter
from workbench.ir import Binding, Call, Expr, IRModule, MatchCast


def casts_a_call(binding: Binding) -> bool:
    return isinstance(binding, MatchCast) and isinstance(binding.value, Call)


def block_local_casts(module: IRModule) -> set[Binding]:
    """The casts of calls that are in a dataflow block and are not its outputs."""
    return set(filter(casts_a_call, dataflow_locals(module)))


def with_calls_bound(module: IRModule, casts: set[Binding]) -> IRModule:
    return _CastSplitter(module, casts).rewrite_module() if casts else module


class _CastSplitter(Rewriter):
    def __init__(self, module: IRModule, casts: set[Binding]) -> None:
        super().__init__(module)
        self._casts = casts

    def rewrite_binding(self, binding: Binding) -> Expr:
        return self.builder.atom(binding.value) if binding in self._casts else binding.value
