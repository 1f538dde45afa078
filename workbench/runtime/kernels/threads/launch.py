"""One launch of a GPU kernel: which threads share each buffer, and the nest that runs them in lockstep."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.ir.kernel import Allocate, Body, Buffer, For, Load, Stmt, Store, loads, statements
from workbench.ir.kernel_exprs import Intrinsic
from workbench.ir.scalars import kernel_scalar
from workbench.runtime.kernels.compaction import Footprint, stretches
from workbench.runtime.kernels.lowering.forms import Barrier, launch_level, map_bodies
from workbench.runtime.kernels.specialize import Specialized
from workbench.runtime.kernels.threads.across import across_threads, with_spilled_lets
from workbench.runtime.kernels.threads.axes import axes_of_launch, is_single, with_one_axis_per_tag
from workbench.symbolic import PrimExpr, Symbol, literal, minimum, symbols_in
from workbench.tir.accesses import stores
from workbench.tir.visitors import PyStmtExprMutator, substitute

WARP_SIZE = 32


class _Use(NamedTuple):
    element: Load
    is_write: bool
    bound: frozenset[Symbol]
    """The axes whose loops are around it in the text."""


def _uses(body: Body, bound: frozenset[Symbol]) -> Iterator[_Use]:
    for statement in body:
        if isinstance(statement, Store):
            yield _Use(statement.target, True, bound)
        for expr in statement.expressions:
            yield from (_Use(load, False, bound) for load in loads(expr))
        inner = bound | {statement.var} if isinstance(statement, For) and launch_level(statement) else bound
        for each in statement.bodies:
            yield from _uses(each, inner)


class Launch(PyStmtExprMutator):
    def __init__(
        self, kernel: Specialized, launch: For, on_chip: set[Buffer], host_loops: Sequence[Symbol]
    ) -> None:
        self._kernel = kernel
        launch = with_spilled_lets(with_one_axis_per_tag(launch), kernel)
        self._axes = {each.var: each for each in axes_of_launch(launch)}
        self._threads = [var for var, loop in self._axes.items() if launch_level(loop) == "thread"]
        self._blocks = [var for var, loop in self._axes.items() if launch_level(loop) == "block"]
        uses: dict[Buffer, list[_Use]] = defaultdict(list)
        for use in _uses((launch,), frozenset()):
            uses[use.element.buffer].append(use)
        inside = {each.buffer for each in statements(launch.body) if isinstance(each, Allocate)}
        self._footprints = {
            buffer: self._footprint(buffer, uses[buffer], () if buffer in inside else host_loops)
            for buffer in uses
            if buffer in inside or buffer in on_chip
        }
        self._moved_in = [found.buffer for each, found in self._footprints.items() if each not in inside]
        self._body = self._flattened((launch,), frozenset())

    def arranged(self) -> Body:
        body = across_threads(self._kernel, self._axes, (), self.rewrite(self._body))
        body = (*map(Allocate, self._moved_in), *self._nest(self._threads, body))
        return self._nest(self._blocks, body)

    def _nest(self, axes: Sequence[Symbol], body: Body) -> Body:
        for var in reversed(axes):
            body = (replace(self._axes[var], body=body, kind="launch_thread"),)
        return body

    def _extent(self, var: Symbol) -> int:
        return int(self._axes[var].span.stop)

    def _footprint(self, source: Buffer, uses: Sequence[_Use], outer_loops: Sequence[Symbol]) -> Footprint:
        kernel, buffer = self._kernel, replace(source)
        owners = [var for var in self._threads if self._is_private(source, var, uses)]
        fixed, shape = {*outer_loops, *self._blocks, *owners}, kernel.shapes[source]
        kept = stretches((use.element for use in uses), shape, fixed, kernel.bounds)
        sizes = (size if each is None else each.length for each, size in zip(kept, shape, strict=True))
        kernel.shapes[buffer] = (*map(self._extent, owners), *sizes)
        if source in kernel.movable:
            kernel.movable.add(buffer)
        kernel.footprints[buffer] = Footprint(buffer, tuple(owners), kept, owners == self._threads)
        return kernel.footprints[buffer]

    def _is_private(self, buffer: Buffer, var: Symbol, uses: Sequence[_Use]) -> bool:
        """Whether the threads along an axis each have a copy of a buffer."""
        if buffer.scope.startswith("shared"):
            return False
        belongs_to_warp = buffer.scope == "warp" or buffer.scope.startswith("wmma.")
        if belongs_to_warp and self._axes[var].thread == "threadIdx.x" and self._extent(var) <= WARP_SIZE:
            return False
        # A schedule may have split the producer among the threads, and not yet the consumer.
        is_split = any(use.is_write and var in set(symbols_in(use.element)) for use in uses)
        return not (is_split and any(not use.is_write and var not in use.bound for use in uses))

    def _flattened(self, body: Body, bound: frozenset[Symbol]) -> Body:
        """`body` without the loops of the axes. What is not yet bound to all of them races with nothing."""
        made: list[Stmt] = []
        for each in body:
            if isinstance(each, For) and launch_level(each) and (each.var in self._axes or is_single(each)):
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
        """`THREAD_ID` and `on_thread`, which are all that specialising leaves."""
        tags = {self._axes[var].thread: var for var in self._threads}
        axes = [tags[tag] for tag in ("threadIdx.x", "threadIdx.y", "threadIdx.z") if tag in tags]
        if node.name == "thread_id":
            number: PrimExpr = literal(0, "int32")
            for var in reversed(axes):
                number = number * self._extent(var) + var
            return kernel_scalar(number, "int32")
        value, number = node.args
        # What a warp reads from the threads that it lacks is undefined.
        number = kernel_scalar(minimum(number, math.prod(map(self._extent, axes)) - 1))
        coordinates = {}
        for var in axes:
            coordinates[var] = kernel_scalar(number % self._extent(var), var.dtype)
            number = number // self._extent(var)
        moved: PrimExpr = substitute(value, coordinates)
        return moved
