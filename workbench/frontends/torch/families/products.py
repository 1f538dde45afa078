"""Matrix products, and distances between rows."""

from collections.abc import Sequence

from workbench.errors import UnsupportedError
from workbench.frontends.common.linear_algebra import grouped_matmul
from workbench.frontends.common.shapes import positions
from workbench.frontends.common.values import dims_of, dtype_of, in_dtype, scalar, size_tensor
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import (
    Operand,
    as_operand,
    broadcast_to,
    filled,
    in_opmath,
    is_number,
    with_dims,
)
from workbench.frontends.torch.families.reductions import norm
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


@converts("addmm", "addmv", "baddbmm")
def add_product(bias: Expr, a: Expr, b: Expr, *, beta: Operand, alpha: Operand, out: Result) -> Expr:
    """With a `beta` of zero, not even a NaN in the bias counts."""
    wide = widened_dtype(out.dtype)

    def scaled(x: Expr, factor: Operand) -> Expr:
        return x if is_number(factor, 1) else x * as_operand(factor, wide)

    total = scaled(_wide_product(a, b), alpha)
    return in_dtype(total if is_number(beta, 0) else total + scaled(in_dtype(bias, wide), beta), out.dtype)


@converts("einsum")
def einsum(equation: str, operands: Sequence[Expr], *, path: object, out: Result) -> Expr:
    """PyTorch also lets the result leave out the axes of an ellipsis, and sums over them."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    wanted = f"...{wanted}" if arrow and "..." in given and "..." not in wanted else wanted
    result = R.einsum([in_dtype(x, out.dtype) for x in operands], given + arrow + wanted)
    extra = len(dims_of(result)) - len(out.dims)
    return R.sum(result, list(range(extra))) if extra else result


@converts("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_product(
    rows: Expr, matrices: Expr, ends: Expr | None, bias: Expr | None = None, *_: object, out: Result
) -> Expr:
    """Each run of rows times its own matrix, as in a mixture of experts. Rows after the last give zeros."""
    if bias is not None or (ends is not None and (len(dims_of(rows)), len(dims_of(matrices))) != (2, 3)):
        raise UnsupportedError("only runs of rows can be grouped, and with no bias")
    if ends is None:
        return R.matmul(rows, matrices, out.dtype)
    runs = R.bucketize(positions(dims_of(rows)[0]), in_dtype(ends, "int64"), right=True)
    last = size_tensor(dims_of(matrices)[0] - 1)
    result = in_dtype(grouped_matmul(rows, matrices, R.minimum(runs, last)), out.dtype)
    return R.where(R.expand_dims(runs <= last, 1), result, scalar(0, result))


@converts("linalg_solve_triangular")
def solve_triangular(a: Expr, b: Expr, *, upper: bool, left: bool, unitriangular: bool) -> Expr:
    """It inverts the blocks on the diagonal, whose size doubles at each step."""
    if not isinstance(size := dims_of(a)[-1], int):
        raise UnsupportedError("the size of the triangular matrix cannot be symbolic")
    rows, columns, zero, one = positions(size, 0, 2), positions(size), scalar(0, a), scalar(1, a)
    inverse = R.where(R.equal(rows, columns), one if unitriangular else one / a, zero)
    a = R.triu(a, 1) if upper else R.tril(a, -1)
    for level in range(max(size - 1, 0).bit_length()):
        is_new = R.equal(R.right_shift(R.bitwise_xor(rows, columns), scalar(level, rows)), scalar(1, rows))
        inverse = inverse - R.matmul(R.matmul(inverse, R.where(is_new, a, zero)), inverse)
    inverse = broadcast_to(inverse, dims_of(a))
    return R.matmul(inverse, b) if left else R.matmul(b, inverse)


@converts("_cdist_forward")
def distances(a: Expr, b: Expr, p: float, _: object = None) -> Expr:
    return in_opmath(
        lambda a, b: norm(R.expand_dims(a, -2) - R.expand_dims(b, -3), p, [-1]), dtype_of(a), a, b
    )


@converts("_pdist_forward")
def distances_within(x: Expr, p: float, *, out: Result) -> Expr:
    count = dims_of(x)[0]
    pairs = R.nonzero(R.triu(filled([count, count], True, "bool"), 1))
    return R.gather_nd(distances(x, x, p), with_dims(R.permute_dims(pairs), [*out.dims, 2]))
