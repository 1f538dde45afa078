"""Choosing how each loop and each store of a kernel runs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from workbench.ir.dtypes import BITS, is_float
from workbench.ir.kernel import (
    Allocate,
    Assert,
    Block,
    Body,
    For,
    IfThenElse,
    Let,
    Stmt,
    Store,
    While,
    written_buffers,
)
from workbench.runtime.kernels.access_planner import AccessPlanner, LaneContext, is_view
from workbench.runtime.kernels.loop_order import LoopOrder, Purpose
from workbench.runtime.kernels.lowering.forms import Barrier, PackedCall, launch_level
from workbench.runtime.kernels.plan import (
    Access,
    Branch,
    KernelPlan,
    Lanes,
    LaneStore,
    Serial,
    Steps,
    Tier,
    TierChoice,
    WhileLoop,
    accesses_in,
)
from workbench.runtime.kernels.specialize import Specialized
from workbench.runtime.kernels.windows import PlannedFactors, windowed
from workbench.symbolic import Apply, PrimExpr
from workbench.tir.affine import Affine, Atom
from workbench.tir.dependence import Dependences
from workbench.tir.reductions import Reduction
from workbench.tir.tuple_reductions import Extremum

MAX_TEMPORARY_BYTES = 16 << 20
"""The budget of one temporary array, unless a buffer of the kernel has more elements than that allows."""
_WIDEST_ELEMENT = 8
"""Every element is counted at this many bytes, because indices and partial sums are wider than the data."""


def _max_elements(kernel: Specialized) -> int:
    return max([MAX_TEMPORARY_BYTES // _WIDEST_ELEMENT, *map(math.prod, kernel.shapes.values())])


def plan(kernel: Specialized, purpose: Purpose = "speed") -> KernelPlan:
    planner = _KernelPlanner(kernel, purpose)
    steps = planner.steps(kernel.body, LaneContext(kernel.bounds))
    written = frozenset(written_buffers(kernel.body))
    choices = tuple(planner.choices())
    return KernelPlan(steps, kernel.shapes, choices, written, kernel.footprints, planner.order.may_race)


class _KernelPlanner:
    def __init__(self, kernel: Specialized, purpose: Purpose) -> None:
        self._kernel, self._dependences = kernel, Dependences(kernel.shapes, kernel.bounds)
        self.order = LoopOrder(kernel, self._dependences, purpose)
        self._accesses = AccessPlanner(kernel, self._dependences, _max_elements(kernel))
        self._choices: list[tuple[TierChoice, Sequence[Lanes]]] = []

    def choices(self) -> Iterator[TierChoice]:
        for choice, lanes in self._choices:
            split = [f"`{lane.var}` runs {lane.width} at a time" for lane in lanes if lane.width < lane.count]
            budget = f"; {' and '.join(split)} to keep within the memory budget" if split else ""
            yield replace(choice, reason=choice.reason + budget)
        for block in self._kernel.absorbed:
            yield TierChoice(block, "view", "it is merged into the blocks that read its result")

    def steps(self, body: Body, context: LaneContext) -> Steps:
        return tuple(step for statement in body for step in self._statement(statement, context))

    def _statement(self, statement: Stmt, context: LaneContext) -> Steps:
        match statement:
            case Store():
                return (self._write(statement, context),)
            case Let(var=var, value=value):
                self._accesses.varies_along[var] = self._accesses.lanes_of(value)
                return (replace(statement, value=self._accesses.value(value, context)),)
            case Allocate(buffer=buffer):
                self._accesses.varies_along[buffer] = copies = frozenset(
                    lanes for lanes in context.lanes if not lanes.is_lockstep
                )
                self._accesses.fit(copies, math.prod(self._kernel.shapes[buffer]))
                return (statement,)
            case Assert(condition=condition):
                self._accesses.fit(self._accesses.lanes_of(condition).union(*context.guards))
                return (replace(statement, condition=self._accesses.value(condition, context)),)
            case IfThenElse(condition=condition):
                then = self.steps(statement.then, self._accesses.guarded(context, condition, True))
                otherwise = self.steps(statement.otherwise, self._accesses.guarded(context, condition, False))
                return (
                    Branch(self._accesses.value(condition, context), then, otherwise, statement.location),
                )
            case While(condition=condition):
                self._accesses.fit(context.lanes)
                inner = self._accesses.guarded(context, condition, True)
                inner = replace(inner, obstacles=(*context.obstacles, "it is in a `while` loop"))
                writes = frozenset(written_buffers(statement.body))
                body, test = self.steps(statement.body, inner), self._accesses.value(condition, context)
                return (WhileLoop(test, writes, body, statement.location),)
            case For():
                return (self._loop(statement, context),)
            case Barrier() | PackedCall():
                return (statement,)
            case Extremum():
                return self.steps(statement.expanded(), context)
        assert isinstance(statement, Block)
        return self.steps(statement.body, replace(context, block=statement.name))

    def _loop(self, loop: For, context: LaneContext) -> Lanes | Serial:
        dependence, writes = self.order.of(loop, context.lanes), frozenset(written_buffers(loop.body))
        concurrency = self.order.concurrency(loop)
        if obstacle := dependence.obstacle:
            body = self.steps(loop.body, replace(context, obstacles=(*context.obstacles, obstacle)))
            return Serial(loop.var, self._accesses.value(loop.span.stop, context), writes, body, concurrency)
        lanes = Lanes(loop.var, len(context.lanes), int(loop.span.stop), int(loop.span.stop), writes)
        lanes.is_concurrent, lanes.concurrency = loop.kind == "launch_thread", concurrency
        lanes.is_lockstep = lanes.is_concurrent and launch_level(loop) != "block"
        outermost, *_ = (*context.lanes, lanes)
        outermost.rank = max(outermost.rank, lanes.axis + 1)
        self._accesses.varies_along[loop.var] = frozenset([lanes])
        self._accesses.fit([lanes])
        accumulated = (*context.accumulated, *((buffer, lanes) for buffer in dependence.accumulated))
        lanes.body = self.steps(
            loop.body, replace(context, lanes=(*context.lanes, lanes), accumulated=accumulated)
        )
        return lanes

    # Stores

    def _write(self, store: Store, context: LaneContext) -> LaneStore:
        shared = [lanes for buffer, lanes in context.accumulated if buffer is store.target.buffer]
        update = self._dependences.reduction(store) if shared else None
        target = self._accesses.target(store.target, context)
        if update is not None:
            return self._reduction(store, target, update, shared, context)
        self._accesses.fit(self._spanned(store, context).difference(shared))
        value = self._accesses.value(store.value, context)
        if not shared:
            self._choose(store, context, *_movement(target, value, context.lanes))
        return LaneStore(target, (value,), None, tuple(lanes.axis for lanes in shared), store.location)

    def _reduction(
        self, store: Store, target: Access, update: Reduction, shared: Sequence[Lanes], context: LaneContext
    ) -> LaneStore:
        summed = {x for x in context.lanes if not x.is_concurrent} - self._accesses.lanes_of(store.target)
        factors, windows = self._factors(update, summed, self._spanned(store, context), context)
        over = _listed(shared)
        if windows:
            over += f", in a window that slides along {_listed(window.stop for window in windows)}"
        if len(factors) == 2:
            self._choose(store, context, "dot", f"a sum of products over {over}")
        else:
            self._choose(store, context, "reduce", f"the terms are combined by {update.combiner} over {over}")
        layouts = tuple(_layout(factor, context.lanes) for factor in factors)
        return LaneStore(target, factors, update.combiner, (), store.location, windows, layouts)

    def _spanned(self, store: Store, context: LaneContext) -> set[Lanes]:
        """The lanes that a store's arrays may span. Threads that all do the same share one."""
        used = self._accesses.lanes_of(store.target).union(
            self._accesses.lanes_of(store.value), *context.guards
        )
        return {lanes for lanes in context.lanes if lanes in used or not lanes.is_concurrent}

    def _factors(
        self, update: Reduction, summed: set[Lanes], spanned: set[Lanes], context: LaneContext
    ) -> PlannedFactors:
        """Two for a sum of products, or else the whole term."""
        accesses, term = self._accesses, update.term
        is_dot = update.combiner == "add" and isinstance(term, Apply) and term.op == "mul" and summed
        pair = _before_widening(term.operands)
        readings = [pair, pair[::-1], (term,)] if is_dot else [(term,)]
        # The search for races must see each access at the iteration that makes it.
        for factors in () if self.order.may_race else readings:
            if found := windowed(accesses, factors, summed, context):
                return found
        masks = [guard for guard in context.guards if guard & summed]
        unused = summed - accesses.lanes_of(term)
        for factor in readings[0]:
            accesses.fit(accesses.lanes_of(factor).union(unused, *masks) if is_dot else spanned)
        return PlannedFactors(tuple(accesses.value(factor, context) for factor in readings[0]))

    def _choose(self, store: Store, context: LaneContext, tier: Tier, reason: str) -> None:
        if context.obstacles:
            side_by_side = _listed(context.lanes)
            remarks = [*context.obstacles, *[f"arrays still cover {side_by_side}"] * bool(side_by_side)]
            tier, reason = "loop", "; ".join(remarks)
        block = context.block or store.target.buffer.name
        self._choices.append((TierChoice(block, tier, reason), context.lanes))


