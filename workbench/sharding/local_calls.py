"""One call in the global view and in the local view: its factors, and the call that each device makes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from workbench.ir import (
    Attrs,
    Call,
    GlobalVar,
    IRModule,
    PrimFunc,
    PrimValue,
    ShapeExpr,
    StructInfo,
    Tuple,
    leaves,
    tensor_of,
)
from workbench.ir.kernel import Axis, Buffer
from workbench.ops import Operator
from workbench.ops.collectives import partial_dtype
from workbench.ops.factors import Factors
from workbench.ops.kernel_calls import call_tir
from workbench.sharding.kernel_accesses import Extent
from workbench.sharding.kernel_epilogues import factors_once_cut
from workbench.sharding.kernel_factors import FactoredCall, factored_call, kernel_factors
from workbench.sharding.local_kernels import local_kernel
from workbench.sharding.partition_rules import AddFunction, PartitionRule
from workbench.sharding.strategy import ShardedType, Strategy
from workbench.symbolic import Dim, Symbol, as_prim


def factors_of(
    module: IRModule, call: Call, result: StructInfo, *, may_split_kernel: bool = True
) -> Factors | None:
    """The sharding factors of a call. None if all its tensors must be replicated.

    With `may_split_kernel`, a fused kernel counts as the two that `split_epilogues` can make of it.
    """
    assert isinstance(call.op, Operator)
    found = factored_call(module.functions, call)
    if found is None:
        return call.op.factors(call, result)
    return factors_once_cut(found) if may_split_kernel and call.op is call_tir else found.factors


def partition_rule_of(module: IRModule, call: Call) -> PartitionRule | None:
    """What writes a device's part of the call, under the strategies that need a rule."""
    assert isinstance(call.op, Operator)
    return call.op.partition_rule and PartitionRule.of(call, call.op.partition_rule)


def operand_casts(module: IRModule, call: Call, results: Sequence[ShardedType]) -> dict[int, str]:
    """The casts, by operand position, that make a call compute its partial results in the wider dtype.

    A kernel needs none, since it is rewritten. A product keeps narrow operands, and gets a wide `out_dtype`.
    """
    narrow = next((x.tensor.dtype for x in results if x.is_widened), None)
    if narrow is None or factored_call(module.functions, call):
        return {}
    dtypes = [x.dtype for x in map(tensor_of, leaves(Tuple(call.args).struct_info)) if x]
    wanted = [narrow if "out_dtype" in call.attrs else partial_dtype(dtype, "sum") for dtype in dtypes]
    return {position: dtype for position, dtype in enumerate(wanted) if dtype and dtype != dtypes[position]}


def local_call(
    module: IRModule,
    add_function: AddFunction,
    call: Call,
    shards: Tuple,
    strategy: Strategy,
    result: StructInfo,
) -> Call:
    """`call` on the local `shards` of its operands, with its shape arguments and its kernel made local.

    `result` is the local type of its result.
    """
    op, shard = call.op, tensor_of(result)
    assert isinstance(op, Operator)
    args = tuple(
        ShapeExpr(shard.dims)
        if parameter.name == op.result_shape and shard and shard.dims is not None
        else arg
        for parameter, arg in op.by_parameter(shards.fields)
    )
    local = replace(call, args=args, sinfo_args=(result,) if call.sinfo_args else ())
    found = factored_call(module.functions, call)
    if found is None:
        tensor = tensor_of(call.struct_info)
        if "out_dtype" in call.attrs and shard and tensor and shard.dtype != tensor.dtype:
            return replace(local, attrs=Attrs({**call.attrs, "out_dtype": shard.dtype}))
        return local
    return with_local_kernel(local, found, strategy, lambda name, new: add_function(f"{name}_local", new))


def with_local_kernel(call: Call, found: FactoredCall, strategy: Strategy, add_function: AddFunction) -> Call:
    """`call`, with its kernel replaced by the one that each device runs under `strategy`."""
    parts = {extent: strategy.parts(label) for extent, label in found.labels.items()}
    if all(count == 1 for count in parts.values()):
        return call
    callee, inputs, *rest = call.args
    assert isinstance(callee, GlobalVar) and isinstance(inputs, Tuple)
    shares = found.shares if strategy.reduced else frozenset()
    own = kernel_factors(found.call.kernel, len(inputs.fields), found.call.output_positions)
    assert own is not None
    majors = {x: own.factors.sizes[label] for x, label in found.labels.items() if label in strategy.realigned}
    kernel, untold = _cached_local_kernel(
        found.call.kernel, frozenset(parts.items()), len(inputs.fields), shares, frozenset(majors.items())
    )
    sizes = (PrimValue(as_prim(found.call.symbols[symbol])) for symbol in untold)
    local = add_function(callee.name, kernel)
    return replace(call, args=(local, Tuple((*inputs.fields, *sizes)), *rest))


@lru_cache(maxsize=512)  # layers repeat
def _cached_local_kernel(
    kernel: PrimFunc,
    parts: frozenset[tuple[Extent | Axis, int]],
    input_count: int,
    shares: frozenset[Buffer],
    majors: frozenset[tuple[Extent | Axis, Dim]],
) -> tuple[PrimFunc, Sequence[Symbol]]:
    return local_kernel(kernel, dict(parts), input_count, shares, dict(majors))
