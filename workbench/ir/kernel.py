"""Kernels: TensorIR functions, which are loops over buffers.

A body is a flat tuple of statements, and what a `Let`, an `Allocate` or a `DeclBuffer` defines is visible to
the rest of its body. Scalars are `workbench.symbolic` expressions, with the further nodes of `buffers.py` and
`kernel_exprs.py`. Both operands of an operation have one dtype. Buffers, like symbols, are told apart by
identity.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from workbench.errors import Location
from workbench.ir.attrs import NO_ATTRS, Attrs
from workbench.ir.buffers import (
    WRITE,
    Buffer as Buffer,
    BufferData as BufferData,
    Load as Load,
    Region as Region,
    Span as Span,
    loads as loads,
)
from workbench.ir.dtypes import lanes
from workbench.ir.expr import BaseFunc
from workbench.ir.global_info import Target
from workbench.ir.kernel_exprs import GlobalCall, Intrinsic
from workbench.ir.struct_info import OBJECT, VOID, FuncStructInfo, PrimStructInfo, StructInfo
from workbench.symbolic import Imm, PrimExpr, Symbol, symbols_in

Body: TypeAlias = tuple["Stmt", ...]
LoopKind: TypeAlias = Literal["serial", "parallel", "vectorized", "unroll", "thread_binding", "launch_thread"]
AxisKind: TypeAlias = Literal["spatial", "reduce", "scan", "opaque"]


@dataclass(frozen=True, slots=True, eq=False)
class Stmt:
    """A statement of a kernel. `location` is the user's line that it came from."""

    location: Location | None = field(default=None, compare=False, repr=False, kw_only=True)

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        """The scalars that the statement itself computes."""
        return ()

    @property
    def bodies(self) -> tuple[Body, ...]:
        return ()

    @property
    def definitions(self) -> tuple[Buffer | Symbol, ...]:
        """What it defines for its bodies or, if it has none, for the rest of the body that it is in."""
        return ()


@dataclass(frozen=True, slots=True, eq=False)
class Store(Stmt):
    """`target = value`, for one element of a buffer or one vector."""

    target: Load
    value: PrimExpr

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return *self.target.indices, self.value


@dataclass(frozen=True, slots=True, eq=False)
class Let(Stmt):
    """Computes `value` once, and names it `var` for the rest of the body."""

    var: Symbol
    value: PrimExpr
    is_local_scalar: bool = field(default=False, compare=False)
    """Whether it was written `x: T.int32 = value`, which TVM reads as a variable that could be assigned."""

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return (self.value,)

    @property
    def definitions(self) -> tuple[Buffer | Symbol, ...]:
        return (self.var,)


@dataclass(frozen=True, slots=True, eq=False)
class Allocate(Stmt):
    """A scratch buffer, which is new each time the statement is reached."""

    buffer: Buffer
    annotations: Attrs = NO_ATTRS

    @property
    def definitions(self) -> tuple[Buffer | Symbol, ...]:
        return (self.buffer,)


@dataclass(frozen=True, slots=True, eq=False)
class DeclBuffer(Stmt):
    """A buffer over the memory that the pointer `data` points to, which other buffers may share."""

    buffer: Buffer
    data: PrimExpr

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return self.data, *self.buffer.placement

    @property
    def definitions(self) -> tuple[Buffer | Symbol, ...]:
        return (self.buffer,)


@dataclass(frozen=True, slots=True, eq=False)
class Evaluate(Stmt):
    """Computes `value` for its effects, as in the call of an intrinsic."""

    value: PrimExpr

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return (self.value,)


