"""What a kernel means, one element at a time. The array programs are tested against this."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import (
    Allocate,
    Assert,
    Block,
    Body,
    Buffer,
    For,
    IfThenElse,
    Let,
    Load,
    PrimFunc,
    Span,
    Stmt,
    Store,
    While,
)
from workbench.ir.scalars import CHOICES
from workbench.ops.parameters import Array
from workbench.runtime.kernels.arguments import bind_symbols
from workbench.runtime.kernels.arithmetic import apply, constant
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.symbolic import Apply, Imm, PrimExpr, Scalar, Symbol


def run_reference(kernel: PrimFunc, args: Sequence[Any]) -> list[Any]:
    """Copies of the arguments, as they are once the kernel has run."""
    copies = [np.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    interpreter = _Interpreter(bind_symbols(kernel, copies))
    interpreter.buffers.update(
        (param, copy) for param, copy in zip(kernel.params, copies, strict=True) if isinstance(param, Buffer)
    )
    with np.errstate(all="ignore"):
        interpreter.run((*map(Allocate, kernel.scratch), *kernel.body))
    return copies


class _Interpreter:
    def __init__(self, symbols: Mapping[Symbol, Scalar]) -> None:
        self.buffers: dict[Buffer, Array] = {}
        self._values: dict[Symbol, Any] = dict(symbols)

    def run(self, body: Body) -> None:
        for statement in body:
            try:
                self._statement(statement)
            except WorkbenchError as error:
                raise error.at(statement.location) from None

    def _statement(self, statement: Stmt) -> None:
        match statement:
            case Store(target=target, value=value):
                self.buffers[target.buffer][self._position(target)] = self._value(value)
            case Let(var=var, value=value):
                self._values[var] = self._value(value)
            case Allocate(buffer=buffer):
                self.buffers[buffer] = np.zeros(self._integers(buffer.shape), numpy_dtype(buffer.dtype))
            case Assert() if not self._value(statement.condition):
                raise WorkbenchError(f"assertion failed: {statement.message}")
            case For():
                start, stop = self._integers(statement.expressions)
                for position in range(start, stop, statement.step):
                    self._values[statement.var] = position
                    self.run(statement.body)
            case While():
                while self._value(statement.condition):
                    self.run(statement.body)
            case IfThenElse():
                self.run(statement.then if self._value(statement.condition) else statement.otherwise)
            case Block() if statement.predicate is None or self._value(statement.predicate):
                self._block(statement)

    def _block(self, block: Block) -> None:
        self._values.update((axis.var, self._value(axis.value)) for axis in block.axes)
        self.run(tuple(map(Allocate, block.scratch)))
        for window in block.windows:
            starts = [part.start if isinstance(part, Span) else part for part in window.source.extents]
            corner = self._position(Load(window.source.buffer, tuple(starts)))
            shape = self._integers(window.buffer.shape)
            dropped = len(corner) - len(shape)
            box = (slice(start, start + size) for start, size in zip(corner[dropped:], shape, strict=True))
            self.buffers[window.buffer] = self.buffers[window.source.buffer][(*corner[:dropped], *box, ...)]
        reduced = [axis for axis in block.axes if axis.kind == "reduce"]
        if all(self._value(axis.var) == self._value(axis.domain.start) for axis in reduced):
            self.run(block.init)
        self.run(block.body)

    def _integers(self, exprs: Sequence[PrimExpr]) -> tuple[int, ...]:
        return tuple(int(self._value(expr)) for expr in exprs)

    def _position(self, load: Load) -> tuple[int, ...]:
        position, shape = self._integers(load.indices), self.buffers[load.buffer].shape
        if not all(0 <= index < size for index, size in zip(position, shape, strict=True)):
            raise WorkbenchError(f"`{load}` is out of bounds: {position} is not within {shape}")
        return position

    def _value(self, expr: PrimExpr) -> Array:
        if isinstance(expr, Symbol):
            return np.asarray(self._values[expr]).astype(numpy_dtype(expr.dtype))
        if isinstance(expr, Imm):
            return constant(expr)
        if isinstance(expr, Load):
            return self.buffers[expr.buffer][self._position(expr)]
        assert isinstance(expr, Apply)
        first = self._value(expr.args[0])
        if expr.op in CHOICES:
            return self._value(expr.args[1 if first else 2])
        if expr.op in ("and", "or") and bool(first) == (expr.op == "or"):
            return first
        return apply(NumpyBackend(), expr.op, [first, *map(self._value, expr.args[1:])], expr.dtype)
