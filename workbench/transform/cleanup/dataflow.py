"""Gathering runs of pure bindings into dataflow blocks, and dissolving such blocks."""

from collections.abc import Iterator
from itertools import groupby

from workbench.analysis import impure_call, subexpressions
from workbench.analysis.usage import child_scopes, dataflow_locals
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import Binding, DataflowBlock, Expr, If, IRModule, MatchCast, SeqExpr
from workbench.ir.relations import implies
from workbench.transform.cleanup.canonical_bindings import canonicalized
from workbench.transform.cleanup.known_symbols import casts_a_call
from workbench.transform.passes import Pass, PassContext


def ConvertToDataflow(min_size: int = 2) -> Pass:
    """Make a block of each run of at least `min_size` pure bindings, then canonicalise the bindings.

    A run that touches a dataflow block joins it, however short it is.
    """
    if not isinstance(min_size, int):
        raise WorkbenchError(
            f"min_size is a number, not {type(min_size).__name__}. Write ConvertToDataflow()(mod)."
        )

    def convert(module: IRModule, context: PassContext) -> IRModule:
        gathered = _Gatherer(module, min_size).rewrite_module()
        entering = _block_local_casts(gathered) - _block_local_casts(module)
        return canonicalized(_with_calls_bound(gathered, entering))

    return Pass("ConvertToDataflow", convert)


def ToNonDataflow() -> Pass:
    """Turn every dataflow block into ordinary bindings."""

    def dissolve(module: IRModule, context: PassContext) -> IRModule:
        return _Dissolver(_with_calls_bound(module, _block_local_casts(module))).rewrite_module()

    return Pass("ToNonDataflow", dissolve)


def _block_local_casts(module: IRModule) -> set[Binding]:
    return set(filter(casts_a_call, dataflow_locals(module)))


def _with_calls_bound(module: IRModule, casts: set[Binding]) -> IRModule:
    """Gives the call in each of these casts a variable of its own, which does not change the meaning.

    TVM does so when the cast's variable enters or leaves a dataflow block.
    """
    return _CastSplitter(module, casts).rewrite_module() if casts else module


class _CastSplitter(Rewriter):
    def __init__(self, module: IRModule, casts: set[Binding]) -> None:
        super().__init__(module)
        self._casts = casts

    def rewrite_binding(self, binding: Binding) -> Expr:
        return self.builder.atom(binding.value) if binding in self._casts else binding.value


class _Dissolver(Rewriter):
    def stays_in_dataflow(self, binding: Binding, was: bool) -> bool:
        return False


class _Gatherer(Rewriter):
    def __init__(self, module: IRModule, min_size: int) -> None:
        super().__init__(module)
        self._gathered = {
            binding
            for part in subexpressions(module)
            for scope in child_scopes(part)
            for binding in _in_runs(scope, min_size, is_arm=isinstance(part, If))
        }

    def stays_in_dataflow(self, binding: Binding, was: bool) -> bool:
        return was or binding in self._gathered


def _in_runs(scope: SeqExpr, min_size: int, is_arm: bool) -> Iterator[Binding]:
    bindings = scope.bindings
    if is_arm and bindings and _widens_result(bindings[-1], scope):
        bindings.pop()  # canonicalising adds such casts, and a second run must not count them
    in_blocks = {
        each for block in scope.blocks if isinstance(block, DataflowBlock) for each in block.bindings
    }
    for is_dataflow, group in groupby(bindings, _fits_dataflow):
        run = list(group)
        if is_dataflow and (len(run) >= min_size or not in_blocks.isdisjoint(run)):
            yield from run


def _fits_dataflow(binding: Binding) -> bool:
    return not isinstance(binding.value, If) and not impure_call(binding.value)


def _widens_result(binding: Binding, scope: SeqExpr) -> bool:
    found, stated = binding.value.struct_info, binding.var.struct_info
    is_result_cast = isinstance(binding, MatchCast) and binding.var is scope.body
    return is_result_cast and found != stated and implies(found, stated)
