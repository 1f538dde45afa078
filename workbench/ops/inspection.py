"""The fields of a tensor's DLPack header. Every tensor here is compact and starts at offset zero."""

import math
from collections.abc import Callable

from workbench.errors import WorkbenchError
from workbench.ir import PrimStructInfo, StructInfo
from workbench.ir.dtypes import dlpack_code
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Prim, Tensor
from workbench.symbolic import Dim


def _scalar(dtype: str) -> Callable[[TensorArg], StructInfo]:
    return lambda data: PrimStructInfo(dtype)


def _along_axis(data: TensorArg, axis: Dim) -> StructInfo:
    if isinstance(axis, int) and (axis < 0 or 0 <= data.ndim <= axis):
        raise WorkbenchError(f"{data.name} has no axis {axis}")
    return PrimStructInfo("int64")


@operator("inspect.tensor_ndim", infer=_scalar("int32"))
def tensor_ndim(xp: Backend, data: Tensor) -> int:
    """The rank."""
    return len(data.shape)


@operator("inspect.tensor_shape_i", infer=_along_axis)
def tensor_shape_i(xp: Backend, data: Tensor, axis: Prim) -> int:
    """The size of one axis."""
    return int(data.shape[axis])


@operator("inspect.tensor_stride_i", infer=_along_axis)
def tensor_stride_i(xp: Backend, data: Tensor, axis: Prim) -> int:
    """The number of elements between neighbours along one axis."""
    return int(math.prod(data.shape[axis + 1 :]))


@operator("inspect.tensor_dtype_code", infer=_scalar("uint8"))
def tensor_dtype_code(xp: Backend, data: Tensor) -> int:
    """DLPack's number for the kind of the dtype."""
    return dlpack_code(data.dtype.name)


@operator("inspect.tensor_dtype_bits", infer=_scalar("uint8"))
def tensor_dtype_bits(xp: Backend, data: Tensor) -> int:
    """The width of an element."""
    return int(data.dtype.itemsize) * 8


@operator("inspect.tensor_dtype_lanes", infer=_scalar("uint16"))
def tensor_dtype_lanes(xp: Backend, data: Tensor) -> int:
    """The vector lanes of an element: 1."""
    return 1


def _offset(xp: Backend, data: Tensor) -> int:
    """Where the tensor starts in its storage: 0."""
    return 0


tensor_byte_offset = operator("inspect.tensor_byte_offset", infer=_scalar("uint64"))(_offset)
tensor_elem_offset = operator("inspect.tensor_elem_offset", infer=_scalar("uint64"))(_offset)
