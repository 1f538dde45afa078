"""Which loops of a kernel walk along which dimensions of its buffers.

A loop is tied to a dimension if each block of its iterations touches only the matching block of that
dimension: `A[i]`, and also `A[i * 4 + j]` and `A[i // 4]`. Where its variable is read in any other way, the
loop is counted: a device must then add its offset. An index that no loop decides, as in `A[K[i]]`, picks an
element that one device has. Any other index pins its dimension, and what is pinned cannot be split.
"""

from itertools import product
from typing import NamedTuple, TypeAlias

from workbench.ir.kernel import Allocate, Axis, Block, Buffer, For, Let, Load, PrimFunc, Store
from workbench.ir.scalars import CHOICES
from workbench.symbolic import (
    Apply,
    Dim,
    Imm,
    PrimExpr,
    Symbol,
    exact_quotient,
    same_size,
    simplify,
    symbols_in,
)
from workbench.tir.accesses import Nest, buffers_read, can_inline, walk
from workbench.tir.affine import Affine, affine_form, expressions_in
from workbench.tir.bounds import Bounds, Interval

Extent: TypeAlias = For | tuple[Buffer, int]
"""What can be split: a loop, or a dimension of a buffer."""
_DIVISIONS = ("div", "mod", "floordiv", "floormod")


class InlinedStore(NamedTuple):
    """A store, written over the variables of its loops."""

    target: Load
    value: PrimExpr
    nest: Nest
    store: Store
    picks: dict[Extent, list[PrimExpr]]
    """The indices with which it picks from each dimension, or into it."""


class LoopAccesses:
    def __init__(self, kernel: PrimFunc) -> None:
        self.ties: list[tuple[Extent, Extent]] = []
        self.pinned: set[Extent] = set()
        self.counted: set[For] = set()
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
                    self._store(statement, nest)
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
        self._untie_whole_inputs()

    def _untie_whole_inputs(self) -> None:
        """A dimension that is only read, and must be whole anyway, need not keep others from being split."""
        written = {write.target.buffer for write in self.writes}
        whole = {x for x in self.pinned if isinstance(x, tuple) and x[0] not in written}
        self.counted.update(loop for loop, dim in self.ties if dim in whole and isinstance(loop, For))
        self.ties = [tie for tie in self.ties if whole.isdisjoint(tie)]

    def is_regular(self, loop: For) -> bool:
        """Whether it counts from zero to a bound that never changes."""
        stop = loop.span.stop
        is_fixed = not buffers_read(stop) and set(symbols_in(stop)) <= self._parameters
        return is_fixed and loop.step == 1 and bool(same_size(loop.span.start, 0))

    def _store(self, store: Store, nest: Nest) -> None:
        write = InlinedStore(nest.inlined_load(store.target), nest.inlined(store.value), nest, store, {})
        self._value(write.target, nest, write)
        self._value(write.value, nest, write)
        self.writes.append(write)
        for first, second in product(write.picks, repeat=2):
            assert isinstance(first, tuple) and isinstance(second, tuple)
            sizes = (buffer.shape[dim] for buffer, dim in (first, second))
            if write.picks[first][0] == write.picks[second][0] and same_size(*sizes):
                self.ties.append((first, second))

    def _block(self, block: Block, nest: Nest) -> None:
        if block.predicate is not None:
            self._inspect(nest, block.predicate)
        for axis in block.axes:
            self._inspect(nest, axis.domain.start)
            self.pinned.update(nest.loops_in(nest.inlined(axis.domain.start)))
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

    def _value(
        self, expr: PrimExpr, nest: Nest, write: InlinedStore | None = None, *, is_conditional: bool = False
    ) -> None:
        """Only a `write` can pick, since a device that lacks the element must be able to skip its use."""
        if isinstance(expr, Symbol):
            self.counted.update(nest.loops_in(expr))
        elif isinstance(expr, Load):
            for dim, index in enumerate(expr.indices):
                may_pick = write and (not is_conditional or _cannot_fail(index, nest))
                if not self._is_pick(index, nest):
                    self._index(expr.buffer, dim, index, nest, is_target=bool(write and expr is write.target))
                    continue
                self._inspect(nest, index)
                if write and may_pick and not nest.is_init and not same_size(expr.buffer.shape[dim], 1):
                    write.picks.setdefault((expr.buffer, dim), []).append(index)
                else:
                    self.pinned.add((expr.buffer, dim))
        else:
            is_lazy = isinstance(expr, Apply) and expr.op in (*CHOICES, "and", "or")
            for position, operand in enumerate(expr.operands):
                self._value(operand, nest, write, is_conditional=is_conditional or (is_lazy and position > 0))

    def _is_pick(self, index: PrimExpr, nest: Nest) -> bool:
        loops = nest.loops_in(index)
        unknown = set(symbols_in(index)).difference(self._parameters, (loop.var for loop in loops))
        return bool(not loops or unknown or buffers_read(index))

    def _index(self, buffer: Buffer, dim: int, index: PrimExpr, nest: Nest, *, is_target: bool) -> None:
        size, leader = buffer.shape[dim], None
        form = Affine({index: 1}) if isinstance(index, Symbol) else affine_form(index, self.bounds(nest))
        for loop in nest.loops_in(*expressions_in(form.terms)):
            if form == Affine({loop.var: 1}) and same_size(loop.span.stop, size):
                leader = loop
                continue
            period = form.period(loop.var)
            count, stride = exact_quotient(loop.span.stop, period), form.stride(loop.var, period)
            if count is not None and count != 1 and stride is not None and same_size(stride, 0):
                self.periods.append((loop, count))
            elif count is not None and leader is None and self._follows(index, loop, size, nest):
                self.periods.append((leader := loop, count))
            elif is_target:
                self.pinned.add(loop)
            else:
                self.counted.add(loop)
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


def _cannot_fail(index: PrimExpr, nest: Nest) -> bool:
    """Whether an index may be computed even where the kernel's own condition would have skipped it."""
    if isinstance(index, Load):
        sizes = {loop.var: loop.span.stop for loop in nest.loops if same_size(loop.span.start, 0)}
        return all(
            isinstance(each, Symbol) and each in sizes and same_size(sizes[each], size)
            for each, size in zip(index.indices, index.buffer.shape, strict=True)
        )
    divides = isinstance(index, Apply) and index.op in _DIVISIONS and not isinstance(index.args[1], Imm)
    return not divides and all(_cannot_fail(operand, nest) for operand in index.operands)
