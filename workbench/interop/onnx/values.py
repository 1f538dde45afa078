"""What an ONNX value is while a graph is imported: a Relax tensor, or sizes that are known as expressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from workbench.errors import UnsupportedError
from workbench.ir import Constant, Expr, ShapeExpr, TensorStructInfo
from workbench.ir.dtypes import DTYPES, numpy_dtype
from workbench.ir.struct_info import as_dims
from workbench.ops.shapes import shape_to_tensor
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, maximum, simplify

Array: TypeAlias = np.ndarray[Any, Any]


@dataclass(frozen=True, slots=True)
class Sizes:
    """A small integer tensor that has symbols among its elements: what `Shape` gives, and what is made of it.

    It becomes part of the program only if an operator needs it as data.
    """

    data: Array
    dtype: str = "int64"

    def tensor(self) -> Expr:
        sizes = list(self.data.flat)
        whole = _as_tensor([size if at_most(0, size) else maximum(size, 0) for size in sizes])
        if not all(at_most(0, size) for size in sizes):  # a shape cannot hold a negative number
            whole = whole - _as_tensor([0 if at_most(0, size) else maximum(-size, 0) for size in sizes])
        whole = whole if self.data.ndim == 1 else R.reshape(whole, ShapeExpr(as_dims(self.data.shape)))
        return whole if self.dtype == "int64" else whole.astype(self.dtype)


Value: TypeAlias = Expr | Sizes


def _as_tensor(sizes: Sequence[Dim]) -> Expr:
    return shape_to_tensor(ShapeExpr(as_dims(map(simplify, sizes))))


def known(data: Any, dtype: str = "int64") -> Value:
    """The value with these elements, which may be expressions: a constant if none is."""
    array: Any = np.array(data, object)
    for index in np.ndindex(array.shape):
        array[index] = (
            simplify(array[index]) if not isinstance(array[index], bool | np.bool_) else array[index]
        )
    if all(isinstance(element, int | np.bool_) for element in array.flat):
        return Constant.of(array.astype(numpy_dtype(dtype)))
    return Sizes(array, dtype)


def elements_of(value: Value) -> Array | None:
    """The elements, if they are known at import."""
    return value.data if isinstance(value, Sizes | Constant) else None


def type_of(value: Value) -> TensorStructInfo:
    if isinstance(value, Sizes):
        return TensorStructInfo(value.data.shape, value.dtype)
    assert isinstance(value.struct_info, TensorStructInfo)
    return value.struct_info


def dims_of(value: Value) -> Sequence[Dim]:
    """Each imported tensor of known rank has a name for each of its sizes."""
    if (dims := type_of(value).dims) is None:
        raise UnsupportedError("the rank of an input is not known")
    return dims


def dtype_of(value: Value) -> str:
    return type_of(value).dtype or "float32"


def dtype_named(code: int) -> str:
    """The dtype for one of ONNX's element types."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise UnsupportedError(f"there is no element type {code}")
    if (name := onnx.helper.tensor_dtype_to_np_dtype(code).name) not in DTYPES:
        raise UnsupportedError(f"the element type {onnx.TensorProto.DataType.Name(code)} is not supported")
    return name


def constant_of(tensor: onnx.TensorProto) -> Constant:
    dtype_named(tensor.data_type)
    return Constant.of(np.require(onnx.numpy_helper.to_array(tensor), requirements="C"))


def scalar(number: float, like: Value) -> Expr:
    """A constant of rank 0 with the dtype of `like`."""
    return R.const(number, dtype_of(like))
