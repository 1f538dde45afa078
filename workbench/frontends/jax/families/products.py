"""`dot_general`, as a matrix product where transposes make it one, and otherwise as an einsum.

Neither needs a reshape, through which a sharding might not pass.
"""

from collections.abc import Sequence
from string import ascii_letters
from typing import Any, TypeAlias

from jax import lax

from workbench.errors import UnsupportedError
from workbench.frontends.common.linear_algebra import grouped_matmul
from workbench.frontends.common.shapes import permuted, positions
from workbench.frontends.common.values import chosen, dims_of, dtype_of, in_dtype, scalar, size_tensor
from workbench.frontends.jax.converters import Result, converts
from workbench.ir import Expr
from workbench.ir.dtypes import is_float, widened_dtype
from workbench.script import relax as R

Paired: TypeAlias = tuple[Sequence[int], Sequence[int]]
"""Axes of the left operand, and those of the right one that go with them."""

_ALGORITHMS = {
    "F16_F16_F16": ("float16", "float16"),
    "F16_F16_F32": ("float16", "float32"),
    "BF16_BF16_BF16": ("bfloat16", "bfloat16"),
    "BF16_BF16_F32": ("bfloat16", "float32"),
    "F32_F32_F32": ("float32", "float32"),
    "F64_F64_F64": ("float64", "float64"),
}
"""The dtypes that the operands and their sum are rounded to."""


@converts("dot_general", ignores="preferred_element_type")
def dot_general(
    left: Expr, right: Expr, *, dimension_numbers: tuple[Paired, Paired], precision: Any, out: Result
) -> Expr:
    if isinstance(precision, lax.DotAlgorithm | lax.DotAlgorithmPreset) and str(precision) != "DEFAULT":
        operand_dtype, sum_dtype = chosen(_ALGORITHMS, str(precision), "precision")
        left, right = in_dtype(left, operand_dtype), in_dtype(right, operand_dtype)
        return in_dtype(_product(left, right, dimension_numbers, sum_dtype), out.dtype)
    return in_dtype(_product(left, right, dimension_numbers, out.dtype), out.dtype)


def _product(left: Expr, right: Expr, dimension_numbers: tuple[Paired, Paired], dtype: str) -> Expr:
    (left_inner, right_inner), (left_batch, right_batch) = dimension_numbers
    rows = [axis for axis in range(len(dims_of(left))) if axis not in (*left_inner, *left_batch)]
    columns = [axis for axis in range(len(dims_of(right))) if axis not in (*right_inner, *right_batch)]
    left, right, out_dtype = factors(left, right, dtype)

    if len(left_inner) == 1 and (len(rows) == len(columns) == 1 if left_batch else len(columns) <= 1):
        left = permuted(left, [*left_batch, *rows, *left_inner])
        right = permuted(right, [*right_batch, *right_inner, *columns])
        return R.matmul(left, right, out_dtype)

    letters = iter(ascii_letters)
    on_left = [next(letters) for _ in dims_of(left)]
    shared = dict(zip((*right_inner, *right_batch), (*left_inner, *left_batch), strict=True))
    on_right = [
        on_left[shared[axis]] if axis in shared else next(letters) for axis in range(len(dims_of(right)))
    ]
    kept = [*(on_left[axis] for axis in (*left_batch, *rows)), *(on_right[axis] for axis in columns)]
    operands = [in_dtype(x, out_dtype or dtype_of(x)) for x in (left, right)]
    return R.einsum(operands, f"{''.join(on_left)},{''.join(on_right)}->{''.join(kept)}")


@converts("ragged_dot_general", ignores="precision preferred_element_type")
def ragged_dot(
    left: Expr, right: Expr, group_sizes: Expr, *, ragged_dot_dimension_numbers: Any, out: Result
) -> Expr:
    """The products of a mixture of experts: `lax.ragged_dot`, and the two that its gradient has."""
    numbers = ragged_dot_dimension_numbers
    (left_inner, right_inner), (batch, _) = numbers.dot_dimension_numbers
    ranks = [len(dims_of(x)) for x in (left, right, group_sizes)]
    form = ranks, *map(list, (batch, numbers.lhs_ragged_dimensions, left_inner, numbers.rhs_group_dimensions))
    left, right = (in_dtype(x, widened_dtype(out.dtype)) for x in (left, right))
    ends = R.cumsum(in_dtype(group_sizes, "int64"), 0)
    groups = R.sum(in_dtype(positions(dims_of(left)[0], 0, 2) >= ends, "int64"), 1)
    count, zero = dims_of(group_sizes)[0], scalar(0, left)
    if form == ([2, 3, 1], [], [0], [1], [0]):
        weights = permuted(right, [0, right_inner[0], 3 - right_inner[0]])
        product = grouped_matmul(left, weights, R.minimum(groups, size_tensor(count - 1)))
        return in_dtype(R.where(R.expand_dims(groups < size_tensor(count), 1), product, zero), out.dtype)
    if form == ([2, 2, 1], [], [0], [0], []) and right_inner[0] == 0:
        is_member = R.expand_dims(R.equal(positions(count, 0, 2), groups), 1)
        return in_dtype(R.matmul(R.where(is_member, R.permute_dims(left), zero), right), out.dtype)
    raise UnsupportedError("only the form of `lax.ragged_dot` and those of its gradient are supported")


def factors(left: Expr, right: Expr, dtype: str) -> tuple[Expr, Expr, str | None]:
    """Operands of one dtype for a sum of products in `dtype`, and the `out_dtype` if they need one."""
    if dtype_of(left) == dtype_of(right):
        if dtype_of(left) == dtype:
            return left, right, None
        if not is_float(dtype) or dtype == widened_dtype(dtype):
            return left, right, dtype
    return in_dtype(left, widened_dtype(dtype)), in_dtype(right, widened_dtype(dtype)), None
