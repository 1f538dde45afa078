"""Operators that read and write a tensor at positions that other tensors give."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from workbench.frontends.common.checks import require_at_most, require_shape
from workbench.frontends.common.shapes import conformed, positions, reshaped
from workbench.frontends.common.values import (
    as_real,
    axis_of,
    chosen,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    shape_of,
    size_tensor,
)
from workbench.frontends.onnx.converters import Moved, Tensor, converts
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.ops.rules import with_size
from workbench.script import relax as R

Reduction: TypeAlias = Literal["none", "add", "mul", "min", "max", "mean"]


@converts("Gather")
def gather(x: Moved, indices: Tensor, *, axis: int = 0) -> Expr:
    return R.take(x, indices, axis)


@converts("GatherElements")
def gather_elements(x: Moved, indices: Tensor, *, axis: int = 0) -> Expr:
    return R.gather_elements(x, indices, axis)


@converts("GatherND")
def gather_nd(x: Moved, indices: Tensor, *, batch_dims: int = 0) -> Expr:
    return R.gather_nd(x, in_dtype(indices, "int64"), batch_dims)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Expr:
    return _scattered(
        lambda old, new, how: R.scatter_elements(old, indices, new, axis, how), x, updates, reduction
    )


@converts("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Expr:
    *picks, count = dims_of(indices)
    if isinstance(count, int):
        updates = conformed(updates, [*picks, *dims_of(x)[count:]], "the updates fit the indices")
    return _scattered(lambda old, new, how: R.scatter_nd(old, indices, new, how), x, updates, reduction)


def _scattered(
    scatter: Callable[[Expr, Expr, str], Expr], x: Expr, updates: Expr, reduction: Reduction
) -> Expr:
    if reduction != "mean":
        return scatter(x, updates, "update" if reduction == "none" else reduction)
    counts = scatter(R.ones_like(x, "int64"), R.ones_like(updates, "int64"), "add")
    if is_float(dtype := dtype_of(x)):
        totals = scatter(as_real(x), as_real(updates), "add")
        return in_dtype(totals / in_dtype(counts, dtype_of(totals)), dtype)
    # A sum may overflow where the mean does not, so the halves of the bits are summed apart.
    wide = "uint64" if dtype.startswith("u") else "int64"
    old, new, counts = (in_dtype(each, wide) for each in (x, updates, counts))
    half = scalar(2**32, old)
    high, low = (
        scatter(old // half, new // half, "add"),
        scatter(R.floor_mod(old, half), R.floor_mod(new, half), "add"),
    )
    return in_dtype(high // counts * half + (R.floor_mod(high, counts) * half + low) // counts, dtype)


@converts("TensorScatter")
def write_to_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Expr:
    axis, dims = axis_of(cache, axis), dims_of(update)
    require_shape(cache, with_size(dims, axis, dims_of(cache)[axis]), "the update fits the cache")
    require_at_most(dims[axis], dims_of(cache)[axis], "the update fits the cache")
    targets = positions(dims[axis], axis, len(dims))
    if starts is not None:
        targets = targets + reshaped(starts, [dims[0], *[1] * (len(dims) - 1)])
    if chosen({"linear": False, "circular": True}, mode, "mode"):
        targets = targets % size_tensor(dims_of(cache)[axis])
    return R.scatter_elements(cache, R.broadcast_to(targets, shape_of(dims)), update, axis)


@converts("NonZero")
def nonzero(x: Tensor) -> Expr:
    found = R.nonzero(x)
    if (rank := len(dims_of(x))) == 0:
        return R.zeros(shape_of([0, dims_of(found)[1]]), "int64")
    return reshaped(found, [rank, dims_of(found)[1]])


@converts("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Expr:
    picks = R.flatten(nonzero(condition))
    return R.take(R.flatten(x), picks, 0) if axis is None else R.take(x, picks, axis)


@converts("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1, context: Any) -> list[Expr]:
    found = R.unique(x, bool(sorted), True, True, True, axis)
    return [found[at] for at in range(context.output_count)]