@dataclass(frozen=True, slots=True, eq=False)
class Attr(Stmt):
    """`T.attr`: tells a compiler that within `body`, the property `key` of `node` is `value`."""

    node: PrimExpr | Buffer | Target
    key: str
    value: PrimExpr
    body: Body = ()

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return (self.value,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@dataclass(frozen=True, slots=True, eq=False)
class Return(Stmt):
    """Ends the kernel, with `value` as its result."""

    value: PrimExpr

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return (self.value,)


@dataclass(frozen=True, slots=True, eq=False)
class Break(Stmt):
    """Leaves the innermost loop."""


@dataclass(frozen=True, slots=True, eq=False)
class Continue(Stmt):
    """Goes on to the next iteration of the innermost loop."""


@dataclass(frozen=True, slots=True, eq=False)
class Unparsed(Stmt):
    """The only statement of a kernel that is kept as its text, because of what `reason` says."""

    signature: str
    """All that stands between the kernel's name and the colon."""
    lines: tuple[str, ...]
    type_variables: tuple[str, ...]
    """The sizes that the text expects to be declared before it."""
    uses: tuple[PrimExpr, ...]
    """What it may do: write through a pointer to any parameter, and call the kernels that it names."""
    reason: str = field(compare=False)

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return self.uses


@dataclass(frozen=True, slots=True, eq=False)
class Assert(Stmt):
    """Stops the run with `message` if the condition is false."""

    condition: PrimExpr
    message: str
    kind: str = "RuntimeError"
    parts: tuple[str, ...] = field(default=(), compare=False)
    """The pieces of `message`, if TVM holds it in several."""

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return (self.condition,)


@dataclass(frozen=True, slots=True, eq=False)
class For(Stmt):
    """A loop. One with a `thread` is spread over a GPU's threads. Other kinds are hints for a compiler."""

    var: Symbol
    span: Span
    body: Body
    kind: LoopKind = "serial"
    step: int = 1
    thread: str | None = None
    annotations: Attrs = NO_ATTRS

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return self.span.start, self.span.stop

    @property
    def definitions(self) -> tuple[Buffer | Symbol, ...]:
        return (self.var,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@dataclass(frozen=True, slots=True, eq=False)
class While(Stmt):
    """Repeats `body` as long as the condition holds."""

    condition: PrimExpr
    body: Body

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return (self.condition,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@dataclass(frozen=True, slots=True, eq=False)
class IfThenElse(Stmt):
    """Runs `then` if the condition holds, and `otherwise` if it does not."""

    condition: PrimExpr
    then: Body
    otherwise: Body = ()

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return (self.condition,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True, slots=True, eq=False)
class Axis:
    """A variable of a block, which ranges over `domain` and is bound to `value`."""

    var: Symbol
    kind: AxisKind
    domain: Span
    value: PrimExpr


@dataclass(frozen=True, slots=True, eq=False)
class Window:
    """`T.match_buffer` in a block: a buffer that stands for a region. It lacks the region's leading ones."""

    buffer: Buffer
    source: Region


@dataclass(frozen=True, slots=True, eq=False)
class Block(Stmt):
    """A unit of computation, skipped where `predicate` is false.

    `init` runs before `body` when every reduce axis is at the start of its domain. `reads` and `writes` are
    kept as they were declared, or are None; nothing relies on them.
    """

    name: str = field(compare=False)
    axes: tuple[Axis, ...] = ()
    body: Body = ()
    init: Body = ()
    predicate: PrimExpr | None = None
    scratch: tuple[Buffer, ...] = ()
    windows: tuple[Window, ...] = ()
    reads: tuple[Region, ...] | None = None
    writes: tuple[Region, ...] | None = None
    attrs: Attrs = NO_ATTRS
    no_realize: bool = field(default=False, compare=False)
    """Whether TVM holds it with no `SBlockRealize` around it."""

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return *(axis.value for axis in self.axes), *(() if self.predicate is None else (self.predicate,))

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.init, self.body

    @property
    def definitions(self) -> tuple[Buffer | Symbol, ...]:
        matched = [window.buffer for window in self.windows]
        layouts = (symbol for buffer in matched for symbol in buffer.layout_symbols)
        return *(axis.var for axis in self.axes), *self.scratch, *layouts, *matched


@dataclass(frozen=True, eq=False, repr=False)
class PrimFunc(BaseFunc):
    """A kernel. It writes into some of its buffers, and returns a scalar if `result` is a dtype."""

    params: tuple[Buffer | Symbol, ...]
    body: Body
    scratch: tuple[Buffer, ...] = ()
    attrs: Attrs = NO_ATTRS
    result: str | None = None
    s_tir: bool = field(default=True, compare=False)
    """Whether TVM is to read it as schedulable TensorIR, which is the dialect that has blocks."""

    @property
    def buffers(self) -> list[Buffer]:
        """The parameters that are buffers."""
        return [param for param in self.params if isinstance(param, Buffer)]

    @property
    def unparsed(self) -> Unparsed | None:
        """Its text, if that is all that is known of it."""
        return next((each for each in self.body[:1] if isinstance(each, Unparsed)), None)

    @property
    def size_symbols(self) -> dict[Symbol, None]:
        """The symbols in the shapes of the parameters, as an ordered set."""
        return dict.fromkeys(x for buffer in self.buffers for size in buffer.shape for x in symbols_in(size))

    @cached_property
    def callees(self) -> list[str]:
        """The other kernels of its module that it calls."""
        return sorted({each.name for each in subexpressions(self.body) if isinstance(each, GlobalCall)})

    @cached_property  # every pass asks at every call
    def struct_info(self) -> FuncStructInfo:
        result = VOID if self.result is None else PrimStructInfo(self.result)
        is_pure = self.result is not None and not written_params(self) and not _has_effects(self.body)
        return FuncStructInfo(list(map(_param_struct_info, self.params)), result, purity=is_pure)


def _has_effects(body: Body) -> bool:
    return any(isinstance(each, Intrinsic) and each.has_effects for each in subexpressions(body))


def _param_struct_info(param: Buffer | Symbol) -> StructInfo:
    if isinstance(param, Buffer):
        return param.struct_info if lanes(param.dtype) == 1 else OBJECT  # Relax has no vectors
    return OBJECT if param.dtype == "handle" else PrimStructInfo(param.dtype, param)


def symbols_defined_by(params: Iterable[Buffer | Symbol]) -> set[Symbol]:
    sizes = ((*each.shape, *each.placement) if isinstance(each, Buffer) else (each,) for each in params)
    return {size for group in sizes for size in group if isinstance(size, Symbol)}


def statements(body: Body) -> Iterator[Stmt]:
    """Every statement in `body`, in the order of the text."""
    pending = list(body)[::-1]
    while pending:
        yield (statement := pending.pop())
        for inner in reversed(statement.bodies):
            pending += reversed(inner)


def subexpressions(body: Body) -> Iterator[PrimExpr]:
    """Every expression that `body` computes, with all of their operands."""
    pending = [expr for statement in statements(body) for expr in statement.expressions]
    while pending:
        yield (expr := pending.pop())
        pending += expr.operands


def written_buffers(body: Body) -> set[Buffer]:
    """The buffers that `body` may change: directly, or through a window, an alias or a pointer."""
    return {each for each in _written(body) if isinstance(each, Buffer)}


def written_params(kernel: PrimFunc) -> list[Buffer | Symbol]:
    """The parameters whose memory `kernel` may change, which are buffers and handles."""
    written = _written(kernel.body)
    return [param for param in kernel.params if param in written]


def _written(body: Body) -> set[Buffer | Symbol]:
    written: set[Buffer | Symbol] = set()
    # From the end, so that all the uses of a name are known when its definition is reached.
    for statement in reversed(list(statements(body))):
        match statement:
            case Store():
                written.add(statement.target.buffer)
            case Block():
                for window in reversed(statement.windows):
                    if window.buffer in written:
                        written.add(window.source.buffer)
        names_pointer = isinstance(statement, DeclBuffer | Let) and statement.definitions[0] not in written
        for expr in statement.expressions:
            written.update(_written_through(expr, is_written=not names_pointer))
    return written


def _written_through(expr: PrimExpr, is_written: bool) -> Iterator[Buffer | Symbol]:
    """What `expr` points to if it `is_written` through, and what the calls in it are given to write."""
    match expr:
        case BufferData(buffer=name) | (Symbol(dtype="handle") as name) if is_written:
            yield name
        case Intrinsic(name="address_of", args=[Load(buffer=buffer)]) if is_written:
            yield buffer
        case Intrinsic(name="tvm_access_ptr", args=[*_, Imm(value=mask)]):
            is_written = is_written and bool(int(mask) & WRITE)
        case Intrinsic(name="tvm_struct_get" | "isnullptr"):
            is_written = is_written and expr.dtype == "handle"
        case Intrinsic():
            is_written = is_written or expr.has_effects
            yield from (each.buffer for each in expr.destinations if isinstance(each, Load))
    for operand in expr.operands:
        yield from _written_through(operand, is_written)
