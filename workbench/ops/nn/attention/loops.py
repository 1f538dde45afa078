"""Loops over the blocks of a tensor, on NumPy and on JAX."""

from collections.abc import Callable
from typing import NamedTuple

from workbench.ops.backend import Backend
from workbench.ops.numerics import State, along, is_narrow, iterated, widened
from workbench.ops.parameters import Array


class Block(NamedTuple):
    start: Array
    size: int


def fold_blocks(
    xp: Backend, length: int, size: int, step: Callable[[Block, State], State], state: State
) -> State:
    """`state` after a `step` for each block of a dimension, of which the last may be shorter."""
    if length <= size:
        return step(Block(0, length), state)
    count, rest = divmod(length, size)
    state = iterated(xp, count, lambda index, before: step(Block(index * size, size), before), state)
    return step(Block(count * size, rest), state) if rest else state


def part_of(xp: Backend, x: Array, blocks: dict[int, Block]) -> Array:
    """The block of `x` along each of some axes. On NumPy it is a view."""
    for axis, (start, size) in blocks.items():
        if xp.lax is None:
            x = along(x, axis, slice(start, start + size))
        elif size < x.shape[axis]:
            if is_narrow(x):  # XLA's CPU compiler would widen all of `x` before the loop, and keep that copy
                x, start = xp.lax.optimization_barrier((x, start))
            x = xp.lax.dynamic_slice_in_dim(x, start, size, axis)
    return x


def with_part(xp: Backend, whole: Array, blocks: dict[int, Block], part: Array) -> Array:
    """`whole` with one part replaced. On NumPy it is changed in place."""
    if part.shape == whole.shape:
        return part
    if xp.lax is None:
        part_of(xp, whole, blocks)[...] = part
        return whole
    starts = [blocks[axis].start if axis in blocks else 0 for axis in range(whole.ndim)]
    return xp.lax.dynamic_update_slice(whole, part, starts)


class BlockReader:
    """An operand that a loop reads again and again. Make it outside the loop.

    `jax.grad` adds up the gradients of the reads in the operand's dtype, where a long sum of narrow floats
    stalls. So they go to a float32 copy, whose value nothing reads and which is therefore never made.
    """

    def __init__(self, xp: Backend, x: Array) -> None:
        self._xp, self.shape, self.dtype = xp, x.shape, x.dtype
        self._array, self._axes = xp.untransposed(x)  # a cache with its heads first is read where it lies
        self._wide = widened(self._array) if xp.lax is not None and is_narrow(x) else None

    def read(self, blocks: dict[int, Block]) -> Array:
        stored = self._stored_part({self._axes[axis]: block for axis, block in blocks.items()})
        return stored.transpose(tuple(self._axes))

    def _stored_part(self, blocks: dict[int, Block]) -> Array:
        xp = self._xp
        if self._wide is None:
            return part_of(xp, self._array, blocks)
        narrow = part_of(xp, xp.lax.stop_gradient(self._array), blocks)
        return xp.with_tangent_of(narrow, part_of(xp, self._wide, blocks))
