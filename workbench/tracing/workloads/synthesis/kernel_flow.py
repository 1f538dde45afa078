"""Following a kernel's arguments through its statements, in the order of the text."""

import math
from collections.abc import Iterable, Mapping

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import BITS, is_integer
from workbench.ir.kernel import (
    Block,
    Buffer,
    BufferData,
    DeclBuffer,
    Evaluate,
    For,
    Let,
    Load,
    PrimFunc,
    Stmt,
    Store,
    loads,
)
from workbench.ir.kernel_exprs import Broadcast, Intrinsic, LetExpr, StringImm
from workbench.ops.domains import Domain, Trait
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Symbol, evaluate, symbols_in
from workbench.tir.accesses import Nest, walk
from workbench.tir.bounds import ConstIntBounds, Interval
from workbench.tir.reductions import match_reduction
from workbench.tir.visitors import post_order
from workbench.tracing.workloads.synthesis.terms import OPAQUE, Term, TermGraph, known

_SELECTING = [f"tvm.contrib.{library}.{name}" for library in ("sort", "thrust") for name in ("sort", "topk")]
"""Library functions that give elements of their first array, and perhaps their positions."""
_UNKNOWN_TRIPS = 16
"""What a loop counts for, if the data decides how often it runs."""


def size_or_infinity(size: "Dim | float", sizes: Mapping[Symbol, int]) -> float:
    try:
        return float(evaluate(size, sizes))
    except WorkbenchError:
        return math.inf


def follow_kernel(
    graph: TermGraph, kernel: PrimFunc, arguments: Mapping[Buffer | Symbol, Term], sizes: Mapping[Symbol, int]
) -> Mapping[Buffer | Symbol, Term]:
    """The term of each buffer after the call. `arguments` has those that hold something before it."""
    flow = _KernelFlow(graph, arguments, sizes)
    for statement, nest in walk(kernel.body):
        flow.follow(statement, nest)
    return flow.terms


class _KernelFlow:
    def __init__(
        self, graph: TermGraph, arguments: Mapping[Buffer | Symbol, Term], sizes: Mapping[Symbol, int]
    ) -> None:
        self.terms = dict(arguments)
        """The buffers, and the symbols that have no numeric bounds."""
        self._graph, self._sizes = graph, sizes
        self._bounds = ConstIntBounds({symbol: Interval(size, size) for symbol, size in sizes.items()})
        self._trips: dict[For, int] = {}
        self._aliased: dict[Buffer | Symbol, Buffer | Symbol] = {}

    def follow(self, statement: Stmt, nest: Nest) -> None:
        match statement:
            case Store():
                self._store(statement, nest)
            case For():
                self._loop(statement)
            case Let():
                self._define(statement.var, self._term(statement.value))
            case Block():
                for axis in statement.axes:
                    self._define(axis.var, self._term(axis.value))
                for window in statement.windows:
                    self._aliased[window.buffer] = self._memory(window.source.buffer)
                if statement.predicate is not None:
                    self._term(statement.predicate)
            case DeclBuffer(buffer=alias, data=BufferData(buffer=buffer)):
                self._aliased[alias] = self._memory(buffer)
            case Evaluate(value=Intrinsic(args=(StringImm(value=callee), *_))) if callee in _SELECTING:
                data, *outputs = (x.buffer for x in post_order(statement) if isinstance(x, BufferData))
                for output in outputs:
                    self.terms[self._memory(output)] = (
                        self._held(data) if output.dtype == data.dtype else OPAQUE
                    )
            case _:
                for expr in statement.expressions:
                    self._term(expr)

    def _define(self, symbol: Symbol, term: Term) -> None:
        if term.is_known and _has_bounds(symbol) and math.isfinite(term.high - term.low):
            self._bounds.known[symbol] = Interval(int(term.low), int(term.high))
        else:
            self.terms[symbol] = term

    def _loop(self, loop: For) -> None:
        start, stop = self._term(loop.span.start), self._term(loop.span.stop)
        self._graph.difference(stop, start)
        self._graph.demand(stop, Domain(1))
        span = stop.high - start.low
        self._trips[loop] = max(int(span), 0) if math.isfinite(span) else _UNKNOWN_TRIPS
        self._define(loop.var, known(start.low, max(start.low, stop.high - 1)) if start.is_known else start)

    def _store(self, store: Store, nest: Nest) -> None:
        graph, buffer, reduction = self._graph, self._memory(store.target.buffer), match_reduction(store)
        graph.work += self._iterations(nest.loops)
        self._index(store.target, *(() if reduction else ("distinct",)))
        term = self._term(reduction.term if reduction else store.value)
        if reduction:
            graph.combiners.add(reduction.combiner)
        if reduction and reduction.combiner == "add":
            summed = nest.reduction_loops() or _contracted_loops(store.target, reduction.term, nest)
            term = graph.sum(term, self._iterations(summed))
        elif not reduction and _adds_a_neighbour(store):
            term = graph.scan(graph.either(map(self._held, (load.buffer for load in loads(store.value)))))
        self.terms[buffer] = graph.either([term, self.terms[buffer]] if buffer in self.terms else [term])

    def _iterations(self, loops: Iterable[For]) -> int:
        return math.prod(self._trips[loop] for loop in loops)

    def _memory(self, name: Buffer | Symbol) -> Buffer | Symbol:
        return self._aliased.get(name, name)

    def _held(self, name: Buffer | Symbol) -> Term:
        return self.terms.get(self._memory(name)) or known()

    def _index(self, element: Load, *traits: Trait) -> None:
        for index, size in zip(element.indices, element.buffer.shape, strict=False):
            if not self._is_bounded(index):
                domain = Domain.indices(size_or_infinity(size, self._sizes), *traits)
                self._graph.demand(self._term(index), domain)

    def _is_bounded(self, expr: PrimExpr) -> bool:
        """Whether it is an integer that only depends on sizes and on loops of known extent."""
        is_closed = all(symbol in self._bounds.known for symbol in symbols_in(expr))
        return _has_bounds(expr) and is_closed and next(loads(expr), None) is None

    def _term(self, expr: PrimExpr) -> Term:
        match expr:
            case Imm():
                return known(expr.value, expr.value)
            case Load():
                self._index(expr)
                return self._held(expr.buffer)
            case _ if self._is_bounded(expr):
                return known() if self._bounds.may_wrap(expr) else known(*self._bounds.of(expr))
            case Symbol():
                return self._held(expr)
            case Broadcast():
                return self._term(expr.value)
            case LetExpr():
                self._define(expr.var, self._term(expr.value))
                return self._term(expr.body)
        operands = list(map(self._term, expr.operands))
        if isinstance(expr, Apply):
            return self._graph.apply(expr.op, operands, expr.dtype)
        return known() if all(operand.is_known for operand in operands) else OPAQUE


def _has_bounds(expr: PrimExpr) -> bool:
    return expr.dtype in BITS and is_integer(expr.dtype)


def _contracted_loops(target: Load, term: PrimExpr, nest: Nest) -> set[For]:
    """Where no block says which loops reduce: those that index every operand, and not the target."""
    spatial, *operands = (set(nest.loops_in(*nest.inlined_load(x).indices)) for x in (target, *loads(term)))
    return set(nest.loops).intersection(*operands) - spatial


def _adds_a_neighbour(store: Store) -> bool:
    """Whether the store is a step of a running total, as `B[i] = B[i - 1] + A[i]` is."""
    value, buffer = store.value, store.target.buffer
    addends = value.args if isinstance(value, Apply) and value.op == "add" else ()
    return any(isinstance(addend, Load) and addend.buffer is buffer for addend in addends)
