"""Choosing how each loop and each store of a kernel runs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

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
    Stmt,
    Store,
    While,
    loads,
    written_buffers,
)
from workbench.ir.scalars import CHOICES
from workbench.runtime.kernels.dependence import Dependences, accumulation
from workbench.runtime.kernels.intervals import Facts, Interval, assuming, bounds, conjuncts
from workbench.runtime.kernels.linear import Linear
from workbench.runtime.kernels.plan import (
    Access,
    Affine,
    Branch,
    Choice,
    Computed,
    Lanes,
    Plan,
    Repeat,
    Serial,
    Steps,
    Tier,
    Write,
    as_run,
)
from workbench.runtime.kernels.specialize import Specialized
from workbench.runtime.kernels.tuple_updates import Extremum
from workbench.symbolic import Apply, PrimExpr, Symbol, symbols_in

MAX_TEMPORARY_BYTES = 16 << 20
"""The budget of one temporary array, unless a buffer of the kernel has more elements than that allows."""
_WIDEST_ELEMENT = 8
"""Every element is counted at this many bytes, because indices and partial sums are wider than the data."""


@dataclass(frozen=True, slots=True)
class _Context:
    """What surrounds a statement."""

    facts: Facts
    block: str | None = None
    lanes: tuple[Lanes, ...] = ()
    accumulated: tuple[tuple[Buffer, Lanes], ...] = ()
    guards: tuple[frozenset[Lanes], ...] = ()
    """The lanes that each part of the mask varies along."""
    obstacles: tuple[str, ...] = ()


def _max_elements(kernel: Specialized) -> int:
    return max([MAX_TEMPORARY_BYTES // _WIDEST_ELEMENT, *map(math.prod, kernel.shapes.values())])


def plan(kernel: Specialized) -> Plan:
    planner = _Planner(kernel)
    steps = planner.steps(kernel.body, _Context(kernel.ranges))
    return Plan(steps, planner.rank, kernel.shapes, tuple(planner.choices()))


class _Planner:
    def __init__(self, kernel: Specialized) -> None:
        self.rank = 0
        self._kernel, self._dependences = kernel, Dependences(kernel)
        self._max_elements = _max_elements(kernel)
        self._varies_along: dict[Symbol | Buffer, frozenset[Lanes]] = {}
        self._choices: list[tuple[Choice, Sequence[Lanes]]] = []

    def choices(self) -> Iterator[Choice]:
        for choice, lanes in self._choices:
            split = [f"`{lane.var}` runs {lane.width} at a time" for lane in lanes if lane.width < lane.count]
            budget = f"; {' and '.join(split)} to keep within the memory budget" if split else ""
            yield replace(choice, reason=choice.reason + budget)

    def steps(self, body: Body, context: _Context) -> Steps:
        return tuple(step for statement in body for step in self._statement(statement, context))

    def _statement(self, statement: Stmt, context: _Context) -> Steps:
        match statement:
            case Store():
                return (self._write(statement, context),)
            case Let(var=var, value=value):
                self._varies_along[var] = self._lanes_of(value)
                return (replace(statement, value=self._value(value, context)),)
            case Allocate(buffer=buffer):
                self._varies_along[buffer] = frozenset(context.lanes)
                self._fit(context.lanes, math.prod(self._kernel.shapes[buffer]))
                return (statement,)
            case Assert(condition=condition):
                self._fit(self._lanes_of(condition).union(*context.guards))
                return (replace(statement, condition=self._value(condition, context)),)
            case IfThenElse(condition=condition):
                then = self.steps(statement.then, self._guarded(context, condition, True))
                otherwise = self.steps(statement.otherwise, self._guarded(context, condition, False))
                return (Branch(self._value(condition, context), then, otherwise, statement.location),)
            case While(condition=condition):
                self._fit(context.lanes)
                inner = self._guarded(context, condition, True)
                inner = replace(inner, obstacles=(*context.obstacles, "it is in a `while` loop"))
                writes = frozenset(written_buffers(statement.body))
                body = self.steps(statement.body, inner)
                return (Repeat(self._value(condition, context), writes, body, statement.location),)
            case For():
                return (self._loop(statement, context),)
            case Extremum():
                return self.steps(statement.expanded(), context)
        assert isinstance(statement, Block)
        return self.steps(statement.body, replace(context, block=statement.name))

    def _loop(self, loop: For, context: _Context) -> Lanes | Serial:
        verdict, writes = self._dependences.verdict(loop), frozenset(written_buffers(loop.body))
        if verdict.obstacle:
            body = self.steps(loop.body, replace(context, obstacles=(*context.obstacles, verdict.obstacle)))
            return Serial(loop.var, self._value(loop.span.stop, context), writes, body)
        lanes = Lanes(loop.var, len(context.lanes), int(loop.span.stop), int(loop.span.stop), writes)
        self.rank = max(self.rank, lanes.axis + 1)
        self._varies_along[loop.var] = frozenset([lanes])
        self._fit([lanes])
        accumulated = (*context.accumulated, *((buffer, lanes) for buffer in verdict.accumulated))
        lanes.body = self.steps(
            loop.body, replace(context, lanes=(*context.lanes, lanes), accumulated=accumulated)
        )
        return lanes

    def _guarded(self, context: _Context, condition: PrimExpr, holds: bool) -> _Context:
        parts = conjuncts(condition) if holds else [condition]
        guards = (*context.guards, *map(self._lanes_of, parts))
        return replace(context, facts=assuming(condition, holds, context.facts), guards=guards)

    # Stores

    def _write(self, store: Store, context: _Context) -> Write:
        shared = [lanes for buffer, lanes in context.accumulated if buffer is store.target.buffer]
        update = accumulation(store) if shared else None
        target = self._value(store.target, context)
        assert isinstance(target, Access)
        if update is None:
            self._fit(set(context.lanes).difference(shared))
            if not shared:
                self._choose(store, context, *self._movement(store, context))
            first_only = tuple(lanes.axis for lanes in shared)
            return Write(target, (self._value(store.value, context),), None, first_only, store.location)
        term, kept = update.term, self._lanes_of(store.target)
        summed = set(context.lanes) - kept
        over = ", ".join(f"`{lanes.var}`" for lanes in shared)
        factors: Sequence[PrimExpr] = (term,)
        if update.op == "add" and isinstance(term, Apply) and term.op == "mul" and summed:
            factors = term.args
            masks = [guard for guard in context.guards if guard & summed]
            unused = summed - self._lanes_of(term)
            for factor in factors:
                self._fit(self._lanes_of(factor).union(unused, *masks))
            self._choose(store, context, "dot", f"a sum of products over {over}")
        else:
            self._fit(context.lanes)
            self._choose(store, context, "reduce", f"the terms are combined by {update.op} over {over}")
        return Write(
            target, tuple(self._value(each, context) for each in factors), update.op, (), store.location
        )

    def _movement(self, store: Store, context: _Context) -> tuple[Tier, str]:
        for load in (store.target, *loads(store.value)):
            access = self._access(load, context)
            if not _is_view(access.indices, context.lanes, contiguous=load is store.target):
                return "gather", f"`{load}` is not a slice of `{load.buffer.name}`"
        return "view", "every access is a slice, a transpose, a reshape or a broadcast"

    def _choose(self, store: Store, context: _Context, tier: Tier, reason: str) -> None:
        if context.obstacles:
            side_by_side = ", ".join(f"`{lanes.var}`" for lanes in context.lanes)
            remarks = [*context.obstacles, *[f"arrays still cover {side_by_side}"] * bool(side_by_side)]
            tier, reason = "loop", "; ".join(remarks)
        self._choices.append((Choice(context.block or store.target.buffer.name, tier, reason), context.lanes))

    # Values

    def _value(self, expr: PrimExpr, context: _Context) -> PrimExpr:
        """`expr` with an `Access` for each load."""
        self._fit(self._lanes_of(expr))
        return self._with_accesses(expr, context)

    def _with_accesses(self, expr: PrimExpr, context: _Context) -> PrimExpr:
        if isinstance(expr, Load):
            return self._access(expr, context)
        contexts = [context] * len(expr.operands)
        if isinstance(expr, Apply) and expr.op in (*CHOICES, "and", "or"):
            taken = (True, False) if expr.op in CHOICES else (expr.op == "and",)
            contexts[1:] = [self._guarded(context, expr.args[0], holds) for holds in taken]
        return expr.with_operands(tuple(map(self._with_accesses, expr.operands, contexts)))

    def _access(self, load: Load, context: _Context) -> Access:
        shape = self._kernel.shapes[load.buffer]
        complaint = f"`{load}` is out of bounds for the shape {shape}"
        *offsets, flat = self._dependences.offsets(load)
        indices: list[Affine | Computed] = []
        all_inside = True
        for index, offset, size in zip(load.indices, offsets, shape, strict=True):
            valid = Interval(0, size - 1)
            all_inside &= (is_inside := bounds(index, self._kernel.ranges).within(valid))
            if is_inside and (affine := self._affine(offset)):
                indices.append(affine)
                continue
            if needs_check := not bounds(index, context.facts).within(valid):
                self._fit(self._lanes_of(index).union(*context.guards))
            indices.append(Computed(self._with_accesses(index, context), needs_check))
        whole = self._affine(flat) if all_inside and not _is_view(indices, context.lanes) else None
        if whole and _is_view([whole], context.lanes):
            return Access(load.buffer, (math.prod(shape),), (whole,), load.dtype, complaint)
        return Access(load.buffer, shape, tuple(indices), load.dtype, complaint)

    def _affine(self, offset: Linear) -> Affine | None:
        strides = {
            atom: count
            for atom, count in offset.terms.items()
            if isinstance(atom, Symbol) and atom in self._kernel.ranges
        }
        return Affine(strides, offset.offset) if len(strides) == len(offset.terms) else None

    # The memory budget

    def _lanes_of(self, expr: PrimExpr) -> frozenset[Lanes]:
        names: list[Symbol | Buffer] = [*symbols_in(expr), *(load.buffer for load in loads(expr))]
        return frozenset[Lanes]().union(*(self._varies_along.get(name, ()) for name in names))

    def _fit(self, lanes: Iterable[Lanes], elements_each: int = 1) -> None:
        """Narrow these lanes, the outermost first, until an array over them is within the budget."""
        room = max(self._max_elements // max(elements_each, 1), 1)
        for each in sorted(lanes, key=lambda each: each.axis, reverse=True):
            each.width = min(each.width, room)
            room //= each.width


def _is_view(indices: Sequence[Affine | Computed], lanes: Sequence[Lanes], contiguous: bool = False) -> bool:
    widths = {each.var: each.count for each in lanes}
    used: list[Symbol] = []
    for index in indices:
        run = as_run(index.strides, widths) if isinstance(index, Affine) else None
        if run is None or (contiguous and run[0] != 1):
            return False
        used += run[1]
    return len(used) == len(set(used))
