"""Definite assignment: the buffers that a kernel writes in full, and never reads before it has written.

A buffer is initialised by one store whose loops reach every element. The store may be the `init` of a
reduction. A loop that the index does not use must run at least once, unless an earlier store covers the
case that it is empty, as the `<name>_empty` blocks of `LegalizeOps` do. Whatever cannot be proved is taken
to depend on what the buffer held before.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from workbench.ir.kernel import (
    Allocate,
    Attr,
    Block,
    Buffer,
    For,
    Load,
    PrimFunc,
    Span,
    Stmt,
    Store,
    loads,
    statements,
)
from workbench.symbolic import (
    Apply,
    Dim,
    PrimExpr,
    Symbol,
    at_most,
    exact_quotient,
    product,
    same_size,
    simplify,
    substitute,
)
from workbench.tir.accesses import Nest, buffers_read, walk
from workbench.tir.affine import Affine, affine_form, flat_offset
from workbench.tir.bounds import Bounds
from workbench.tir.opacity import is_opaque


class _Access(NamedTuple):
    statement: Stmt
    nest: Nest
    element: Load | None
    """None for a window, through which any element may be read."""
    is_write: bool = False

    def shares_a_loop(self, other: "_Access") -> bool:
        return any(loop in other.nest.loops for loop in self.nest.loops)

    def offset(self, sizes: Collection[Symbol]) -> Affine | None:
        if self.element is None:
            return None
        bounds = Bounds.in_loops(filter(_counts_from_zero, self.nest.loops), sizes)
        indices = (affine_form(self.nest.inlined(index), bounds) for index in self.element.indices)
        return flat_offset(indices, self.element.buffer.shape)


def initialized_buffers(kernel: PrimFunc) -> set[Buffer]:
    """The parameters whose contents before the call can affect nothing, during the call or after it."""
    if is_opaque(kernel):
        return set()
    accesses: defaultdict[Buffer, list[_Access]] = defaultdict(list)
    for statement, nest in walk(kernel.body):
        for load in (load for expr in _evaluated_by(statement) for load in loads(expr)):
            accesses[load.buffer].append(_Access(statement, nest, load))
        if isinstance(statement, Store):
            target = statement.target
            accesses[target.buffer].append(_Access(statement, nest, target, is_write=True))
        for window in statement.windows if isinstance(statement, Block) else ():
            accesses[window.source.buffer].append(_Access(statement, nest, None))
    sizes = kernel.size_symbols
    return {buffer for buffer in kernel.buffers if _is_initialized(buffer, accesses[buffer], sizes)}


def _is_initialized(buffer: Buffer, accesses: Sequence[_Access], sizes: Collection[Symbol]) -> bool:
    bounds, count = Bounds({}, sizes), product(buffer.shape)
    fallbacks: list[tuple[_Access, Dim]] = []  # each store fills the buffer if its size is at most zero
    for position, store in enumerate(accesses):
        if not store.is_write:
            return False
        if (repeats := _repeats_of_full_store(buffer, store, sizes)) is None:
            continue
        # An extent that divides the number of elements is zero only if there is nothing to write.
        if not all(
            bounds.never_negative(extent - 1)
            or (bounds.never_negative(extent) and exact_quotient(count, extent) is not None)
            or any(same_size(extent, size) and not store.shares_a_loop(other) for other, size in fallbacks)
            for extent in repeats
        ):
            continue
        match [x.predicate for x in store.nest.enclosing if isinstance(x, Block) and x.predicate is not None]:
            case []:
                reads = (x for x in accesses[position:] if not x.is_write and x.shares_a_loop(store))
                return all(read.offset(sizes) == store.offset(sizes) for read in reads)
            case [predicate] if not buffers_read(predicate):
                fallbacks += ((store, size) for size in _empty_sizes(predicate))
    return False


def _repeats_of_full_store(buffer: Buffer, store: _Access, sizes: Collection[Symbol]) -> list[Dim] | None:
    """If some of a store's loops reach every element, the extents of the others. Predicates are ignored."""
    nest, offset = store.nest, store.offset(sizes)
    if (
        offset is None
        or offset.offset != 0
        or not all(isinstance(x, For | Block | Attr) for x in nest.enclosing)
    ):
        return None
    # The loops must be the digits of the offset: each one's stride is the number that the finer ones reach.
    digits = {x: offset.terms[x.var] for x in nest.loops if x.var in offset.terms and _counts_from_zero(x)}
    others, reached = [loop for loop in nest.loops if loop not in digits], simplify(1)
    if len(digits) < len(offset.terms):
        return None
    while finest := next((loop for loop, stride in digits.items() if same_size(stride, reached)), None):
        del digits[finest]
        if not at_most(0, extent := finest.span.stop) and not any(same_size(extent, x) for x in buffer.shape):
            return None  # two negative extents would have a positive product
        reached = simplify(reached * extent)
    if digits or not same_size(reached, product(buffer.shape)):
        return None
    # An `init` must run in the first iteration of the other loops.
    first = {loop.var: loop.span.start for loop in others}
    inits = (x for x in nest.enclosing if isinstance(x, Block) and store.statement in statements(x.init))
    for axis in (axis for block in inits for axis in block.axes if axis.kind == "reduce"):
        if not same_size(substitute(nest.inlined(axis.var - axis.domain.start), first), 0):
            return None
    return [simplify(loop.span.stop - loop.span.start) for loop in others]


def _counts_from_zero(loop: For) -> bool:
    return loop.step == 1 and bool(same_size(loop.span.start, 0))


def _empty_sizes(predicate: PrimExpr) -> Iterator[Dim]:
    """The sizes for each of which the predicate holds if that size is at most zero."""
    match predicate:
        case Apply(op="or", args=sides):
            for side in sides:
                yield from _empty_sizes(side)
        case Apply(op="le", args=(stop, start)) if stop.dtype in ("int32", "int64"):
            yield stop - start


def _evaluated_by(statement: Stmt) -> Iterator[PrimExpr]:
    """A statement's own expressions, and those in what it declares."""
    yield from statement.expressions
    if isinstance(statement, Allocate):
        yield from statement.buffer.shape
    elif isinstance(statement, Block):
        yield from (axis.domain.start for axis in statement.axes)
        yield from (size for buffer in statement.scratch for size in buffer.shape)
        for window in statement.windows:
            yield from (x.start if isinstance(x, Span) else x for x in window.source.extents)
            yield from window.buffer.shape
