"""Lazy tensors that are read one shard at a time, so that a process loads only what its devices hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, TupleStructInfo, tensor_of
from workbench.ir.arrays import aligned_copy
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime.values import is_tensor

BlockIndex: TypeAlias = tuple[slice, ...]
"""A slice for each dimension, with both of its ends given."""


@dataclass(frozen=True, slots=True)
class LazyTensor:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[BlockIndex], Any]

    def __getitem__(self, index: BlockIndex) -> np.ndarray[Any, Any]:
        # A copy, since JAX may use an array's memory as its own and would see the user's later writes.
        block, shape = aligned_copy(self.read(index)), tuple(each.stop - each.start for each in index)
        if (block.shape, block.dtype) != (shape, self.dtype):
            where = ", ".join(f"{each.start}:{each.stop}" for each in index)
            raise WorkbenchError(
                f"`{self.name}[{where}]` is {block.dtype} of shape {block.shape}, "
                f"but must be {self.dtype} of shape {shape}"
            )
        return block


def as_lazy(struct_info: StructInfo, value: Any, name: str) -> Any:
    """`value` with a `LazyTensor` for each array, safetensors slice or function that stands for a tensor."""
    if isinstance(struct_info, TupleStructInfo) and isinstance(value, tuple | list):
        if len(value) != len(struct_info.fields):
            return value
        return tuple(
            as_lazy(field, value[index], f"{name}[{index}]") for index, field in enumerate(struct_info.fields)
        )
    tensor = tensor_of(struct_info)
    if tensor is None or hasattr(value, "sharding"):  # a JAX array is on its devices already
        return value
    if is_tensor(value):
        is_sliceable = isinstance(value.dtype, np.dtype) and hasattr(value, "__getitem__")
        array = value if is_sliceable else np.asarray(value)
        return LazyTensor(name, tuple(array.shape), array.dtype, array.__getitem__)
    if hasattr(value, "get_shape"):
        shape, read = value.get_shape(), partial(_read_slice, value, name)
    elif callable(value):
        shape, read = tensor.dims, value
    else:
        return value
    if tensor.dtype is None or shape is None or not all(isinstance(size, int) for size in shape):
        raise WorkbenchError(
            f"the signature leaves the shape or the dtype of `{name}` open, "
            "so give it as an object that has `shape` and `dtype` and can be sliced"
        )
    return LazyTensor(name, tuple(shape), numpy_dtype(tensor.dtype), read)


def _read_slice(stored: Any, name: str, index: BlockIndex) -> Any:
    try:
        return stored[index]
    except Exception as error:  # it has errors of its own, and looks for float8 in `numpy`, which has none
        raise WorkbenchError(
            f"safetensors cannot read its slice of `{name}`: {error}. "
            "Give the tensor from wb.load_weights(path), which reads float8 too."
        ) from None
