"""The shape heap of `VMShapeLower`: a vector on the host that holds the value of each symbolic size.

`match_shape` stores sizes in it and checks them, a kernel computes the sizes that derive from those, and
`make_shape` loads them. Each size travels as a pair of a code and an operand.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, Self

import numpy as np

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.declaration import builtin, require
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import Shape, is_tensor

ALLOC_SHAPE_HEAP = "vm.builtin.alloc_shape_heap"


class _Match(IntEnum):
    EQUALS_CONSTANT, STORE, ANYTHING, EQUALS_STORED = range(4)


class _Make(IntEnum):
    CONSTANT, LOAD = range(2)


class ShapeHeap(StorageView):
    """A tensor whose values stay in NumPy even while JAX traces, because shapes are made from them."""

    __slots__ = ()

    @classmethod
    def of(cls, sizes: Sequence[int]) -> Self:
        return cls.holding(np.array(sizes, np.int64))

    @property
    def sizes(self) -> list[int]:
        return list(self.read(NumpyBackend()).tolist())


@builtin(ALLOC_SHAPE_HEAP)
def _alloc_shape_heap(size: int) -> ShapeHeap:
    require(size >= 0, f"a heap cannot have {size} slots")
    limits.TENSOR_BYTES.check(size * 8)
    return ShapeHeap.holding(np.zeros(size, np.int64))


def _slots(heap: Any) -> list[int]:
    """A function with no symbols has None for its heap."""
    if heap is None:
        return []
    require(isinstance(heap, ShapeHeap), f"the heap must come from {ALLOC_SHAPE_HEAP}")
    return list(heap.sizes)


def _slot(slots: Sequence[int], index: int) -> int:
    require(0 <= index < len(slots), f"the heap has {len(slots)} slots, and so no slot {index}")
    return index


def _pairs(rank: int, codes: Sequence[Any]) -> Iterator[tuple[int, int]]:
    is_valid = len(codes) == 2 * rank and all(isinstance(each, int) for each in codes)
    require(is_valid, f"each of the {rank} sizes needs a code and an operand")
    return zip(codes[::2], codes[1::2], strict=True)


def _match(heap: Any, actual: dict[str, int], pairs: Iterator[tuple[int, int]], context: Any) -> None:
    slots = _slots(heap)
    for (what, size), (code, operand) in zip(actual.items(), pairs, strict=True):
        match code:
            case _Match.STORE:
                slots[_slot(slots, operand)] = size
                continue
            case _Match.ANYTHING:
                continue
            case _Match.EQUALS_CONSTANT:
                expected, source = operand, "specified constant"
            case _Match.EQUALS_STORED:
                expected, source = slots[_slot(slots, operand)], "a previous populated value"
            case _:
                raise WorkbenchError(f"Unknown match shape code: {code}")
        message = f"{context or ''} match_cast error,  {what} mismatch to {source}. ({size} vs. {expected})"
        require(size == expected, message.lstrip())
    if slots:
        heap.write(np.array(slots, np.int64))


@builtin("vm.builtin.match_shape")
def _match_shape(value: Any, heap: Any, rank: int, *codes_and_context: Any) -> None:
    require(codes_and_context, "the last argument must say where the check is from")
    require(is_tensor(value) or isinstance(value, tuple), f"{type(value).__name__} has no shape to match")
    shape, (*codes, context) = value.shape if is_tensor(value) else Shape(value), codes_and_context
    require(len(shape) == rank, f"{context or ''} match_cast shape size mismatch. ({len(shape)} vs. {rank})")
    _match(heap, {f"shape[{axis}]": size for axis, size in enumerate(shape)}, _pairs(rank, codes), context)


@builtin("vm.builtin.match_prim_value")
def _match_prim_value(value: int, heap: Any, code: int, operand: int, context: str | None = None) -> None:
    _match(heap, {"PrimExpr": value}, _pairs(1, (code, operand)), context)


@builtin("vm.builtin.make_shape", is_traceable=True)
def _make_shape(heap: Any, rank: int, *codes: int) -> Shape:
    slots = _slots(heap)
    return Shape([_made(slots, code, operand) for code, operand in _pairs(rank, codes)])


@builtin("vm.builtin.make_prim_value", is_traceable=True)
def _make_prim_value(heap: Any, code: int, operand: int) -> int:
    return _made(_slots(heap), code, operand)


def _made(slots: Sequence[int], code: int, operand: int) -> int:
    require(code in tuple(_Make), f"Invalid shape code: {code}")
    return slots[_slot(slots, operand)] if code == _Make.LOAD else operand
