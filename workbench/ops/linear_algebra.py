"""Matrix products."""

from collections.abc import Hashable

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import composite, operator
from workbench.ops.einsum import contraction_gradient
from workbench.ops.factors import Factors, aligned
from workbench.ops.flops import elementwise
from workbench.ops.gradients import (
    Gradients,
    cast_like,
    has_shape_of,
    in_product_dtype,
    rank_of,
)
from workbench.ops.numerics import as_factor, converted, dtype_or, from_zero
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, MaybeDType, Tensor
from workbench.ops.rearranging import permute_dims
from workbench.ops.rules import broadcast, common_dtype, if_listed, require_known_rank, require_same_size
from workbench.ops.te.nests import broadcast_index, fill, rounded, wide
from workbench.symbolic import Dim, PrimExpr, product, same_size


def _matmul_result(x1: TensorArg, x2: TensorArg, *, out_dtype: str | None) -> StructInfo:
    dtype = out_dtype or common_dtype(x1, x2)
    if x1.dims is None or x2.dims is None:
        return tensor(None, dtype)
    for x in (x1, x2):
        if x.ndim == 0:
            raise WorkbenchError(f"{x.name} is a scalar; use R.multiply")
    require_same_size(x1, -1, x2, -2 if x2.ndim > 1 else 0)
    batch = broadcast([x1, x2], skip_last=2) or []
    return tensor(if_listed([*batch, *x1.dims[-2:-1], *x2.dims[1:][-1:]], x1, x2), dtype)


def _matmul_factors(x1: TensorArg, x2: TensorArg, *, out: Shapes) -> Factors:
    rows: list[Hashable] = ["rows"] * (x1.ndim > 1)
    columns: list[Hashable] = ["columns"] * (x2.ndim > 1)
    batch = out[0][: len(out[0]) - len(rows + columns)]
    left, right = (aligned((x.dims or ())[:-2], batch) for x in (x1, x2))
    return Factors(
        [[*left, *rows, "inner"], [*right, "inner", *columns]],
        [[*range(len(batch)), *rows, *columns]],
        reduction="sum",
        ignores_identity=True,
    )


def _matmul_flops(x1: TensorArg, x2: TensorArg, *, out: Shapes) -> Dim:
    return 2 * product(out[0]) * (x1.dims or ())[-1]


@operator("matmul", infer=_matmul_result, factors=_matmul_factors, flops=_matmul_flops, fusion="product")
def matmul(xp: Backend, x1: Tensor, x2: Tensor, out_dtype: MaybeDType = None) -> Array:
    """The matrix product, with NumPy's rules for vectors and batches."""
    dtype = dtype_or(out_dtype, x1)
    product = xp.contract(xp.matmul, [as_factor(x, dtype) for x in (x1, x2)], dtype)
    # XLA computes a product with a vector as a plain sum, or as no sum at all.
    is_thin = min(x1.ndim, x2.ndim) == 1 or 1 in (*x1.shape[-2:], x2.shape[-1])
    return from_zero(xp, product) if is_thin else product


@matmul.as_loop_nest
def _matmul_nest(x1: te.Tensor, x2: te.Tensor, *, out: te.Tensor) -> te.Tensor | None:
    if not same_size(x1.shape[-1], x2.shape[-2 if x2.ndim > 1 else 0]):
        return None
    k = te.reduce_axis((0, x1.shape[-1]), "k")
    batch_rank = max(x1.ndim, x2.ndim, 2) - 2

    def element(*at: Dim) -> PrimExpr:
        batch, own = at[:batch_rank], at[batch_rank:]
        row, column = own[: x1.ndim > 1], own[x1.ndim > 1 :]
        left = x1[*broadcast_index(x1.shape[:-2], batch), *row, k]
        right = x2[*broadcast_index(x2.shape[:-2], batch), k, *column]
        return te.sum(wide(left.astype(out.dtype)) * wide(right.astype(out.dtype)), k)

    return rounded(te.compute(out.shape, element, "matmul"), out)


def _transposed(x: Expr) -> Expr:
    *batch, rows, columns = range(rank_of(x))
    return permute_dims(x, [*batch, columns, rows])


def _matmul_subscripts(x1: Expr, x2: Expr) -> tuple[list[list[Hashable]], list[Hashable]]:
    """The product as an einsum: the subscripts of the operands, and of the result."""
    rows: list[Hashable] = ["rows"] * (rank_of(x1) > 1)
    columns: list[Hashable] = ["columns"] * (rank_of(x2) > 1)
    left, right = (range(2 - rank_of(x), 0) for x in (x1, x2))
    batch = max(left, right, key=len)
    return [[*left, *rows, "inner"], [*right, "inner", *columns]], [*batch, *rows, *columns]


@matmul.differentiated_by
def _matmul_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    x1, x2, grad = in_product_dtype(*call.args, result_grad)

    def gradient(of: int) -> Expr:
        operand = call.args[of]
        if min(rank_of(x1), rank_of(x2)) > 1:
            product = matmul(_transposed(x1), grad) if of else matmul(grad, _transposed(x2))
            if has_shape_of(product, operand):
                return cast_like(product, operand)
        # An operand that a batch shares, as a weight is, sums over that batch within one contraction.
        return cast_like(contraction_gradient([x1, x2], *_matmul_subscripts(x1, x2), grad, of), operand)

    return [gradient(0), gradient(1)]


def _outer_result(x1: TensorArg, x2: TensorArg) -> StructInfo:
    require_known_rank(x1, x2)
    return tensor([*x1.of_rank(1), *x2.of_rank(1)], x1.dtype)


def _outer_factors(x1: TensorArg, x2: TensorArg) -> Factors:
    return Factors([["rows"], ["columns"]], [["rows", "columns"]])


@operator("outer", infer=_outer_result, factors=_outer_factors, flops=elementwise)
def outer(xp: Backend, x1: Tensor, x2: Tensor) -> Array:
    """The product of each element of one vector with each of another, in the first one's dtype."""
    return x1[:, None] * converted(xp, x2, x1.dtype)


@outer.as_loop_nest
def _outer_nest(x1: te.Tensor, x2: te.Tensor, *, out: te.Tensor) -> te.Tensor:
    return fill(out, "T_outer", lambda at: wide(x1[at[0]]) * wide(x2[at[1]].astype(x1.dtype)))


@outer.differentiated_by
def _outer_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    x1, x2 = call.args
    return [matmul(result_grad, cast_like(x2, x1)), cast_like(matmul(x1, result_grad), x2)]


@composite("linear")
def linear(data: Expr, weight: Expr, bias: Expr | None = None, out_dtype: str | None = None) -> Expr:
    """`data @ weight.T + bias`, for a weight that holds one row for each output feature."""
    product = matmul(data, permute_dims(weight), out_dtype)
    return product if bias is None else product + bias
