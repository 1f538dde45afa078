"""Dependence analysis: whether the iterations of a loop can run side by side.

They can if each buffer that the loop writes is one of:

- owned: no two iterations touch the same element;
- accumulated: it is only ever updated by a reduction, perhaps after a reset in the first iteration;
- private: it is allocated inside the loop.

Whatever cannot be proved is taken to be a dependence. The loops must be normalised: sizes are numbers,
each loop counts from zero in steps of one, and axes, windows and `init` have been lowered away.
"""

import math
from collections.abc import Mapping
from functools import cache
from itertools import pairwise, permutations
from typing import NamedTuple

from workbench.ir.kernel import Allocate, Buffer, For, IfThenElse, Let, Load, Store, While
from workbench.symbolic import Imm, symbols_in
from workbench.tir.accesses import buffers_read, reads, walk
from workbench.tir.affine import Affine, Atom, affine_form, expressions_in, flat_offset, interval_of_sum
from workbench.tir.bounds import NEVER, ConstIntBounds, Interval
from workbench.tir.reductions import match_reduction
from workbench.tir.tuple_reductions import Extremum


class LoopDependence(NamedTuple):
    obstacle: str | None = None
    """Why the iterations must run in order, if they must."""
    accumulated: frozenset[Buffer] = frozenset()


class Dependences:
    def __init__(self, shapes: Mapping[Buffer, tuple[int, ...]], bounds: ConstIntBounds) -> None:
        self._shapes, self._bounds = shapes, bounds
        self.offsets, self._signatures = cache(self._offsets), cache(self._signatures_of)
        self.reduction = cache(match_reduction)

    def _offsets(self, load: Load) -> list[Affine]:
        """Each index, and last the offset into the flattened buffer."""
        indices = [affine_form(index, self._bounds) for index in load.indices]
        return [*indices, flat_offset(indices, self._shapes[load.buffer])]

    def _signatures_of(self, load: Load) -> list[Affine]:
        """Numbers that are the same whenever the element is.

        Pairs of indices are among them, because in `B[c // 4, w, c % 4]` only a pair gives `c` back.
        """
        offsets, shape = self.offsets(load), self._shapes[load.buffer]
        pairs = permutations(range(len(shape)), 2)
        return [*offsets, *(offsets[high] * shape[low] + offsets[low] for high, low in pairs)]

    def of_loop(self, loop: For) -> LoopDependence:
        if not isinstance(loop.span.stop, Imm):
            return LoopDependence(f"the length of loop `{loop.var}` depends on data")
        inside, accumulated = _LoopBody(loop), set()
        for buffer in inside.stores:
            if buffer in inside.private or self._is_owned(buffer, inside):
                continue
            if not self._is_accumulated(buffer, inside):
                return LoopDependence(
                    f"iterations of loop `{loop.var}` may depend on each other through `{buffer.name}`"
                )
            accumulated.add(buffer)
        return LoopDependence(None, frozenset(accumulated))

    def _is_owned(self, buffer: Buffer, inside: "_LoopBody") -> bool:
        targets = {store.target for store in inside.stores[buffer]}
        return all(
            any(
                self._never_overlap(*pair, inside)
                for pair in zip(self._signatures(target), self._signatures(other), strict=True)
            )
            for target in targets
            for other in targets.union(inside.loads.get(buffer, ()))
        )

    def _never_overlap(self, first: Affine, second: Affine, inside: "_LoopBody") -> bool:
        """Whether two offsets differ whenever they are computed in different iterations."""
        var, bounds, gap = inside.loop.var, self._bounds, first.offset - second.offset
        free = [
            (atom, count * sign)
            for form, other, sign in ((first, second, 1), (second, first, -1))
            for atom, count in form.terms.items()
            if inside.varies(atom) or other.terms.get(atom) != count
        ]
        low, high = interval_of_sum(free, gap, bounds)
        if not low <= 0 <= high:
            return True
        if (stride := abs(first.terms.get(var, 0))) == 0 or first.terms[var] != second.terms.get(var):
            return False
        # As with the digits of a number: the finer terms stay within one stride, and the loop within one
        # step of the coarser terms.
        others = [(atom, count) for atom, count in free if atom is not var]
        finer = [(atom, count) for atom, count in others if abs(count) <= stride]
        coarser_step = math.gcd(*(count for _, count in others if abs(count) > stride))
        slack = max(map(abs, interval_of_sum(finer, gap, bounds)))
        span = stride * bounds.known[var].high + slack
        return bool(slack < stride and (not coarser_step or span < coarser_step))

    def _is_accumulated(self, buffer: Buffer, inside: "_LoopBody") -> bool:
        stores = inside.stores[buffer]
        updates = [update for store in stores if (update := self.reduction(store))]
        resets = stores[: len(stores) - len(updates)]
        if len({update.combiner for update in updates}) != 1 or len(inside.loads[buffer]) != len(updates):
            return False
        if buffer in inside.paired and len(updates) > 1:
            return False
        if not resets:
            return True
        target = stores[0].target
        return (
            len({store.target for store in stores}) == 1
            and not any(map(buffers_read, target.indices))
            and {inside.loop.var, *inside.let_variables}.isdisjoint(symbols_in(target))
            and all(not self.reduction(reset) and self._comes_first(reset, inside) for reset in resets)
        )

    def _comes_first(self, reset: Store, inside: "_LoopBody") -> bool:
        """Whether the reset of an element precedes every update of it, even if the loop runs side by side."""
        nest = inside.nests[reset]
        guards = [
            outer.condition
            for outer, inner in pairwise((*nest.enclosing, reset))
            if isinstance(outer, IfThenElse) and inner in outer.then
        ]

        def only_at_start(each: For) -> bool:
            known = self._bounds.known
            later = ConstIntBounds(known | {each.var: Interval(1, known[each.var].high)})
            return any(later.of(guard) == NEVER for guard in guards)

        return (
            only_at_start(inside.loop)
            and not any(isinstance(each, While) for each in nest.enclosing)
            and all(
                only_at_start(each) or self._is_owned(reset.target.buffer, _LoopBody(each))
                for each in nest.loops
            )
        )


class _LoopBody:
    """What the body of a loop defines, reads and writes."""

    def __init__(self, loop: For) -> None:
        self.loop = loop
        found = self.nests = dict(walk(loop.body))
        self.private = {each.buffer for each in found if isinstance(each, Allocate)}
        extrema = [each for each in found if isinstance(each, Extremum)]
        self.paired = {store.target.buffer for each in extrema for store in (each.best, each.index)}
        """An argmax reads its own best value, so any other update of its buffers has an order to keep."""
        self.let_variables = {each.var for each in found if isinstance(each, Let)}
        self._defined = {
            loop.var,
            *self.let_variables,
            *(each.var for each in found if isinstance(each, For)),
        }
        self.stores: dict[Buffer, list[Store]] = {}
        self.loads: dict[Buffer, list[Load]] = {}
        for statement in found:
            if isinstance(statement, Store):
                self.stores.setdefault(statement.target.buffer, []).append(statement)
        for load, _ in reads(loop.body):
            self.loads.setdefault(load.buffer, []).append(load)

    def varies(self, atom: Atom) -> bool:
        return any(
            not self._defined.isdisjoint(symbols_in(expr)) or buffers_read(expr) & self.stores.keys()
            for expr in expressions_in([atom])
        )
