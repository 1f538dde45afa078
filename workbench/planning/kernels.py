"""The cost of a kernel: its operations and the bytes that it moves, counted from its loops."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workbench.ir import PrimFunc, StructInfo, TupleStructInfo, tensor_of
from workbench.ir.kernel import (
    Allocate,
    Attr,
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
    statements,
    written_buffers,
)
from workbench.ir.kernel_exprs import Intrinsic, LetExpr
from workbench.ir.relations import sizes_of
from workbench.ir.scalars import CHOICES, CONVERSIONS, HINTS
from workbench.planning.sizes import bound, bytes_of, matched_symbols, total
from workbench.symbolic import Apply, Dim, PrimExpr, Symbol, as_prim, at_most, maximum, simplify, symbols_in
from workbench.tir.accesses import buffers_read
from workbench.tir.opacity import is_opaque

_FREE = (*CONVERSIONS, *CHOICES, *HINTS)
_MAX_SUMMED_TRIPS = 4096


@dataclass(frozen=True, slots=True)
class Work:
    operations: "Dim | None"
    read: Sequence[Dim]
    """The bytes of each input."""
    written: Dim
    scratch: Dim = 0

    @property
    def touched_bytes(self) -> Dim:
        """What only moves elements, as a lookup in a table does, reads no more than it writes."""
        is_move = isinstance(self.operations, int) and self.operations == 0
        read = total(self.read)
        return total([self.written if is_move and at_most(self.written, read) else read, self.written])


def kernel_work(kernel: PrimFunc, arguments: Sequence[StructInfo]) -> Work:
    """`arguments` has the tensors in the kernel's order, and likewise the scalars or shapes of them."""
    symbols = [param for param in kernel.params if isinstance(param, Symbol) and param.dtype != "handle"]
    scalars = (size for leaf in arguments if not tensor_of(leaf) for size in sizes_of(leaf) or ())
    sizes = dict(zip(symbols, scalars, strict=False)) | matched_symbols(
        TupleStructInfo(buffer.struct_info for buffer in kernel.buffers),
        TupleStructInfo(filter(tensor_of, arguments)),
    )

    def in_callers_terms(size: "Dim | None") -> "Dim | None":
        if size is None or not set(symbols_in(size)) <= sizes.keys() or buffers_read(as_prim(size)):
            return None
        return bound(size, sizes)

    def nbytes(some: Iterable[Buffer]) -> list[Dim]:
        return [total([in_callers_terms(bytes_of(buffer.struct_info))]) for buffer in some]

    written = written_buffers(kernel.body)
    return Work(
        None if is_opaque(kernel) else in_callers_terms(_Counter(kernel).of_body(kernel.body)),
        nbytes(buffer for buffer in kernel.buffers if buffer not in written),
        total(nbytes(buffer for buffer in kernel.buffers if buffer in written)),
        total(nbytes(_scratch(kernel))),
    )


def _scratch(kernel: PrimFunc) -> Iterator[Buffer]:
    yield from kernel.scratch
    for statement in statements(kernel.body):
        if isinstance(statement, Allocate):
            yield statement.buffer
        elif isinstance(statement, Block):
            yield from statement.scratch


class _Counter:
    """Counts arithmetic on data. That on indices is free, and a condition is taken to go the dearer way."""

    def __init__(self, kernel: PrimFunc) -> None:
        self._data: set[Symbol] = set()
        for statement in statements(kernel.body):
            if isinstance(statement, Let) and self._is_data(statement.value):
                self._data.add(statement.var)

    def of_body(self, body: Body) -> "Dim | None":
        count: Dim = 0
        for statement in reversed(body):
            if (own := self._of_statement(statement)) is None:
                return None
            later = bound(count, {statement.var: statement.value}) if isinstance(statement, Let) else count
            count = total([later, own])
        return count

    def _of_statement(self, statement: Stmt) -> "Dim | None":
        match statement:
            case Store() | Let():
                return self._of_expression(statement.value)
            case While():
                return None
            case Attr():
                return self.of_body(statement.body)
            case For():
                each = self.of_body(statement.body)
                return None if each is None else _over_loop(statement, each)
            case Block():
                each = self.of_body(statement.body)
                axes: Mapping[Symbol, Dim] = {axis.var: axis.value for axis in statement.axes}
                return None if each is None else bound(each, axes)
            case IfThenElse():
                first, second = map(self.of_body, statement.bodies)
                if first is None or second is None:
                    return None
                return total([maximum(first, second), self._of_expression(statement.condition)])
        return 0

    def _of_expression(self, expr: PrimExpr) -> int:
        if isinstance(expr, Load):
            return 0
        if isinstance(expr, LetExpr) and self._is_data(expr.value):
            self._data.add(expr.var)
        is_counted = isinstance(expr, Intrinsic) or (isinstance(expr, Apply) and expr.op not in _FREE)
        return (is_counted and self._is_data(expr)) + sum(map(self._of_expression, expr.operands))

    def _is_data(self, expr: PrimExpr) -> bool:
        is_named = isinstance(expr, Symbol) and expr in self._data
        return is_named or isinstance(expr, Load) or any(map(self._is_data, expr.operands))


def _over_loop(loop: For, each: Dim) -> Dim:
    start, stop = simplify(loop.span.start), simplify(loop.span.stop)
    trips = simplify((stop - start + loop.step - 1) // loop.step)
    trips = max(trips, 0) if isinstance(trips, int) else trips
    if loop.var not in set(symbols_in(each)):
        return simplify(trips * each)

    def on_trip(number: Dim) -> Dim:
        return bound(each, {loop.var: start + number * loop.step})

    if isinstance(trips, int) and trips <= _MAX_SUMMED_TRIPS:
        return total(map(on_trip, range(trips)))
    return simplify(trips * (on_trip(0) + on_trip(trips - 1)) // 2)  # exact for a triangle
