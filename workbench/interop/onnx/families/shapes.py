"""Operators that read, and make tensors from, shapes."""

from workbench.interop.onnx.converters import AsItIs, converts
from workbench.interop.onnx.values import Value, dims_of, known


@converts("Shape")
def shape(x: AsItIs, *, start: int = 0, end: int | None = None) -> Value:
    return known(list(dims_of(x)[start:end]))
