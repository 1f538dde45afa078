"""Planning expressions: how each load finds its elements, and how many lanes fit in memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from workbench.ir.kernel import Buffer, Load
from workbench.ir.scalars import CHOICES
from workbench.runtime.kernels.plan import Access, Computed, Lanes, as_run
from workbench.runtime.kernels.specialize import Specialized
from workbench.symbolic import Apply, PrimExpr, Symbol, symbols_in
from workbench.tir.accesses import buffers_read
from workbench.tir.affine import Affine, Atom
from workbench.tir.bounds import ConstIntBounds, conjuncts
from workbench.tir.dependence import Dependences


@dataclass(frozen=True, slots=True)
class LaneContext:
    """What surrounds a statement."""

    bounds: ConstIntBounds
    block: str | None = None
    lanes: tuple[Lanes, ...] = ()
    accumulated: tuple[tuple[Buffer, Lanes], ...] = ()
    guards: tuple[frozenset[Lanes], ...] = ()
    """The lanes that each part of the mask varies along."""
    obstacles: tuple[str, ...] = ()


class AccessPlanner:
    def __init__(self, kernel: Specialized, dependences: Dependences, max_elements: int) -> None:
        self.kernel, self._dependences, self._max_elements = kernel, dependences, max_elements
        self.varies_along: dict[Symbol | Buffer, frozenset[Lanes]] = {}

    def guarded(self, context: LaneContext, condition: PrimExpr, holds: bool) -> LaneContext:
        parts = conjuncts(condition) if holds else [condition]
        guards = (*context.guards, *map(self.lanes_of, parts))
        return replace(context, bounds=context.bounds.assuming(condition, holds), guards=guards)

    def value(self, expr: PrimExpr, context: LaneContext) -> PrimExpr:
        """`expr` with an `Access` for each load."""
        self.fit(self.lanes_of(expr))
        return self._with_accesses(expr, context)

    def target(self, load: Load, context: LaneContext) -> Access:
        self.fit(self.lanes_of(load))
        return self._access(load, context)

    def _with_accesses(self, expr: PrimExpr, context: LaneContext) -> PrimExpr:
        if isinstance(expr, Load):
            padded = self._padded(expr, context)
            return self._access(expr, context) if padded is None else padded
        contexts = [context] * len(expr.operands)
        if isinstance(expr, Apply) and expr.op in (*CHOICES, "and", "or"):
            taken = (True, False) if expr.op in CHOICES else (expr.op == "and",)
            contexts[1:] = [self.guarded(context, expr.args[0], holds) for holds in taken]
        return expr.with_operands(tuple(map(self._with_accesses, expr.operands, contexts)))

    def _access(self, load: Load, context: LaneContext) -> Access:
        shape = self.kernel.shapes[load.buffer]
        *offsets, flat = self._dependences.offsets(load)
        indices: list[Affine | Computed] = []
        all_inside = True
        for index, offset, size in zip(load.indices, offsets, shape, strict=True):
            all_inside &= (is_inside := self.kernel.bounds.is_valid_index(index, size))
            if is_inside and self._is_strided(offset):
                indices.append(offset)
                continue
            if needs_check := not context.bounds.is_valid_index(index, size):
                self.fit(self.lanes_of(index).union(*context.guards))
            indices.append(Computed(self._with_accesses(index, context), needs_check))
        is_flat = all_inside and self._is_strided(flat) and not is_view(indices, context.lanes)
        if is_flat and is_view([flat], context.lanes):
            return Access(load, (math.prod(shape),), (flat,))
        return Access(load, shape, tuple(indices))

    def _padded(self, load: Load, context: LaneContext) -> Access | None:
        """A slice of a padded copy, if only masked lanes overhang the buffer, as in a concatenation."""
        if not context.guards or context.obstacles or self.varies_along.get(load.buffer):
            return None
        shape, indices, margins = [], [], []
        sizes, offsets = self.kernel.shapes[load.buffer], self._dependences.offsets(load)
        for index, offset, size in zip(load.indices, offsets, sizes, strict=False):
            if not self._is_strided(offset) or not context.bounds.is_valid_index(index, size):
                return None
            low, high = offset.interval(self.kernel.bounds)
            before, after = max(-low, 0), max(high + 1 - size, 0)
            shape.append(before + size + after)
            indices.append(offset + Affine({}, before))
            margins.append((before, after))
        if math.prod(sizes) < math.prod(shape) <= self._max_elements and is_view(indices, context.lanes):
            return Access(load, tuple(shape), tuple(indices), tuple(margins))
        return None

    def _is_strided(self, index: Affine) -> bool:
        return all(isinstance(atom, Symbol) and atom in self.kernel.bounds.known for atom in index.terms)

    # The memory budget

    def lanes_of(self, expr: PrimExpr) -> frozenset[Lanes]:
        names: list[Symbol | Buffer] = [*symbols_in(expr), *buffers_read(expr)]
        return frozenset[Lanes]().union(*(self.varies_along.get(name, ()) for name in names))

    def fit(self, lanes: Iterable[Lanes], elements_each: int = 1) -> None:
        """Narrow these lanes, the outermost first, until an array over them is within the budget."""
        room = max(self._max_elements // max(elements_each, 1), 1)
        for each in sorted(lanes, key=lambda each: (each.is_lockstep, each.axis), reverse=True):
            each.width = each.width if each.is_lockstep else min(each.width, room)
            room = max(room // each.width, 1)


def is_view(indices: Sequence[Affine | Computed], lanes: Sequence[Lanes], contiguous: bool = False) -> bool:
    widths: dict[Atom, int] = {each.var: each.count for each in lanes}
    used: list[Atom] = []
    for index in indices:
        run = as_run(index.terms, widths) if isinstance(index, Affine) else None
        if run is None or (contiguous and run[0] != 1):
            return False
        used += run[1]
    return len(used) == len(set(used))
