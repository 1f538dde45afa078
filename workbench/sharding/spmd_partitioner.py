"""The SPMD partitioner: it turns bindings of DTensors on one mesh into a function of local shards.

Each call runs on local shards, and collectives reshard its operands and results. On a mesh of one axis,

    y = R.matmul(x, w)  # x is "S[1]", w is "S[0]" and y is "R"

becomes a product of the shards, `y_partial`, and then `y = R.dist.all_reduce(y_partial, ...)`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, cast

from workbench.analysis import subexpressions, uses
from workbench.analysis.kernel_calls import kernel_call, tuple_fields
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.blame import blaming
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    Function,
    If,
    IRModule,
    MatchCast,
    Origin,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.placement import block_size
from workbench.ir.relations import block_type, implies, mentioned, sizes_of
from workbench.ops import Operator, collectives
from workbench.ops.casts import astype
from workbench.ops.ccl import call_tir_local_view, redistribute_replica_to_shard
from workbench.ops.factors import Labels
from workbench.ops.kernel_calls import call_tir
from workbench.ops.marks import MARKS
from workbench.ops.microbatches import addends, call_microbatched, sum_addends
from workbench.ops.per_device import call_per_device, send
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.ops.reshaping import expand_dims, reshape, squeeze
from workbench.sharding.local_calls import factors_of, local_call, operand_casts, partition_rule_of
from workbench.sharding.partial_sums import joins_a_sum, on_partial_sums
from workbench.sharding.partition_rules import AddFunction, PartitionRule, in_dtypes_of
from workbench.sharding.resharding import sharding_of
from workbench.sharding.shards import Cause, CollectiveEmitter, LocalTensor, LocalTree, to_expr
from workbench.sharding.strategy import (
    ShardedType,
    Strategy,
    best_strategy,
    replicated_factors,
    sharded_types,
)
from workbench.sharding.trees import flatten, map_tree, with_tensors
from workbench.symbolic import Symbol, product, same_size

PASS_NAME = "LowerDistIR"
RESHARD_OPS = (redistribute, redistribute_replica_to_shard, annotate_sharding)
"""The operators that compute nothing, and only change their operand's placement."""
_BETWEEN_REGIONS = (call_per_device, call_microbatched, send)


def mesh_of(binding: Binding) -> DeviceMesh | None:
    """The mesh on which a binding can be partitioned. None if it must stay outside per-device functions."""
    value, results = binding.value, list(leaves(binding.var.struct_info))
    match value:
        case Call(op=op) if not isinstance(op, Operator) or op.on_host or op in _BETWEEN_REGIONS:
            return None
    if isinstance(value, If | Function) or isinstance(binding, MatchCast):
        return None
    if not results or not all(isinstance(leaf, DTensorStructInfo) for leaf in results):
        return None
    operands = (part for part in subexpressions(value) if isinstance(part, Var | Constant))
    found = [
        _meshes_of(x) if isinstance(x, Var) else _meshes_in(x.struct_info) for x in (binding.var, *operands)
    ]
    meshes = frozenset[DeviceMesh | None]().union(*found)
    return next(iter(meshes)) if len(meshes) == 1 else None


@lru_cache(maxsize=64)  # a tuple is read once, and not once for each field
def _meshes_of(var: Var) -> frozenset[DeviceMesh | None]:
    return _meshes_in(var.struct_info)


def _meshes_in(struct_info: StructInfo) -> frozenset[DeviceMesh | None]:
    """The meshes of the DTensors in a type, and also None if one of its sizes is unknown."""
    parts = list(leaves(struct_info))
    meshes = frozenset(leaf.mesh for leaf in parts if isinstance(leaf, DTensorStructInfo))
    is_static = all(isinstance(leaf, PrimStructInfo) or sizes_of(leaf) is not None for leaf in parts)
    return meshes if is_static else meshes | {None}


