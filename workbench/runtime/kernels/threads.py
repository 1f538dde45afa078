"""Arranging a specialised GPU kernel so that its threads can run in lockstep, as lanes of arrays.

On a GPU, every thread of a launch runs the whole nest under the outermost bound loop, and a bound loop only
names the thread's index. So each launch becomes one loop for each of its axes, around a body that has none.
Threads in lockstep finish a statement before any starts the next, which is all that a barrier can ask for.

Shared memory is allocated under the loops over blocks. Local memory gains a dimension for each axis of
threads, so a thread that reads another's, in a shuffle or a reduction, only uses another index.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import UnsupportedError
from workbench.ir.kernel import (
    Allocate,
    Body,
    Buffer,
    For,
    IfThenElse,
    Let,
    Load,
    PrimFunc,
    Stmt,
    Store,
    loads,
    statements,
)
from workbench.ir.kernel_exprs import Intrinsic
from workbench.ir.scalars import kernel_scalar
from workbench.runtime.kernels.compaction import Footprint, compacted
from workbench.runtime.kernels.lowering.forms import Barrier, CrossThread, launch_level, map_bodies
from workbench.runtime.kernels.specialize import Specialized
from workbench.symbolic import Imm, PrimExpr, Symbol, literal, minimum, symbols_in
from workbench.tir.accesses import reads, stores
from workbench.tir.visitors import PyStmtExprMutator, substitute

WARP_SIZE = 32


def has_threads(kernel: PrimFunc) -> bool:
    """Whether a lowered kernel's threads work together. If not, its bound loops mean what serial ones do."""
    found = list(statements(kernel.body))
    buffers = (
        *kernel.scratch,
        *(name for each in found for name in each.definitions if isinstance(name, Buffer)),
    )
    is_cooperative = any(isinstance(each, Barrier | CrossThread) for each in found) or any(
        buffer.scope != "global" for buffer in buffers
    )
    for launch in _launches(kernel.body):
        loops = [each for each in statements((launch,)) if isinstance(each, For) and launch_level(each)]
        is_rebound = len({loop.thread for loop in loops}) < len(loops)
        if is_cooperative or is_rebound or any(loop.kind == "launch_thread" for loop in loops):
            return True
    return False


def in_lockstep(kernel: Specialized) -> Specialized:
    places = [launch.body for launch in _launches(kernel.body)]
    host = _without_launches(kernel.body)
    # Half-way through a schedule, a cache may still be filled by one launch and read by the next.
    carried = {buffer for read, written in map(_buffers_used, (*places, host)) for buffer in read ^ written}
    scratch = (each.buffer for each in statements(host) if isinstance(each, Allocate))
    on_chip = {buffer for buffer in scratch if buffer.scope != "global" and buffer not in carried}
    unused = on_chip.difference(*_buffers_used(host))

    def arranged(body: Body, loops: tuple[Symbol, ...]) -> Body:
        made: list[Stmt] = []
        for each in body:
            if isinstance(each, For) and launch_level(each):
                made += _Launch(kernel, each, on_chip, loops).arranged()
            elif not (isinstance(each, Allocate) and each.buffer in unused):
                inner = (*loops, each.var) if isinstance(each, For) else loops
                made.append(map_bodies(each, lambda body, inner=inner: arranged(body, inner)))  # type: ignore[misc]
        return tuple(made)

    kernel.body = arranged(kernel.body, ())
    for buffer in unused:
        del kernel.shapes[buffer]
    return kernel


def _launches(body: Body) -> Iterator[For]:
    for statement in body:
        if isinstance(statement, For) and launch_level(statement):
            yield statement
        else:
            for inner in statement.bodies:
                yield from _launches(inner)


def _without_launches(body: Body) -> Body:
    return tuple(map_bodies(each, _without_launches) for each in body if not launch_level(each))


def _buffers_used(body: Body) -> tuple[set[Buffer], set[Buffer]]:
    """Those that are read, and those that are written."""
    return {load.buffer for load, _ in reads(body)}, {store.target.buffer for store in stores(body)}


def _accesses(body: Body, bound: frozenset[Symbol]) -> Iterator[tuple[Load, bool, frozenset[Symbol]]]:
    """Each access, whether it writes, and the axes whose loops are around it in the text."""
    for statement in body:
        if isinstance(statement, Store):
            yield statement.target, True, bound
        for expr in statement.expressions:
            yield from ((load, False, bound) for load in loads(expr))
        inner = bound | {statement.var} if isinstance(statement, For) and launch_level(statement) else bound
        for each in statement.bodies:
            yield from _accesses(each, inner)


