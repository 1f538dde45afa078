"""What a kernel means, one element at a time. The array programs are tested against this.

It shares only scalar arithmetic with them. The bound loops of a schedule are serial loops. If a kernel has
calls that threads make together, each thread is a generator that runs alone until the next of those, so no
barrier may be missing. It knows neither tensor cores nor packed functions.
"""

import copy
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import kernel as ir
from workbench.ir.dtypes import lanes
from workbench.ir.kernel import Body, Buffer, For, Load, PrimFunc, Span, Stmt
from workbench.ir.kernel_exprs import Intrinsic
from workbench.ops.parameters import Array
from workbench.runtime.kernels.arguments import bind_symbols
from workbench.runtime.kernels.reference.values import Evaluator
from workbench.symbolic import Imm, PrimExpr, Symbol

Run: TypeAlias = Generator[Any, list[Any], None]
"""A thread. To wait for the others, it yields what it offers them, and is sent what each of them offered."""

_TOGETHER = ("tvm_storage_sync", "tvm_thread_allreduce", "tvm_warp_shuffle")
_THREAD_AXES = ("threadIdx.z", "threadIdx.y", "threadIdx.x")


class _Return(Exception):
    pass


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


def run_reference(kernel: PrimFunc, args: Sequence[Any]) -> list[Any]:
    """Copies of the arguments, as they are once the kernel has run, and then what it returns, if anything."""
    copies = [np.array(arg, order="C") if isinstance(arg, np.ndarray) else arg for arg in args]
    host = _Thread(bind_symbols(kernel, copies), any(map(_is_collective, ir.subexpressions(kernel.body))))
    for param, data in zip(kernel.params, copies, strict=True):
        if isinstance(data, np.ndarray):
            host.name(param, data, data.reshape(-1).view(np.uint8))
    host.allocate_scratch(kernel.scratch)
    try:
        with np.errstate(all="ignore"):
            _in_turns([host.run(kernel.body)])
    except _Return as returned:
        return [*copies, *returned.args]
    return copies


def _is_collective(expr: PrimExpr) -> bool:
    return isinstance(expr, Intrinsic) and expr.name.startswith(_TOGETHER)


def _in_turns(threads: Sequence[Run]) -> None:
    offers: Any = None
    running = dict(enumerate(threads))
    while running:
        received, offers = offers, [None] * len(threads)
        for number, thread in list(running.items()):
            try:
                offers[number] = thread.send(received)
            except StopIteration:
                del running[number]


