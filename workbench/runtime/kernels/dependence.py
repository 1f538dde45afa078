"""Whether the iterations of a loop can run side by side.

They can if each buffer that the loop writes is one of:

- owned: no two iterations touch the same element;
- accumulated: it is only ever updated as `B[i] = B[i] op term`, perhaps after a reset in the first iteration;
- private: it is allocated inside the loop.

Whatever cannot be proved is taken to be a dependence.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import pairwise, permutations

from workbench.ir.kernel import (
    Allocate,
    Body,
    Buffer,
    For,
    IfThenElse,
    Let,
    Load,
    Stmt,
    Store,
    While,
    loads,
    statements,
)
from workbench.runtime.kernels.intervals import NEVER, Interval, bounds
from workbench.runtime.kernels.linear import Atom, Linear, expressions_in, flat_offset, linear, reach
from workbench.runtime.kernels.specialize import Specialized
from workbench.runtime.kernels.tuple_updates import Extremum
from workbench.symbolic import Apply, Imm, PrimExpr, combine, symbols_in

_COMBINERS = {"add": "add", "mul": "mul", "min": "min", "max": "max"}
_BOOL_COMBINERS = {"or": "max", "and": "min", "add": "max", "mul": "min", "min": "min", "max": "max"}


@dataclass(frozen=True, slots=True)
class Accumulation:
    """A store that is `target = target op term`, where `op` is add, mul, min or max."""

    op: str
    term: PrimExpr


@dataclass(frozen=True, slots=True)
class Verdict:
    obstacle: str | None = None
    """Why the iterations must run in order, if they must."""
    accumulated: frozenset[Buffer] = frozenset()


def accumulation(store: Store) -> Accumulation | None:
    value, own = store.value, store.target.written_form()
    if not isinstance(value, Apply):
        return None
    if value.op == "sub" and value.dtype != "bool" and value.args[0].written_form() == own:
        return Accumulation("add", combine("sub", 0, value.args[1]))
    op = (_BOOL_COMBINERS if value.dtype == "bool" else _COMBINERS).get(value.op)
    operands = list(_chain(value, value.op))
    terms = [operand for operand in operands if operand.written_form() != own]
    if op is None or len(terms) != len(operands) - 1:
        return None
    return Accumulation(op, reduce(lambda left, right: Apply(value.op, (left, right), value.dtype), terms))


def _chain(expr: PrimExpr, op: str) -> Iterator[PrimExpr]:
    if isinstance(expr, Apply) and expr.op == op:
        for arg in expr.args:
            yield from _chain(arg, op)
    else:
        yield expr


class Dependences:
    def __init__(self, kernel: Specialized) -> None:
        self._kernel = kernel
        self.offsets, self._signatures = cache(self._offsets), cache(self._signatures_of)

    def _offsets(self, load: Load) -> list[Linear]:
        """Each index, and last the offset into the flattened buffer."""
        indices = [linear(index, self._kernel.ranges) for index in load.indices]
        return [*indices, flat_offset(indices, self._kernel.shapes[load.buffer])]

    def _signatures_of(self, load: Load) -> list[Linear]:
        """Numbers that are the same whenever the element is.

        Pairs of indices are among them, because in `B[c // 4, w, c % 4]` only a pair gives `c` back.
        """
        offsets, shape = self.offsets(load), self._kernel.shapes[load.buffer]
        pairs = permutations(range(len(shape)), 2)
        return [*offsets, *(offsets[high] * shape[low] + offsets[low] for high, low in pairs)]

    def verdict(self, loop: For) -> Verdict:
        if not isinstance(loop.span.stop, Imm):
            return Verdict(f"the length of loop `{loop.var}` depends on data")
        inside, accumulated = _Inside(loop), set()
        for buffer in inside.stores:
            if buffer in inside.private or self._is_owned(buffer, inside):
                continue
            if not self._is_accumulated(buffer, inside):
                return Verdict(
                    f"iterations of loop `{loop.var}` may depend on each other through `{buffer.name}`"
                )
            accumulated.add(buffer)
        return Verdict(None, frozenset(accumulated))

    def _is_owned(self, buffer: Buffer, inside: "_Inside") -> bool:
        targets = {store.target for store in inside.stores[buffer]}
        return all(
            any(
                self._apart(*pair, inside)
                for pair in zip(self._signatures(target), self._signatures(other), strict=True)
            )
            for target in targets
            for other in targets.union(inside.loads.get(buffer, ()))
        )

    def _apart(self, first: Linear, second: Linear, inside: "_Inside") -> bool:
        """Whether two offsets differ whenever they are computed in different iterations."""
        var, ranges, gap = inside.loop.var, self._kernel.ranges, first.offset - second.offset
        free = [
            (atom, count * sign)
            for form, other, sign in ((first, second, 1), (second, first, -1))
            for atom, count in form.terms.items()
            if inside.varies(atom) or other.terms.get(atom) != count
        ]
        low, high = reach(free, gap, ranges)
        if not low <= 0 <= high:
            return True
        if (stride := abs(first.terms.get(var, 0))) == 0 or first.terms[var] != second.terms.get(var):
            return False
        # As with the digits of a number: the finer terms stay within one stride, and the loop within one
        # step of the coarser terms.
        others = [(atom, count) for atom, count in free if atom is not var]
        finer = [(atom, count) for atom, count in others if abs(count) <= stride]
        coarser_step = math.gcd(*(count for _, count in others if abs(count) > stride))
        slack = max(map(abs, reach(finer, gap, ranges)))
        return slack < stride and (not coarser_step or stride * ranges[var].high + slack < coarser_step)

    def _is_accumulated(self, buffer: Buffer, inside: "_Inside") -> bool:
        stores = inside.stores[buffer]
        updates = [update for store in stores if (update := accumulation(store))]
        resets = stores[: len(stores) - len(updates)]
        if len({update.op for update in updates}) != 1 or len(inside.loads[buffer]) != len(updates):
            return False
        if buffer in inside.paired and len(updates) > 1:
            return False
        if not resets:
            return True
        target = stores[0].target
        return (
            len({store.target for store in stores}) == 1
            and not any(list(loads(index)) for index in target.indices)
            and {inside.loop.var, *inside.held}.isdisjoint(symbols_in(target))
            and all(not accumulation(reset) and self._comes_first(reset, inside.loop) for reset in resets)
        )

    def _comes_first(self, reset: Store, loop: For) -> bool:
        """Whether the reset of an element precedes every update of it, even if `loop` runs side by side."""
        around = _path((loop,), reset)
        guards = [
            outer.condition
            for outer, inner in pairwise(around)
            if isinstance(outer, IfThenElse) and inner in outer.then
        ]

        def only_at_start(each: For) -> bool:
            later = {**self._kernel.ranges, each.var: Interval(1, self._kernel.ranges[each.var].high)}
            return any(bounds(guard, later) == NEVER for guard in guards)

        inner_loops = [each for each in around[1:] if isinstance(each, For)]
        return (
            only_at_start(loop)
            and not any(isinstance(each, While) for each in around)
            and all(
                only_at_start(each) or self._is_owned(reset.target.buffer, _Inside(each))
                for each in inner_loops
            )
        )


def _path(body: Body, wanted: Stmt) -> Sequence[Stmt]:
    """The statements that enclose `wanted`, outermost first, and then itself."""
    for statement in body:
        if statement is wanted:
            return [statement]
        for inner in statement.bodies:
            if found := _path(inner, wanted):
                return [statement, *found]
    return []


class _Inside:
    """What the body of a loop defines, reads and writes."""

    def __init__(self, loop: For) -> None:
        found = list(statements(loop.body))
        self.loop = loop
        self.private = {each.buffer for each in found if isinstance(each, Allocate)}
        extrema = [each for each in found if isinstance(each, Extremum)]
        self.paired = {store.target.buffer for each in extrema for store in (each.best, each.index)}
        """An argmax reads its own best value, so any other update of its buffers has an order to keep."""
        self.held = {each.var for each in found if isinstance(each, Let)}
        self._defined = {loop.var, *self.held, *(each.var for each in found if isinstance(each, For))}
        self.stores: dict[Buffer, list[Store]] = {}
        self.loads: dict[Buffer, list[Load]] = {}
        for statement in found:
            if isinstance(statement, Store):
                self.stores.setdefault(statement.target.buffer, []).append(statement)
            for load in (load for expr in statement.expressions for load in loads(expr)):
                self.loads.setdefault(load.buffer, []).append(load)

    def varies(self, atom: Atom) -> bool:
        return any(
            not self._defined.isdisjoint(symbols_in(expr))
            or any(x.buffer in self.stores for x in loads(expr))
            for expr in expressions_in(atom)
        )
