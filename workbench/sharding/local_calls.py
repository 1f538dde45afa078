"""One call in the global view and in the local view: its factors, and the call that each device makes."""

from collections.abc import Hashable, Sequence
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
from workbench.ir.kernel import symbols_defined_by
from workbench.ops import Operator
from workbench.ops.collectives import partial_dtype
from workbench.ops.einsum import with_out_dtype
from workbench.ops.factors import Factors
from workbench.sharding.kernel_factors import FactoredCall, KernelFactors, factored_call
from workbench.sharding.kernel_stages import KernelRule, shares_of
from workbench.sharding.local_kernels import local_kernel
from workbench.sharding.partition_rules import AddFunction, PartitionRule
from workbench.sharding.strategy import ShardedType, Strategy
from workbench.symbolic import Symbol, as_prim


def factors_of(module: IRModule, call: Call, result: StructInfo) -> Factors | None:
    """The sharding factors of a call. None if all its tensors must be replicated."""
    assert isinstance(call.op, Operator)
    found = factored_call(module.functions, call)
    return call.op.factors(call, result) if found is None else found.factors


def partition_rule_of(module: IRModule, call: Call) -> PartitionRule | None:
    """What writes a device's part of the call, under the strategies that need a rule."""
    assert isinstance(call.op, Operator)
    if found := factored_call(module.functions, call):
        return PartitionRule.of(call, KernelRule.of(found)) if found.factors.needs_rule else None
    return call.op.partition_rule and PartitionRule.of(call, call.op.partition_rule)


def operand_casts(module: IRModule, call: Call, results: Sequence[ShardedType]) -> dict[int, str]:
    """The casts, by operand position, that make a call compute its partial results in the wider dtype.

    A kernel needs none, since it is rewritten. A product keeps narrow operands, and gets a wide `out_dtype`.
    """
    narrow = next((x.tensor.dtype for x in results if x.is_widened), None)
    if narrow is None or factored_call(module.functions, call):
        return {}
    dtypes = [x.dtype for x in map(tensor_of, leaves(Tuple(call.args).struct_info)) if x]
    wanted = [partial_dtype(dtype, "sum") for dtype in dtypes]
    if "out_dtype" in with_out_dtype(call).attrs and (factors := factors_of(module, call, call.struct_info)):
        # An operand that is not summed over, such as the choice of experts, is not multiplied either.
        wanted = [narrow if any(map(factors.is_reduced, labels)) else None for labels in factors.operands]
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
    args = shards.fields
    if op.result_shape and shard and shard.dims is not None:
        shape = ShapeExpr(shard.dims)
        args = tuple(shape if each.name == op.result_shape else arg for each, arg in op.by_parameter(args))
    local = Call(op, args, call.attrs, (result,) if call.sinfo_args else ())
    found = factored_call(module.functions, call)
    if found is None:
        tensor = tensor_of(call.struct_info)
        if (
            shard
            and tensor
            and shard.dtype != tensor.dtype
            and "out_dtype" in (wide := with_out_dtype(local)).attrs
        ):
            return replace(wide, attrs=Attrs({**wide.attrs, "out_dtype": shard.dtype}))
        return local
    return with_local_kernel(local, found, strategy, lambda name, new: add_function(f"{name}_local", new))


def with_local_kernel(call: Call, found: FactoredCall, strategy: Strategy, add_function: AddFunction) -> Call:
    """`call`, with its kernel replaced by the one that each device runs under `strategy`."""
    kernel, untold = shrunk_kernel(found, strategy)
    if kernel is found.call.kernel:
        return call
    callee, inputs, *rest = call.args
    assert isinstance(callee, GlobalVar) and isinstance(inputs, Tuple)
    sizes = (PrimValue(as_prim(found.call.symbols[symbol])) for symbol in untold)
    local = add_function(callee.name, kernel)
    return replace(call, args=(local, Tuple((*inputs.fields, *sizes)), *rest))


def shrunk_kernel(found: FactoredCall, strategy: Strategy) -> tuple[PrimFunc, Sequence[Symbol]]:
    """The local kernel under a strategy that needs no rule, and the sizes that no buffer defines any more.

    It takes those after its inputs.
    """
    split = frozenset(
        (label, parts) for label in strategy.factor_axes if (parts := strategy.parts(label)) > 1
    )
    if not split:
        return found.call.kernel, ()
    return _shrunk(found.own.simplest_for(dict(split)), split, len(found.call.inputs))


@lru_cache(maxsize=4096)  # layers repeat
def _shrunk(
    own: KernelFactors, split: frozenset[tuple[Hashable, int]], input_count: int
) -> tuple[PrimFunc, Sequence[Symbol]]:
    local = local_kernel(own, own.kernel, parts := dict(split), shares_of(own, parts), {})
    defined = symbols_defined_by(local.params)
    sizes = [symbol for symbol in local.size_symbols if symbol not in defined]
    params = (*local.params[:input_count], *sizes, *local.params[input_count:])
    return replace(local, params=params, attrs=local.attrs.without("global_symbol")), sizes