def _before_widening(factors: tuple[PrimExpr, ...]) -> tuple[PrimExpr, ...]:
    """Narrow floats of one dtype without their casts to float32, in which their products add up anyway."""
    sources = tuple(
        x.args[0] for x in factors if isinstance(x, Apply) and (x.op, x.dtype) == ("cast", "float32")
    )
    are_narrow = all(
        is_float(x.dtype) and BITS[x.dtype] < 32 and x.dtype == sources[0].dtype for x in sources
    )
    return sources if are_narrow and len(sources) == len(factors) else factors


def _movement(target: Access, value: PrimExpr, lanes: Sequence[Lanes]) -> tuple[Tier, str]:
    for access in (target, *accesses_in(value)):
        if not is_view(access.indices, lanes, contiguous=access is target):
            return "gather", f"`{access.load}` is not a slice of `{access.buffer.name}`"
    return "view", "every access is a slice, a transpose, a reshape or a broadcast"


def _layout(factor: PrimExpr, lanes: Sequence[Lanes]) -> tuple[int, ...]:
    axes: dict[Atom, int] = {each.var: each.axis for each in lanes}
    indices = [
        index for access in accesses_in(factor) for index in access.indices if isinstance(index, Affine)
    ]
    order = (var for index in indices for var in sorted(index.terms, key=index.terms.__getitem__)[::-1])
    return tuple(dict.fromkeys(axes[var] for var in order if var in axes))


def _listed(lanes: Iterable[Lanes]) -> str:
    return ", ".join(f"`{each.var}`" for each in lanes)
