"""Which loops of a kernel walk along which dimensions of its buffers.

A loop is tied to a dimension if each block of its iterations touches only the matching block of that
dimension: `A[i]`, and also `A[i * 4 + j]` and `A[i // 4]`. Any other use of its variable pins it, as any
other index pins the dimension. What is pinned cannot be split.
"""

from typing import NamedTuple, TypeAlias

from workbench.ir.kernel import Allocate, Axis, Block, Buffer, For, Let, Load, PrimFunc, Store
from workbench.symbolic import Dim, PrimExpr, Symbol, exact_quotient, same_size, simplify, symbols_in
from workbench.tir.accesses import Nest, buffers_read, can_inline, walk
from workbench.tir.affine import Affine, affine_form, expressions_in
from workbench.tir.bounds import Bounds, Interval

Extent: TypeAlias = For | tuple[Buffer, int]
"""What can be split: a loop, or a dimension of a buffer."""


class InlinedStore(NamedTuple):
    """A store, written over the variables of its loops."""

    target: Load
    value: PrimExpr
    nest: Nest


class LoopAccesses:
    def __init__(self, kernel: PrimFunc) -> None:
        self.ties: list[tuple[For, Extent]] = []
        self.pinned: set[Extent] = set()
        self.periods: list[tuple[For, Dim]] = []
        """Loops that can only be cut between whole periods of an index, with their number of periods."""
        self.nests: list[tuple[For, ...]] = []
        self.axes: dict[Axis, For] = {}
        """The loop that each axis of a block follows."""
        self.writes: list[InlinedStore] = []
        self.inspected: set[Buffer] = set()
        """The buffers that are read for something other than the value of a store."""
        self.private: set[tuple[For, Buffer]] = set()
        """Scratch that is new in each iteration of a loop."""
        self._known_bounds: dict[tuple[For, ...], Bounds] = {}
        self._sizes = kernel.size_symbols
        self._parameters = {*self._sizes, *(param for param in kernel.params if isinstance(param, Symbol))}
        for statement, nest in walk(kernel.body):
            match statement:
                case Store():
                    target, value = nest.inlined_load(statement.target), nest.inlined(statement.value)
                    self._value(target, nest)
                    self._value(value, nest)
                    self.writes.append(InlinedStore(target, value, nest))
                case Let():
                    self._bind(statement.value, nest)
                case Allocate():
                    self.private.update((loop, statement.buffer) for loop in nest.loops)
                case For():
                    self._inspect(nest, *statement.expressions)
                    self.nests.append((*nest.loops, statement))
                    if not self.is_regular(statement):
                        self.pinned.add(statement)
                case Block():
                    self._block(statement, nest)
                case _:
                    self._inspect(nest, *statement.expressions)

    def is_regular(self, loop: For) -> bool:
        """Whether it counts from zero to a bound that never changes."""
        stop = loop.span.stop
        is_fixed = not buffers_read(stop) and set(symbols_in(stop)) <= self._parameters
        return is_fixed and loop.step == 1 and bool(same_size(loop.span.start, 0))

    def _block(self, block: Block, nest: Nest) -> None:
        if block.predicate is not None:
            self._inspect(nest, block.predicate)
        for axis in block.axes:
            self._inspect(nest, axis.domain.start)
            self._bind(axis.value, nest)
            value = nest.inlined(axis.value)
            for loop in nest.loops_in(value):
                if value is loop.var or self._follows(value, loop, axis.domain.stop, nest):
                    self.axes[axis] = loop
        self.private.update((loop, buffer) for loop in nest.loops for buffer in block.scratch)
        if nest.is_init:  # the condition of the outer `init` would be lost
            self.pinned.update(nest.loops)

    def _bind(self, value: PrimExpr, nest: Nest) -> None:
        """A value that is inlined is judged where it is used."""
        if not can_inline(nest.inlined(value)):
            self._inspect(nest, value)

    def _inspect(self, nest: Nest, *exprs: PrimExpr) -> None:
        for expr in exprs:
            self.inspected.update(buffers_read(expr))
            self._value(nest.inlined(expr), nest)

    def _value(self, expr: PrimExpr, nest: Nest) -> None:
        if isinstance(expr, Symbol):
            self.pinned.update(nest.loops_in(expr))
        elif isinstance(expr, Load):
            for dim, index in enumerate(expr.indices):
                self._index(expr.buffer, dim, index, nest)
        else:
            for operand in expr.operands:
                self._value(operand, nest)

    def _index(self, buffer: Buffer, dim: int, index: PrimExpr, nest: Nest) -> None:
        size, leader = buffer.shape[dim], None
        if buffers_read(index):
            self._inspect(nest, index)
        else:
            form = Affine({index: 1}) if isinstance(index, Symbol) else affine_form(index, self.bounds(nest))
            for loop in nest.loops_in(*expressions_in(form.terms)):
                if form == Affine({loop.var: 1}) and same_size(loop.span.stop, size):
                    leader = loop
                    continue
                period = form.period(loop.var)
                count, stride = exact_quotient(loop.span.stop, period), form.stride(loop.var, period)
                if count is not None and stride is not None and same_size(stride, 0):
                    self.periods.append((loop, count))
                elif count is not None and leader is None and self._follows(index, loop, size, nest):
                    self.periods.append((leader := loop, count))
                else:
                    self.pinned.add(loop)
        if leader is None:
            self.pinned.add((buffer, dim))
        else:
            self.ties.append((leader, (buffer, dim)))

    def _follows(self, index: PrimExpr, loop: For, size: Dim, nest: Nest) -> bool:
        """Whether each period of the loop has its own equal share of `size`, in order."""
        form = affine_form(index, bounds := self.bounds(nest))
        stride = form.stride(loop.var, period := form.period(loop.var))
        if stride is None or not same_size(stride * loop.span.stop, size * period):
            return False
        first = Bounds(bounds.known | {loop.var: Interval(0, simplify(period - 1))}, self._sizes)
        return first.is_below(affine_form(index, first).interval(first), stride)

    def bounds(self, nest: Nest) -> Bounds:
        if nest.loops not in self._known_bounds:
            self._known_bounds[nest.loops] = Bounds.in_loops(filter(self.is_regular, nest.loops), self._sizes)
        return self._known_bounds[nest.loops]
