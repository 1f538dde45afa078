"""Which results of a function are partial sums, that only its signature makes the devices all-reduce."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from workbench.analysis import reachable
from workbench.analysis.usage import callees, leaf_operands
from workbench.ir import (
    Binding,
    Call,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    MatchCast,
    Tuple,
    TupleGetItem,
    Var,
    tensor_of,
)
from workbench.ops import Operator
from workbench.sharding.instances import used_as_values
from workbench.sharding.local_calls import factors_of, partition_rule_of
from workbench.sharding.partial_sums import on_partial_sums
from workbench.sharding.spmd_partitioner import mesh_of
from workbench.sharding.strategy import ShardedType, best_strategy, sharded_types


class PartialSum(NamedTuple):
    var: Var
    type: ShardedType
    sources: Sequence["PartialSum"] = ()
    """The partial sums that it is a linear function of, in its own function or in a callee."""


class PartialResults:
    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._results: dict[str, dict[int, PartialSum]] = {}

    def of(self, name: str) -> dict[int, PartialSum]:
        """By position. A function has none if its signature must stay, as a public one's must."""
        if name not in self._results:
            function, self._results[name] = self._module[name], {}
            is_fixed = name in self._values or name in reachable(self._module, callees(function))
            if isinstance(function, Function) and function.is_private and not is_fixed:
                self._results[name] = self._analysed(function)
        return self._results[name]

    @cached_property
    def _values(self) -> set[str]:
        return set(used_as_values(self._module.relax_functions().values()))

    def _analysed(self, function: Function) -> dict[int, PartialSum]:
        bindings, result = function.body.bindings, function.body.body
        definitions: dict[Expr, Binding] = {binding.var: binding for binding in bindings}
        counts = Counter[Expr](
            x for value in (*(each.value for each in bindings), result) for x in leaf_operands(value)
        )
        if result in definitions and isinstance(definitions[result].value, Tuple) and counts[result] == 1:
            result = definitions[result].value
        results = result.fields if isinstance(result, Tuple) else (result,)
        wanted, chains = set(results), []
        for binding in reversed(bindings):
            if binding.var in wanted and counts[binding.var] == 1 and not isinstance(binding, MatchCast):
                chains.append(binding)
                if isinstance(value := binding.value, Var) or getattr(
                    getattr(value, "op", None), "linear", None
                ):
                    wanted.update(leaf_operands(value))
        found: dict[Expr, PartialSum] = {}
        for binding in reversed(chains):
            source, position = binding, 0
            if isinstance(value := binding.value, TupleGetItem) and value.tuple_value in definitions:
                source, position = definitions[value.tuple_value], value.index
            stated = sharded_types(binding.var.struct_info)
            partial = (
                self._partial_sum(source, position, found) if tensor_of(binding.var.struct_info) else None
            )
            if partial and partial.type.reduction == "sum" and partial.type.sharding == stated[0].sharding:
                own = replace(partial.type, tensor=stated[0].tensor)  # a callee has other symbols
                found[binding.var] = PartialSum(binding.var, own, partial.sources)
        return {position: found[each] for position, each in enumerate(results) if each in found}

    def _partial_sum(
        self, binding: Binding, position: int, found: Mapping[Expr, PartialSum]
    ) -> PartialSum | None:
        """One of a binding's tensors as the partitioner computes it, if that is a partial result."""
        var, call = binding.var, binding.value
        if isinstance(call, Call) and isinstance(call.op, GlobalVar):
            if (returned := self.of(call.op.name).get(position)) is None:
                return None
            return PartialSum(var, returned.type, [returned])
        if call in found:
            return PartialSum(var, found[call].type, [found[call]])
        if not isinstance(call, Call) or not isinstance(call.op, Operator) or not (mesh := mesh_of(binding)):
            return None
        if not (factors := factors_of(self._module, call, var.struct_info)):
            return None
        stated, operands = sharded_types(var.struct_info), sharded_types(Tuple(call.args).struct_info)
        if call.op.linear and (sources := [found[arg] for arg in call.args if arg in found]):
            tensors = (arg for arg in call.args if tensor_of(arg.struct_info))
            operands = [
                found[arg].type if arg in found else own for arg, own in zip(tensors, operands, strict=False)
            ]
            kept = on_partial_sums(mesh, binding, factors, operands, stated[0], None)
            return kept and PartialSum(var, kept[1], sources)
        strategy = best_strategy(mesh, factors, operands, stated, partition_rule_of(self._module, call))
        local = strategy.results(stated)[position]
        return PartialSum(var, local) if local.partial else None