class SpmdPartitioner:
    def __init__(
        self,
        original: IRModule,
        module: ModuleBuilder,
        add_function: AddFunction,
        mesh: DeviceMesh,
        reduce_dtype: str | None = None,
    ) -> None:
        self._reduce_dtype = reduce_dtype
        self._original, self._add_function, self._mesh = original, add_function, mesh
        self._builder = FunctionBuilder(module, Header(is_private=True), strict=False)
        self._values: dict[Expr, LocalTree] = {}
        self._use_counts: Counter[Any] = Counter()
        self._sole_users: dict[Any, Binding] = {}
        self.args: list[Expr] = []
        """The global arguments with which to call the function."""
        self._emitter = CollectiveEmitter(self._builder, mesh)
        self.causes = self._emitter.causes

    def partition(self, bindings: Sequence[Binding], outputs: Sequence[Binding]) -> Function:
        """The per-device function that computes `bindings` and returns the shards of `outputs`."""
        self._use_counts.update(use for binding in bindings for use in uses(binding))
        self._use_counts.update(binding.var for binding in outputs)
        self._sole_users = {use: b for b in bindings for use in uses(b) if self._use_counts[use] == 1}
        own = {binding.var for binding in bindings}
        inputs = [use for use in self._use_counts if isinstance(use, Var) and use not in own]
        # A local size does not determine the global one, so every symbol is passed.
        names = (*self._use_counts, *(name for var in inputs for name in mentioned(var.struct_info)))
        for symbol in dict.fromkeys(name for name in names if isinstance(name, Symbol)):
            self._builder.add_param(symbol.name, PrimStructInfo(symbol.dtype, symbol))
            self.args.append(PrimValue(symbol))
        for var in inputs:
            self._add_input(var, var.name)
        for binding in bindings:
            with blaming(PASS_NAME, binding):
                self._builder.origin = Origin.helping(PASS_NAME, binding.origin)
                self._values[binding.var] = self._bind(binding)
        results = []
        for binding in outputs:
            self._builder.origin = Origin.helping(PASS_NAME, binding.origin)
            cause = Cause(binding, "it is used outside this function")
            results.append(self._operand_as_stated(binding.var, cause))
        self._builder.set_result(results[0] if len(results) == 1 else Tuple(tuple(results)))
        return self._builder.finish()

    # Values

    def _add_input(self, given: Var | Constant, name: str) -> None:
        param = self._builder.add_param(name or "given", block_type(given.struct_info))
        self._values[given] = self._tree_over(param, name, iter(sharded_types(given.struct_info)))
        self.args.append(given)

    def _tree_over(
        self, shard: Expr, name: str, types: Iterator[ShardedType], cause: Cause | None = None
    ) -> LocalTree:
        """Pair each tensor in the local value `shard` with the next of the global `types`."""
        if isinstance(shard.struct_info, TupleStructInfo):
            fields = enumerate(tuple_fields(shard))
            return tuple(self._tree_over(field, f"{name}_{index}", types, cause) for index, field in fields)
        return LocalTensor(name, next(types), shard, cause) if tensor_of(shard.struct_info) else shard

    def _tree(self, expr: Expr) -> LocalTree:
        match expr:
            case Tuple():
                return tuple(map(self._tree, expr.fields))
            case TupleGetItem():
                fields = self._tree(expr.tuple_value)
                assert isinstance(fields, tuple)
                return fields[expr.index]
            case Constant() if expr not in self._values and any(sharding_of(expr.struct_info)):
                self._add_input(expr, "constant")  # as an argument, each device is sent only its shard
            case Constant() if expr not in self._values:
                shard = expr.retyped(block_type(expr.struct_info))
                self._values[expr] = LocalTensor("constant", sharded_types(expr.struct_info)[0], shard)
        return self._values.get(expr, expr)

    def _operand_as_stated(self, operand: Expr, cause: Cause) -> Expr:
        """The local value of `operand`, sharded as its type says, and so with no partial result left."""
        tree = self._tree(operand)
        pairs = zip(flatten(tree, LocalTensor), sharded_types(operand.struct_info), strict=True)
        return to_expr(tree, (self._emitter.reshard(x, target.sharding, cause) for x, target in pairs))

    # Bindings

    def _bind(self, binding: Binding) -> LocalTree:
        value, var = binding.value, binding.var
        if not isinstance(value, Call):
            tree, is_as_stated = self._tree(value), value.struct_info == var.struct_info
            return tree if is_as_stated else self._as_stated(tree, binding, "its type has another placement")
        assert isinstance(value.op, Operator)
        if value.op in RESHARD_OPS:
            before, after = (getattr(x.struct_info, "placement", "R") for x in (value.args[0], var))
            reason = ": ".join(filter(None, [binding.origin.reason, f'from "{before}" to "{after}"']))
            return self._as_stated(self._tree(value.args[0]), binding, reason)
        if value.op.per_device:
            return self._local_view_call(binding, value)
        if value.op in MARKS:
            return self._marked(binding, value)
        keeping_partial = self._addends_call if value.op in (addends, sum_addends) else self._linear_call
        local = keeping_partial(binding, value) or self._partition_call(binding, value, value.op)
        # A partial result with one use stays partial: a reduce-scatter there sends half of an all-reduce.
        is_read_once = isinstance(local, tuple) or self._use_counts[var] == 1
        if is_read_once and any(x.type.partial for x in flatten(local, LocalTensor)):
            return local
        return self._as_stated(local, binding, f"{value.op!r} gives its result in another placement")

    def _as_stated(self, tree: LocalTree, binding: Binding, reason: str) -> LocalTree:
        """`tree`, resharded to the type of the binding's variable."""
        targets, cause = iter(sharded_types(binding.var.struct_info)), Cause(binding, reason)

        def reshard(x: LocalTensor) -> LocalTensor:
            target, name = next(targets), binding.var.name if x is tree else ""
            shard = self._emitter.reshard(x, target.sharding, cause, name)
            return LocalTensor(name if x is tree else x.name, target, shard, copies=x.copies)

        return cast(LocalTree, map_tree(tree, LocalTensor, reshard))

    def _local_view_call(self, binding: Binding, call: Call) -> LocalTree:
        """TVM's local view: an operator of one device, on values that are still typed as DTensors."""
        cause, name = Cause(binding, "the program asks for it"), binding.var.name
        args = tuple(self._operand_as_stated(arg, cause) for arg in call.args)
        op = call_tir if call.op is call_tir_local_view else call.op
        shard = self._builder.emit(Call(op, args, call.attrs, tuple(map(block_type, call.sinfo_args))), name)
        self.causes[shard] = cause
        return self._tree_over(shard, name, iter(sharded_types(binding.var.struct_info)))

    def _marked(self, binding: Binding, call: Call) -> LocalTree:
        """A mark takes each tensor in the layout that it has, and its results share no resharded copies."""
        (operand,), name = call.args, binding.var.name
        given = self._operand_as_stated(operand, Cause(binding, f"{call.op!r} takes no partial result"))
        shard = self._builder.emit(Call(call.op, (given,)), name)
        tree = self._tree_over(shard, name, iter(sharded_types(operand.struct_info)))
        return self._as_stated(tree, binding, "its type has another placement")

    def _addends_call(self, binding: Binding, call: Call) -> LocalTensor | None:
        """Between a partial sum and a stack with one addend on each device, only the rank changes."""
        x, (result,), name = (
            self._tree(call.args[0]),
            sharded_types(binding.var.struct_info),
            binding.var.name,
        )
        assert isinstance(x, LocalTensor)
        given = x.type
        if call.op is addends:
            is_one_each = given.reduction == "sum" and result.dims[0] == self._mesh.count_along(given.partial)
            if not is_one_each or (given.partial, *given.sharding) != result.sharding:
                return None
            stack = expand_dims.call(in_dtypes_of(result.tensor, x.shard), 0)
            return LocalTensor(name, result, self._builder.emit(stack, name))
        axes, *sharding = given.sharding
        if given.partial or given.dims[0] != self._mesh.count_along(axes):
            return None
        partial = ShardedType(result.tensor, tuple(sharding), axes, "sum", result.tensor.dtype)
        cause = Cause(binding, "each device has added up its own part over the microbatches")
        return LocalTensor(
            name, partial, self._builder.emit(squeeze.call(x.shard, 0), f"{name}_partial"), cause
        )

    def _linear_call(self, binding: Binding, call: Call) -> LocalTensor | None:
        """The call on partial sums, if it is linear in them and their all-reduce can be shared later."""
        var, operands = binding.var, self._tree(Tuple(call.args))
        tensors = list(flatten(operands, LocalTensor))
        partial = [x for x in tensors if x.type.partial]
        if not partial or any(x.copies for x in partial) or not joins_a_sum(binding, self._sole_users):
            return None
        factors, types = factors_of(self._original, call, var.struct_info), [x.type for x in tensors]
        (stated,) = sharded_types(var.struct_info)
        found = factors and on_partial_sums(self._mesh, call, factors, types, stated, self._reduce_dtype)
        if not found:
            return None
        strategy, result = found
        wanted, name = result.local(self._mesh), f"{var.name}_partial"
        shards = [in_dtypes_of(wanted, x.shard) for x in tensors]
        if call.op is astype:  # which that has done
            return LocalTensor(var.name, result, self._builder.atom(shards[0]), partial[0].reduction_cause)
        args = to_expr(operands, iter(shards))
        assert isinstance(args, Tuple)
        local = local_call(self._original, self._add_function, call, args, strategy, wanted)
        shard = self._with_type(local, wanted, name)
        return LocalTensor(var.name, result, shard, partial[0].reduction_cause)

    def _partition_call(self, binding: Binding, call: Call, op: Operator) -> LocalTree:
        """Choose a strategy, reshard the operands for it, and emit the call on local shards."""
        var, operands = binding.var, self._tree(Tuple(call.args))
        tensors, stated = list(flatten(operands, LocalTensor)), sharded_types(var.struct_info)
        types = [x.type for x in tensors]
        declared = factors_of(self._original, call, var.struct_info, may_split_kernel=False)
        factors = declared or replicated_factors((x.tensor for x in types), (x.tensor for x in stated))
        rule = declared and partition_rule_of(self._original, call)
        strategy = best_strategy(self._mesh, factors, types, stated, rule)
        labelled = list(zip(tensors, factors.operands, strict=True))
        shards = [
            self._operand(x, labels, strategy, Cause(binding, _resharding_reason(op, x, labels, strategy)))
            for x, labels in labelled
        ]
        results = strategy.results(stated, self._reduce_dtype)
        name = var.name + ("" if results == stated else "_partial" if strategy.partial else "_local")
        mixed = {*strategy.reduced, *(f for f in factors.needs_rule if f in strategy.factor_axes)}
        split = " and ".join(f"`{x.name}`" for x, labels in labelled if mixed.intersection(labels))
        verb = "reads across" if strategy.needs_rule else "reduces over"
        cause = Cause(binding, f"{op!r} {verb} a split dimension of {split or 'its operands'}")
        shard: Expr
        if rule and strategy.needs_rule:
            wanted = self._local_type(var, results)
            shard = self._by_rule(rule, to_expr(operands, iter(shards)), strategy, wanted, name, cause)
        else:
            for at, dtype in operand_casts(self._original, call, results).items():
                shards[at] = self._builder.emit(astype.call(shards[at], dtype), f"{tensors[at].name}_cast")
            shard = self._on_shards(call, to_expr(operands, iter(shards)), strategy, var, name)
            if factors.reduction == "avg":
                shard = self._without_padding(shard, tensors, strategy)
            if strategy.realigned:
                hope = Cause(binding, _realignment_reason(strategy))
                tree = self._tree_over(shard, var.name, iter(results))
                pairs = zip(flatten(tree, LocalTensor), results, strict=True)
                shard = to_expr(tree, (self._realigned(x.shard, x, wanted, hope) for x, wanted in pairs))
        return self._tree_over(shard, var.name, iter(results), cause)

    def _local_type(self, var: Var, results: Sequence[ShardedType]) -> StructInfo:
        return with_tensors(var.struct_info, (x.local(self._mesh) for x in results))

    def _on_shards(self, call: Call, args: Expr, strategy: Strategy, var: Var, name: str) -> Var:
        """The same call, on local shards. A kernel adds up in the wide dtype, whatever dtype travels."""
        assert isinstance(args, Tuple)
        stated = list(map(strategy.aligned, sharded_types(var.struct_info), strategy.factors.results))
        wanted = computed = self._local_type(var, strategy.results(stated, self._reduce_dtype))
        if self._reduce_dtype and kernel_call(self._original.functions, call):
            computed = self._local_type(var, strategy.results(stated))
        local = local_call(self._original, self._add_function, call, args, strategy, computed)
        return self._with_type(local, wanted, name)

    def _by_rule(
        self, rule: PartitionRule, args: Expr, strategy: Strategy, wanted: StructInfo, name: str, cause: Cause
    ) -> Expr:
        entries = self._builder.scope.entries
        start = len(entries)
        shard = rule.emit(self._builder, self._add_function, tuple_fields(args), strategy, wanted, name)
        assert shard is not None  # the strategy was chosen among those that the rule takes
        for position in range(start, len(entries)):
            if getattr(getattr(entries[position][0].value, "op", None), "collective", None):
                self._emitter.blame(position, cause)
        return shard if implies(shard.struct_info, wanted) else self._builder.match_cast(shard, wanted, name)

    def _operand(self, x: LocalTensor, labels: Labels, strategy: Strategy, cause: Cause) -> Expr:
        """The shard of an operand under `strategy`, with padding masked where it would be reduced."""
        shard = self._emitter.reshard(x, strategy.sharding(labels), cause)
        if strategy.realigned:
            aligned = strategy.aligned(ShardedType(x.type.tensor, strategy.sharding(labels)), labels)
            shard = self._realigned(shard, x, aligned, cause._replace(reason=_realignment_reason(strategy)))
        for axis in strategy.masked_dims(x.type.dims, labels):
            identity = collectives.IDENTITIES[strategy.factors.reduction or "sum"]
            masked = collectives.fill_padding.call(
                shard, x.type.dims[axis], axis, identity, self._mesh, strategy.factor_axes[labels[axis]]
            )
            shard = self._builder.emit(masked, f"{x.name}_masked")
        return shard

    def _realigned(self, shard: Expr, x: LocalTensor, wanted: ShardedType, cause: Cause) -> Expr:
        """A shard of `x`, in blocks of the size that `wanted` has."""
        held, blocks = sizes_of(shard.struct_info) or (), wanted.local(self._mesh).dims or ()
        for dim, axes in enumerate(wanted.sharding):
            if not same_size(held[dim], blocks[dim]):
                call = collectives.realign.call(shard, x.type.dims[dim], blocks[dim], dim, self._mesh, axes)
                shard = self._builder.emit(call, f"{x.name}_realigned")
                self._emitter.blame(-1, cause)
        return shard

    def _without_padding(self, mean: Var, operands: Sequence[LocalTensor], strategy: Strategy) -> Var:
        """Rescale a mean whose divisor counted the masked padding."""
        sizes = {
            labels[dim]: x.type.dims[dim]
            for x, labels in zip(operands, strategy.factors.operands, strict=True)
            for dim in strategy.masked_dims(x.type.dims, labels)
        }
        if not sizes:
            return mean
        padded = product(block_size(size, strategy.parts(f)) * strategy.parts(f) for f, size in sizes.items())
        rescaled = collectives.discount_padding.call(mean, product(sizes.values()), padded)
        return self._builder.emit(rescaled, mean.name)

    def _with_type(self, call: Expr, wanted: StructInfo, name: str) -> Var:
        found = self._builder.emit(call, name)
        if implies(found.struct_info, wanted):
            return found
        # A user's operator may give a narrow partial result whatever its operands are.
        if (cast := in_dtypes_of(wanted, found)) is not found:
            return self._with_type(cast, wanted, name)
        # `squeeze` also drops a dimension whose local size happens to be 1.
        if isinstance(wanted, TensorStructInfo) and getattr(found.struct_info, "ndim", -1) != wanted.ndim:
            return self._builder.emit(reshape.call(found, ShapeExpr(wanted.dims)), name)  # type: ignore[arg-type]
        return self._builder.match_cast(found, wanted, name)


def _realignment_reason(strategy: Strategy) -> str:
    sizes = strategy.factors.sizes
    unless = " and ".join(f"`{sizes[f]}` is a multiple of {strategy.parts(f)}" for f in strategy.realigned)
    return f"the shards do not line up across this call unless {unless}"


def _resharding_reason(op: Operator, x: LocalTensor, labels: Labels, strategy: Strategy) -> str:
    for dim, label in enumerate(labels):
        if x.type.sharding[dim] and label not in strategy.factor_axes:
            return f"{op!r} needs dimension {dim} of `{x.name}` replicated"
    return f"{op!r} needs `{x.name}` split as its other tensors are"
