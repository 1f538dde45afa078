"""Giving the call in `R.match_cast(R.unique(x), ...)` a variable of its own.

The meaning is the same either way. TVM does it when the cast's variable enters or leaves a dataflow block.
"""

from workbench.analysis import subexpressions
from workbench.builder import Rewriter
from workbench.ir import Binding, Call, DataflowBlock, Expr, IRModule, MatchCast, SeqExpr


def casts_a_call(binding: Binding) -> bool:
    return isinstance(binding, MatchCast) and isinstance(binding.value, Call)


def block_local_casts(module: IRModule) -> set[Binding]:
    """The casts of calls that are in a dataflow block and are not its outputs."""
    parts = (part for function in module.relax_functions().values() for part in subexpressions(function))
    blocks = (block for part in parts if isinstance(part, SeqExpr) for block in part.blocks)
    return {
        binding
        for block in blocks
        if isinstance(block, DataflowBlock)
        for binding in block.bindings
        if casts_a_call(binding) and binding.var not in block.outputs
    }


def with_calls_bound(module: IRModule, casts: set[Binding]) -> IRModule:
    return _CastSplitter(module, casts).rewrite_module() if casts else module


class _CastSplitter(Rewriter):
    def __init__(self, module: IRModule, casts: set[Binding]) -> None:
        super().__init__(module)
        self._casts = casts

    def rewrite_binding(self, binding: Binding) -> Expr:
        return self.builder.atom(binding.value) if binding in self._casts else binding.value
