"""Matrix products and determinants."""

from typing import Any

from workbench.errors import UnsupportedError
from workbench.frontends.common.checks import require_broadcasts_to, require_shape
from workbench.frontends.common.linear_algebra import determinant, grouped_matmul
from workbench.frontends.common.shapes import expanded, reshaped, transposed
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


@converts("GroupedMatMul")
def matmul_by_group(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Expr:
    weights = transposed(weights) if transB else weights
    (count, inner), (group_count, _, outer), (_, choices) = dims_of(x), dims_of(weights), dims_of(groups)
    require_shape(groups, [count, choices], "each row has its groups")
    require_shape(weights, [group_count, inner, outer], "the weights fit the rows")
    rows = reshaped(expanded(R.expand_dims(x, 1), [count, choices, inner]), [count * choices, inner])
    result = reshaped(grouped_matmul(rows, weights, R.flatten(groups)), [count, choices, outer])
    if bias is None:
        return result
    require_shape(bias, [group_count, outer], "the bias fits the weights")
    return result + R.take(bias, groups, 0)


@converts("Det")
def det(x: Tensor, *, context: Any) -> Expr:
    return determinant(context.graph.emitter, x)
