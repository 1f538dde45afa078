"""The few forms that a lowered kernel has beside loops, branches, blocks and stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workbench.ir.dtypes import BITS
from workbench.ir.kernel import (
    Assert,
    Block,
    Body,
    Buffer,
    For,
    IfThenElse,
    Load,
    PrimFunc,
    Span,
    Stmt,
    Store,
    statements,
    subexpressions,
    written_buffers,
)
from workbench.ir.kernel_exprs import Intrinsic, StringImm
from workbench.symbolic import PrimExpr, Symbol, literal

LANE = "lane"
"""The thread of a loop over the lanes of a vector. Like a warp's threads, all read before any writes."""

THREAD_ID = Intrinsic("thread_id", (), "int32")
"""The number of a thread in its block, in which threadIdx.x counts fastest."""
THREAD_INTRINSICS = ("thread_id", "on_thread")


def on_thread(value: Load, thread: PrimExpr) -> Intrinsic:
    """An element of the local memory of the thread with this number."""
    return Intrinsic("on_thread", (value, thread), value.dtype)


@dataclass(frozen=True, slots=True, eq=False)
class Barrier(Stmt):
    """The threads of a block wait for each other. It has no `scope` if the kernel only implies it."""

    scope: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class CrossThread(Stmt):
    """A reduction across `threads`: each of them runs `body` once in the place of each, in order."""

    threads: tuple[PrimExpr, ...]
    body: Body

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return self.threads

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@dataclass(frozen=True, slots=True, eq=False)
class Unsupported(Assert):
    """Stands for what the executor does not know. The condition holds wherever that is not needed."""


@dataclass(frozen=True, slots=True, eq=False)
class PackedCall(Stmt):
    """A call of a packed function on whole scratch buffers, which it may write to."""

    name: str
    args: tuple[Buffer | PrimExpr | str, ...]

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return tuple(arg for arg in self.args if isinstance(arg, PrimExpr))


def unsupported(message: str) -> Unsupported:
    return Unsupported(literal(False), message)


def launch_level(statement: Stmt) -> Literal["block", "thread"] | None:
    """Whether a statement is a loop over the blocks of a GPU's grid, or over the threads of a block."""
    if not isinstance(statement, For) or statement.thread is None:
        return None
    if statement.thread.startswith("blockIdx."):
        return "block"
    return "thread" if statement.thread.startswith(("threadIdx.", "vthread", "cthread")) else None


def counted(var: Symbol, count: int | PrimExpr, body: Sequence[Stmt]) -> For:
    """`for var in range(count)`."""
    stop = literal(count, var.dtype) if isinstance(count, int) else count
    return For(var, Span(literal(0, var.dtype), stop), tuple(body))


def each_element(shape: Sequence[int | PrimExpr], body: Callable[..., Stmt]) -> Stmt:
    """A nest of loops around `body(i, j, ...)`."""
    indices = [Symbol(f"i{axis}") for axis in range(len(shape))]
    nest = body(*indices)
    for index, size in reversed(list(zip(indices, shape, strict=True))):
        nest = counted(index, size, [nest])
    return nest


def copied(source: Buffer, target: Buffer) -> Stmt:
    return each_element(source.shape, lambda *at: Store(Load(target, at), Load(source, at)))


def map_bodies(statement: Stmt, change: Callable[[Body], Body]) -> Stmt:
    """`statement` with each of its own bodies changed."""
    if isinstance(statement, IfThenElse):
        return replace(statement, then=change(statement.then), otherwise=change(statement.otherwise))
    if isinstance(statement, Block):
        return replace(statement, init=change(statement.init), body=change(statement.body))
    if (body := getattr(statement, "body", None)) is None:
        return statement
    return replace(statement, body=change(body))  # type: ignore[call-arg]


def stored_buffers(body: Body) -> set[Buffer]:
    """As `written_buffers`, less what only an unknown call is given: such a call fails before it writes."""
    kept = (each for each in statements(body) if isinstance(each, Store | Block))
    return written_buffers(
        tuple(
            Store(each.target.with_operands(()), literal(0))
            if isinstance(each, Store)
            else Block(each.name, windows=each.windows)
            for each in kept
        )
    )


def calls_in(kernel: PrimFunc) -> set[str]:
    """The names of the intrinsics that a kernel calls."""
    return {expr.name for expr in subexpressions(kernel.body) if type(expr) is Intrinsic}


def is_unknown(expr: PrimExpr) -> bool:
    """Whether lowering has left a call, or a pointer that is used as a value."""
    return expr.dtype == "handle" or (isinstance(expr, Intrinsic) and expr.name not in THREAD_INTRINSICS)


def callee_of(expr: PrimExpr) -> str:
    """What to call an unknown expression in a message."""
    if not isinstance(expr, Intrinsic):
        return repr(expr)
    names = [arg for arg in expr.args[:2] if isinstance(arg, StringImm) and arg.value not in BITS]
    callee = repr(expr).partition("(")[0]
    return f"{callee}({names[0]}, ...)" if names else callee
