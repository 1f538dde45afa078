"""A run of bindings on one mesh, as the function that each device runs on its own blocks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from workbench.analysis import subexpressions, uses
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
from workbench.ops.per_device import call_per_device, send
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.ops.reshaping import reshape
from workbench.sharding.blocks import (
    Blocks,
    Cause,
    Local,
    Mover,
    as_stated,
    held_in,
    joined,
    refilled,
    retyped,
    tensors_in,
)
from workbench.sharding.local_calls import AddFunction, factors_of, local_call, operand_casts
from workbench.sharding.routes import splits_of
from workbench.sharding.strategy import ShardedType, Strategy, best_strategy, whole
from workbench.symbolic import Symbol, product

PASS_NAME = "LowerDistIR"
MOVES = (redistribute, redistribute_replica_to_shard, annotate_sharding)
"""The operators that only say where their operand must be."""


def mesh_of(binding: Binding) -> DeviceMesh | None:
    """The mesh whose devices can each compute their part of a binding, if there is one."""
    value, results = binding.value, list(leaves(binding.var.struct_info))
    if isinstance(value, Call):
        op = value.op
        if not isinstance(op, Operator) or op.on_host or op in (call_per_device, send):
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
    """With None if a size is not known, so that no mesh can have it."""
    parts = list(leaves(struct_info))
    meshes = frozenset(leaf.mesh for leaf in parts if isinstance(leaf, DTensorStructInfo))
    is_static = all(isinstance(leaf, PrimStructInfo) or sizes_of(leaf) is not None for leaf in parts)
    return meshes if is_static else meshes | {None}


class Region:
    def __init__(
        self, original: IRModule, module: ModuleBuilder, add_function: AddFunction, mesh: DeviceMesh
    ) -> None:
        self._original, self._add_function, self._mesh = original, add_function, mesh
        self._builder = FunctionBuilder(module, Header(is_private=True), strict=False)
        self._values: dict[Expr, Local] = {}
        self._use_counts: Counter[Any] = Counter()
        self.args: list[Expr] = []
        """What the function is to be called with."""
        self._mover = Mover(self._builder, mesh)
        self.causes = self._mover.causes

    def lower(self, bindings: Sequence[Binding], outputs: Sequence[Binding]) -> Function:
        self._use_counts.update(use for binding in bindings for use in uses(binding))
        self._use_counts.update(binding.var for binding in outputs)
        own = {binding.var for binding in bindings}
        inputs = [use for use in self._use_counts if isinstance(use, Var) and use not in own]
        # A block's size does not tell the whole one, so every symbol is passed.
        names = (*self._use_counts, *(name for var in inputs for name in mentioned(var.struct_info)))
        for symbol in dict.fromkeys(name for name in names if isinstance(name, Symbol)):
            self._builder.add_param(symbol.name, PrimStructInfo(symbol.dtype, symbol))
            self.args.append(PrimValue(symbol))
        for var in inputs:
            self._take(var, var.name)
        for binding in bindings:
            with blaming(PASS_NAME, binding):
                self._builder.origin = Origin.helping(PASS_NAME, binding.origin)
                self._values[binding.var] = self._bind(binding)
        results = []
        for binding in outputs:
            self._builder.origin = Origin.helping(PASS_NAME, binding.origin)
            results.append(self._as_stated(binding.var, Cause(binding, "it is used outside this function")))
        self._builder.set_result(results[0] if len(results) == 1 else Tuple(tuple(results)))
        return self._builder.finish()

    # Values

    def _take(self, given: Var | Constant, name: str) -> None:
        param = self._builder.add_param(name or "given", block_type(given.struct_info))
        self._values[given] = self._split_up(param, name, map(as_stated, tensors_in(given.struct_info)))
        self.args.append(given)

    def _split_up(
        self, block: Expr, name: str, tensors: Iterator[ShardedType], maker: Cause | None = None
    ) -> Local:
        if isinstance(struct_info := block.struct_info, TupleStructInfo):
            return tuple(
                self._split_up(TupleGetItem(block, index), f"{name}_{index}", tensors, maker)
                for index in range(len(struct_info.fields))
            )
        return Blocks(name, next(tensors), block, maker) if tensor_of(struct_info) else block

    def _local(self, expr: Expr) -> Local:
        match expr:
            case Tuple():
                return tuple(map(self._local, expr.fields))
            case TupleGetItem():
                fields = self._local(expr.tuple_value)
                assert isinstance(fields, tuple)
                return fields[expr.index]
            case Constant() if expr not in self._values and any(splits_of(expr.struct_info)):
                self._take(expr, "constant")  # as an argument, each device is sent only its block
            case Constant() if expr not in self._values:
                block = expr.retyped(block_type(expr.struct_info))
                self._values[expr] = Blocks("constant", as_stated(expr.struct_info), block)
        return self._values.get(expr, expr)

    def _as_stated(self, operand: Expr, cause: Cause) -> Expr:
        targets = map(splits_of, tensors_in(operand.struct_info))
        return joined(
            self._local(operand),
            (self._mover.moved(x, next(targets), cause) for x in held_in(self._local(operand))),
        )

    # Bindings

    def _bind(self, binding: Binding) -> Local:
        value, var = binding.value, binding.var
        if not isinstance(value, Call):
            local, is_as_stated = self._local(value), value.struct_info == var.struct_info
            return local if is_as_stated else self._settled(local, binding, "it is annotated otherwise")
        assert isinstance(value.op, Operator)
        if value.op in MOVES:
            given = value.args[0].struct_info
            reason = (
                f'from "{getattr(given, "placement", "R")}" to "{getattr(var.struct_info, "placement", "R")}"'
            )
            note = binding.origin.reason
            return self._settled(self._local(value.args[0]), binding, f"{note}: {reason}" if note else reason)
        if value.op.per_device:
            return self._already_local(binding, value)
        local = self._computed(binding, value, value.op)
        # A lone user may want the sum split, and a reduce-scatter sends half of what an all-reduce does.
        if isinstance(local, Blocks) and local.lying.pending and self._use_counts[var] == 1:
            return local
        return self._settled(local, binding, f"{value.op!r} gives its result in another placement")

    def _settled(self, local: Local, binding: Binding, reason: str) -> Local:
        """`local`, lying as the binding's variable says."""
        if isinstance(local, Blocks):
            stated = as_stated(binding.var.struct_info)
            block = self._mover.moved(local, stated.splits, Cause(binding, reason), binding.var.name)
            return Blocks(binding.var.name, stated, block, forms=local.forms)
        stated_parts = map(as_stated, tensors_in(binding.var.struct_info))
        cause = Cause(binding, reason)
        moved = (
            Blocks(x.name, stated, self._mover.moved(x, stated.splits, cause), forms=x.forms)
            for x, stated in zip(held_in(local), stated_parts, strict=True)
        )
        return refilled(local, moved)

    def _already_local(self, binding: Binding, call: Call) -> Local:
        """TVM's local view: an operator of one device, on values that are still typed as DTensors."""
        cause, name = Cause(binding, "the program asks for it"), binding.var.name
        args = tuple(self._as_stated(arg, cause) for arg in call.args)
        op = call_tir if call.op is call_tir_local_view else call.op
        block = self._builder.emit(Call(op, args, call.attrs, tuple(map(block_type, call.sinfo_args))), name)
        self.causes[block] = cause
        return self._split_up(block, name, map(as_stated, tensors_in(binding.var.struct_info)))

    def _computed(self, binding: Binding, call: Call, op: Operator) -> Local:
        var, operands = binding.var, self._local(Tuple(call.args))
        tensors, wanted = list(held_in(operands)), list(map(as_stated, tensors_in(var.struct_info)))
        lying = [x.lying for x in tensors]
        factors = factors_of(self._original, call, var.struct_info, may_cut=False) or whole(lying, wanted)
        strategy = best_strategy(self._mesh, factors, lying, wanted)
        blocks = [
            self._operand(x, labels, strategy, Cause(binding, _need(op, x, labels, strategy)))
            for x, labels in zip(tensors, factors.operands, strict=True)
        ]
        results = [
            strategy.result(x.tensor, labels) for x, labels in zip(wanted, factors.results, strict=True)
        ]
        for position, dtype in operand_casts(self._original, call, results).items():
            cast = astype.call(blocks[position], dtype)
            blocks[position] = self._builder.emit(cast, f"{tensors[position].name}_cast")
        args = joined(operands, iter(blocks))
        assert isinstance(args, Tuple)
        result_type = retyped(var.struct_info, map(self._mover.block_type, results))
        local = local_call(self._original, self._add_function, call, args, strategy, result_type)
        is_final = all((x.splits, x.pending) == (y.splits, ()) for x, y in zip(results, wanted, strict=True))
        name = var.name if is_final else f"{var.name}_partial" if strategy.reduced else f"{var.name}_local"
        block = self._with_type(local, result_type, name)
        if factors.reduction == "avg":
            block = self._without_padding(block, tensors, strategy)
        split = " and ".join(
            f"`{x.name}`"
            for x, labels in zip(tensors, factors.operands, strict=True)
            if set(labels) & set(strategy.reduced)
        )
        maker = Cause(binding, f"{op!r} reduces over a split dimension of {split}")
        return self._split_up(block, var.name, iter(results), maker)

    def _operand(self, x: Blocks, labels: Labels, strategy: Strategy, cause: Cause) -> Expr:
        block = self._mover.moved(x, strategy.splits(labels), cause)
        for axis in strategy.masked_dims(x.lying.dims, labels):
            identity = collectives.IDENTITIES[strategy.factors.reduction or "sum"]
            masked = collectives.fill_padding.call(
                block, x.lying.dims[axis], axis, identity, self._mesh, strategy.cutting[labels[axis]]
            )
            block = self._builder.emit(masked, f"{x.name}_masked")
        return block

    def _without_padding(self, mean: Var, operands: Sequence[Blocks], strategy: Strategy) -> Var:
        sizes = {
            labels[dim]: x.lying.dims[dim]
            for x, labels in zip(operands, strategy.factors.operands, strict=True)
            for dim in strategy.masked_dims(x.lying.dims, labels)
        }
        if not sizes:
            return mean
        padded = product(block_size(size, strategy.parts(f)) * strategy.parts(f) for f, size in sizes.items())
        return self._builder.emit(
            collectives.discount_padding.call(mean, product(sizes.values()), padded), mean.name
        )

    def _with_type(self, call: Call, wanted: StructInfo, name: str) -> Var:
        found = self._builder.emit(call, name)
        if implies(found.struct_info, wanted):
            return found
        # A user's operator may give a narrow part whatever its operands are.
        if isinstance(wanted, TensorStructInfo) and getattr(found.struct_info, "dtype", None) != wanted.dtype:
            return self._with_type(astype.call(found, wanted.dtype), wanted, name)
        # `squeeze` also drops a dimension whose blocks happen to have one element.
        if isinstance(wanted, TensorStructInfo) and getattr(found.struct_info, "ndim", -1) != wanted.ndim:
            return self._builder.emit(reshape.call(found, ShapeExpr(wanted.dims)), name)  # type: ignore[arg-type]
        return self._builder.match_cast(found, wanted, name)


def _need(op: Operator, x: Blocks, labels: Labels, strategy: Strategy) -> str:
    whole_dims = [
        dim for dim, label in enumerate(labels) if x.lying.splits[dim] and label not in strategy.cutting
    ]
    if whole_dims:
        return f"{op!r} needs dimension {whole_dims[0]} of `{x.name}` whole"
    return f"{op!r} needs `{x.name}` split as its other tensors are"
