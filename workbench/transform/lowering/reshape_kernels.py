"""Proving that a kernel only reshapes: it copies each element to the same row-major position."""

from collections.abc import Sequence

from workbench.ir.kernel import Block, Body, Buffer, For, Load, PrimFunc, Store, loads
from workbench.symbolic import (
    Dim,
    PrimExpr,
    Symbol,
    product,
    same_size,
    simplify,
    substitute,
    symbols_in,
)
from workbench.symbolic.indices import reduced_index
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
    step = reduced_index(_position([loop.var for loop in loops], extents), ranges)
    for element in (source, target):
        shape = element.buffer.shape
        if not same_size(product(shape), product(extents)):
            return None
        if not same_size(reduced_index(_position(element.indices, shape), ranges), step):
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
