"""Specialising a kernel for one set of sizes, and normalising it to the few forms that the planner knows.

Sizes become numbers. Every loop counts from zero in steps of one. Axes, windows and integer `Let`s are
substituted away, predicates and `init` become `if`s, and a block keeps only its name.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir.dtypes import BITS, is_float
from workbench.ir.kernel import (
    Allocate,
    Assert,
    Block,
    Body,
    Buffer,
    Evaluate,
    For,
    IfThenElse,
    Let,
    Load,
    PrimFunc,
    Span,
    Stmt,
    Store,
    While,
    statements,
    subexpressions,
)
from workbench.ir.kernel_exprs import Intrinsic
from workbench.ir.scalars import CHOICES
from workbench.runtime.kernels.compaction import Footprint
from workbench.runtime.kernels.folding import fold, folded, in_dtype
from workbench.runtime.kernels.lowering.forms import (
    LANE,
    Barrier,
    CrossThread,
    PackedCall,
    Unsupported,
    callee_of,
    is_unknown,
    launch_level,
)
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Scalar, Symbol, literal, symbols_in
from workbench.tir.accesses import buffers_read, can_inline, stores
from workbench.tir.bounds import ALWAYS, ConstIntBounds, Interval
from workbench.tir.tuple_reductions import simplify_tuple_update
from workbench.tir.visitors import post_order

_FALSE = literal(False)
_MAX_PADDED_TRIPS = 1 << 24
"""A loop whose length varies runs to its greatest length under a mask, if that is known to be below this."""
_MAX_PADDED_TRIPS_FROM_DATA = 1 << 10
"""The same for a length that is read from data, whose bound may be only that of its dtype."""
_MAX_UNROLLED_LAUNCHES = 64
"""Sorts and scans launch once for each bit of a size."""


@dataclass(slots=True)
class Specialized:
    body: Body = ()
    shapes: dict[Buffer, tuple[int, ...]] = field(default_factory=dict)
    bounds: ConstIntBounds = field(default_factory=ConstIntBounds)
    """Of every loop variable."""
    movable: set[Buffer] = field(default_factory=set)
    """The scratch buffers of blocks, which TVM allocates in the innermost loop that has all their uses."""
    footprints: dict[Buffer, Footprint] = field(default_factory=dict)
    """Of the buffers that each block or each thread has a copy of."""
    absorbed: tuple[str, ...] = ()
    """The blocks that undoing its schedule has merged into those that read their results."""


def specialize(kernel: PrimFunc, symbols: Mapping[Symbol, Scalar], has_threads: bool = False) -> Specialized:
    """If the kernel `has_threads`, its bound loops are all kept, and share a variable for each axis."""
    specializer = _Specializer(kernel, symbols, has_threads)
    for buffer in kernel.buffers:
        specializer.record_shape(buffer)
    specializer.result.body = specializer.body((*map(Allocate, kernel.scratch), *kernel.body))
    return specializer.result


class _Specializer:
    def __init__(self, kernel: PrimFunc, symbols: Mapping[Symbol, Scalar], has_threads: bool) -> None:
        self.result = Specialized(movable=set(kernel.scratch))
        self._has_threads, self._is_in_launch = has_threads, False
        self._axes: dict[tuple[str | None, int], Symbol] = {}
        self._has_unknown_calls = any(map(is_unknown, subexpressions(kernel.body)))
        self._kernel_wide = {*kernel.buffers, *kernel.scratch}
        self._values: dict[Symbol, PrimExpr] = {s: literal(value, s.dtype) for s, value in symbols.items()}
        self._corners: dict[Buffer, Load] = {}
        """For each window, the element of its source at which it starts."""
        self._window_shapes: dict[Buffer, list[PrimExpr]] = {}

    def record_shape(self, buffer: Buffer) -> None:
        sizes = [self._scalar(size) for size in buffer.shape]
        shape = tuple(int(size) for size in sizes if isinstance(size, Imm))
        if len(shape) < len(sizes) or self.result.shapes.setdefault(buffer, shape) != shape:
            raise UnsupportedError(f"the shape of `{buffer.name}` changes while the kernel runs")
        if min(shape, default=0) < 0:
            raise WorkbenchError(f"`{buffer.name}` would have the shape {shape}")

    def body(self, body: Body) -> Body:
        made: list[Stmt] = []
        for statement in body:
            try:
                made += [
                    each if each.location else replace(each, location=statement.location)
                    for each in self._statement(statement)
                ]
            except WorkbenchError as error:
                raise error.at(statement.location) from None
            if made and isinstance(made[-1], Unsupported) and isinstance(made[-1].condition, Imm):
                break  # what follows may use names that it would have defined
        return tuple(made)

    def _statement(self, statement: Stmt) -> Iterator[Stmt]:
        if not isinstance(statement, Block):
            yield from self._checks(*statement.expressions)
        match statement:
            case Unsupported() | Barrier():
                yield statement
            case Evaluate() | Let(var=Symbol(dtype="handle")):
                pass
            case PackedCall(args=args):
                yield replace(
                    statement, args=tuple(self._scalar(x) if isinstance(x, PrimExpr) else x for x in args)
                )
            case CrossThread(threads=threads):
                body = self.body(statement.body)
                yield from (
                    [CrossThread(tuple(map(self._scalar, threads)), body)] if self._is_in_launch else body
                )
            case Store(target=target, value=value):
                yield from self._access_checks(target)
                yield Store(self._load(target), self._scalar(value))
            case Let(var=var, value=value):
                self._values[var] = yield from self._captured(var.name, self._scalar(value))
            case Allocate(buffer=buffer):
                self.record_shape(buffer)
                yield statement
            case Assert(condition=condition):
                yield Assert(self._scalar(condition), f"assertion failed: {statement.message}")
            case While(condition=condition):
                yield While(self._scalar(condition), (*self.body(statement.body), *self._checks(condition)))
            case IfThenElse(condition=condition):
                yield from self._branch(self._scalar(condition), statement.then, statement.otherwise)
            case For():
                yield from self._loop(statement)
            case Block(predicate=PrimExpr() as predicate):
                yield from self._checks(predicate)
                yield from self._branch(self._scalar(predicate), (replace(statement, predicate=None),))
            case Block():
                body = simplify_tuple_update(tuple(self._block(statement)), self._kernel_wide)
                yield Block(statement.name, body=body)

    def _captured(self, name: str, value: PrimExpr) -> Generator[Stmt, None, PrimExpr]:
        """An expression that keeps the value that `value` has now."""
        if isinstance(value, Imm) or (not is_float(value.dtype) and can_inline(value)):
            return value
        yield (held := Let(Symbol(name, value.dtype), value))
        return held.var

    def _branch(self, condition: PrimExpr, then: Body, otherwise: Body = ()) -> Body:
        if isinstance(condition, Imm):
            return self.body(then if condition.value else otherwise)
        return (IfThenElse(condition, self.body(then), self.body(otherwise)),)

    def _loop(self, loop: For) -> Iterator[Stmt]:
        dtype = "int32" if loop.var.dtype == "int32" else "int64"  # in which `stop - start` can be negative
        start = yield from self._captured("start", self._scalar(in_dtype(loop.span.start, dtype)))
        stop = yield from self._captured("stop", self._scalar(in_dtype(loop.span.stop, dtype)))
        count = folded("floordiv", folded("add", folded("sub", stop, start), loop.step - 1), loop.step)
        fewest, most = self.result.bounds.of(count)
        if most <= 0:
            return

        is_axis = self._has_threads and launch_level(loop) is not None
        is_padded = most < (_MAX_PADDED_TRIPS if self._is_static(count) else _MAX_PADDED_TRIPS_FROM_DATA)
        # Only a launch is taken at its word. Any other kind matters to the search for races alone.
        kind = loop.kind if loop.kind != "launch_thread" or loop.thread == LANE else "thread_binding"

        def nest(counter: PrimExpr, *loops: tuple[Symbol, int]) -> Body:
            """The body at the iteration `counter`, inside these loops."""
            self.result.bounds.known.update((var, Interval(0, trips - 1)) for var, trips in loops)
            position = folded("add", start, folded("mul", counter, loop.step))
            self._values[loop.var] = in_dtype(position, loop.var.dtype)
            body = self._branch(literal(True) if fewest == most else folded("lt", counter, count), loop.body)
            for var, trips in reversed(loops):
                length = literal(trips, dtype) if fewest == most or is_padded else count
                body = (For(var, Span(literal(0, dtype), length), body, kind, thread=loop.thread),)
            return body

        counter = Symbol(loop.var.name, dtype)
        if is_axis:
            if fewest == most and loop.thread != "vthread":
                counter = self._axes.setdefault((loop.thread, most), counter)
            outer = self._is_in_launch, self._values.get(loop.var)  # a variable may be launched within itself
            self._is_in_launch = True
            body = nest(literal(0, dtype) if most == 1 else in_dtype(counter, dtype), (counter, most))
            self._is_in_launch, self._values[loop.var] = outer[0], counter if outer[1] is None else outer[1]
        elif most == 1:
            body = nest(literal(0, dtype))
        elif fewest == most and most <= _MAX_UNROLLED_LAUNCHES and self._sizes_launches(loop):
            body = tuple(each for trip in range(most) for each in nest(literal(trip, dtype)))
        else:
            body = nest(counter, (counter, most))
            if fewest == most and not self._has_threads and (size := _group_size(counter, most, body)):
                group, member = (Symbol(f"{counter.name}_{part}", dtype) for part in ("group", "member"))
                body = nest(group * size + member, (group, most // size), (member, size))
        yield from body

    def _is_static(self, expr: PrimExpr) -> bool:
        return all(symbol in self.result.bounds.known for symbol in symbols_in(expr))

    def _sizes_launches(self, loop: For) -> bool:
        """Whether the launches in a loop of the host may differ in size from one iteration to the next."""
        if not self._has_threads or self._is_in_launch:
            return False
        inside = list(statements(loop.body))
        varying = {loop.var, *(each.var for each in inside if isinstance(each, Let))}
        extents = (size for each in inside if launch_level(each) for size in each.expressions)
        return any(not varying.isdisjoint(symbols_in(size)) for size in extents)

    def _block(self, block: Block) -> Iterator[Stmt]:
        for axis in block.axes:
            yield from self._checks(axis.value)
            value = self._scalar(in_dtype(axis.value, axis.var.dtype))
            self._values[axis.var] = yield from self._captured(axis.var.name, value)
        self.result.movable.update(block.scratch)
        yield from self.body(tuple(map(Allocate, block.scratch)))
        for window in block.windows:
            corner = []
            for part in window.source.extents:
                start = part.start if isinstance(part, Span) else part
                yield from self._checks(start)
                corner.append((yield from self._captured("start", self._scalar(start))))
            self._window_shapes[window.buffer] = shape = []
            for size in window.buffer.shape:
                shape.append((yield from self._captured("size", self._scalar(size))))
            self._corners[window.buffer] = Load(window.source.buffer, tuple(corner))
        if block.init:
            at_start = [
                folded("eq", self._values[axis.var], self._scalar(axis.domain.start))
                for axis in block.axes
                if axis.kind == "reduce"
            ]
            is_first = reduce(lambda left, right: folded("and", left, right), at_start or [literal(True)])
            yield from self._branch(is_first, block.init)
        yield from self.body(block.body)

    def _load(self, load: Load) -> Load:
        *_, in_source = self._through_windows(load)
        return in_source

    def _through_windows(self, load: Load) -> Iterator[Load]:
        """The same element in the load's own buffer, and then in each that the last is a window of."""
        yield (load := load.with_operands(tuple(map(self._scalar, load.indices))))
        while (corner := self._corners.get(load.buffer)) is not None:
            offsets: list[Dim] = [*[0] * (len(corner.indices) - len(load.indices)), *load.indices]
            pairs = zip(corner.indices, offsets, strict=True)
            yield (
                load := corner.with_operands(tuple(folded("add", start, offset) for start, offset in pairs))
            )

    def _checks(self, *exprs: PrimExpr, unless: PrimExpr = _FALSE) -> Iterator[Assert]:
        """That these expressions stay within their windows, and need no unknown call."""
        for expr in exprs:
            if self._has_unknown_calls and is_unknown(expr):
                yield Unsupported(unless, f"the executor does not know `{callee_of(expr)}`")
                continue
            if not self._has_unknown_calls and (
                not self._corners or buffers_read(expr).isdisjoint(self._corners)
            ):
                continue
            if isinstance(expr, Apply) and expr.op in (*CHOICES, "and", "or"):
                yield from self._checks(expr.args[0], unless=unless)
                holds = self._scalar(expr.args[0])
                fails = fold(Apply("not", (holds,), "bool"))
                for side, skip in zip(
                    expr.args[1:], [holds] if expr.op == "or" else [fails, holds], strict=False
                ):
                    yield from self._checks(side, unless=Apply("or", (unless, skip), "bool"))
                continue
            yield from self._checks(*expr.operands, unless=unless)
            if isinstance(expr, Load):
                yield from self._access_checks(expr, unless)

    def _access_checks(self, load: Load, unless: PrimExpr = _FALSE) -> Iterator[Assert]:
        if load.buffer not in self._corners:
            return
        *in_windows, _ = self._through_windows(load)
        for each in in_windows:
            shape = self._window_shapes[each.buffer]
            message = (
                f"`{load}` is out of bounds for the window `{each.buffer.name}`, of shape {tuple(shape)}"
            )
            for index, size in zip(each.indices, shape, strict=True):
                inside = folded("and", folded("ge", index, 0), folded("lt", index, size))
                if self.result.bounds.of(inside) != ALWAYS:
                    yield Assert(Apply("or", (unless, inside), "bool"), message)

    def _scalar(self, expr: PrimExpr) -> PrimExpr:
        if self._has_unknown_calls and is_unknown(expr):
            # A check fails before this value is used.
            return literal(0, expr.dtype if expr.dtype in BITS else "int64")
        if isinstance(expr, Symbol):
            if expr not in self._values:
                raise WorkbenchError(f"nothing gives `{expr}` a value")
            return self._values[expr]
        if isinstance(expr, Load):
            return self._load(_as_scalar_read(expr) if expr.buffer in self.result.movable else expr)
        if isinstance(expr, Intrinsic) and not self._is_in_launch:  # a lone thread shuffles with itself
            return self._scalar(expr.args[0]) if expr.args else literal(0, expr.dtype)
        return fold(expr.with_operands(tuple(map(self._scalar, expr.operands))))


def _as_scalar_read(load: Load) -> Load:
    """A read of a scratch buffer of one element gives that element, whatever a variable index comes to.

    LLVM takes the index to be zero, and TVM's prefill attention for the CPU depends on that.
    """
    if not all(isinstance(size, Imm) and size.value == 1 for size in load.buffer.shape):
        return load
    return load.with_operands(tuple(x if isinstance(x, Imm) else literal(0, x.dtype) for x in load.indices))


def _group_size(counter: Symbol, trips: int, body: Body) -> int | None:
    """The `c` of a `counter // c` that a sum reads at, as in a grouped convolution.

    With one loop over the groups and one within them, that index is a slice and the sum a matrix product.
    """
    updates = tuple(each.value for each in stores(body) if each.target.buffer in buffers_read(each.value))
    quotients = (
        node.args for node in post_order(updates) if isinstance(node, Apply) and node.op == "floordiv"
    )
    sizes = (int(size) for dividend, size in quotients if dividend is counter and isinstance(size, Imm))
    return max((size for size in sizes if 1 < size < trips and trips % size == 0), default=None)
