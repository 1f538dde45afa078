"""Changing the type of a tensor, and each tensor of a value that may be a nested tuple."""

from collections.abc import Callable, Sequence

from workbench.ir import Expr, ShapeExpr, StructInfo, TensorStructInfo, Tuple, TupleStructInfo, tensor_of
from workbench.ir.struct_info import as_dims
from workbench.ops.gradients import R, fields_of
from workbench.symbolic import Dim


def with_dtype(tensor: StructInfo, dtype: str | None) -> StructInfo:
    return TensorStructInfo(tensor.shape, dtype, tensor.vdevice, tensor.ndim)


def with_dims(tensor: StructInfo, dims: Sequence[Dim]) -> StructInfo:
    return TensorStructInfo(dims, tensor.dtype, tensor.vdevice)


def reshaped(x: Expr, dims: Sequence[Dim]) -> Expr:
    return R.reshape(x, ShapeExpr(as_dims(dims)))


def map_tensors(value: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """From left to right. It is `value` itself if no tensor changes."""
    if not isinstance(value.struct_info, TupleStructInfo):
        return change(value) if tensor_of(value.struct_info) else value
    fields = tuple(fields_of(value))
    changed = tuple(map_tensors(field, change) for field in fields)
    return value if changed == fields else Tuple(changed)
