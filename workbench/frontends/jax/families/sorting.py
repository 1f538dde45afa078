"""Sorting and searching. In JAX as in Relax, NaN is the greatest value and the two zeros are equal."""

from workbench.errors import UnsupportedError
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import dtype_of
from workbench.frontends.jax.converters import converts, elementwise
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R
from workbench.symbolic import Dim


@converts("sort", ignores="is_stable")
def sort(*operands: Expr, dimension: int, num_keys: int) -> list[Expr]:
    """Stable sorts by each key in turn, from the last, leave the order of all the keys together."""
    if len(operands) == 1:
        return [R.sort(operands[0], dimension)]
    order = R.argsort(operands[num_keys - 1], dimension)
    for key in reversed(operands[: num_keys - 1]):
        step = R.argsort(R.gather_elements(key, order, dimension), dimension)
        order = R.gather_elements(order, step, dimension)
    return [R.gather_elements(x, order, dimension) for x in operands]


@converts("top_k", ignores="is_stable")
def top_k(x: Expr, *, k: Dim, axis: int) -> list[Expr]:
    return _extremes(x, k, axis, largest=True)


@converts("approx_top_k", ignores="recall_target reduction_input_size_override")
def approximate_top_k(
    x: Expr, *, k: Dim, reduction_dimension: int, is_max_k: bool, aggregate_to_topk: bool
) -> list[Expr]:
    """The exact answer, which JAX also gives off a TPU."""
    if not aggregate_to_topk:
        raise UnsupportedError("`aggregate_to_topk=False` is not supported")
    return _extremes(x, k, reduction_dimension, largest=is_max_k)


def _extremes(x: Expr, count: Dim, axis: int, *, largest: bool) -> list[Expr]:
    if isinstance(count, int):
        return list(R.topk(x, count, axis, largest=largest))
    order = part(R.argsort(x, axis, descending=largest), axis, 0, count)
    return [R.gather_elements(x, order, axis), order]


@elementwise("le_to")
def is_not_after(x: Expr, y: Expr) -> Expr:
    """JAX compares in total order only after it has made all zeros alike, and all NaNs."""
    return R.logical_or(x <= y, R.isnan(y)) if is_float(dtype_of(x)) else x <= y


@elementwise("lt_to")
def is_before(x: Expr, y: Expr) -> Expr:
    return R.logical_not(is_not_after(y, x))


@elementwise("eq_to")
def is_level(x: Expr, y: Expr) -> Expr:
    return R.logical_and(is_not_after(x, y), is_not_after(y, x))
