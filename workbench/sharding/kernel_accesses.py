"""Which loops of a kernel walk along which dimensions of its buffers.

A loop is tied to a dimension if each block of its iterations touches only the matching block of that
dimension: `A[i]`, and also `A[i * 4 + j]` and `A[i // 4]`. Any other use of its variable pins it, as any
other index pins the dimension. What is pinned cannot be split.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from workbench.ir.kernel import Allocate, Axis, Block, Body, Buffer, For, Let, Load, PrimFunc, Store, loads
from workbench.symbolic import (
    Apply,
    Dim,
    PrimExpr,
    Symbol,
    as_prim,
    at_most,
    exact_quotient,
    same_size,
    simplify,
    substitute,
    symbols_in,
)
from workbench.symbolic.indices import reduced_index
from workbench.symbolic.ranges import Range, Ranges

Extent: TypeAlias = For | tuple[Buffer, int]
"""What can be split: a loop, or a dimension of a buffer."""


@dataclass(frozen=True, slots=True)
class Scope:
    """What surrounds a statement."""

    loops: tuple[For, ...] = ()
    values: Mapping[Symbol, PrimExpr] = field(default_factory=dict)
    """Axes and scalars, written over the variables of the loops."""
    block: Block | None = None
    is_init: bool = False

    def loops_in(self, expr: Dim) -> list[For]:
        symbols = set(symbols_in(expr))
        return [loop for loop in self.loops if loop.var in symbols]

    def reducing_loops(self) -> list[For]:
        """Those that decide whether the block's `init` runs."""
        axes = [axis for axis in self.block.axes if axis.kind == "reduce"] if self.block else []
        return [loop for axis in axes for loop in self.loops_in(substitute(axis.var, self.values))]


class Write(NamedTuple):
    """A store, written over the variables of its loops."""

    target: Load
    value: PrimExpr
    scope: Scope


