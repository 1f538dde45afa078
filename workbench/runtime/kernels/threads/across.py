"""Reductions across threads, as serial loops in which each thread takes the place of every other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from workbench.ir.kernel import Allocate, Body, Buffer, For, IfThenElse, Let, Load, Stmt, Store, statements
from workbench.runtime.kernels.compaction import Footprint
from workbench.runtime.kernels.lowering.forms import CrossThread, map_bodies
from workbench.runtime.kernels.specialize import Specialized
from workbench.symbolic import Apply, PrimExpr, Symbol, symbols_in
from workbench.tir.accesses import buffers_read, reads, stores
from workbench.tir.bounds import conjuncts
from workbench.tir.visitors import PyStmtExprMutator


def buffers_used(body: Body) -> tuple[set[Buffer], set[Buffer]]:
    """Those that are read, and those that are written."""
    return {load.buffer for load, _ in reads(body)}, {store.target.buffer for store in stores(body)}


def across_threads(
    kernel: Specialized, axes: Mapping[Symbol, For], conditions: tuple[PrimExpr, ...], body: Body
) -> Body:
    """`body` with a loop for each `CrossThread`. It is reached where all the `conditions` hold."""
    made: list[Stmt] = []
    for each in body:
        if isinstance(each, CrossThread):
            made += _as_loops(kernel, axes, conditions, each)
        elif isinstance(each, IfThenElse):
            fails = Apply("not", (each.condition,), "bool")
            then = across_threads(kernel, axes, (*conditions, *conjuncts(each.condition)), each.then)
            otherwise = across_threads(kernel, axes, (*conditions, fails), each.otherwise)
            made.append(replace(each, then=then, otherwise=otherwise))
        else:
            made.append(map_bodies(each, partial(across_threads, kernel, axes, conditions)))
    return tuple(made)


def _as_loops(
    kernel: Specialized, axes: Mapping[Symbol, For], conditions: Sequence[PrimExpr], reduction: CrossThread
) -> Body:
    known, body = kernel.bounds.known, reduction.body
    others = {var: replace(var) for expr in reduction.threads for var in symbols_in(expr) if var in axes}
    known.update((other, known[var]) for var, other in others.items())
    # A thread that its index keeps from the reduction adds nothing to it.
    for condition in conditions:
        symbols = set(symbols_in(condition))
        if not symbols.isdisjoint(others) and symbols <= known.keys() and not buffers_read(condition):
            body = (IfThenElse(condition, body),)
    body = _InPlaceOf(others, kernel.footprints, buffers_used(body)[1]).rewrite(body)
    for var, other in reversed(others.items()):
        body = (replace(axes[var], var=other, body=body, kind="serial"),)
    return body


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


def with_spilled_lets(launch: For, kernel: Specialized) -> For:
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
