"""Writing vectors as scalars. A buffer of vectors gains a last dimension, and a store a loop over lanes."""

from dataclasses import fields, replace
from typing import Any

from workbench.ir.dtypes import element_dtype, lanes
from workbench.ir.kernel import (
    Allocate,
    Axis,
    Buffer,
    BufferData,
    Let,
    Load,
    PrimFunc,
    Region,
    Span,
    Stmt,
    Store,
    Window,
    statements,
    subexpressions,
)
from workbench.ir.kernel_exprs import Broadcast, Intrinsic, Ramp, Shuffle
from workbench.ir.scalars import kernel_scalar
from workbench.runtime.kernels.lowering.bits import joined, piece, reinterpreted
from workbench.runtime.kernels.lowering.forms import LANE, counted, map_bodies
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, literal, select
from workbench.tir.accesses import can_inline

_FIRST = literal(0, "int32")


def without_vectors(kernel: PrimFunc) -> PrimFunc:
    defined = (*kernel.params, *kernel.scratch, *(x for s in statements(kernel.body) for x in s.definitions))
    if all(lanes(each.dtype) == 1 for each in (*defined, *subexpressions(kernel.body))):
        return kernel
    scalars = _Scalars()
    params = tuple(scalars.buffer(each) if isinstance(each, Buffer) else each for each in kernel.params)
    scratch = tuple(map(scalars.buffer, kernel.scratch))
    return replace(kernel, params=params, scratch=scratch, body=scalars.body(kernel.body))


class _Scalars:
    def __init__(self) -> None:
        self._buffers: dict[Buffer, Buffer] = {}
        self._vectors: dict[Symbol, PrimExpr] = {}
        """What the vector that each `Let` names is read from."""

    def buffer(self, buffer: Buffer) -> Buffer:
        if (count := lanes(buffer.dtype)) > 1 and buffer not in self._buffers:
            strides = [kernel_scalar(stride * count) for stride in buffer.strides]
            # Left open, they are dense.
            is_dense = all(isinstance(stride, Symbol) for stride in buffer.strides)
            offset = buffer.elem_offset
            self._buffers[buffer] = replace(
                buffer,
                shape=(*buffer.shape, literal(count)),
                dtype=element_dtype(buffer.dtype),
                strides=() if is_dense else (*strides, literal(1)),
                elem_offset=None if offset is None else kernel_scalar(offset * count),
            )
        return self._buffers.get(buffer, buffer)

    def body(self, body: tuple[Stmt, ...]) -> tuple[Stmt, ...]:
        return tuple(
            replace(each, location=statement.location)
            for statement in body
            for each in self._statement(statement)
        )

    def _statement(self, statement: Stmt) -> list[Stmt]:
        match statement:
            case Store(target=target, value=value):
                return [self._store(target, value, statement)]
            case Let(var=var, value=value) if lanes(var.dtype) > 1:
                if "int" in var.dtype and can_inline(value):
                    self._vectors[var] = value
                    return []
                self._vectors[var] = held = Load(Buffer(var.name, (), var.dtype), ())
                return [Allocate(self.buffer(held.buffer)), self._store(held, value, statement)]
        own = {
            name: self._part(getattr(statement, name)) for name in _SCALAR_FIELDS if hasattr(statement, name)
        }
        return [map_bodies(replace(statement, **own), self.body)]

    def _part(self, part: Any) -> Any:
        """A field of a statement that holds scalars and buffers."""
        match part:
            case tuple():
                return tuple(map(self._part, part))
            case PrimExpr():
                return self.lane(part, _FIRST)
            case Buffer():
                return self.buffer(part)
            case Region(buffer=buffer, extents=extents):
                every_lane = [Span(_FIRST, literal(lanes(buffer.dtype)))] * (lanes(buffer.dtype) > 1)
                return Region(self.buffer(buffer), (*self._part(extents), *every_lane))
            case Span() | Axis() | Window():
                return replace(
                    part, **{field.name: self._part(getattr(part, field.name)) for field in fields(part)}
                )
        return part

    def _store(self, target: Load, value: PrimExpr, origin: Stmt) -> Stmt:
        count = lanes(target.dtype)
        lane = _FIRST if count == 1 else Symbol("lane", "int32")
        store = Store(self._element(target, lane), self.lane(value, lane), location=origin.location)
        if not isinstance(lane, Symbol):
            return store
        return replace(counted(lane, count, [store]), kind="launch_thread", thread=LANE)

    def lane(self, expr: PrimExpr, lane: PrimExpr) -> PrimExpr:
        """One lane of a vector. A scalar is the same in every lane."""
        lane = _FIRST if lanes(expr.dtype) == 1 else lane
        match expr:
            case Symbol() if expr in self._vectors:
                return self.lane(self._vectors[expr], lane)
            case Load():
                return self._element(expr, lane)
            case BufferData(buffer=buffer):
                return BufferData(self.buffer(buffer))
            case Ramp(base=base, stride=stride):
                return kernel_scalar(self.lane(base, lane) + self.lane(stride, lane) * lane, base.dtype)
            case Broadcast(value=value):
                return self.lane(value, lane)
            case Shuffle():
                return self._shuffled(expr, lane)
            case Apply(op="reinterpret", args=(source,)):
                return self._reinterpreted(source, expr.dtype, lane)
            case Apply() | Intrinsic():
                args = tuple(self.lane(arg, lane) for arg in expr.args)
                return replace(expr, args=args, dtype=element_dtype(expr.dtype))
        return expr

    def _element(self, load: Load, lane: PrimExpr) -> Load:
        count, buffer = lanes(load.buffer.dtype), self.buffer(load.buffer)
        if count == 1:
            return Load(buffer, tuple(self.lane(index, lane) for index in load.indices))
        which, within = (_FIRST, lane) if count == lanes(load.dtype) else (lane // count, lane % count)
        return Load(buffer, (*(self.lane(index, which) for index in load.indices), within))

    def _shuffled(self, shuffle: Shuffle, lane: PrimExpr) -> PrimExpr:
        sources = [(vector, at) for vector in shuffle.vectors for at in range(lanes(vector.dtype))]

        def among(start: int, stop: int) -> PrimExpr:
            if stop - start == 1:
                vector, at = sources[shuffle.indices[start]]
                return self.lane(vector, literal(at, "int32"))
            middle = (start + stop) // 2
            return select(lane < middle, among(start, middle), among(middle, stop))

        return among(int(lane), int(lane) + 1) if isinstance(lane, Imm) else among(0, len(shuffle.indices))

    def _reinterpreted(self, source: PrimExpr, dtype: str, lane: PrimExpr) -> PrimExpr:
        element, have, want = element_dtype(dtype), lanes(source.dtype), lanes(dtype)
        if have == want:
            return reinterpreted(self.lane(source, lane), element)
        if want > have:
            return piece(self.lane(source, lane // (want // have)), lane % (want // have), element)
        count = have // want
        return joined([self.lane(source, lane * count + place) for place in range(count)], element)


_SCALAR_FIELDS = ("value", "condition", "predicate", "span", "axes", "buffer", "data", "scratch", "windows")
