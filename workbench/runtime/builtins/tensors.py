"""The builtins that view, move and allocate tensors, make and read tuples, or stand for operators."""

import math
from typing import Any

from workbench.ops import memory, sets, shapes
from workbench.ops.backend import Backend
from workbench.ops.storage import Storage, StorageView
from workbench.runtime.builtins.declaration import AnyTensor, HostArray, HostValue, builtin, require
from workbench.runtime.values import Shape, contents, is_tensor

TO_DEVICE = "vm.builtin.to_device"


@builtin("vm.builtin.reshape", is_view=True)
def _reshape(tensor: AnyTensor, shape: Shape) -> Any:
    fits = math.prod(shape) == tensor.size and min(shape, default=0) >= 0
    require(fits, f"the shape {tuple(tensor.shape)} cannot become {tuple(shape)}")
    return tensor.reshape(shape)


@builtin("vm.builtin.copy", is_view=True)
def _copy(value: Any) -> Any:
    """Despite its name, it copies only a register of the VM: the result is the same object."""
    return value


@builtin("vm.builtin.ensure_zero_offset", is_view=True)
def _ensure_zero_offset(tensor: AnyTensor) -> Any:
    return tensor


@builtin("runtime.TVMTensorCreateView", is_view=True)
def _create_view(tensor: AnyTensor, shape: Shape, dtype: Any, offset: int = 0, *, xp: Backend) -> Any:
    return memory.view.implementation(xp, tensor, shape, dtype, offset)


@builtin("vm.builtin.shape_of", is_traceable=True)
def _shape_of(tensor: AnyTensor) -> Shape:
    return Shape(tensor.shape)


@builtin(TO_DEVICE)
def _to_device(
    tensor: AnyTensor, device_type: int, device_id: int, scope: str = "global", *, xp: Backend
) -> Any:
    """A copy, which the driver runs on the device that it names."""
    return contents(xp, tensor)


@builtin("vm.builtin.alloc_storage")
def _alloc_storage(shape: Shape, device_index: int, dtype: str, scope: str = "global", *, xp: Backend) -> Any:
    return memory.vm_alloc_storage.implementation(xp, shape, device_index, dtype, scope)


@builtin("vm.builtin.alloc_tensor")
def _alloc_tensor(
    storage: Storage, offset: int, shape: Shape, dtype: str, scope: str = "global", *, xp: Backend
) -> StorageView:
    view: StorageView = memory.vm_alloc_tensor.implementation(xp, storage, offset, shape, dtype)
    return view


@builtin("vm.builtin.null_value")
@builtin("vm.builtin.memory_manager.clear")
def _nothing() -> None:
    """No value. There is no pool of memory to clear either."""


@builtin("vm.builtin.make_tuple")
def _make_tuple(*fields: Any) -> tuple[Any, ...]:
    return fields


@builtin("vm.builtin.tuple_getitem")
def _tuple_getitem(fields: tuple[Any, ...], index: int) -> Any:
    require(0 <= index < len(fields), f"a tuple of {len(fields)} fields has no field {index}")
    return fields[index]


@builtin("vm.builtin.tuple_reset_item")
def _tuple_reset_item(fields: tuple[Any, ...], index: int) -> None:
    """TVM drops the field, to free a weight early. The caller's tuple is left alone here."""
    _tuple_getitem(fields, index)


@builtin("vm.builtin.read_if_cond")
def _read_if_cond(condition: HostValue) -> bool:
    if is_tensor(condition):
        require(
            condition.size and condition.dtype.kind in "biu", "the condition must hold an integer or a bool"
        )
        return bool(condition.flat[0])
    require(isinstance(condition, int), f"the condition must be a bool, not {type(condition).__name__}")
    return bool(condition)


@builtin("vm.builtin.tensor_to_shape")
def _tensor_to_shape(sizes: HostArray, *, xp: Backend) -> Shape:
    require(sizes.ndim == 1, f"the sizes must be a vector, not of the shape {sizes.shape}")
    return Shape(shapes.tensor_to_shape.implementation(xp, sizes))


@builtin("relax.run.shape_to_tensor")
def _shape_to_tensor(shape: Shape, *, xp: Backend) -> Any:
    return shapes.shape_to_tensor.implementation(xp, shape)


@builtin("relax.run.unique")
def _unique(tensor: HostArray, *options: Any, xp: Backend) -> Any:
    return sets.unique.implementation(xp, tensor, *options)


@builtin("relax.run.nonzero")
def _nonzero(tensor: HostArray, *, xp: Backend) -> Any:
    return sets.nonzero.implementation(xp, tensor)
