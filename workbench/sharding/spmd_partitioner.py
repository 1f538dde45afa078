"""The SPMD partitioner: it turns bindings of DTensors on one mesh into a function of local shards.

Each call runs on local shards, and collectives reshard its operands and results. On a mesh of one axis,

    y = R.matmul(x, w)  # x is "S[1]", w is "S[0]" and y is "R"

becomes a product of the shards, `y_partial`, and then `y = R.dist.all_reduce(y_partial, ...)`.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, cast

from workbench.analysis import uses
from workbench.analysis.usage import leaf_operands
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
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
)
from workbench.ir.relations import block_type, mentioned, sizes_of
from workbench.ops import Operator
from workbench.ops.ccl import call_tir_local_view, redistribute_replica_to_shard
from workbench.ops.kernel_calls import call_tir
from workbench.ops.marks import MARKS
from workbench.ops.microbatches import addends, call_microbatched, sum_addends
from workbench.ops.per_device import call_per_device, send
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.ops.reshaping import expand_dims, squeeze
from workbench.sharding.call_partitioner import CallPartitioner, Recipe
from workbench.sharding.expert_rows import ExpertRows
from workbench.sharding.partial_sums import pays_to_wait
from workbench.sharding.partition_rules import AddFunction, in_dtypes_of
from workbench.sharding.resharding import sharding_of
from workbench.sharding.shards import Cause, LocalTensor, LocalTree, to_expr, tree_over
from workbench.sharding.strategy import (
    ShardedType,
    narrower_dtype,
    sharded_types,
)
from workbench.sharding.trees import flatten, map_tree
from workbench.symbolic import Symbol

PASS_NAME = "LowerDistIR"
RESHARD_OPS = (redistribute, redistribute_replica_to_shard, annotate_sharding)
"""The operators that compute nothing, and only change their operand's placement."""
_BETWEEN_REGIONS = (call_per_device, call_microbatched, send)


def mesh_of(binding: Binding) -> DeviceMesh | None:
    """The mesh on which a binding can be partitioned. None if it must stay outside per-device functions."""
    value = binding.value
    if isinstance(value, Call):
        if not isinstance(op := value.op, Operator) or op.on_host or op in _BETWEEN_REGIONS:
            return None
    elif isinstance(value, If | Function):
        return None
    if isinstance(binding, MatchCast) or not (meshes := _meshes_of(binding.var)):
        return None
    if not all(isinstance(leaf, DTensorStructInfo) for leaf in leaves(binding.var.struct_info)):
        return None
    for operand in leaf_operands(value):
        meshes |= _meshes_of(operand) if isinstance(operand, Var) else _meshes_in(operand.struct_info)
    return next(iter(meshes)) if len(meshes) == 1 else None


@lru_cache(maxsize=64)  # a tuple is read once, and not once for each field
def _meshes_of(var: Var) -> frozenset[DeviceMesh | None]:
    return _meshes_in(var.struct_info)


def _meshes_in(struct_info: StructInfo) -> frozenset[DeviceMesh | None]:
    """The meshes of the DTensors in a type, and also None if one of its sizes is unknown."""
    if isinstance(struct_info, TupleStructInfo):
        return frozenset[DeviceMesh | None]().union(*map(_meshes_in, struct_info.fields))
    meshes = [struct_info.mesh] if isinstance(struct_info, DTensorStructInfo) else []
    is_static = isinstance(struct_info, PrimStructInfo) or sizes_of(struct_info) is not None
    return frozenset(meshes if is_static else [*meshes, None])


class SpmdPartitioner:
    def __init__(
        self,
        original: IRModule,
        module: ModuleBuilder,
        add_function: AddFunction,
        mesh: DeviceMesh,
        reduce_dtype: str | None,
        recipes: dict[Hashable, Recipe],
    ) -> None:
        self._original, self._mesh = original, mesh
        self._builder = FunctionBuilder(module, Header(is_private=True), strict=False)
        self._values: dict[Expr, LocalTree] = {}
        self._use_counts: Counter[Any] = Counter()
        self._sole_users: dict[Any, Binding] = {}
        self.args: list[Expr] = []
        """The global arguments with which to call the function."""
        self._reduce_dtype = reduce_dtype
        self._calls = CallPartitioner(original, self._builder, add_function, mesh, reduce_dtype, recipes)
        self._emitter = self._calls.emitter
        self.causes = self._emitter.causes

    def partition(self, bindings: Sequence[Binding], outputs: Sequence[Binding]) -> Function:
        """The per-device function that computes `bindings` and returns the shards of `outputs`."""
        used = [(use, binding) for binding in bindings for use in uses(binding)]
        self._use_counts.update(use for use, _ in used)
        self._use_counts.update(binding.var for binding in outputs)
        self._sole_users = {use: binding for use, binding in used if self._use_counts[use] == 1}
        self._experts = ExpertRows(self._original, bindings, self._calls)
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
        self._values[given] = tree_over(param, name, iter(sharded_types(given.struct_info)))
        self.args.append(given)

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
        operands = tuple(map(self._tree, value.args))
        if self._experts.takes(binding) and (rows := self._experts.partition(binding, operands)):
            return rows
        has_partial = any(x.type.partial for x in flatten(operands, LocalTensor))
        waits = has_partial and pays_to_wait(binding, self._sole_users)
        if value.op in RESHARD_OPS and waits:  # one reduce-scatter then serves the whole sum
            return operands[0]
        if value.op in RESHARD_OPS:
            before, after = (getattr(x.struct_info, "placement", "R") for x in (value.args[0], var))
            reason = ": ".join(filter(None, [binding.origin.reason, f'from "{before}" to "{after}"']))
            return self._as_stated(self._tree(value.args[0]), binding, reason)
        if value.op.per_device:
            return self._local_view_call(binding, value)
        if value.op in MARKS:
            return self._marked(binding, value)
        local: LocalTree | None = None
        if value.op in (addends, sum_addends):
            local = self._addends_call(binding, value)
        elif waits:
            local = self._calls.keeping_partial(binding, operands)
        local = local or self._calls.partition(binding, operands)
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
        return tree_over(shard, name, iter(sharded_types(binding.var.struct_info)))

    def _marked(self, binding: Binding, call: Call) -> LocalTree:
        """A mark takes each tensor in the layout that it has, and its results share no resharded copies."""
        (operand,), name = call.args, binding.var.name
        given = self._operand_as_stated(operand, Cause(binding, f"{call.op!r} takes no partial result"))
        shard = self._builder.emit(Call(call.op, (given,)), name)
        tree = tree_over(shard, name, iter(sharded_types(operand.struct_info)))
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
        sent = narrower_dtype(result.tensor, self._reduce_dtype) or result.tensor.dtype
        partial = ShardedType(result.tensor, tuple(sharding), axes, "sum", sent)
        cause = Cause(binding, "each device has added up its own part over the microbatches")
        return LocalTensor(
            name, partial, self._builder.emit(squeeze.call(x.shard, 0), f"{name}_partial"), cause
        )
