"""Kernels: TensorIR functions, which are loops over buffers.

A body is a flat tuple of statements, and what a `Let` or an `Allocate` defines is visible to the rest of
its body. Scalars are `workbench.symbolic` expressions with `Load` as one more leaf, and both operands of
an operation have one dtype. Buffers, like symbols, are told apart by identity.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from workbench import limits
from workbench.errors import Location, WorkbenchError
from workbench.ir.attrs import NO_ATTRS, Attrs
from workbench.ir.dtypes import is_integer
from workbench.ir.expr import BaseFunc
from workbench.ir.node import Node
from workbench.ir.scalars import kernel_scalar
from workbench.ir.struct_info import VOID, FuncStructInfo, PrimStructInfo, StructInfo, TensorStructInfo
from workbench.symbolic import PrimExpr, Symbol, symbols_in

Body: TypeAlias = tuple["Stmt", ...]
LoopKind: TypeAlias = Literal["serial", "parallel", "vectorized", "unroll", "thread_binding"]
AxisKind: TypeAlias = Literal["spatial", "reduce", "scan", "opaque"]


@dataclass(frozen=True, slots=True, eq=False)
class Buffer(Node):
    """A dense row-major array. Indexing it gives a `Load`, or a `Region` if there is a slice."""

    name: str
    shape: tuple[PrimExpr, ...]
    dtype: str = "float32"
    scope: str = "global"

    __iter__ = None  # or Python would index it with 0, 1, 2, ... for ever

    @property
    def struct_info(self) -> TensorStructInfo:
        return TensorStructInfo(self.shape, self.dtype)

    def spell(self) -> str:
        """How it is written in an attribute, outside the text of its kernel."""
        return self.name

    def __getitem__(self, key: Any) -> "Load | Any":  # not `Region`, or mypy would refuse `A[i] * B[i]`
        parts = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(parts) != len(self.shape):
            raise WorkbenchError(
                f"`{self.name}` has {len(self.shape)} dimensions, but is indexed with {len(parts)}"
            )
        if not any(isinstance(part, slice) for part in parts):
            return Load(self, tuple(map(self._index, parts)))
        return Region(self, tuple(map(self._span, parts, self.shape)))

    def _index(self, value: Any) -> PrimExpr:
        if not is_integer((index := kernel_scalar(value)).dtype):
            raise WorkbenchError(f"an index of `{self.name}` must be an integer, and `{index}` is not")
        return index

    def _span(self, part: Any, size: PrimExpr) -> "PrimExpr | Span":
        if not isinstance(part, slice):
            return self._index(part)
        if part.step is not None:
            raise WorkbenchError(f"a region of `{self.name}` cannot have a step")
        start, stop = 0 if part.start is None else part.start, size if part.stop is None else part.stop
        return Span(self._index(start), self._index(stop))


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Load(PrimExpr, limits.Measured):
    """One element of a buffer."""

    buffer: Buffer
    indices: tuple[PrimExpr, ...]

    def __post_init__(self) -> None:
        self._measure(self.indices, limits.SCALAR_PARTS, limits.INDEX_DEPTH)

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.buffer.dtype

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.indices

    def with_operands(self, operands: tuple[PrimExpr, ...]) -> "Load":
        return Load(self.buffer, operands)

    def written_form(self) -> object:
        return self.buffer, *(index.written_form() for index in self.indices)

    def __repr__(self) -> str:
        return f"{self.buffer.name}[{', '.join(map(repr, self.indices)) or '()'}]"


@dataclass(frozen=True, slots=True, eq=False)
class Span:
    """The integers from `start` up to, but not including, `stop`."""

    start: PrimExpr
    stop: PrimExpr


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    """A box of a buffer: one index or one span for each dimension."""

    buffer: Buffer
    extents: tuple[PrimExpr | Span, ...]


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
    """`target = value`, for one element of a buffer."""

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

    @property
    def definitions(self) -> tuple[Buffer | Symbol, ...]:
        return (self.buffer,)


@dataclass(frozen=True, slots=True, eq=False)
class Assert(Stmt):
    """Stops the run with `message` if the condition is false."""

    condition: PrimExpr
    message: str

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return (self.condition,)


@dataclass(frozen=True, slots=True, eq=False)
class For(Stmt):
    """A loop. Its kind, thread and annotations are hints for a compiler: every loop means the serial one."""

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

    @property
    def expressions(self) -> tuple[PrimExpr, ...]:
        return *(axis.value for axis in self.axes), *(() if self.predicate is None else (self.predicate,))

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.init, self.body

    @property
    def definitions(self) -> tuple[Buffer | Symbol, ...]:
        return *(axis.var for axis in self.axes), *self.scratch, *(window.buffer for window in self.windows)


@dataclass(frozen=True, eq=False, repr=False)
class PrimFunc(BaseFunc):
    """A kernel. It returns nothing, and writes its results into some of its buffers."""

    params: tuple[Buffer | Symbol, ...]
    body: Body
    scratch: tuple[Buffer, ...] = ()
    attrs: Attrs = NO_ATTRS

    @property
    def buffers(self) -> list[Buffer]:
        """The parameters that are buffers."""
        return [param for param in self.params if isinstance(param, Buffer)]

    @property
    def size_symbols(self) -> dict[Symbol, None]:
        """The symbols in the shapes of the parameters, as an ordered set."""
        return dict.fromkeys(x for buffer in self.buffers for size in buffer.shape for x in symbols_in(size))

    @cached_property  # every pass asks at every call
    def struct_info(self) -> FuncStructInfo:
        params: list[StructInfo] = [
            param.struct_info if isinstance(param, Buffer) else PrimStructInfo(param.dtype, param)
            for param in self.params
        ]
        return FuncStructInfo(params, VOID, purity=False)


def symbols_defined_by(params: Iterable[Buffer | Symbol]) -> set[Symbol]:
    shapes = (param.shape if isinstance(param, Buffer) else (param,) for param in params)
    return {size for shape in shapes for size in shape if isinstance(size, Symbol)}


def statements(body: Body) -> Iterator[Stmt]:
    """Every statement in `body`, in the order of the text."""
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from statements(inner)


def loads(expr: PrimExpr) -> Iterator[Load]:
    """Every load in `expr`, those in the indices of others included."""
    if isinstance(expr, Load):
        yield expr
    for operand in expr.operands:
        yield from loads(operand)


def written_buffers(body: Body) -> set[Buffer]:
    """The buffers that `body` may change, directly or through a window."""
    found = list(statements(body))
    written = {statement.target.buffer for statement in found if isinstance(statement, Store)}
    for window in reversed([w for block in found if isinstance(block, Block) for w in block.windows]):
        if window.buffer in written:
            written.add(window.source.buffer)
    return written
