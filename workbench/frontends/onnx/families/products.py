"""Matrix products."""

from workbench.errors import UnsupportedError
from workbench.frontends.common.checks import require_broadcasts_to
from workbench.frontends.common.shapes import transposed
from workbench.frontends.common.values import dims_of, dtype_of, scalar
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R


@converts("MatMul")
def matmul(a: Tensor, b: Tensor) -> Expr:
    return R.matmul(a, b)


@converts("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    product = _times(R.matmul(transposed(a) if transA else a, transposed(b) if transB else b), alpha)
    if c is not None:
        require_broadcasts_to(c, dims_of(product), "the addend fits the product")
    return product if c is None or beta == 0 else product + _times(c, beta)


def _times(x: Expr, factor: float) -> Expr:
    if not (is_float(dtype_of(x)) or factor.is_integer()):
        raise UnsupportedError(f"integers cannot be scaled by {factor}")
    return x if factor == 1 else x * scalar(factor, x)


@converts("Einsum")
def einsum(*operands: Tensor, equation: str) -> Expr:
    return R.einsum(operands, equation)
