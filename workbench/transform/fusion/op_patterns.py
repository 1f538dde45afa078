"""The op pattern of a kernel, which decides what it fuses with, inferred from its index expressions."""

from collections.abc import Iterator
from enum import IntEnum

from workbench.ir import IRModule, PrimFunc
from workbench.ir.kernel import Block, Body, Load, Store, statements
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, symbols_in
from workbench.tir.accesses import buffers_read, reads, stores
from workbench.tir.opacity import is_opaque
from workbench.tir.reductions import match_reduction
from workbench.transform.passes import Pass, PassContext, for_each

OP_PATTERN = "op_pattern"


class OpPattern(IntEnum):
    """TVM's numbers. The higher the number, the less the kernel fuses with."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    ANCHOR = 4
    """A matmul, a convolution or a softmax, which only takes in the elementwise work that follows it."""
    OPAQUE = 8


def AnnotateTIROpPattern() -> Pass:
    """Give each kernel the `op_pattern` attribute that `FuseOps` goes by, unless it has one."""
    return Pass("AnnotateTIROpPattern", for_each(PrimFunc, _annotated))


def _annotated(kernel: PrimFunc, module: IRModule, context: PassContext) -> PrimFunc:
    if OP_PATTERN in kernel.attrs:
        return kernel
    return kernel.with_attr(OP_PATTERN, int(kernel_pattern(kernel)))


def kernel_pattern(kernel: PrimFunc) -> OpPattern:
    if is_opaque(kernel):
        return OpPattern.OPAQUE
    pattern = OpPattern.ELEMENTWISE
    for block in _outer_blocks(kernel.body):
        if block is None:
            return OpPattern.OPAQUE
        own = _block_pattern(block)
        is_output = any(store.target.buffer in kernel.params for store in stores(block.body))
        finishes_reduction = pattern is OpPattern.REDUCTION and own <= OpPattern.INJECTIVE and is_output
        pattern = OpPattern.ANCHOR if finishes_reduction else max(pattern, own)
    return pattern


def _outer_blocks(body: Body) -> Iterator[Block | None]:
    """The blocks that compute, and None for each store that is in no block."""
    for statement in body:
        if isinstance(statement, Block) and (statement.axes or not _has_blocks(statement.body)):
            yield statement
        elif isinstance(statement, Store):
            yield None
        else:
            for inner in statement.bodies:
                yield from _outer_blocks(inner)


def _has_blocks(body: Body) -> bool:
    return any(isinstance(statement, Block) for statement in statements(body))


def _block_pattern(block: Block) -> OpPattern:
    writes = stores(block.body)
    if len({store.target.indices for store in writes}) != 1:
        return OpPattern.OPAQUE
    store, read = writes[-1], [load for load, _ in reads(block.body)]
    accesses = {_access_pattern(load, store.target) for load in read}
    if accesses == {OpPattern.ELEMENTWISE, OpPattern.BROADCAST}:
        return OpPattern.ELEMENTWISE  # as in adding a bias
    if OpPattern.OPAQUE not in accesses:
        return max(accesses, default=OpPattern.ELEMENTWISE)
    reduced = {axis.var for axis in block.axes if axis.kind == "reduce"}
    if not reduced:
        return OpPattern.OPAQUE
    slides = any(
        not isinstance(index, Symbol) and not reduced.isdisjoint(symbols_in(index))
        for load in read
        for index in load.indices
    )
    return OpPattern.ANCHOR if slides or _is_contraction(store) else OpPattern.REDUCTION


def _access_pattern(load: Load, target: Load) -> OpPattern:
    """How the element that is read follows from the element that is written."""
    if load.indices == target.indices:
        return OpPattern.ELEMENTWISE
    remaining = iter(target.indices)
    varying = [
        index
        for index, size in zip(load.indices, load.buffer.shape, strict=True)
        if not (isinstance(index, Imm) and isinstance(size, Imm) and size.value == 1)
    ]
    if all(isinstance(index, Symbol) and index in remaining for index in varying):
        return OpPattern.BROADCAST
    is_plain = all(isinstance(index, Symbol) for index in target.indices)
    reads_data = any(map(buffers_read, load.indices))
    if is_plain and not reads_data and set(symbols_in(load)) <= set(target.indices):
        return OpPattern.INJECTIVE
    return OpPattern.OPAQUE


def _is_contraction(store: Store) -> bool:
    """Whether it is `C[i, j] += A[i, k] * B[k, j]`: each factor serves several elements of the result."""
    match match_reduction(Store(store.target, _without_casts(store.value))):
        case ("add", Apply(op="mul", args=factors)):
            written = set(symbols_in(store.target))
            return all(isinstance(x, Load) and not written <= set(symbols_in(x)) for x in factors)
    return False


def _without_casts(expr: PrimExpr) -> PrimExpr:
    if not isinstance(expr, Apply):
        return expr
    args = tuple(map(_without_casts, expr.args))
    return args[0] if expr.op == "cast" else expr.with_operands(args)
