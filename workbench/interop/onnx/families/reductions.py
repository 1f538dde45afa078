"""Operators that reduce axes away."""

from workbench.interop.onnx.converters import Ints, Tensor, converts
from workbench.ir import Expr
from workbench.script import relax as R


@converts("ReduceMean")
def mean_by_attribute(x: Tensor, *, axes: list[int] | None = None, keepdims: int = 1) -> Expr:
    return R.mean(x, axes or None, bool(keepdims))


@converts("ReduceMean", since=18)
def mean(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Expr:
    return x if noop_with_empty_axes and not axes else mean_by_attribute(x, axes=axes, keepdims=keepdims)
