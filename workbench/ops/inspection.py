"""The fields of a tensor's DLPack header. Every tensor here is compact and starts at offset zero."""

import math
from collections.abc import Callable

from workbench.errors import WorkbenchError
from workbench.ir import PrimStructInfo, StructInfo
from workbench.ir.dtypes import dlpack_code
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.flops import free
from workbench.ops.gradients import zero_gradient
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Prim, Tensor
from workbench.symbolic import Dim


def _declare_field(name: str, dtype: str, doc: str, read: Callable[[Array], int]) -> None:
    @operator(f"inspect.tensor_{name}", infer=lambda data: PrimStructInfo(dtype), flops=free, doc=doc)
    def field(xp: Backend, data: Tensor) -> int:
        return read(data)

    field.differentiated_by(zero_gradient)


_declare_field("ndim", "int32", "The rank.", lambda data: len(data.shape))
_declare_field(
    "dtype_code", "uint8", "DLPack's number for the kind of the dtype.", lambda x: dlpack_code(x.dtype.name)
)
_declare_field("dtype_bits", "uint8", "The width of an element.", lambda data: data.dtype.itemsize * 8)
_declare_field("dtype_lanes", "uint16", "The vector lanes of an element: 1.", lambda data: 1)
for _name in ("byte_offset", "elem_offset"):
    _declare_field(_name, "uint64", "Where the tensor starts in its storage: 0.", lambda data: 0)


def _along_axis(data: TensorArg, axis: Dim) -> StructInfo:
    if isinstance(axis, int) and (axis < 0 or 0 <= data.ndim <= axis):
        raise WorkbenchError(f"{data.name} has no axis {axis}")
    return PrimStructInfo("int64")


@operator("inspect.tensor_shape_i", infer=_along_axis, flops=free)
def tensor_shape_i(xp: Backend, data: Tensor, axis: Prim) -> int:
    """The size of one axis."""
    return int(data.shape[axis])


@operator("inspect.tensor_stride_i", infer=_along_axis, flops=free)
def tensor_stride_i(xp: Backend, data: Tensor, axis: Prim) -> int:
    """The number of elements between neighbours along one axis."""
    return int(math.prod(data.shape[axis + 1 :]))


tensor_shape_i.differentiated_by(zero_gradient)
tensor_stride_i.differentiated_by(zero_gradient)
