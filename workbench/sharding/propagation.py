"""Sharding propagation: from a few annotations to DTensors, with a `redistribute` at each conflict."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from itertools import repeat

from workbench.analysis import reachable
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    Origin,
    StructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.foreign import native
from workbench.ops import Operator
from workbench.ops.microbatches import call_microbatched
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.sharding.aligned_scatters import with_aligned_scatters
from workbench.sharding.caches import on_a_mesh
from workbench.sharding.expert_products import with_expert_products
from workbench.sharding.explanation import Explanation, TrailRecorder, Trails, conflict
from workbench.sharding.explicit_reshards import ReshardInserter, is_sharded_as
from workbench.sharding.factor_propagation import needs_no_reshard, propagate_graph, required_shardings
from workbench.sharding.graph import (
    Instance,
    ShardingEdge,
    ShardingGraph,
    Signature,
    TensorNode,
    TensorTree,
    nodes_in,
    with_placements,
)
from workbench.sharding.graph_builder import graph_of
from workbench.sharding.grouped_heads import with_grouped_heads
from workbench.sharding.instances import functions_to_shard, name_instances
from workbench.sharding.trees import map_tree
from workbench.sharding.unmerging import unmerged_where_needed


def propagate(module: IRModule, *, only_annotated: bool = False) -> IRModule:
    """Shard each function that has an annotation or, unless `only_annotated`, mixes tensors and DTensors."""
    roots = functions_to_shard(module, only_annotated=only_annotated)
    if not roots:
        return module

    @cache
    def propagated(each: IRModule) -> ShardingGraph:
        propagate_graph(graph := graph_of(each, roots))
        return graph

    module = unmerged_where_needed(made_shardable(module, roots), propagated)
    return apply_shardings(propagated(module), module, roots)


def made_shardable(module: IRModule, roots: Iterable[str]) -> IRModule:
    """After the rewrites that let more splits through and harm none, in `roots` and their callees."""
    names = reachable(module, roots)
    for rewrite in (with_grouped_heads, with_expert_products, with_aligned_scatters):
        module = rewrite(module, names)
    return module


def apply_shardings(graph: ShardingGraph, module: IRModule, roots: list[str]) -> IRModule:
    """Rewrite `module` with the shardings of its `graph`, in which every tensor must have one."""
    return _Sharder(module, graph, name_instances(module, graph, roots)).sharded_module()


def why_sharded(module: IRModule, name: str, function: str = "main") -> Explanation:
    """Say which annotation gave a tensor its placement on each mesh axis, and through which bindings.

    `module` is annotated, or is the result of `PropagateSharding`. `name` is a parameter or a variable of
    `function`, or a field of one, such as `"parts[0]"`.
    """
    if not isinstance(module := native(module), IRModule):
        raise WorkbenchError(f"why_sharded takes a module, not {type(module).__name__}")
    functions = propagate(module, only_annotated=True).relax_functions()
    if function not in functions:
        raise WorkbenchError(f"the module has no Relax function `{function}`")
    if not isinstance(trails := functions[function].notes, Trails):
        raise WorkbenchError(
            f"`{function}` has no record of its sharding. Pass the annotated module, or what "
            "PropagateSharding made of it; other passes and parsing keep no such record."
        )
    if name not in trails.positions:
        hints = (f" Did you mean `{each}`?" for each in get_close_matches(str(name), trails.positions, 1))
        raise WorkbenchError(f"`{function}` has no tensor `{name}`.{''.join(hints)}")
    return trails.explain(name)


class _Sharder(Rewriter):
    """Gives each variable the placement of its nodes, and reshards the operands that need another."""

    def __init__(self, module: IRModule, graph: ShardingGraph, names: dict[Instance, str]) -> None:
        super().__init__(module)
        self.pass_name = "PropagateSharding"
        self._names, self._recorder = names, TrailRecorder(graph)
        self._called = {names[callee] for instance in names for callee in instance.callees.values()}
        self._expected_results: list[tuple[TensorTree, str]] = []
        """For each open function or branch: the sharding that its result needs, and a description."""
        self._return_types: dict[Function, StructInfo] = {}
        self._types: dict[Hashable, StructInfo] = {}
        self._reasons: dict[Binding, str] = {}
        """For the bindings that become a `redistribute` themselves."""

    def sharded_module(self) -> IRModule:
        chosen = {name: instance for instance, name in reversed(self._names.items())}
        for name in self._called:
            callee = chosen[name]
            self.module.declared[name] = GlobalVar(name, _type_of(callee.function, callee.signature))
        for name, instance in reversed(chosen.items()):
            self._instance, self._inserter = instance, ReshardInserter(instance.trees)
            function = self.rewrite_function(instance.function)
            if name != instance.name:
                function = function.without_attr("global_symbol")
            if function is not instance.function:
                function = replace(function, notes=self._recorder.trails(instance, self._inserter.copies))
            self.module.functions[name] = function
        return self.module.finish()

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        instance = self._instance
        signature = instance.signature if bound_to is None else instance.trees[bound_to]
        assert isinstance(signature, Signature)
        self._expected_results.append((signature.result, f"the result of `{(bound_to or instance).name}`"))
        if bound_to is None and self._names[instance] not in self._called:
            return super().rewrite_function(function)
        # Its calls, its own among them, rely on this type.
        stated = replace(function, ret_struct_info=_type_of(function, signature).ret)
        self._return_types[stated] = stated.ret_struct_info
        rebuilt = super().rewrite_function(stated, bound_to)
        return function if rebuilt is stated and stated.struct_info == function.struct_info else rebuilt

    def rewrite_param(self, param: Var) -> StructInfo:
        return self._placed(param.struct_info, self._instance.trees[param])

    def _placed(self, struct_info: StructInfo, tree: TensorTree) -> StructInfo:
        """As `with_placements`. The layers share their types, which makes those quick to compare."""
        if not isinstance(tree, TensorNode):
            return with_placements(struct_info, tree)
        if (placed := self._types.get(key := (struct_info, tree.mesh, *tree.dims.items()))) is None:
            placed = self._types[key] = with_placements(struct_info, tree)
        return placed

    def rewrite_return_type(self, function: Function) -> StructInfo | None:
        return self._return_types.pop(function, None)

    def rewrite_result(self, result: Expr) -> Expr:
        wanted, user = self._expected_results.pop()
        self.builder.origin = Origin.helping(self.pass_name, self.builder.origin)
        return self._reshard(result, wanted, user)

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        tree = self._instance.trees[binding.var]
        if isinstance(tree, TensorNode) or any(nodes_in(tree)):
            return self._placed(binding.var.struct_info, tree)
        return None if isinstance(tree, Signature) else super().rewrite_annotation(binding, value)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        instance, value = self._instance, binding.value
        own = instance.trees[binding.var]
        match value:
            case Function():
                return value
            case If():
                self._expected_results += [(own, f"`{binding.var.name}`, the result of an `if`,")] * 2
                return value
            case Call() if value.op is annotate_sharding:
                return self._annotated(binding, value.args[0])
            case Call() if binding in instance.caches:
                return self._cache_call(binding, on_a_mesh(value), instance.caches[binding].held())
            case Call() if binding in instance.edges:
                return self._operator_call(binding, value, instance.edges[binding])
            case Call() if callee := instance.callees.get(binding):
                target = self.module.global_var(self._names[callee])
                if value.op is call_microbatched:
                    return self._microbatched_call(binding, value, target, callee.signature)
                return self._function_call(binding, replace(value, op=target), callee.signature, callee.name)
            case Call(op=Var() as op) if isinstance(signature := instance.trees.get(op), Signature):
                return self._function_call(binding, value, signature, op.name)
            case Call():
                return value
        return self._reshard(value, own, f"the type of `{binding.var.name}`")

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        if reason := self._reasons.pop(binding, None):
            last, in_dataflow = self.builder.scope.entries[-1]
            origin = replace(last.origin, reason=reason)
            self.builder.scope.entries[-1] = replace(last, origin=origin), in_dataflow

    def _annotated(self, binding: Binding, operand: Expr) -> Expr | None:
        given, own = self._inserter.tree_of(operand), self._instance.trees[binding.var]
        if isinstance(operand, Var) and is_sharded_as(given, own) and not isinstance(binding, MatchCast):
            self.replace_uses(binding.var, operand)
            return None
        return self._as_stated(binding, operand, given, "the program")

    def _function_call(self, binding: Binding, call: Call, signature: Signature, name: str) -> Expr:
        args = self._reshard(Tuple(call.args), signature.params, f"the call of `{name}`")
        assert isinstance(args, Tuple)
        # Each call gets new nodes, so that it does not reuse the resharded copies of another call's result.
        result = map_tree(signature.result, TensorNode, replace)
        return self._as_stated(binding, replace(call, args=args.fields), result, f"the caller of `{name}`")

    def _microbatched_call(
        self, binding: Binding, call: Call, target: GlobalVar, signature: Signature
    ) -> Expr:
        args = self._reshard(call.args[1], signature.params[1:], f"the call of `{target.name}`")
        loop = self.builder.normalize(replace(call, args=(target, args)))
        results = tuple(TensorNode.of(binding.var.name, leaf) for leaf in leaves(loop.struct_info))
        return self._as_stated(binding, loop, results, f"the caller of `{target.name}`")

    def _cache_call(self, binding: Binding, call: Call, held: TensorNode) -> Expr:
        given, computed = Tuple(call.args), _nested(call.struct_info, repeat(held))
        args = self._reshard(given, _nested(given.struct_info, repeat(held)), "the cache")
        assert isinstance(args, Tuple)
        types = (with_placements(call.struct_info, computed),) if computed else call.sinfo_args
        value = replace(call, args=args.fields, sinfo_args=types)
        return self._as_stated(binding, value, computed, "what reads the cache")

    def _operator_call(self, binding: Binding, call: Call, edge: ShardingEdge) -> Expr:
        is_plain = type(binding) is Binding and binding.var.struct_info == call.struct_info
        states_types = call.sinfo_args or any(tensor.constant is not None for tensor in edge.operands)
        if is_plain and not states_types and needs_no_reshard(edge):
            return call
        operands, results = required_shardings(edge)
        user = repr(call.op) if isinstance(call.op, Operator) else "a call of a packed or unknown function"
        given = Tuple(call.args)
        # Propagation stores a constant as the call needs it. A search may store it in smaller shards.
        stored = _nested(given.struct_info, iter(edge.operands))
        sources = self._inserter.tree_of(given) if edge.factor_axes is None else stored
        targets = _nested(given.struct_info, iter(operands))
        args = self._inserter.reshard(self.builder, given, sources, targets, user)
        assert isinstance(args, Tuple)
        computed = _nested(call.struct_info, iter(results))
        stated = with_placements(call.struct_info, computed)
        is_on_device = isinstance(call.op, Operator) and not call.op.on_host
        types = (stated,) if call.sinfo_args and is_on_device else call.sinfo_args
        value: Expr = call
        if (args.fields, types) != (call.args, call.sinfo_args):
            value = replace(call, args=args.fields, sinfo_args=types)
        if isinstance(binding, MatchCast) and any(tensor.dims for tensor in operands):
            value = self.builder.emit(value, f"{binding.var.name}_computed", stated)
        return self._as_stated(binding, value, computed, f"what follows {user}")

    def _as_stated(self, binding: Binding, value: Expr, given: TensorTree, user: str) -> Expr:
        """The binding's new value: `value`, resharded from `given` to the placement of the variable."""
        own = self._instance.trees[binding.var]
        differs = not is_sharded_as(given, own)
        if differs and isinstance(value, Call):
            stated = with_placements(binding.value.struct_info, given)
            value = self.builder.emit(value, f"{binding.var.name}_computed", stated)
        is_cast = isinstance(binding, MatchCast)
        if differs and isinstance(given, TensorNode) and isinstance(own, TensorNode) and not is_cast:
            self._reasons[binding] = conflict(user, given, own)
            return redistribute.call(self.builder.atom(value), *own.layout)
        return self._inserter.reshard(self.builder, value, given, own, user)

    def _reshard(self, operand: Expr, wanted: TensorTree, user: str) -> Expr:
        return self._inserter.reshard(self.builder, operand, self._inserter.tree_of(operand), wanted, user)


def _type_of(function: Function, signature: Signature) -> FuncStructInfo:
    params = map(with_placements, (param.struct_info for param in function.params), signature.params)
    result = with_placements(function.ret_struct_info, signature.result)
    return FuncStructInfo(list(params), result, function.is_pure)


def _nested(struct_info: StructInfo, tensors: Iterator[TensorNode]) -> TensorTree:
    """`tensors`, nested as the tuples of `struct_info` are."""
    if isinstance(struct_info, TupleStructInfo):
        return tuple(_nested(field, tensors) for field in struct_info.fields)
    return next(tensors) if tensor_of(struct_info) else None