class _Launch(PyStmtExprMutator):
    def __init__(
        self, kernel: Specialized, launch: For, on_chip: set[Buffer], host_loops: Sequence[Symbol]
    ) -> None:
        self._kernel = kernel
        launch = _with_spilled_lets(_with_one_axis_per_tag(launch), kernel)
        self._axes = {each.var: each for each in _axes_of(launch)}
        self._threads = [var for var, loop in self._axes.items() if launch_level(loop) == "thread"]
        self._blocks = [var for var, loop in self._axes.items() if launch_level(loop) == "block"]
        accesses: dict[Buffer, list[tuple[Load, bool, frozenset[Symbol]]]] = defaultdict(list)
        for access in _accesses((launch,), frozenset()):
            accesses[access[0].buffer].append(access)
        inside = {each.buffer for each in statements(launch.body) if isinstance(each, Allocate)}
        self._footprints: dict[Buffer, Footprint] = {}
        for buffer in (each for each in accesses if each in inside or each in on_chip):
            owners = [var for var in self._threads if self._is_private(buffer, var, accesses[buffer])]
            fixed = {*self._blocks, *owners, *(() if buffer in inside else host_loops)}
            extents = {var: self._extent(var) for var in owners}
            found = compacted(
                kernel, [load for load, _, _ in accesses[buffer]], extents, fixed, owners == self._threads
            )
            self._footprints[buffer] = kernel.footprints[found.buffer] = found
        self._moved_in = [found.buffer for each, found in self._footprints.items() if each not in inside]
        self._body = self._flattened((launch,), frozenset())

    def arranged(self) -> Body:
        body = self._across_threads(self.rewrite(self._body))
        body = (*map(Allocate, self._moved_in), *self._nest(self._threads, body))
        return self._nest(self._blocks, body)

    def _nest(self, axes: Sequence[Symbol], body: Body) -> Body:
        for var in reversed(axes):
            body = (replace(self._axes[var], body=body, kind="launch_thread"),)
        return body

    def _extent(self, var: Symbol) -> int:
        return int(self._axes[var].span.stop)

    def _is_private(
        self, buffer: Buffer, var: Symbol, accesses: Sequence[tuple[Load, bool, frozenset[Symbol]]]
    ) -> bool:
        """Whether the threads along an axis each have a copy of a buffer."""
        if buffer.scope.startswith("shared"):
            return False
        belongs_to_warp = buffer.scope == "warp" or buffer.scope.startswith("wmma.")
        if belongs_to_warp and self._axes[var].thread == "threadIdx.x" and self._extent(var) <= WARP_SIZE:
            return False
        # A schedule may have split the producer among the threads, and not yet the consumer.
        is_split = any(writes and var in set(symbols_in(load)) for load, writes, _ in accesses)
        return not (is_split and any(not writes and var not in bound for _, writes, bound in accesses))

    def _flattened(self, body: Body, bound: frozenset[Symbol]) -> Body:
        """`body` without the loops of the axes. What is not yet bound to all of them races with nothing."""
        made: list[Stmt] = []
        for each in body:
            if isinstance(each, For) and launch_level(each) and (each.var in self._axes or _is_single(each)):
                made += self._flattened(each.body, bound | {each.var})
            elif any(map(launch_level, statements((each,)))):
                made.append(map_bodies(each, lambda inner: self._flattened(inner, bound)))
            elif bound.issuperset(self._threads) or not stores((each,)):
                made.append(each)
            else:
                made += [Barrier(), each, Barrier()]
        return tuple(made)

    # Memory

    def visit_allocate(self, node: Allocate) -> Any:
        found = self._footprints.get(node.buffer)
        return () if found is None else replace(node, buffer=found.buffer)

    def visit_load(self, node: Load) -> Load:
        found = self._footprints.get(node.buffer)
        return node if found is None else found.element(node, self._kernel.bounds)

    def visit_store(self, node: Store) -> Store:
        return replace(node, target=self.visit_load(node.target))

    # Reading from other threads

    def visit_intrinsic(self, node: Intrinsic) -> PrimExpr:
        tags = {self._axes[var].thread: var for var in self._threads}
        axes = [tags[tag] for tag in ("threadIdx.x", "threadIdx.y", "threadIdx.z") if tag in tags]
        if node.name == "thread_id":
            number: PrimExpr = literal(0, "int32")
            for var in reversed(axes):
                number = number * self._extent(var) + var
            return kernel_scalar(number, "int32")
        value, number = node.args
        # What a warp reads from the threads that it lacks is undefined.
        count, coordinates = math.prod(map(self._extent, axes)), {}
        number = kernel_scalar(minimum(number, count - 1))
        for var in axes:
            coordinates[var], number = (
                kernel_scalar(number % self._extent(var), var.dtype),
                number // self._extent(var),
            )
        moved: PrimExpr = substitute(value, coordinates)
        return moved

    def _across_threads(self, body: Body) -> Body:
        made: list[Stmt] = []
        for each in body:
            if not isinstance(each, CrossThread):
                made.append(map_bodies(each, self._across_threads))
                continue
            axes = dict.fromkeys(
                var for expr in each.threads for var in symbols_in(expr) if var in self._axes
            )
            others = {var: replace(var) for var in axes}
            self._kernel.bounds.known.update((others[var], self._kernel.bounds.known[var]) for var in axes)
            inner = _InPlaceOf(others, self._kernel.footprints, _buffers_used(each.body)[1]).rewrite(
                each.body
            )
            for var in reversed(axes):
                inner = (replace(self._axes[var], var=others[var], body=inner, kind="serial"),)
            made += inner
        return tuple(made)


