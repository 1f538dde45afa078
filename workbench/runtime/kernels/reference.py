"""What a kernel means, one element at a time. The array programs are tested against this.

It shares only scalar arithmetic with them. A vector is an array of lanes, and a pointer is an array of the
bytes from it on. The bound loops of a schedule are serial loops. If a kernel has calls that threads make
together, each thread is a generator that runs alone until the next of those, so no barrier may be missing.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import kernel as ir
from workbench.ir.dtypes import element_dtype, lanes, numpy_dtype
from workbench.ir.kernel import Body, Buffer, For, Load, PrimFunc, Span, Stmt
from workbench.ir.kernel_exprs import Broadcast, Intrinsic, LetExpr, Ramp, Shuffle, StringImm
from workbench.ir.scalars import CHOICES, HINTS
from workbench.ops.parameters import Array
from workbench.runtime.kernels.arguments import bind_symbols
from workbench.runtime.kernels.arithmetic import apply, constant
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol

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


class _Thread:
    def __init__(self, values: dict[Any, Any], has_threads: bool) -> None:
        self._values, self._has_threads = values, has_threads
        """Of the symbols, and of the shuffles in the current statement. A buffer's is an array."""
        self._data: dict[Buffer, Array] = {}
        self._index: dict[str, int] | None = None
        """Inside a launch, this thread's position along each axis."""
        self._number = 0
        self._shared: dict[tuple[Buffer, int], Array] = {}
        self._allocations: dict[Buffer, int] = defaultdict(int)
        self._scalars: set[Buffer] = set()
        """The scratch buffers of blocks that have one element."""
        self._tags: dict[Symbol, str | None] = {}
        self._reducer: Any = None

    def name(self, name: Buffer | Symbol, array: Array, data: Array) -> None:
        if isinstance(name, Symbol):
            self._values[name] = data
            return
        self._values[name], self._data[name] = array, data
        size = array.itemsize * lanes(name.dtype)
        offset = (array.ctypes.data - data.ctypes.data) // size
        strides = array.strides[: len(name.strides)]
        for part, value in (*zip(name.strides, strides, strict=True), (name.elem_offset, offset * size)):
            if isinstance(part, Symbol) and part not in name.shape:
                self._values[part] = value // size

    def _declare(self, buffer: Buffer, data: Array | None) -> None:
        """A buffer over these bytes, or else over new ones."""
        dtype, count = numpy_dtype(element_dtype(buffer.dtype)), lanes(buffer.dtype)
        shape, size = self._integers(buffer.shape), dtype.itemsize * count
        strides = self._integers(buffer.strides) or [math.prod(shape[at + 1 :]) for at in range(len(shape))]
        offset = 0 if buffer.elem_offset is None else int(self._value(buffer.elem_offset))
        if data is None:
            data = np.zeros((offset + (shape[0] * strides[0] if shape else 1)) * size, np.uint8)
        array = np.ndarray(
            (*shape, count), dtype, data, offset * size, (*(each * size for each in strides), dtype.itemsize)
        )
        self._values[buffer], self._data[buffer] = array if count > 1 else array[..., 0], data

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
            yield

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

    # Values

    def _integers(self, exprs: Sequence[PrimExpr]) -> tuple[int, ...]:
        return tuple(int(self._value(expr)) for expr in exprs)

    def _position(self, load: Load) -> tuple[Any, ...]:
        position = tuple(self._value(index).tolist() for index in load.indices)
        shape = self._values[load.buffer].shape
        for index, size in zip(position, shape, strict=False):
            if not all(0 <= each < size for each in (index if isinstance(index, list) else [index])):
                raise WorkbenchError(f"`{load}` is out of bounds: {position} is not within {shape}")
        return position

    def _value(self, expr: PrimExpr) -> Array:
        match expr:
            case Symbol(dtype="handle"):
                return self._values[expr]
            case Symbol():
                return np.asarray(self._values[expr]).astype(numpy_dtype(element_dtype(expr.dtype)))
            case Imm():
                return constant(expr)
            case Load(buffer=buffer, indices=indices) if buffer in self._scalars and not all(
                isinstance(index, Imm) for index in indices
            ):
                return self._values[buffer].flat[0]  # as in LLVM, which takes such an index to be zero
            case Load():
                element = self._values[expr.buffer][self._position(expr)]
                return element.flatten() if element.ndim else element
            case Apply():
                return self._operation(expr)
            case ir.BufferData(buffer=buffer):
                return self._data[buffer]
            case Ramp(base=base, stride=stride):
                return self._value(base) + self._value(stride) * np.arange(expr.lanes, dtype=base.dtype)
            case Broadcast(value=value):
                return np.repeat(self._value(value), expr.lanes)
            case Shuffle(vectors=vectors):
                return np.hstack(list(map(self._value, vectors)))[list(expr.indices)].squeeze()
            case LetExpr():
                self._values[expr.var] = self._value(expr.value)
                return self._value(expr.body)
            case Intrinsic(name="address_of", args=(Load() as load,)):
                data, element = (
                    self._data[load.buffer],
                    self._values[load.buffer][(*self._position(load), ...)],
                )
                return data[element.ctypes.data - data.ctypes.data :]
            case Intrinsic(
                name="tvm_access_ptr", args=(Intrinsic(args=(StringImm(value=dtype),)), data, offset, *_)
            ):
                size = numpy_dtype(element_dtype(dtype)).itemsize * lanes(dtype)
                return self._value(data)[int(self._value(offset)) * size :]
            case Intrinsic(name="tvm_warp_activemask"):
                return np.uint32(2**32 - 1)
            case Intrinsic() if id(expr) in self._values:
                return self._values[id(expr)]
        raise UnsupportedError(f"the reference does not know `{expr}`")

    def _operation(self, expr: Apply) -> Array:
        first, dtype = self._value(expr.args[0]), element_dtype(expr.dtype)
        if expr.op in HINTS:
            return first
        if expr.op == "reinterpret":
            return np.frombuffer(first.tobytes(), numpy_dtype(dtype)).squeeze()
        if expr.op in CHOICES:
            return (
                np.where(first, *map(self._value, expr.args[1:]))
                if first.ndim
                else self._value(expr.args[1 if first else 2])
            )
        if expr.op in ("and", "or") and not first.ndim and bool(first) == (expr.op == "or"):
            return first
        return apply(NumpyBackend(), expr.op, [first, *map(self._value, expr.args[1:])], dtype)
