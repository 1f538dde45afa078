"""Proving that a kernel only reshapes: it copies each element to the same row-major position."""

from workbench.ir.kernel import Block, Buffer, For, Load, PrimFunc, Stmt, Store, loads
from workbench.symbolic import product, same_size
from workbench.tir.accesses import walk
from workbench.tir.affine import affine_form, flat_offset
from workbench.tir.bounds import Bounds


def reshaped_buffers(kernel: PrimFunc) -> tuple[Buffer, Buffer] | None:
    """The source and the destination, if all that the kernel does is to reshape one into the other."""
    match list(walk(kernel.body)):
        case [*outer, (Store(target, Load() as source), nest)] if len(outer) == len(nest.enclosing):
            is_copy = len([*loads(source), *loads(target)]) == 2 and source.dtype == target.dtype
        case _:
            return None
    if not is_copy or not all(map(_is_plain, nest.enclosing)):
        return None
    bounds, extents = Bounds.in_loops(nest.loops, kernel.size_symbols), [x.span.stop for x in nest.loops]
    step = flat_offset((affine_form(loop.var, bounds) for loop in nest.loops), extents)
    for element in (source, target):
        shape, indices = element.buffer.shape, (affine_form(nest.inlined(x), bounds) for x in element.indices)
        if not same_size(product(shape), product(extents)) or flat_offset(indices, shape) != step:
            return None
    return source.buffer, target.buffer


def _is_plain(statement: Stmt) -> bool:
    match statement:
        case For(step=1):
            return bool(same_size(statement.span.start, 0))
        case Block(predicate=None, init=(), windows=()):
            return True
    return False