class Accesses:
    def __init__(self, kernel: PrimFunc) -> None:
        self.ties: list[tuple[For, Extent]] = []
        self.pinned: set[Extent] = set()
        self.periods: list[tuple[For, Dim]] = []
        """Loops that can only be cut between whole periods of an index, with their number of periods."""
        self.nests: list[tuple[For, ...]] = []
        self.axes: dict[Axis, For] = {}
        """The loop that each axis of a block follows."""
        self.writes: list[Write] = []
        self.inspected: set[Buffer] = set()
        """The buffers that are read for something other than the value of a store."""
        self.private: set[tuple[For, Buffer]] = set()
        """Scratch that is new in each iteration of a loop."""
        shapes = (param.shape if isinstance(param, Buffer) else () for param in kernel.params)
        self._sizes = {symbol for shape in shapes for size in shape for symbol in symbols_in(size)}
        self._parameters = self._sizes | {param for param in kernel.params if isinstance(param, Symbol)}
        self._body(kernel.body, Scope())

    def is_regular(self, loop: For) -> bool:
        """Whether it counts from zero to a bound that never changes."""
        stop = loop.span.stop
        is_fixed = not list(loads(stop)) and set(symbols_in(stop)) <= self._parameters
        return is_fixed and loop.step == 1 and bool(same_size(loop.span.start, 0))

    def _body(self, body: Body, scope: Scope) -> None:
        for statement in body:
            match statement:
                case Store():
                    target, value = (substitute(e, scope.values) for e in (statement.target, statement.value))
                    assert isinstance(target, Load)
                    self._value(target, scope)
                    self._value(value, scope)
                    self.writes.append(Write(target, value, scope))
                case Let():
                    scope = self._define(statement.var, statement.value, scope)
                case Allocate():
                    self._allocate(statement.buffer, scope)
                case For():
                    self._inspect(scope, *statement.expressions)
                    self.nests.append(nest := (*scope.loops, statement))
                    if not self.is_regular(statement):
                        self.pinned.add(statement)
                    self._body(statement.body, replace(scope, loops=nest))
                case Block():
                    self._block(statement, scope)
                case _:
                    self._inspect(scope, *statement.expressions)
                    for inner in statement.bodies:
                        self._body(inner, scope)

    def _block(self, block: Block, scope: Scope) -> None:
        if block.predicate is not None:
            self._inspect(scope, block.predicate)
        for axis in block.axes:
            self._inspect(scope, axis.domain.start)
            scope = self._define(axis.var, axis.value, scope)
            value = substitute(axis.var, scope.values)
            for loop in scope.loops_in(value):
                if value is loop.var or self._follows(value, loop, axis.domain.stop, scope):
                    self.axes[axis] = loop
        for buffer in block.scratch:
            self._allocate(buffer, scope)
        inside = replace(scope, block=block)
        if scope.is_init:  # the condition of the outer `init` would be lost
            self.pinned.update(scope.loops)
        self._body(block.init, replace(inside, is_init=True))
        self._body(block.body, inside)

    def _define(self, var: Symbol, value: PrimExpr, scope: Scope) -> Scope:
        if list(loads(value)):
            self._inspect(scope, value)
            return scope
        return replace(scope, values={**scope.values, var: substitute(value, scope.values)})

    def _allocate(self, buffer: Buffer, scope: Scope) -> None:
        self.private.update((loop, buffer) for loop in scope.loops)

    def _inspect(self, scope: Scope, *exprs: PrimExpr) -> None:
        for expr in exprs:
            self.inspected.update(load.buffer for load in loads(expr))
            self._value(substitute(expr, scope.values), scope)

    def _value(self, expr: PrimExpr, scope: Scope) -> None:
        if isinstance(expr, Symbol):
            self.pinned.update(scope.loops_in(expr))
        elif isinstance(expr, Load):
            for dim, index in enumerate(expr.indices):
                self._index(expr.buffer, dim, index, scope)
        else:
            for operand in expr.operands:
                self._value(operand, scope)

    def _index(self, buffer: Buffer, dim: int, index: PrimExpr, scope: Scope) -> None:
        size, leader = buffer.shape[dim], None
        if list(loads(index)):
            self._inspect(scope, index)
        else:
            reduced = index if isinstance(index, Symbol) else reduced_index(index, self._ranges(scope))
            for loop in scope.loops_in(reduced):
                if reduced is loop.var and same_size(loop.span.stop, size):
                    leader = loop
                    continue
                period = _period(reduced, loop.var)
                count, stride = exact_quotient(loop.span.stop, period), _stride(reduced, loop.var, period)
                if count is not None and stride is not None and same_size(stride, 0):
                    self.periods.append((loop, count))
                elif count is not None and leader is None and self._follows(reduced, loop, size, scope):
                    self.periods.append((leader := loop, count))
                else:
                    self.pinned.add(loop)
        if leader is None:
            self.pinned.add((buffer, dim))
        else:
            self.ties.append((leader, (buffer, dim)))

    def _follows(self, index: Dim, loop: For, size: Dim, scope: Scope) -> bool:
        """Whether each period of the loop has its own equal share of `size`, in order."""
        period = _period(index, loop.var)
        stride = _stride(index, loop.var, period)
        if stride is None or not same_size(stride * loop.span.stop, size * period):
            return False
        ranges = self._ranges(scope, {loop.var: Range(0, simplify(period - 1))})
        low, high = ranges.of(reduced_index(index, ranges))
        return ranges.never_negative(low) and bool(at_most(high + 1, stride))

    def _ranges(self, scope: Scope, narrowed: Mapping[Symbol, Range] | None = None) -> Ranges:
        known = {x.var: Range(0, simplify(x.span.stop - 1)) for x in scope.loops if self.is_regular(x)}
        return Ranges({**known, **(narrowed or {})}, self._sizes)


def _stride(index: Dim, var: Symbol, period: Dim) -> "Dim | None":
    """How far `index` moves when `var` grows by `period`, if that is the same everywhere."""
    moved = substitute(as_prim(index), {var: var + period})
    stride = simplify(moved - index)
    return None if var in set(symbols_in(stride)) else stride


def _period(index: Dim, var: Symbol) -> Dim:
    """A step of `var` after which the quotients in `index` are likely to repeat. `_stride` is the proof."""
    period: Dim = 1
    for above, below in _quotients(as_prim(index)):
        if var in set(symbols_in(above)):
            slope = _stride(above, var, 1)
            step = None if slope is None else exact_quotient(below, slope)
            step = simplify(below) if step is None else step
            if exact_quotient(period, step) is None:
                period = simplify(step if exact_quotient(step, period) is not None else step * period)
    return period


def _quotients(index: PrimExpr) -> Iterator[tuple[PrimExpr, ...]]:
    if isinstance(index, Apply) and index.op == "floordiv":
        yield index.args
    for operand in index.operands:
        yield from _quotients(operand)
