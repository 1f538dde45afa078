"""Operators that count values, repeat them, or gather them into bags."""

from workbench.errors import UnsupportedError
from workbench.frontends.common.shapes import broadcast_together, positions
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import (
    as_real,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    size_tensor,
    sizes_in,
    vector,
)
from workbench.frontends.torch.converters import Context, Result, converts
from workbench.frontends.torch.families.indexing import index, scatter
from workbench.frontends.torch.families.operands import all_of, broadcast_to, filled, with_dims
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R
from workbench.symbolic import Dim, product


def _totals(bins: Expr, weights: Expr, count: Dim) -> Expr:
    return R.scatter_elements(filled([count], 0, dtype_of(weights)), bins, weights, 0, "add")


@converts("histc")
def histogram(x: Expr, count: int, lowest: float, highest: float, *, out: Result) -> Expr:
    """Equal limits stand for those of the data, which are moved apart if they are equal too."""
    x = R.flatten(x if is_float(out.dtype) else as_real(x))
    low, high = scalar(lowest, x), scalar(highest, x)
    if lowest == highest:
        margin = in_dtype(R.equal(R.min(x), R.max(x)), dtype_of(x))
        low, high = R.min(x) - margin, R.max(x) + margin
    is_inside = all_of(low <= x, x <= high)
    bins = in_dtype(R.where(is_inside, (x - low) * scalar(count, x) / (high - low), scalar(0, x)), "int64")
    counts = _totals(R.minimum(bins, size_tensor(count - 1)), in_dtype(is_inside, "int64"), count)
    return in_dtype(counts, out.dtype)


@converts("bincount")
def count_integers(x: Expr, weights: Expr | None, least: Dim, *, out: Result) -> Expr:
    x = in_dtype(x, "int64")
    (count,) = sizes_in(R.maximum(R.max(x) + scalar(1, x), size_tensor(least)))
    return _totals(
        x, filled(dims_of(x), 1, out.dtype) if weights is None else in_dtype(weights, out.dtype), count
    )


@converts("repeat_interleave.Tensor")
def repeated_positions(counts: Expr, *, output_size: "Dim | None", out: Result) -> Expr:
    counts = in_dtype(counts, "int64")
    (total,) = sizes_in(R.sum(counts)) if output_size is None else [output_size]
    return in_dtype(R.bucketize(positions(total), R.cumsum(counts, 0), right=True), out.dtype)


@converts("masked_select")
def masked_select(x: Expr, mask: Expr) -> Expr:
    x, mask = broadcast_together(x, mask)
    return index(R.flatten(x), [R.flatten(mask)])


@converts("_unique2")
def unique(x: Expr, _: bool, with_inverse: bool, with_counts: bool) -> list[Expr]:
    """PyTorch keeps every NaN, and gives an empty tensor for what is not asked for."""
    flat, nothing = R.flatten(x), filled([0], 0, "int64")
    order = R.argsort(flat, 0, False, "int64")
    values, runs, counts = _runs(R.take(flat, order))
    inverse = with_dims(R.scatter_elements(runs, order, runs), dims_of(x)) if with_inverse else nothing
    return [values, inverse, counts if with_counts else nothing]


@converts("unique_consecutive")
def unique_consecutive(x: Expr, with_inverse: bool, with_counts: bool, axis: int | None) -> list[Expr]:
    if axis is not None:
        raise UnsupportedError("only runs of single elements can be merged, so `dim` must be None")
    (values, runs, counts), nothing = _runs(R.flatten(x)), filled([0], 0, "int64")
    return [
        values,
        with_dims(runs, dims_of(x)) if with_inverse else nothing,
        counts if with_counts else nothing,
    ]


def _runs(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Of a vector: the value of each run of equal elements, the run of each element, and their lengths."""
    at = positions(dims_of(x)[0])
    one = scalar(1, at)
    is_first = R.logical_or(at < one, R.not_equal(x, R.take(x, at - one)))
    values, runs = index(x, [is_first]), R.cumsum(in_dtype(is_first, "int64"), 0) - one
    return values, runs, _totals(runs, filled(dims_of(x), 1, "int64"), dims_of(values)[0])


@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Expr,
    indices: Expr,
    starts: Expr,
    _scales_gradient: bool,
    mode: int,
    _has_sparse_gradient: bool,
    factors: Expr | None,
    _includes_end: bool,
    padding_index: int,
    *,
    context: Context,
) -> list[Expr]:
    if context.used - {0}:
        raise UnsupportedError("its results for the backward pass are not supported")
    (count, width), dtype = context.result(0).dims, dtype_of(weight)
    rows = as_real(R.take(weight, indices, 0))
    rows = rows if factors is None else rows * R.expand_dims(as_real(factors), 1)
    bags = R.bucketize(positions(dims_of(indices)[0]), in_dtype(starts, "int64"), right=True) - size_tensor(1)
    # Padding goes into one more bag, which is then dropped.
    bags = R.where(R.equal(indices, scalar(padding_index, indices)), size_tensor(count), bags)
    bags, every_bag = (
        broadcast_to(R.expand_dims(bags, 1), dims_of(rows)),
        Result([count + 1, width], dtype_of(rows)),
    )
    empty, reduction = filled(every_bag.dims, 0, every_bag.dtype), ("sum", "mean", "amax")[mode]
    reduced = scatter(empty, 0, bags, rows, reduction, include_self=False, out=every_bag)
    return [in_dtype(part(reduced, 0, 0, count), dtype)]


@converts("nonzero_static")
def first_nonzero(x: Expr, *, size: Dim, fill_value: int, out: Result) -> Expr:
    """The i-th is where the running count passes i, so no size depends on data."""
    counts = R.cumsum(in_dtype(in_dtype(R.flatten(x), "bool"), "int64"), 0)
    dims, at = dims_of(x), R.expand_dims(R.bucketize(positions(size), counts, right=True), 1)
    strides = vector([product(dims[axis + 1 :]) for axis in range(len(dims))])
    coordinates = R.floor_mod(R.floor_divide(at, strides), vector(dims))
    return R.where(at < size_tensor(product(dims)), coordinates, scalar(fill_value, at))
