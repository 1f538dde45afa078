"""Operators that combine tensors element by element."""

from workbench.interop.onnx.converters import Elements, Tensor, converts, on_sizes
from workbench.interop.onnx.values import Array
from workbench.ir import Expr


@converts("Add")
def add(a: Tensor, b: Tensor) -> Expr:
    return a + b


@on_sizes("Add")
def add_sizes(a: Elements, b: Elements) -> Array:
    return a + b
