"""One call, as the whole tensors see it and as one device makes it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from workbench.ir import (
    Attrs,
    BaseFunc,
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
from workbench.sharding.kernel_factors import KernelCall, kernel_call
from workbench.sharding.local_kernels import local_kernel
from workbench.sharding.strategy import ShardedType, Strategy
from workbench.symbolic import Symbol, as_prim

AddFunction = Callable[[str, BaseFunc], GlobalVar]


def factors_of(module: IRModule, call: Call, result: StructInfo, *, may_cut: bool = True) -> Factors | None:
    """Which dimensions of the call's tensors move together. None if they must all be whole.

    With `may_cut`, a kernel counts as the two that `split_epilogues` can make of it.
    """
    assert isinstance(call.op, Operator)
    found = kernel_call(module.functions, call)
    if found is None:
        return call.op.factors(call, result)
    return factors_once_cut(found) if may_cut and call.op is call_tir else found.factors


def operand_casts(module: IRModule, call: Call, results: Sequence[ShardedType]) -> dict[int, str]:
    """What its tensor operands must be cast to, by position, for a call to give parts that are wide.

    A kernel is rewritten instead. A product keeps its narrow operands, and is given a wide `out_dtype`.
    """
    narrow = next((x.tensor.dtype for x in results if x.held.dtype != x.tensor.dtype), None)
    if narrow is None or kernel_call(module.functions, call):
        return {}
    dtypes = [x.dtype for x in map(tensor_of, leaves(Tuple(call.args).struct_info)) if x]
    wanted = [narrow if "out_dtype" in call.attrs else partial_dtype(dtype, "sum") for dtype in dtypes]
    return {position: dtype for position, dtype in enumerate(wanted) if dtype and dtype != dtypes[position]}


def local_call(
    module: IRModule,
    add_function: AddFunction,
    call: Call,
    blocks: Tuple,
    strategy: Strategy,
    result: StructInfo,
) -> Call:
    """`call` on `blocks` of its operands, with all else that it says of the whole made local.

    `result` is the type of the blocks that it is to give.
    """
    op, block = call.op, tensor_of(result)
    assert isinstance(op, Operator)
    args = tuple(
        ShapeExpr(block.dims)
        if parameter.name == op.result_shape and block and block.dims is not None
        else arg
        for parameter, arg in op.by_parameter(blocks.fields)
    )
    local = replace(call, args=args, sinfo_args=(result,) if call.sinfo_args else ())
    found = kernel_call(module.functions, call)
    if found is None:
        whole = tensor_of(call.struct_info)
        if "out_dtype" in call.attrs and block and whole and block.dtype != whole.dtype:
            return replace(local, attrs=Attrs({**call.attrs, "out_dtype": block.dtype}))
        return local
    return with_local_kernel(local, found, strategy, lambda name, new: add_function(f"{name}_local", new))


def with_local_kernel(call: Call, found: KernelCall, strategy: Strategy, add_function: AddFunction) -> Call:
    """`call`, of the kernel that each device runs under `strategy`."""
    parts = {extent: strategy.parts(label) for extent, label in found.reading.labels.items()}
    if all(count == 1 for count in parts.values()):
        return call
    callee, inputs, *rest = call.args
    assert isinstance(callee, GlobalVar) and isinstance(inputs, Tuple)
    shares = found.reading.shares if strategy.reduced else frozenset()
    kernel, untold = _shrunk(found.kernel, frozenset(parts.items()), len(inputs.fields), shares)
    sizes = (PrimValue(as_prim(found.symbols[symbol])) for symbol in untold)
    local = add_function(callee.name, kernel)
    return replace(call, args=(local, Tuple((*inputs.fields, *sizes)), *rest))


@lru_cache(maxsize=512)  # layers repeat
def _shrunk(
    kernel: PrimFunc, parts: frozenset[tuple[Extent | Axis, int]], input_count: int, shares: frozenset[Buffer]
) -> tuple[PrimFunc, Sequence[Symbol]]:
    return local_kernel(kernel, dict(parts), input_count, shares)
