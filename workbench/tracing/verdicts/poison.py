"""Finding reads of memory that nothing wrote.

New memory is filled with NaN, which arithmetic carries into every result that depends on it. Integers have no
such value, and a comparison swallows a NaN, so a stage with either is run again with other fills. A result
that moves with the fill depends on unwritten memory. A read that reaches no result, as of padding, is
harmless. Those runs are left out if each kernel call is seen to write over all the poison that it is given.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from workbench.ir import DeviceMesh, PrimFunc
from workbench.ir.dtypes import dtype_name, is_float
from workbench.ir.kernel import written_buffers
from workbench.ops.numerics import limits
from workbench.ops.parameters import Array
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import is_tensor
from workbench.sharding.layout import Index
from workbench.symbolic import Apply
from workbench.tir.visitors import post_order
from workbench.tracing.tolerance import unequal

Fill: TypeAlias = Literal["nan", "lowest", "highest", "zero"]
OTHER_FILLS: tuple[Fill, ...] = ("lowest", "highest")

_LARGE = 1_004_885
"""Beyond most data, yet a loop that is wrongly bounded by it still ends."""


class PoisonedBackend(NumpyBackend):
    def __init__(self, fill: Fill, mesh: DeviceMesh | None = None, position: Index = ()) -> None:
        super().__init__(mesh, position)
        self.fill = fill
        self.has_poisoned = False

    def uninitialized(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        self.has_poisoned = True
        return np.full(shape, _filler(self.fill, np.dtype(dtype)), dtype)


def _filler(fill: Fill, dtype: np.dtype[Any]) -> Any:
    lowest, highest = limits(dtype)
    if is_float(dtype_name(dtype)):
        return {"nan": np.nan, "lowest": lowest, "highest": highest, "zero": 0}[fill]
    # A storage that is partly written is read as bytes, and bytes of 255 make a NaN in every float dtype.
    return {"nan": min(highest, _LARGE), "lowest": max(lowest, -_LARGE), "highest": 1, "zero": 0}[fill]


def refilled(array: Array, fill: Fill) -> Array:
    """`array` with another fill in each element that looks like the first one."""
    if is_float(dtype_name(array.dtype)):
        is_poison = np.isnan(array)
    else:
        is_poison = (array == _filler("nan", array.dtype)) | (~array == 0)
    return np.where(is_poison, np.asarray(_filler(fill, array.dtype), array.dtype), array)


def can_hide_poison(kernel: PrimFunc) -> bool:
    """Whether the kernel could read unwritten memory, and yet leave no NaN in its outputs."""
    return any(not is_float(buffer.dtype) for buffer in written_buffers(kernel.body)) or any(
        isinstance(node, Apply) and not is_float(node.dtype) and any(is_float(x.dtype) for x in node.args)
        for node in post_order(kernel)
    )


def undefined_in(result: Any, others: Sequence[Any]) -> Any:
    """A mask of the elements of `result` that differ under other fills. True stands for a whole value."""
    if type(result) is tuple and all(type(other) is tuple and len(other) == len(result) for other in others):
        return tuple(undefined_in(field, rest) for field, *rest in zip(result, *others, strict=True))
    if is_tensor(result) and all(is_tensor(other) and other.shape == result.shape for other in others):
        return np.logical_or.reduce([unequal(result, other) for other in others])
    return not callable(result) and any(repr(other) != repr(result) for other in others)


def blanked(result: Any, undefined: Any) -> Any:
    """`result` with zeros for the elements of a mask that `undefined_in` made."""
    if type(undefined) is tuple and type(result) is tuple and len(result) == len(undefined):
        return tuple(map(blanked, result, undefined))
    if is_tensor(undefined) and is_tensor(result) and result.shape == undefined.shape:
        return np.where(undefined, np.zeros((), result.dtype), result)
    return None if undefined is True else result
