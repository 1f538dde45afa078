"""Proving that a kernel only reshapes: it copies each element to the same row-major position.

The proof writes every remainder with a quotient, merges nested quotients, and drops those that the loop
bounds make zero. What is left are polynomials, which can be compared.
"""

from collections.abc import Iterator, Sequence

from workbench.ir.kernel import Block, Body, Buffer, For, Load, PrimFunc, Store, loads
from workbench.symbolic import (
    Apply,
    Dim,
    PrimExpr,
    Symbol,
    as_prim,
    at_most,
    product,
    same_size,
    simplify,
    substitute,
    symbols_in,
)
from workbench.symbolic.ranges import Range, Ranges


def reshaped_buffers(kernel: PrimFunc) -> tuple[Buffer, Buffer] | None:
    """The source and the destination, if all that the kernel does is to reshape one into the other."""
    loops: list[For] = []
    store = _only_store(kernel.body, loops, {})
    if store is None or not isinstance(source := store.value, Load):
        return None
    target, extents = store.target, [loop.span.stop for loop in loops]
    if len([*loads(source), *loads(target)]) > 2 or source.buffer.dtype != target.buffer.dtype:
        return None
    ranges = Ranges(
        {loop.var: Range(0, simplify(loop.span.stop - 1)) for loop in loops},
        {symbol for size in (*source.buffer.shape, *target.buffer.shape) for symbol in symbols_in(size)},
    )
    step = _reduced(_position([loop.var for loop in loops], extents), ranges)
    for element in (source, target):
        shape = element.buffer.shape
        if not same_size(product(shape), product(extents)):
            return None
        if not same_size(_reduced(_position(element.indices, shape), ranges), step):
            return None
    return source.buffer, target.buffer


def _only_store(body: Body, loops: list[For], axes: dict[Symbol, PrimExpr]) -> Store | None:
    """The statement inside a perfect nest of `loops`, written over their variables."""
    match body:
        case (For(step=1) as loop,) if same_size(loop.span.start, 0):
            loops.append(loop)
            return _only_store(loop.body, loops, axes)
        case (Block(predicate=None, init=(), windows=()) as block,):
            axes |= {axis.var: substitute(axis.value, axes) for axis in block.axes}
            return _only_store(block.body, loops, axes)
        case (Store() as store,):
            target = substitute(store.target, axes)
            assert isinstance(target, Load)
            return Store(target, substitute(store.value, axes))
    return None


def _position(indices: Sequence[PrimExpr], shape: Sequence[PrimExpr]) -> Dim:
    position: Dim = 0
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def _reduced(index: Dim, ranges: Ranges) -> Dim:
    match index:
        case Symbol() if index in ranges.known and same_size(ranges.known[index].high, 0):
            return 0
        case Apply(op="floordiv" | "floormod", args=(above, below)):
            dividend, divisor = _reduced(above, ranges), simplify(below)
            if not ranges.never_negative(divisor):
                return index
            quotient = _quotient(dividend, divisor, ranges)
            return quotient if index.op == "floordiv" else simplify(dividend - quotient * divisor)
        case Apply(op="add" | "sub" | "mul"):
            return simplify(index.with_operands(tuple(as_prim(_reduced(a, ranges)) for a in index.args)))
    return simplify(index)


def _quotient(dividend: Dim, divisor: Dim, ranges: Ranges) -> Dim:
    for term in _terms(dividend):
        if isinstance(term, Apply) and term.op == "floordiv" and ranges.never_negative(term.args[1]):
            above, below = term.args  # (q + a // b) // c is (q * b + a) // (b * c)
            return _quotient(simplify((dividend - term) * below + above), simplify(below * divisor), ranges)
    low, high = ranges.of(dividend)
    if ranges.never_negative(low) and at_most(high + 1, divisor):
        return 0
    quotient = simplify(as_prim(dividend) // divisor)
    for term in _terms(quotient):
        if isinstance(term, Apply) and term.op == "floordiv":
            (low, high), below = ranges.of(term.args[0]), term.args[1]
            if ranges.never_negative(low) and at_most(high + 1, below):
                return simplify(quotient - term)
    return quotient


def _terms(size: Dim) -> Iterator[Dim]:
    """What a size in normal form adds up, less what it subtracts."""
    if isinstance(size, Apply) and size.op in ("add", "sub"):
        for side in size.args if size.op == "add" else size.args[:1]:
            yield from _terms(side)
    else:
        yield size
