"""The work of one call on its own: an operator states it, and a kernel's is counted from its loops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from workbench.ir import Call, PrimFunc, StructInfo, TupleStructInfo, Var, tensor_of
from workbench.ir.dtypes import numpy_dtype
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
    loads,
    statements,
    written_buffers,
)
from workbench.ir.kernel_exprs import Intrinsic, LetExpr
from workbench.ir.relations import sizes_of
from workbench.ir.scalars import CHOICES, CONVERSIONS, HINTS
from workbench.ops import Operator
from workbench.ops.flops import free
from workbench.planning.sizes import bound, bytes_of, least, matched_symbols, total
from workbench.sharding.trees import tensors_in
from workbench.symbolic import Apply, Dim, PrimExpr, Symbol, as_prim, maximum, product, simplify, symbols_in
from workbench.tir.accesses import buffers_read, stores, walk
from workbench.tir.opacity import is_opaque

_FREE = (*CONVERSIONS, *CHOICES, *HINTS)
_MAX_SUMMED_TRIPS = 4096


@dataclass(frozen=True, slots=True)
class Work:
    operations: "Dim | None"
    read: Sequence[Dim]
    """The bytes that it reads of each input."""
    written: Dim
    scratch: Dim = 0

    @property
    def touched_bytes(self) -> Dim:
        return total([*self.read, self.written])


def operator_work(call: Call, operands: Sequence[StructInfo], result: StructInfo) -> Work:
    """The work of a call whose operands and result have these types, if it moves all of them."""
    op, outputs = call.op, list(tensors_in(result))
    read = [total([bytes_of(leaf)]) for each in operands for leaf in tensors_in(each)]
    written = total(map(bytes_of, outputs))
    if not isinstance(op, Operator) or op.on_host or op.flops_rule is free or not outputs:
        return Work(0, read, written)
    sized = replace(call, args=tuple(Var("operand", each) for each in operands))
    return Work(op.operations(sized, result), read, written, total([op.scratch(sized, result)]))


def kernel_work(kernel: PrimFunc, arguments: Sequence[StructInfo]) -> Work:
    """`arguments` has the tensors in the kernel's order, and likewise the scalars or shapes of them."""
    return _kernel_work(kernel, tuple(arguments))


@lru_cache(maxsize=4096)  # layers repeat
def _kernel_work(kernel: PrimFunc, arguments: tuple[StructInfo, ...]) -> Work:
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

    def nbytes(buffer: Buffer) -> Dim:
        return total([in_callers_terms(bytes_of(buffer.struct_info))])

    def touched(buffer: Buffer) -> Dim:
        """A lookup in a table, or an append to a cache, touches only a part of it."""
        part = in_callers_terms(accessed.get(buffer))
        return nbytes(buffer) if part is None else least(nbytes(buffer), part)

    written, accessed = written_buffers(kernel.body), {} if is_opaque(kernel) else _accessed_bytes(kernel)
    return Work(
        None if is_opaque(kernel) else in_callers_terms(_Counter(kernel).of_body(kernel.body)),
        [touched(buffer) for buffer in kernel.buffers if buffer not in written],
        total(touched(buffer) for buffer in kernel.buffers if buffer in written),
        total(nbytes(buffer) for buffer in _scratch(kernel) if _takes_memory(buffer, kernel)),
    )


def _accessed_bytes(kernel: PrimFunc) -> dict[Buffer, Dim]:
    """A bound for each parameter: an access reaches one element for each trip of the loops that it uses."""
    counts: dict[Load, Dim] = {}
    params, varying = set(kernel.buffers), set[Symbol]()
    for statement, nest in walk(kernel.body):
        varying.update(each for each in statement.definitions if isinstance(each, Symbol))
        own = [statement.target] if isinstance(statement, Store) else []
        for access in (*own, *(load for expr in statement.expressions for load in loads(expr))):
            if access.buffer in params:
                access = nest.inlined_load(access)
                others = varying.intersection(symbols_in(access)) - {loop.var for loop in nest.loops}
                loops = nest.loops if others else nest.loops_in(access)
                counts[access] = product([*map(_trips, loops), numpy_dtype(access.dtype).itemsize])
    return {x: total(count for access, count in counts.items() if access.buffer is x) for x in params}


def _takes_memory(scratch: Buffer, kernel: PrimFunc) -> bool:
    """A compiler inlines what is a plain function of its indices, and accumulates a result in registers."""
    if scratch.scope != "global" or is_opaque(kernel):
        return scratch.scope == "global"
    writes = [store for store in stores(kernel.body) if store.target.buffer is scratch]
    if any(buffers_read(index) for store in writes for index in store.target.indices):
        return True
    if len(writes) == 1 and scratch not in buffers_read(writes[0].value):
        return False
    outputs = written_buffers(kernel.body).intersection(kernel.buffers)
    return not any(output.shape == scratch.shape for output in outputs)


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


def _trips(loop: For) -> Dim:
    trips = simplify((simplify(loop.span.stop) - simplify(loop.span.start) + loop.step - 1) // loop.step)
    return max(trips, 0) if isinstance(trips, int) else trips


def _over_loop(loop: For, each: Dim) -> Dim:
    start, trips = simplify(loop.span.start), _trips(loop)
    if loop.var not in set(symbols_in(each)):
        return simplify(trips * each)

    def on_trip(number: Dim) -> Dim:
        return bound(each, {loop.var: start + number * loop.step})

    if isinstance(trips, int) and trips <= _MAX_SUMMED_TRIPS:
        return total(map(on_trip, range(trips)))
    return simplify(trips * (on_trip(0) + on_trip(trips - 1)) // 2)  # exact for a triangle
