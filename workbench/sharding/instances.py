"""Choosing the functions to shard, and naming the copies of a function that is sharded in several ways."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable

from workbench.analysis import reachable, subexpressions, typed_values, uses
from workbench.analysis.lowered import has_explicit_memory
from workbench.builder.names import NameSupply
from workbench.errors import WorkbenchError
from workbench.ir import Call, DTensorStructInfo, Function, GlobalVar, IRModule, TensorStructInfo, leaves
from workbench.ops.microbatches import direct_callee
from workbench.ops.placement import annotate_sharding
from workbench.sharding.graph import Instance, ShardingGraph, nodes_in


def functions_to_shard(module: IRModule, *, only_annotated: bool) -> list[str]:
    """The functions that have something to propagate, and their callers. Callers come first."""
    functions = module.relax_functions()
    chosen = {
        name
        for name, function in functions.items()
        if _is_annotated(function) or (not only_annotated and _is_partly_distributed(function))
    }
    if not chosen:
        return []
    order, count = [name for name in reachable(module, module) if name in functions], 0
    named = {name: {x.name for x in uses(functions[name]) if isinstance(x, GlobalVar)} for name in order}
    while count != len(chosen):  # only mutual recursion needs more than one sweep
        count = len(chosen)
        chosen.update(name for name in order if not chosen.isdisjoint(named[name]))
    lowered = {name for name in chosen if has_explicit_memory(module, functions[name])}
    if lowered and not only_annotated:
        raise WorkbenchError("the module's memory is explicit already. Shard it before CallTIRRewrite.")
    if lowered:
        warnings.warn(
            "the module's memory is explicit, so its sharding annotations are ignored", stacklevel=1
        )
    return [name for name in reversed(order) if name in chosen and name not in lowered]


def _is_annotated(function: Function) -> bool:
    return any(isinstance(part, Call) and part.op is annotate_sharding for part in subexpressions(function))


def _is_partly_distributed(function: Function) -> bool:
    variants = {type(leaf) for value in typed_values(function) for leaf in leaves(value.struct_info)}
    return variants >= {DTensorStructInfo, TensorStructInfo}


def name_instances(module: IRModule, graph: ShardingGraph, roots: list[str]) -> dict[Instance, str]:
    """Instances with equal shardings share a name. The first takes the function's own, if that is free."""
    supply, taken = NameSupply(), _kept_unsharded(module, graph).difference(roots)
    for name in module:
        supply.take(name)
    variants, by_variant = _variants(graph), dict[int, str]()
    for instance in graph.instances:
        if (variant := variants[instance]) not in by_variant:
            by_variant[variant] = supply.take(instance.name) if instance.name in taken else instance.name
            taken.add(instance.name)
    return {instance: by_variant[variants[instance]] for instance in graph.instances}


def _variants(graph: ShardingGraph) -> dict[Instance, int]:
    """A number for each instance. Instances that will become the same function get the same number."""
    variants: dict[Instance, int] = {}
    numbers: dict[Hashable, int] = {}

    def callee_key(callee: Instance) -> Hashable:
        if callee in variants:
            return variants[callee]
        return tuple(x.layout for x in nodes_in((callee.signature.params, callee.signature.result)))

    for instance in reversed(graph.instances):
        layouts = tuple((x.mesh, frozenset(x.dims.items())) for x in instance.tensors)
        key = instance.name, layouts, tuple(map(callee_key, instance.callees.values()))
        variants[instance] = numbers.setdefault(key, len(numbers))
    return variants


def _kept_unsharded(module: IRModule, graph: ShardingGraph) -> set[str]:
    """The functions that must stay as they are, because unsharded code calls them or they are values."""
    sharded = {instance.name: instance.function for instance in graph.instances}
    needed = [name for name in module if name not in sharded]
    return set(reachable(module, [*needed, *used_as_values(sharded.values())]))


def used_as_values(functions: Iterable[Function]) -> list[str]:
    """The names that `functions` mention other than to call them."""
    parts = [part for function in functions for part in subexpressions(function)]
    mentions = Counter(part.name for part in parts if isinstance(part, GlobalVar))
    return list(mentions - Counter(callee.name for callee in map(direct_callee, parts) if callee))
