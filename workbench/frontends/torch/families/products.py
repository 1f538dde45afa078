"""Matrix products, and distances between rows."""

from collections.abc import Sequence

from workbench.errors import UnsupportedError
from workbench.frontends.common.shapes import positions
from workbench.frontends.common.slicing import part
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
from workbench.ops.rules import ceil_div, larger, smaller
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


@converts("_grouped_mm")
def grouped_product(
    rows: Expr, matrices: Expr, ends: Expr | None, bias: Expr | None = None, *_: object, out: Result
) -> Expr:
    """Each run of rows times its own matrix, as in a mixture of experts. Rows after the last run give zeros.

    The runs are padded to whole blocks of the mean length. There are then at most twice as many blocks as
    runs, however the rows are routed, so no size depends on data and the work is at most doubled.
    """
    if bias is not None or (ends is not None and (len(dims_of(rows)), len(dims_of(matrices))) != (2, 3)):
        raise UnsupportedError("only runs of rows can be grouped, and with no bias")
    if ends is None:
        return R.matmul(rows, matrices, out.dtype)
    count, runs = dims_of(rows)[0], dims_of(matrices)[0]
    length, blocks = larger(ceil_div(count, runs), 1), smaller(count, 2 * runs)
    ends, step = in_dtype(ends, "int64"), size_tensor(length)
    starts = part(R.concat([filled([1], 0, "int64"), ends]), 0, 0, runs)
    block_counts = R.floor_divide(ends - starts + size_tensor(length - 1), step)
    block_ends = R.cumsum(block_counts, 0)
    shifts = (block_ends - block_counts) * step - starts

    def run_of(at: Expr, bounds: Expr) -> Expr:
        return R.minimum(R.bucketize(at, bounds, right=True), size_tensor(runs - 1))

    owners, at = run_of(positions(blocks), block_ends), positions(count)
    slots = with_dims(positions(blocks * length), [blocks, length])
    gathered = R.take(rows, slots - R.expand_dims(R.take(shifts, owners), 1), 0, "clip")
    products = R.matmul(gathered, R.take(matrices, owners, 0), out.dtype)
    products = with_dims(products, [blocks * length, out.dims[1]])
    result = R.take(products, at + R.take(shifts, run_of(at, ends)), 0, "clip")
    return R.where(R.expand_dims(at < R.max(ends), 1), result, scalar(0, result))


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
