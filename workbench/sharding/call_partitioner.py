"""Partitioning one call: its operands are resharded for a strategy, and it is emitted on their shards."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import cast

from workbench.analysis.kernel_calls import kernel_call, tuple_fields
from workbench.builder import FunctionBuilder
from workbench.ir import (
    Binding,
    Call,
    DeviceMesh,
    Expr,
    IRModule,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
)
from workbench.ir.placement import block_size
from workbench.ir.relations import implies, sizes_of
from workbench.ops import Operator, collectives
from workbench.ops.casts import astype
from workbench.ops.factors import Labels
from workbench.ops.reshaping import reshape
from workbench.sharding.call_keys import call_key
from workbench.sharding.local_calls import factors_of, local_call, operand_casts, partition_rule_of
from workbench.sharding.partial_sums import holds_indices, is_linear_in, on_partial_sums
from workbench.sharding.partition_rules import AddFunction, PartitionRule, in_dtypes_of
from workbench.sharding.resharding import Sharding
from workbench.sharding.shards import Cause, CollectiveEmitter, LocalTensor, LocalTree, to_expr, tree_over
from workbench.sharding.strategy import (
    ShardedType,
    Strategy,
    best_strategy,
    replicated_factors,
    sharded_types,
)
from workbench.sharding.trees import flatten, with_tensors
from workbench.symbolic import product, same_size


@dataclass(frozen=True, slots=True)
class Recipe:
    """How a call is partitioned, as far as that follows from types. Alike calls share one."""

    strategy: Strategy
    inferred: StructInfo
    """The type of the global call."""
    shardings: Sequence[Sharding]
    """Those in which the call reads its operands."""
    is_padded: bool
    """Whether an operand may have to be realigned or masked."""
    needs_rule: bool
    casts: dict[int, str]
    results: Sequence[ShardedType]
    computed: StructInfo
    """The local type in which the results are computed."""
    wanted: StructInfo
    """The local type that the results are to have."""
    suffix: str
    mixed: Sequence[int]
    """The operands that have a split factor which the call reduces or reads across."""


class CallPartitioner:
    def __init__(
        self,
        original: IRModule,
        builder: FunctionBuilder,
        add_function: AddFunction,
        mesh: DeviceMesh,
        reduce_dtype: str | None,
        recipes: dict[Hashable, Recipe],
    ) -> None:
        """The `recipes` are shared by the partitioners of one module."""
        self._recipes = recipes
        self._original, self._add_function, self._reduce_dtype = original, add_function, reduce_dtype
        self.builder, self.mesh, self.emitter = builder, mesh, CollectiveEmitter(builder, mesh)

    def partition(self, binding: Binding, operands: LocalTree, strategy: Strategy | None = None) -> LocalTree:
        """The results as each device computes them, under the best strategy unless one is given."""
        var, call = binding.var, cast(Call, binding.value)
        tensors = list(flatten(operands, LocalTensor))
        types = [x.type for x in tensors]
        key = call_key(call), var.struct_info, self.mesh, self._reduce_dtype, strategy, *types
        if (recipe := self._recipes.get(key)) is None:
            recipe = self._recipes[key] = self._recipe(call, var.struct_info, types, strategy)
        strategy, results, name = recipe.strategy, recipe.results, var.name + recipe.suffix
        call = call.known_to_give(recipe.inferred)
        shards = [self._operand(binding, x, at, recipe) for at, x in enumerate(tensors)]
        split = " and ".join([f"`{tensors[at].name}`" for at in recipe.mixed])
        verb = "reads across" if recipe.needs_rule else "reduces over"
        cause = Cause(binding, f"{call.op!r} {verb} a split dimension of {split or 'its operands'}")
        shard: Expr
        if recipe.needs_rule and (rule := partition_rule_of(self._original, call)):
            shard = self._by_rule(rule, to_expr(operands, iter(shards)), strategy, recipe.wanted, name, cause)
        else:
            for at, dtype in recipe.casts.items():
                shards[at] = self.builder.emit(astype.call(shards[at], dtype), f"{tensors[at].name}_cast")
            args = cast(Tuple, to_expr(operands, iter(shards)))
            local = local_call(self._original, self._add_function, call, args, strategy, recipe.computed)
            shard = self._with_type(local, recipe.wanted, name)
            if strategy.factors.reduction == "avg":
                shard = self._without_padding(shard, tensors, strategy)
            if recipe.is_padded and strategy.realigned:
                hope = Cause(binding, _realignment_reason(strategy))
                tree = tree_over(shard, var.name, iter(results))
                pairs = zip(flatten(tree, LocalTensor), results, strict=True)
                shard = to_expr(tree, (self._realigned(x.shard, x, wanted, hope) for x, wanted in pairs))
        return tree_over(shard, var.name, iter(results), cause)

    def _recipe(
        self, call: Call, result: StructInfo, types: Sequence[ShardedType], strategy: Strategy | None
    ) -> Recipe:
        stated, declared = sharded_types(result), factors_of(self._original, call, result)
        factors = declared or replicated_factors((x.tensor for x in types), (x.tensor for x in stated))
        rule = partition_rule_of(self._original, call) if declared else None
        strategy = strategy or best_strategy(self.mesh, factors, types, stated, rule)
        labelled = list(zip(types, factors.operands, strict=True))
        results, needs_rule = strategy.results(stated, self._reduce_dtype), strategy.needs_rule
        is_ruled = bool(rule and needs_rule)
        aligned = stated if is_ruled else list(map(strategy.aligned, stated, strategy.factors.results))
        wanted = computed = self._local_type(result, strategy.results(aligned, self._reduce_dtype))
        if self._reduce_dtype and kernel_call(self._original.functions, call):
            # A kernel adds up in the wide dtype, whatever dtype travels.
            computed = self._local_type(result, strategy.results(aligned))
        mixed = {*strategy.reduced, *(f for f in factors.needs_rule if f in strategy.factor_axes)}
        return Recipe(
            strategy,
            call.struct_info,
            [strategy.sharding(labels) for _, labels in labelled],
            bool(strategy.realigned) or any(strategy.masked_dims(x.dims, labels) for x, labels in labelled),
            needs_rule,
            {} if is_ruled else operand_casts(self._original, call, results),
            results,
            computed,
            wanted,
            "" if results == stated else "_partial" if strategy.partial else "_local",
            [at for at, (_, labels) in enumerate(labelled) if mixed.intersection(labels)],
        )

    def keeping_partial(self, binding: Binding, operands: LocalTree) -> LocalTensor | None:
        """The call on partial sums that nothing has reduced yet, if it is linear in them."""
        var, call = binding.var, cast(Call, binding.value)
        tensors = list(flatten(operands, LocalTensor))
        partial = [x for x in tensors if x.type.partial]
        types = [x.type for x in tensors]
        if not partial or any(x.copies for x in partial) or not is_linear_in(call, types):
            return None
        factors = factors_of(self._original, call, var.struct_info)
        (stated,) = sharded_types(var.struct_info)
        found = factors and on_partial_sums(self.mesh, binding, factors, types, stated, self._reduce_dtype)
        if not found:
            return None
        strategy, result = found
        wanted, name = result.local(self.mesh), f"{var.name}_partial"
        shards = [x.shard if holds_indices(x.type) else in_dtypes_of(wanted, x.shard) for x in tensors]
        if call.op is astype:  # which that has done
            return LocalTensor(var.name, result, self.builder.atom(shards[0]), partial[0].reduction_cause)
        args = to_expr(operands, iter(shards))
        assert isinstance(args, Tuple)
        local = local_call(self._original, self._add_function, call, args, strategy, wanted)
        shard = self._with_type(local, wanted, name)
        return LocalTensor(var.name, result, shard, partial[0].reduction_cause)

    def _local_type(self, result: StructInfo, tensors: Sequence[ShardedType]) -> StructInfo:
        return with_tensors(result, (x.local(self.mesh) for x in tensors))

    def _by_rule(
        self, rule: PartitionRule, args: Expr, strategy: Strategy, wanted: StructInfo, name: str, cause: Cause
    ) -> Expr:
        entries = self.builder.scope.entries
        start = len(entries)
        shard = rule.emit(self.builder, self._add_function, tuple_fields(args), strategy, wanted, name)
        assert shard is not None  # the strategy was chosen among those that the rule takes
        for position in range(start, len(entries)):
            if getattr(getattr(entries[position][0].value, "op", None), "collective", None):
                self.emitter.blame(position, cause)
        return shard if implies(shard.struct_info, wanted) else self.builder.match_cast(shard, wanted, name)

    def _operand(self, binding: Binding, x: LocalTensor, position: int, recipe: Recipe) -> Expr:
        """The shard of an operand as the call reads it, with padding masked where it would be reduced."""
        strategy, sharding = recipe.strategy, recipe.shardings[position]
        if not recipe.is_padded and (shard := x.shard_under(sharding)) is not None:
            return shard
        labels, op = strategy.factors.operands[position], cast(Call, binding.value).op
        cause = Cause(binding, _resharding_reason(cast(Operator, op), x, labels, strategy))
        shard = self.emitter.reshard(x, sharding, cause)
        if strategy.realigned:
            aligned = strategy.aligned(ShardedType(x.type.tensor, sharding), labels)
            shard = self._realigned(shard, x, aligned, cause._replace(reason=_realignment_reason(strategy)))
        for axis in strategy.masked_dims(x.type.dims, labels):
            identity = collectives.IDENTITIES[strategy.factors.reduction or "sum"]
            masked = collectives.fill_padding.call(
                shard, x.type.dims[axis], axis, identity, self.mesh, strategy.factor_axes[labels[axis]]
            )
            shard = self.builder.emit(masked, f"{x.name}_masked")
        return shard

    def _realigned(self, shard: Expr, x: LocalTensor, wanted: ShardedType, cause: Cause) -> Expr:
        """A shard of `x`, in blocks of the size that `wanted` has."""
        held, blocks = sizes_of(shard.struct_info) or (), wanted.local(self.mesh).dims or ()
        for dim, axes in enumerate(wanted.sharding):
            if not same_size(held[dim], blocks[dim]):
                call = collectives.realign.call(shard, x.type.dims[dim], blocks[dim], dim, self.mesh, axes)
                shard = self.builder.emit(call, f"{x.name}_realigned")
                self.emitter.blame(-1, cause)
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
        return self.builder.emit(rescaled, mean.name)

    def _with_type(self, call: Expr, wanted: StructInfo, name: str) -> Var:
        found = self.builder.emit(call, name)
        if implies(found.struct_info, wanted):
            return found
        # A user's operator may give a narrow partial result whatever its operands are.
        if (converted := in_dtypes_of(wanted, found)) is not found:
            return self._with_type(converted, wanted, name)
        # `squeeze` also drops a dimension whose local size happens to be 1.
        if isinstance(wanted, TensorStructInfo) and getattr(found.struct_info, "ndim", -1) != wanted.ndim:
            return self.builder.emit(reshape.call(found, ShapeExpr(wanted.dims)), name)  # type: ignore[arg-type]
        return self.builder.match_cast(found, wanted, name)


def _realignment_reason(strategy: Strategy) -> str:
    sizes = strategy.factors.sizes
    unless = " and ".join(f"`{sizes[f]}` is a multiple of {strategy.parts(f)}" for f in strategy.realigned)
    return f"the shards do not line up across this call unless {unless}"


def _resharding_reason(op: Operator, x: LocalTensor, labels: Labels, strategy: Strategy) -> str:
    for dim, label in enumerate(labels):
        if x.type.sharding[dim] and label not in strategy.factor_axes:
            return f"{op!r} needs dimension {dim} of `{x.name}` replicated"
    return f"{op!r} needs `{x.name}` split as its other tensors are"