class _InPlaceOf(PyStmtExprMutator):
    """Makes a body read what other threads would, while it accumulates in this thread's own memory."""

    def __init__(
        self, others: Mapping[Symbol, Symbol], footprints: Mapping[Buffer, Footprint], written: set[Buffer]
    ) -> None:
        self._others = others
        self._own = {buffer: footprints[buffer].threads for buffer in written if buffer in footprints}

    def visit_symbol(self, node: Symbol) -> Symbol | None:
        return self._others.get(node)

    def visit_load(self, node: Load) -> Load:
        own = self._own.get(node.buffer, ())
        return node.with_operands((*own, *node.indices[len(own) :]))

    def visit_store(self, node: Store) -> Store:
        return replace(node, target=self.visit_load(node.target))


def _is_single(loop: For) -> bool:
    return isinstance(loop.span.stop, Imm) and loop.span.stop.value == 1


def _axes_of(launch: For) -> Iterator[For]:
    """The bound loops that run side by side. A number of blocks that is read from data stays a loop."""
    for loop in statements((launch,)):
        if not isinstance(loop, For) or not launch_level(loop) or _is_single(loop):
            continue
        if isinstance(loop.span.stop, Imm):
            yield loop
        elif launch_level(loop) == "thread":
            raise UnsupportedError(
                f"the number of threads along {loop.thread} depends on data", loop.location
            )


def _with_one_axis_per_tag(launch: For) -> For:
    """A loop over fewer threads than the others with its tag leaves the last threads idle."""
    widest = {each.thread: each for each in sorted(_axes_of(launch), key=lambda each: int(each.span.stop))}
    if all(each.var is widest[each.thread].var for each in _axes_of(launch)):
        return launch

    class Widener(PyStmtExprMutator):
        def visit_for(self, node: For) -> For | None:
            wide = widest.get(node.thread)
            # Each loop over plain virtual threads is an axis of its own.
            if wide is None or wide.var is node.var or _is_single(node) or node.thread == "vthread":
                return None
            body = substitute(node.body, {node.var: kernel_scalar(wide.var, node.var.dtype)})
            return replace(wide, body=(IfThenElse(kernel_scalar(wide.var < node.span.stop), body),))

    widened: For = Widener().rewrite(launch)
    return widened


def _with_spilled_lets(launch: For, kernel: Specialized) -> For:
    """The `Let`s that a reduction reads from other threads, as local buffers."""
    spilled: dict[Symbol, Load] = {}
    named = {each.var for each in statements(launch.body) if isinstance(each, Let)}
    for reduction in (each for each in statements(launch.body) if isinstance(each, CrossThread)):
        inside = list(statements(reduction.body))
        used = {var for each in inside for expr in each.expressions for var in symbols_in(expr)}
        for var in used.intersection(named).difference(*(each.definitions for each in inside)):
            spilled[var] = Load(Buffer(var.name, (), var.dtype, "local"), ())
            kernel.shapes[spilled[var].buffer] = ()
    if not spilled:
        return launch

    class Spiller(PyStmtExprMutator):
        def visit_symbol(self, node: Symbol) -> Load | None:
            return spilled.get(node)

        def visit_let(self, node: Let) -> Body | None:
            held = spilled.get(self.path[-1].var)
            return None if held is None else (Allocate(held.buffer), Store(held, node.value))

    rewritten: For = Spiller().rewrite(launch)
    return rewritten
