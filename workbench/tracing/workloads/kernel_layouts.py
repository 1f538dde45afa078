"""Following a schedule that changes the layout of a kernel's parameter, as `transform_layout` does.

That keeps each block and its axes, and rewrites the indices: `A[vi, vj]` may become `A[vi // 4, vj, vi % 4]`.
So the two spellings of one access say where each element has gone. A change that keeps the buffer's shape
looks just like a wrong index. It counts as one, unless it is one-to-one and the step's name announces it.
Even then a wrong index would pass for another layout, so only the step's own index map can confirm one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, PrimFunc
from workbench.ir.dtypes import is_float
from workbench.ir.kernel import Block, Buffer, Load, Store, loads, statements
from workbench.symbolic import Apply, PrimExpr, Scalar, Symbol, evaluate, symbols_in
from workbench.symbolic.expr import SCALAR_OPERATIONS
from workbench.transform.stages import IndexMap

_CONFIRMED_ELEMENTS = 512
_INDEX_OPERATIONS = ("add", "sub", "mul", "floordiv", "floormod", "cast", "bitwise_xor", "bitwise_and")


@dataclass(frozen=True, slots=True, eq=False)
class Relayout:
    shape: tuple[int, ...]
    offsets: np.ndarray[Any, Any]
    """For each element of the old buffer, its flat position in the new one."""

    @property
    def moves_nothing(self) -> bool:
        return np.array_equal(self.offsets.ravel(), np.arange(self.offsets.size))

    def follows(self, index_map: IndexMap) -> bool:
        """Whether the first, the last and a sample of the other elements go where the map says."""
        size = self.offsets.size
        sample = np.random.default_rng(0).permutation(size)[:_CONFIRMED_ELEMENTS]
        return all(
            index_map([int(at) for at in np.unravel_index(flat, self.offsets.shape)])
            == np.unravel_index(self.offsets.flat[flat], self.shape)
            for flat in ({0, size - 1, *sample} if size else ())
        )

    def applied(self, array: Any) -> Any:
        """Any padding is zero."""
        moved = np.zeros(self.shape, array.dtype)
        moved.reshape(-1)[self.offsets] = array
        return moved

    def undone(self, array: Any) -> Any:
        return array.reshape(-1)[self.offsets]


def relayouts(
    old: BaseFunc, new: BaseFunc, args: Sequence[Any], sizes: Mapping[str, Scalar], *, is_announced: bool
) -> dict[int, Relayout] | None:
    """The parameters whose layout changes, by position. None if `args` cannot be made to fit `new`."""
    if not (isinstance(old, PrimFunc) and isinstance(new, PrimFunc)) or len(old.params) != len(new.params):
        return None
    found: dict[int, Relayout] = {}
    is_doubtful = False
    for position, (was, param, arg) in enumerate(zip(old.params, new.params, args, strict=True)):
        is_alike = was.dtype == param.dtype or (is_float(was.dtype) and is_float(param.dtype))
        if not is_alike or isinstance(was, Buffer) != isinstance(param, Buffer):
            return None
        if not isinstance(param, Buffer):
            continue
        keeps_shape = _fits(param, arg.shape, sizes)
        if keeps_shape and not (is_announced and _spellings(old, was) != _spellings(new, param)):
            continue
        try:
            layout = next(_candidates(old, new, position, arg.shape, sizes), None)
        except WorkbenchError:
            return None
        if layout is None and not keeps_shape:
            return None
        if layout and not (keeps_shape and layout.moves_nothing):
            found[position] = layout
            is_plain = all(isinstance(i, Symbol) for _, each in _accesses(new, param) for i in each.indices)
            is_doubtful |= keeps_shape and not is_plain
    # A step of a schedule moves one buffer, so a second one that is shuffled may well be a wrong index.
    return None if is_doubtful and len(found) > 1 else found


def _spellings(kernel: PrimFunc, buffer: Buffer | Symbol) -> dict[str, list[str]]:
    return {block.name: list(map(str, element.indices)) for block, element in _accesses(kernel, buffer)}


def _fits(buffer: Buffer, shape: Sequence[int], sizes: Mapping[str, Scalar]) -> bool:
    """A size that has a new name fits anything."""
    return len(buffer.shape) == len(shape) and all(
        any(x.name not in sizes for x in symbols_in(size)) or _value(size, {}, sizes) == actual
        for size, actual in zip(buffer.shape, shape, strict=True)
    )


def _candidates(
    old: PrimFunc, new: PrimFunc, position: int, shape: tuple[int, ...], sizes: Mapping[str, Scalar]
) -> Iterator[Relayout]:
    was, buffer = old.params[position], new.params[position]
    assert isinstance(buffer, Buffer)
    new_shape = tuple(int(_value(size, {}, sizes)) for size in buffer.shape)
    later = {block.name: (block, element) for block, element in _accesses(new, buffer)}
    for block, element in _accesses(old, was):
        if block.name not in later or len(block.axes) != len(later[block.name][0].axes):
            continue
        new_block, moved = later[block.name]
        renamed = {before.var: after.var for before, after in zip(block.axes, new_block.axes, strict=True)}
        grids = zip(element.indices, np.indices(shape, sparse=True), strict=True)
        axes = {renamed[x]: grid for x, grid in grids if isinstance(x, Symbol) and x in renamed}
        indices = [np.broadcast_to(_value(index, axes, sizes), shape) for index in moved.indices]
        if all(np.all((index >= 0) & (index < size)) for index, size in zip(indices, new_shape, strict=True)):
            offsets = np.ravel_multi_index(indices, new_shape)
            if np.unique(offsets).size == offsets.size:
                yield Relayout(new_shape, np.asarray(offsets))


def _accesses(kernel: PrimFunc, buffer: Buffer | Symbol) -> Iterator[tuple[Block, Load]]:
    """For each block that stores, its first access of `buffer`."""
    for block in (statement for statement in statements(kernel.body) if isinstance(statement, Block)):
        stores = (statement for statement in block.body if isinstance(statement, Store))
        elements = (x for store in stores for x in (store.target, *loads(store.value)) if x.buffer is buffer)
        if (first := next(elements, None)) is not None:
            yield block, first


def _value(expr: PrimExpr, axes: Mapping[Symbol, Any], sizes: Mapping[str, Scalar]) -> Any:
    """An index, for all the values of the axes at once."""
    if isinstance(expr, Symbol) and expr in axes:
        return axes[expr]
    if isinstance(expr, Apply) and expr.op in _INDEX_OPERATIONS:
        return SCALAR_OPERATIONS[expr.op](*(_value(arg, axes, sizes) for arg in expr.args))
    return evaluate(expr, {symbol: sizes[symbol.name] for symbol in symbols_in(expr) if symbol.name in sizes})
