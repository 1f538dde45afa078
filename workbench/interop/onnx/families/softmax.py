"""Softmax and its relatives."""

from workbench.interop.onnx.converters import Tensor, converts
from workbench.interop.onnx.families.reshaping import flatten, reshaped
from workbench.interop.onnx.values import axis_of, dims_of
from workbench.ir import Expr
from workbench.script import relax as R


@converts("Softmax")
def softmax_of_rows(x: Tensor, *, axis: int = 1) -> Expr:
    """Before opset 13, it normalises over every axis from `axis` on."""
    if axis_of(x, axis) == len(dims_of(x)) - 1:
        return R.nn.softmax(x)
    return reshaped(R.nn.softmax(flatten(x, axis=axis)), dims_of(x))


@converts("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Expr:
    return R.nn.softmax(x, axis)