class _Thread(Evaluator):
    def __init__(self, values: dict[Any, Any], has_threads: bool) -> None:
        super().__init__(values)
        self._has_threads = has_threads
        self._index: dict[str, int] | None = None
        """Inside a launch, this thread's position along each axis."""
        self._number = 0
        self._shared: dict[tuple[Buffer, int], Array] = {}
        self._allocations: dict[Buffer, int] = defaultdict(int)
        self._tags: dict[Symbol, str | None] = {}
        self._reducer: Any = None

    def allocate_scratch(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            self._allocate(buffer)
            if lanes(buffer.dtype) == 1 and all(isinstance(x, Imm) and x.value == 1 for x in buffer.shape):
                self._scalars.add(buffer)

    def _allocate(self, buffer: Buffer) -> None:
        self._declare(buffer, None)
        self._allocations[buffer] += 1
        if self._index is not None and buffer.scope.startswith("shared"):
            self._declare(
                buffer, self._shared.setdefault((buffer, self._allocations[buffer]), self._data[buffer])
            )

    # Statements

    def run(self, body: Body) -> Run:
        for statement in body:
            try:
                if self._index is not None:
                    yield from self._shuffles(statement.expressions)
                yield from self._statement(statement)
            except WorkbenchError as error:
                raise error.at(statement.location) from None

    def _statement(self, statement: Stmt) -> Run:
        match statement:
            case ir.Store(target=target, value=value):
                position, array = self._position(target), self._values[target.buffer]
                array[position] = np.reshape(self._value(value), array[position].shape)
            case ir.Let(var=var, value=value):
                self._values[var] = self._value(value)
            case ir.Allocate(buffer=buffer):
                self._allocate(buffer)
            case ir.DeclBuffer(buffer=buffer, data=data):
                self._declare(buffer, self._value(data))
            case ir.Assert() if not self._value(statement.condition):
                raise WorkbenchError(f"assertion failed: {statement.message}")
            case For(thread=str()) if self._has_threads:
                yield from self._bound_loop(statement)
            case For():
                start, stop = self._integers(statement.expressions)
                yield from self._loop(
                    statement.body, self._count(statement.var, range(start, stop, statement.step))
                )
            case ir.While(condition=condition):
                yield from self._loop(statement.body, iter(lambda: bool(self._value(condition)), False))
            case ir.IfThenElse():
                yield from self.run(
                    statement.then if self._value(statement.condition) else statement.otherwise
                )
            case ir.Block() if statement.predicate is None or self._value(statement.predicate):
                yield from self._block(statement)
            case ir.Attr():
                self._reducer = statement.node if statement.key == "reduce_scope" else self._reducer
                yield from self.run(statement.body)
            case ir.Evaluate(value=Intrinsic(name="tvm_storage_sync")):
                yield None
            case ir.Evaluate(value=Intrinsic(name="tvm_thread_allreduce", args=args)):
                yield from self._allreduce(args)
            case ir.Evaluate(value=value):
                self._value(value)
            case ir.Return(value=value):
                raise _Return(self._value(value))
            case ir.Break():
                raise _Break
            case ir.Continue():
                raise _Continue

    def _count(self, var: Symbol, positions: range) -> Iterator[object]:
        for self._values[var] in positions:
            yield None

    def _loop(self, body: Body, iterations: Iterator[object]) -> Run:
        with suppress(_Break):
            for _ in iterations:
                with suppress(_Continue):
                    yield from self.run(body)

    def _block(self, block: ir.Block) -> Run:
        self._values.update((axis.var, self._value(axis.value)) for axis in block.axes)
        self.allocate_scratch(block.scratch)
        for window in block.windows:
            source = window.source.buffer
            starts = [part.start if isinstance(part, Span) else part for part in window.source.extents]
            corner, shape = self._position(Load(source, tuple(starts))), self._integers(window.buffer.shape)
            dropped = len(corner) - len(shape)
            box = (slice(start, start + size) for start, size in zip(corner[dropped:], shape, strict=True))
            self.name(window.buffer, self._values[source][(*corner[:dropped], *box, ...)], self._data[source])
        reduced = [axis for axis in block.axes if axis.kind == "reduce"]
        if all(self._value(axis.var) == self._value(axis.domain.start) for axis in reduced):
            yield from self.run(block.init)
        yield from self.run(block.body)

    # Threads

    def _bound_loop(self, loop: For) -> Run:
        if self._index is None:
            self._launch(loop)
            return
        start, stop = self._integers(loop.expressions)
        self._tags[loop.var] = loop.thread
        self._values[loop.var] = position = start + self._index[str(loop.thread)]
        if position < stop:
            with suppress(_Return):
                yield from self.run(loop.body)

    def _launch(self, launch: For) -> None:
        extents: dict[str, int] = defaultdict(lambda: 1)
        for loop in ir.statements((launch,)):
            if isinstance(loop, For) and loop.thread:
                extents[loop.thread] = max(
                    extents[loop.thread], int(self._value(loop.span.stop - loop.span.start))
                )
        grid = [tag for tag in extents if tag not in _THREAD_AXES]
        scratch = [buffer for buffer in self._allocations if buffer.scope != "global"]
        for block in product(*(range(extents[tag]) for tag in grid)):
            shared: dict[tuple[Buffer, int], Array] = {}
            threads = []
            for number, position in enumerate(product(*(range(extents[tag]) for tag in _THREAD_AXES))):
                thread = copy.copy(self)
                thread._values, thread._data = dict(self._values), dict(self._data)
                thread._index = dict(zip((*grid, *_THREAD_AXES), (*block, *position), strict=True))
                thread._number, thread._shared, thread._allocations = number, shared, defaultdict(int)
                threads.append(thread.run((*map(ir.Allocate, scratch), launch)))
            _in_turns(threads)

    def _allreduce(self, args: Sequence[Any]) -> Run:
        count, reducer = int(args[0]), self._reducer
        across = {self._tags.get(var) for var in args[2 * count + 2 :] if isinstance(var, Symbol)}
        group = [position for tag, position in (self._index or {}).items() if tag not in across]
        terms = args[1 : count + 1] if self._value(args[count + 1]) else reducer.identities
        offers = yield group, [self._value(term) for term in terms]
        totals = list(map(self._value, reducer.identities))
        for values in (values for others, values in filter(None, offers) if others == group):
            self._values.update(zip((*reducer.lhs, *reducer.rhs), (*totals, *values), strict=True))
            totals = list(map(self._value, reducer.results))
        for target, total in zip(args[count + 2 :], totals, strict=False):
            self._values[target.buffer][self._position(target)] = total

    def _shuffles(self, exprs: Sequence[PrimExpr]) -> Run:
        for expr in exprs:
            yield from self._shuffles(expr.operands)
            if isinstance(expr, Intrinsic) and expr.name.startswith("tvm_warp_shuffle"):
                operand, width = self._integers(expr.args[2:4])
                first, lane = divmod(self._number, width)
                sources = {"up": lane - operand, "down": lane + operand, "xor": lane ^ operand}
                source = sources.get(expr.name.rpartition("_")[2], operand % width)
                offers = yield self._value(expr.args[1])
                self._values[id(expr)] = offers[first * width + (source if 0 <= source < width else lane)]
