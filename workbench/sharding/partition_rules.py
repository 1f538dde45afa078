"""Applying a partition rule: in a per-device function, or on stand-ins to find what a strategy costs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeAlias

from workbench.analysis.kernel_calls import tuple_fields
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.frames import suspended
from workbench.builder.names import NameSupply
from workbench.errors import WorkbenchError
from workbench.ir import (
    BaseFunc,
    Binding,
    Call,
    DTensorStructInfo,
    Expr,
    GlobalVar,
    StructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ir.relations import contradiction, map_leaves
from workbench.ops import Operator
from workbench.ops.casts import astype
from workbench.ops.collectives import sent_dtype
from workbench.ops.partitioning import Partition
from workbench.sharding.resharding import sent_share
from workbench.sharding.strategy import Strategy, sharded_types, typical_bytes
from workbench.sharding.trees import map_fields, tensors_in, with_tensors

AddFunction: TypeAlias = Callable[[str, BaseFunc], GlobalVar]
Apply: TypeAlias = Callable[[Call, Partition], Expr | None]


@dataclass(frozen=True, slots=True)
class LocalProgram:
    """What one device runs for a call, from the shards of its operands to a result that may be partial."""

    operands: Sequence[Var]
    bindings: Sequence[Binding]
    result: Expr
    functions: Mapping[str, BaseFunc]
    """The kernels that the bindings call."""


@dataclass(frozen=True, slots=True)
class PartitionRule:
    """A rule, with the call that it is for. Calls that differ only in their variables have equal ones."""

    apply: Apply
    call: Call = field(compare=False)
    """Its tensor operands are stand-ins, so that a cache keeps no weights alive."""
    result: StructInfo
    outline: Hashable

    @classmethod
    def of(cls, call: Call, apply: Apply) -> "PartitionRule":
        args = tuple(_stand_in(arg) for arg in call.args)
        outline = call.op, call.attrs, Tuple(args).struct_info
        return cls(apply, replace(call, args=args), _undistributed(call.struct_info), outline)

    def program(self, strategy: Strategy) -> LocalProgram | None:
        """None if the rule declines the strategy."""
        return _program(self, strategy)

    def bytes_sent(self, strategy: Strategy) -> float | None:
        """What one device sends in the rule's own collectives. None if the rule declines."""
        if (program := self.program(strategy)) is None:
            return None
        sent = 0.0
        for call in (binding.value for binding in program.bindings):
            if isinstance(call, Call) and isinstance(call.op, Operator) and call.op.collective:
                operand, axes = tensor_of(call.args[0].struct_info), call.attrs.mesh_axes
                assert operand is not None
                share = sent_share(call.op.collective, strategy.mesh.count_along(axes))
                sent += typical_bytes(operand, sent_dtype(call)) * share
        return sent

    def emit(
        self,
        builder: FunctionBuilder,
        add_function: AddFunction,
        shards: Sequence[Expr],
        strategy: Strategy,
        result: StructInfo,
        name: str,
    ) -> Expr | None:
        """Bind what the rule makes of the operands' `shards`. `result` is the local type that is wanted."""
        factors, mesh = strategy.factors, strategy.mesh
        tensors = sharded_types(TupleStructInfo([*(arg.struct_info for arg in self.call.args), self.result]))
        sizes = {
            label: factors.sizes.get(label, size)
            for x, labels in zip(tensors, (*factors.operands, *factors.results), strict=True)
            for label, size in zip(labels, x.dims, strict=True)
            if label is not None
        }
        axes = {label: strategy.axes(label) for label in sizes}
        split = Partition(mesh, factors, axes, sizes, result, add_function)
        with suspended():
            value = self.apply(replace(self.call, args=tuple(shards)), split)
        if value is None:
            return None
        if not isinstance(value, Expr):
            problem = f"must return a Relax expression or None, not {value!r}"
            raise WorkbenchError(f"{self.call.op!r}: its partition rule {problem}")
        start = len(builder.scope.entries)
        shard = builder.atom(in_dtypes_of(result, builder.atom(value)))
        if reason := contradiction(result, shard.struct_info):
            raise WorkbenchError(f"{self.call.op!r}: its partition rule must return {result}, but {reason}")
        for binding, _ in builder.scope.entries[start:]:
            step = getattr(getattr(binding.value, "op", None), "__name__", "field")
            builder.rename(binding.var, name if binding.var is shard else f"{name}_{step}")
        return shard


@lru_cache(maxsize=1024)  # layers repeat
def _program(rule: PartitionRule, strategy: Strategy) -> LocalProgram | None:
    module, names, functions = ModuleBuilder(), NameSupply(), dict[str, BaseFunc]()
    builder = FunctionBuilder(module, Header(), strict=False)
    builder.keeps_ill_formed = True  # nothing here defines the symbols

    def add_function(name: str, function: BaseFunc) -> GlobalVar:
        name = names.take(name, "")
        module.functions[name] = functions[name] = function
        return module.global_var(name)

    labelled = zip(sharded_types(Tuple(rule.call.args).struct_info), strategy.factors.operands, strict=True)
    types = [replace(x, sharding=strategy.sharding(labels)).local(strategy.mesh) for x, labels in labelled]
    operands = [builder.add_param("shard", each) for each in types]
    remaining = iter(operands)

    def local(arg: Expr) -> Expr:
        if isinstance(arg, Tuple):
            return Tuple(tuple(map(local, arg.fields)))
        if tensor_of(arg.struct_info):
            return next(remaining)
        return builder.adopt_param(arg) if isinstance(arg, Var) else arg

    computed = strategy.results(sharded_types(rule.result))
    result = with_tensors(rule.result, (x.local(strategy.mesh) for x in computed))
    shard = rule.emit(builder, add_function, list(map(local, rule.call.args)), strategy, result, "result")
    bindings = [binding for binding, _ in builder.scope.entries]
    return None if shard is None else LocalProgram(operands, bindings, shard, functions)


def in_dtypes_of(wanted: StructInfo, value: Expr) -> Expr:
    """`value`, with each of its tensors cast to the dtype that is wanted of it."""
    found = value.struct_info
    if isinstance(wanted, TupleStructInfo) and isinstance(found, TupleStructInfo):
        if len(found.fields) != len(wanted.fields):
            return value
        return map_fields(value, lambda index, field: in_dtypes_of(wanted.fields[index], field))
    tensor, like = tensor_of(found), tensor_of(wanted)
    if tensor and like and like.dtype not in (None, tensor.dtype):
        return astype.call(value, like.dtype)
    return value


def _stand_in(arg: Expr) -> Expr:
    if not any(tensors_in(arg.struct_info)):
        return arg
    if tensor_of(arg.struct_info):
        return Var("operand", _undistributed(arg.struct_info))
    return Tuple(tuple(map(_stand_in, tuple_fields(arg))))


def _undistributed(struct_info: StructInfo) -> StructInfo:
    return map_leaves(struct_info, lambda x: x.tensor_sinfo if isinstance(x, DTensorStructInfo) else x)
