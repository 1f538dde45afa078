"""Putting off the all-reduce of a result that is summed over microbatches, until after their loop.

With data parallelism, each device computes a partial sum of a weight's gradient. It can add up its parts over
all microbatches, so that the gradient travels once a step. No placement says "partial", so on the way out of
its functions and through the loop, such a value is a stack of addends, one on each device:

    part = R.dist.addends(R.matmul(x_t, dy), mesh, [0])      # (devices, ...), "S[0]": nothing is sent
    ...
    gradient = R.dist.sum_addends(results[1])                # the all-reduce, or a reduce-scatter
"""

from workbench.analysis import nested_bindings, uses
from workbench.analysis.kernel_calls import tuple_fields
from workbench.builder import Rewriter
from workbench.builder.substitution import Substitution
from workbench.ir import (
    Binding,
    Call,
    DTensorStructInfo,
    Expr,
    Function,
    IRModule,
    MatchCast,
    StructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ops.microbatches import addends, call_microbatched, direct_callee, sum_addends
from workbench.sharding.partial_results import PartialResults, PartialSum
from workbench.sharding.resharding import Axes
from workbench.sharding.spmd_partitioner import PASS_NAME
from workbench.sharding.trees import map_fields


def defer_reductions(module: IRModule) -> IRModule:
    results, pending = PartialResults(module), list[PartialSum]()
    for binding in nested_bindings(module):
        call, callee = binding.value, direct_callee(binding.value)
        if callee and isinstance(call, Call) and call.op is call_microbatched and call.attrs.microbatches > 1:
            pending += (each for at, each in results.of(callee.name).items() if at not in call.attrs.stacked)
    deferred: dict[Expr, Axes] = {}
    while pending:
        if (partial := pending.pop()).var not in deferred:
            deferred[partial.var] = partial.type.partial
            pending += partial.sources
    return _Deferrer(module, deferred).rewrite_module() if deferred else module


class _Deferrer(Rewriter):
    """A value is a stack of addends wherever it has one dimension more than it had."""

    def __init__(self, module: IRModule, deferred: dict[Expr, Axes]) -> None:
        super().__init__(module)
        self.pass_name, self._deferred = PASS_NAME, deferred
        self._totals: dict[Expr, Var] = {}

    def rewrite_binding(self, binding: Binding) -> Expr:
        var, value = binding.var, binding.value
        if isinstance(value, Tuple):
            return self.rewrite_result(value)
        if isinstance(value, Call) or isinstance(binding, MatchCast):
            totals = {use: self._total(use) for use in uses(binding) if isinstance(use, Var)}
            value = Substitution({use: total for use, total in totals.items() if total is not use}).expr(
                value
            )
        if var not in self._deferred or _is_stack(self.builder.normalize(value).struct_info, var.struct_info):
            return value
        assert isinstance(var.struct_info, DTensorStructInfo)
        part = self.builder.emit(value, f"{var.name}_part", var.struct_info)
        return addends.call(part, var.struct_info.mesh, self._deferred[var])

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        is_stack = _is_stack(value.struct_info, binding.var.struct_info)
        return None if is_stack else super().rewrite_annotation(binding, value)

    def rewrite_result(self, result: Expr) -> Expr:
        if isinstance(result, Tuple):
            return map_fields(result, lambda _, field: self.rewrite_result(field))
        is_packed = isinstance(getattr(self.definition(result), "value", None), Tuple)
        return result if result in self._deferred or is_packed else self._total(result)

    def rewrite_return_type(self, function: Function) -> StructInfo | None:
        result = self.builder.header.result
        is_stack = result is not None and _is_stack(result.struct_info, function.ret_struct_info)
        return None if is_stack else super().rewrite_return_type(function)

    def _total(self, old: Expr) -> Expr:
        """The value that `old` had, with its stacks added up."""
        if not _is_stack(self.builder.normalize(old).struct_info, old.struct_info):
            return old
        if isinstance(old.struct_info, TupleStructInfo):
            return Tuple(tuple(map(self._total, tuple_fields(old))))
        if self._totals.get(old) not in self.builder.visible:
            self._totals[old] = self.builder.emit(
                sum_addends.call(old), f"{getattr(old, 'name', 'sum')}_total"
            )
        return self._totals[old]


def _is_stack(new: StructInfo, old: StructInfo) -> bool:
    pairs = zip(*(filter(None, map(tensor_of, leaves(each))) for each in (new, old)), strict=False)
    return new is not old and any(x.ndim == y.ndim + 1 > 0 for x, y in pairs)
