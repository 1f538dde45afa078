"""Matrix products, and distances between rows."""

import math

from workbench.frontends.common.values import dims_of, dtype_of, in_dtype, scalar
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import (
    Operand,
    as_operand,
    filled,
    in_opmath,
    is_number,
    with_dims,
)
from workbench.ir import Expr
from workbench.ir.dtypes import widened_dtype
from workbench.script import relax as R


@converts("matmul", "mm", "bmm", "mv", "dot")
def matmul(a: Expr, b: Expr) -> Expr:
    return R.matmul(a, b)


def _wide_product(a: Expr, b: Expr) -> Expr:
    """PyTorch adds a bias to the product before it rounds that to a narrow float."""
    wide = widened_dtype(dtype_of(a))
    return R.matmul(a, b, None if wide == dtype_of(a) else wide)


@converts("linear")
def linear(x: Expr, weight: Expr, bias: Expr | None, *, out: Result) -> Expr:
    if bias is None:
        return R.linear(x, weight)
    product = _wide_product(x, R.permute_dims(weight))
    return in_dtype(product + in_dtype(bias, dtype_of(product)), out.dtype)


@converts("addmm", "baddbmm")
def add_product(bias: Expr, a: Expr, b: Expr, *, beta: Operand, alpha: Operand, out: Result) -> Expr:
    """With a `beta` of zero, not even a NaN in the bias counts."""
    wide = widened_dtype(out.dtype)

    def scaled(x: Expr, factor: Operand) -> Expr:
        return x if is_number(factor, 1) else x * as_operand(factor, wide)

    total = scaled(_wide_product(a, b), alpha)
    return in_dtype(total if is_number(beta, 0) else total + scaled(in_dtype(bias, wide), beta), out.dtype)


def _norm(differences: Expr, p: float) -> Expr:
    """Along the last axis."""
    if p == 0:
        return R.sum(in_dtype(R.not_equal(differences, scalar(0, differences)), dtype_of(differences)), -1)
    lengths = R.abs(differences)
    if p == math.inf:
        return R.maximum(R.max(lengths, -1), scalar(0, lengths))
    return R.power(R.sum(R.power(lengths, scalar(p, lengths)), -1), scalar(1 / p, lengths))


@converts("_cdist_forward")
def distances(a: Expr, b: Expr, p: float, _: object = None) -> Expr:
    return in_opmath(lambda a, b: _norm(R.expand_dims(a, -2) - R.expand_dims(b, -3), p), dtype_of(a), a, b)


@converts("_pdist_forward")
def distances_within(x: Expr, p: float, *, out: Result) -> Expr:
    count = dims_of(x)[0]
    pairs = R.nonzero(R.triu(filled([count, count], True, "bool"), 1))
    return R.gather_nd(distances(x, x, p), with_dims(R.permute_dims(pairs), [*out.dims, 2]))
