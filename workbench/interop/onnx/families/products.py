"""Matrix products."""

from workbench.interop.onnx.converters import Tensor, converts
from workbench.ir import Expr
from workbench.script import relax as R


@converts("MatMul")
def matmul(a: Tensor, b: Tensor) -> Expr:
    return R.matmul(a, b)
