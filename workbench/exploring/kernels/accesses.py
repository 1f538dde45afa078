"""The elements that an iteration of a kernel reads and writes.

Only indices and conditions are computed. Each free loop is an axis of its own in NumPy's broadcasting, so an
index is as large as the loops that it depends on, and not as the nest. A value that comes from memory is
unknown: as an index it stands for its whole axis, and as a condition for both outcomes.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from workbench.exploring.kernels.elements import Elements, Product, require_few
from workbench.ir import kernel as ir
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Body, Buffer, For, Load, Span, Stmt
from workbench.ir.kernel_exprs import Intrinsic
from workbench.ir.scalars import CHOICES, HINTS
from workbench.ops.parameters import Array
from workbench.runtime.kernels.arithmetic import apply, constant
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol

_Known = Array | None
_JUMPS = ir.Break | ir.Continue | ir.Return


@dataclass(frozen=True, slots=True)
class Footprint:
    """What an iteration does with one buffer."""

    reads: Elements
    writes: Elements
    is_exact: bool
    """False if data, a jump or an unknown call has a say. The iteration then touches at most these."""
    is_out_of_bounds: bool
    """Whether it also goes outside the buffer."""


@dataclass(frozen=True, slots=True)
class Choice:
    """An iteration, in terms of the loops of the body that is followed."""

    values: Mapping[For, int]
    scope: For | None
    """Only the statements in this loop count."""


@dataclass(frozen=True, slots=True)
class _Context:
    values: dict[Symbol, _Known]
    counts: bool
    """Whether it is within the scope of the choice."""
    rank: int = 0
    """The number of free loops. The innermost has the first axis."""
    conditions: tuple[Array, ...] = ()
    is_exact: bool = True
    threads: Mapping[str, tuple[Array, int]] = field(default_factory=dict)
    """For each free thread axis, the positions along it and their count."""

    def where(self, condition: _Known, holds: bool = True) -> "_Context":
        if condition is None:
            return replace(self, is_exact=False)
        condition = np.asarray(condition, bool) == holds
        return self if condition.all() else replace(self, conditions=(*self.conditions, condition))

    @property
    def is_dead(self) -> bool:
        return not all(condition.any() for condition in self.conditions)


def thread_axis(loop: For) -> str | None:
    """The axis of a launch that a loop is bound to. Each loop over plain virtual threads is on its own."""
    return None if loop.thread == "vthread" else loop.thread


class AccessFollower:
    """`body` has no vectors. `owners` gives the buffer that each alias or window is part of."""

    def __init__(
        self, shapes: Mapping[Buffer, tuple[int, ...]], owners: Mapping[Buffer, Buffer], choice: Choice
    ) -> None:
        self._shapes, self._owners, self._choice = shapes, owners, choice
        self._products: dict[tuple[Buffer, bool], list[Product]] = defaultdict(list)
        self._certain: dict[tuple[Buffer, bool], list[Product]] = defaultdict(list)
        self._out_of_bounds: set[Buffer] = set()
        self._windows: dict[Buffer, tuple[Buffer, list[_Known]]] = {}

    def footprints(self, body: Body, sizes: Mapping[Symbol, int]) -> dict[Buffer, Footprint]:
        values: dict[Symbol, _Known] = {x: np.asarray(n, numpy_dtype(x.dtype)) for x, n in sizes.items()}
        with np.errstate(all="ignore"):
            self._body(body, _Context(values, self._choice.scope is None))
        touched = {buffer for buffer, _ in self._products} | self._out_of_bounds
        return {buffer: self._footprint(buffer) for buffer in self._shapes if buffer in touched}

    def _footprint(self, buffer: Buffer) -> Footprint:
        """It is exact if the accesses that are in doubt add nothing to the others."""
        found, is_exact = [], True
        for key in (buffer, False), (buffer, True):
            found.append(elements := Elements(self._shapes[buffer], self._products[key]))
            if len(self._certain[key]) < len(self._products[key]):
                is_exact &= len(Elements(elements.shape, self._certain[key])) == len(elements)
        return Footprint(found[0], found[1], is_exact, buffer in self._out_of_bounds)

    # Statements

    def _body(self, body: Body, context: _Context) -> None:
        for statement in () if context.is_dead else body:
            inner = list(ir.statements((statement,)))
            jumps = any(isinstance(each, _JUMPS) for each in inner)
            if context.counts or self._choice.scope in inner or isinstance(statement, ir.Let):
                is_cut_short = jumps and isinstance(statement, For)
                self._statement(statement, context.where(None) if is_cut_short else context)
            context = context.where(None) if jumps else context

    def _statement(self, statement: Stmt, context: _Context) -> None:
        match statement:
            case ir.Store(target=target, value=value):
                self._value(value, context)
                self._access(target, context, is_write=True)
            case ir.Let(var=var, value=value):
                context.values[var] = self._value(value, context)
            case For():
                self._loop(statement, context)
            case ir.While(condition=condition):
                self._value(condition, context)
                self._body(statement.body, context.where(None))
            case ir.IfThenElse(condition=condition):
                holds = self._value(condition, context)
                self._body(statement.then, context.where(holds))
                self._body(statement.otherwise, context.where(holds, False))
            case ir.Block():
                self._block(statement, context)
            case ir.Unparsed():
                for buffer in self._shapes:
                    self._anywhere_in(buffer, context, is_written=True)
            case _:
                written = ir.written_buffers((statement,)) if isinstance(statement, ir.Evaluate) else ()
                for expr in statement.expressions:
                    self._value(expr, context, written)
                for body in statement.bodies:
                    self._body(body, context)

    def _loop(self, loop: For, context: _Context) -> None:
        context = replace(context, counts=True) if loop is self._choice.scope else context
        start, stop = (self._value(end, context) for end in loop.expressions)
        value: _Known = None
        if loop in self._choice.values:
            value = np.asarray(self._choice.values[loop])
        elif start is not None and stop is not None:
            count = max(0, -(-int(np.max(stop - start)) // loop.step))
            positions, widest = context.threads.get(axis := thread_axis(loop) or "", (None, -1))
            if positions is None or count > widest:  # a thread has one index, however many loops name it
                require_few(count)
                positions = np.arange(count).reshape(-1, *[1] * context.rank) if count != 1 else np.asarray(0)
                threads = {**context.threads, axis: (positions, count)} if axis else context.threads
                context = replace(context, rank=context.rank + (count != 1), threads=threads)
            value = start + positions * loop.step
        context.values[loop.var] = None if value is None else value.astype(numpy_dtype(loop.var.dtype))
        runs = None if value is None or start is None or stop is None else (start <= value) & (value < stop)
        if value is None or value.size:
            self._body(loop.body, context.where(runs))

    def _block(self, block: ir.Block, context: _Context) -> None:
        if block.predicate is not None:
            context = context.where(self._value(block.predicate, context))
        context.values.update({axis.var: self._value(axis.value, context) for axis in block.axes})
        for window in block.windows:
            corner = (part.start if isinstance(part, Span) else part for part in window.source.extents)
            self._windows[window.buffer] = window.source.buffer, [self._value(x, context) for x in corner]
        first = context
        for axis in block.axes if block.init else ():
            if axis.kind == "reduce":
                value, start = context.values[axis.var], self._value(axis.domain.start, context)
                first = first.where(None if value is None or start is None else value == start)
        self._body(block.init, first)
        self._body(block.body, context)

    # Expressions

    def _value(self, expr: PrimExpr, context: _Context, written: Collection[Buffer] = ()) -> _Known:
        """Notes the accesses in `expr`. `written` is what a call in it may write through a pointer."""
        match expr:
            case Symbol():
                return context.values.get(expr)
            case Imm():
                return constant(expr)
            case Load():
                self._access(expr, context, is_write=False)
            case Apply():
                return self._operation(expr, context)
            case ir.BufferData(buffer=buffer) | Intrinsic(name="address_of", args=(Load(buffer=buffer),)):
                self._anywhere_in(buffer, context, is_written=buffer in written)
            case _:
                targets = expr.destinations if isinstance(expr, Intrinsic) else ()
                for operand in expr.operands:
                    if isinstance(operand, Load) and any(operand is each for each in targets):
                        self._access(operand, context, is_write=True)
                    else:
                        self._value(operand, context, written)
        return None

    def _operation(self, expr: Apply, context: _Context) -> _Known:
        first = self._value(expr.args[0], context)
        if expr.op in HINTS:
            return first
        # An operand that its guard rules out is not loaded, which is how padding stays in bounds.
        if expr.op in CHOICES:
            contexts = [context.where(first), context.where(first, False)]
        elif expr.op in ("and", "or"):
            contexts = [context.where(first, expr.op == "and")]
        else:
            contexts = [context] * len(expr.args[1:])
        operands: list[Any] = [first, *map(self._value, expr.args[1:], contexts)]
        if any(each is None for each in operands):
            return None
        require_few(math.prod(_common_shape(operands)))
        if expr.op in CHOICES:
            return np.where(*operands)
        return np.asarray(apply(NumpyBackend(), expr.op, operands, expr.dtype))

    # Accesses

    def _access(self, load: Load, context: _Context, *, is_write: bool) -> None:
        buffer, indices = load.buffer, [self._value(index, context) for index in load.indices]
        while buffer in self._windows:
            buffer, corner = self._windows[buffer]
            padded = [np.asarray(0)] * (len(corner) - len(indices)) + indices
            indices = [None if a is None or b is None else a + b for a, b in zip(corner, padded, strict=True)]
        self._note(buffer, indices, context, is_write=is_write)

    def _anywhere_in(self, buffer: Buffer, context: _Context, *, is_written: bool) -> None:
        while buffer in self._owners:
            buffer = self._owners[buffer]
        for is_write in {False, is_written}:
            self._note(buffer, [None] * len(buffer.shape), context.where(None), is_write=is_write)

    def _note(self, buffer: Buffer, indices: Sequence[_Known], context: _Context, *, is_write: bool) -> None:
        if not context.counts or buffer not in self._shapes:
            return
        shape, product, strays = self._shapes[buffer], {}, False
        known = {axis: index for axis, index in enumerate(indices) if index is not None}
        for axes, conditions in _independent(known, context.conditions):
            common = _common_shape([*(known[axis] for axis in axes), *conditions])
            require_few(math.prod(common))
            runs = np.broadcast_to(reduce(np.logical_and, conditions, np.True_), common)
            if not runs.any():
                return
            if axes:
                points = np.stack([np.broadcast_to(known[axis], common)[runs] for axis in axes])
                inside = ((points >= 0) & (points < np.array([[shape[axis]] for axis in axes]))).all(axis=0)
                product[axes] = points[:, inside] if axes[1:] else np.unique(points[:, inside])[None]
                strays |= not inside.all()
        product |= {(axis,): np.arange(size)[None] for axis, size in enumerate(shape) if axis not in known}
        if strays and context.is_exact:
            self._out_of_bounds.add(buffer)
        if all(points.size for points in product.values()):
            self._products[buffer, is_write].append(product)
            if context.is_exact and len(known) == len(shape):
                self._certain[buffer, is_write].append(product)


def _common_shape(arrays: Sequence[Array]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(np.shape(each) for each in arrays))


def _independent(
    indices: Mapping[int, Array], conditions: Sequence[Array]
) -> Iterator[tuple[tuple[int, ...], list[Array]]]:
    """The axes and the conditions, in groups that share no free loop."""
    arrays = [*indices.values(), *conditions]
    groups: list[tuple[set[int], list[int]]] = []
    for position, array in enumerate(arrays):
        loops = {loop for loop, size in enumerate(reversed(np.shape(array))) if size > 1}
        joined = [group for group in groups if group[0] & loops]
        groups = [group for group in groups if not group[0] & loops]
        members = [position, *(member for _, others in joined for member in others)]
        groups.append((loops.union(*(others for others, _ in joined)), members))
    axes = list(indices)
    for _, members in groups:
        own = tuple(sorted(axes[at] for at in members if at < len(axes)))
        yield own, [arrays[at] for at in members if at >= len(axes)]
