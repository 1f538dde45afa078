"""Which kernels the analyses of loops can see through.

Those analyses take the loads and stores of a kernel for all that it does, and expect every loop to run to its
end. Pointers, aliases, vectors, jumps and calls with effects break that. A kernel with any of them is opaque:
it is not fused or sharded, and nothing is assumed about what it writes.
"""

from collections import Counter
from functools import lru_cache

from workbench.ir.dtypes import lanes
from workbench.ir.kernel import (
    Allocate,
    Assert,
    Attr,
    Block,
    Buffer,
    For,
    IfThenElse,
    Let,
    PrimFunc,
    Stmt,
    Store,
    While,
    statements,
    subexpressions,
)
from workbench.ir.kernel_exprs import Intrinsic, StringImm
from workbench.symbolic import Imm, PrimExpr, Symbol, symbols_in


@lru_cache(maxsize=4096)  # layers repeat
def is_opaque(kernel: PrimFunc) -> bool:
    """Whether `kernel` may do more than its scalar loads and stores show."""
    if kernel.result is not None or not all(_is_scalar(param.dtype) for param in kernel.params):
        return True
    if not all(map(_is_structured, statements(kernel.body))):
        return True
    expressions = list(subexpressions(kernel.body))
    return not all(map(_is_arithmetic, expressions)) or _depends_on_layout(kernel, expressions)


def _is_scalar(dtype: str) -> bool:
    return dtype != "handle" and lanes(dtype) == 1


def _is_structured(statement: Stmt) -> bool:
    match statement:
        case For():
            return statement.kind != "launch_thread"
        case Attr():
            return not isinstance(statement.node, Buffer)
    return isinstance(statement, Store | Let | Allocate | Assert | While | IfThenElse | Block)


def _is_arithmetic(expr: PrimExpr) -> bool:
    has_effects = isinstance(expr, Intrinsic) and not expr.is_pure
    return not has_effects and (_is_scalar(expr.dtype) or isinstance(expr, StringImm))


def _depends_on_layout(kernel: PrimFunc, expressions: list[PrimExpr]) -> bool:
    """Whether it fixes or reads the strides or the offset of a parameter. Leaving them open is harmless."""
    placed = [part for buffer in kernel.buffers for part in buffer.placement]
    if not placed:
        return False
    sizes = (symbol for buffer in kernel.buffers for size in buffer.shape for symbol in symbols_in(size))
    uses = Counter(
        each for each in (*placed, *sizes, *kernel.params, *expressions) if isinstance(each, Symbol)
    )
    return not all(
        uses[x] == 1 if isinstance(x, Symbol) else isinstance(x, Imm) and not x.value for x in placed
    )
