"""Operators that read and write a tensor at positions that other tensors give."""

from typing import Any

from workbench.frontends.common.checks import require_at_most, require_shape
from workbench.frontends.common.shapes import conformed, positions, reshaped
from workbench.frontends.common.values import axis_of, chosen, dims_of, in_dtype, shape_of, size_tensor
from workbench.frontends.onnx.converters import Moved, Tensor, converts
from workbench.ir import Expr
from workbench.ops.rules import with_size
from workbench.script import relax as R

_REDUCTIONS = {"none": "update", "add": "add", "mul": "mul", "min": "min", "max": "max"}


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
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    return R.scatter_elements(x, indices, updates, axis, chosen(_REDUCTIONS, reduction, "reduction"))


@converts("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Expr:
    *picks, count = dims_of(indices)
    if isinstance(count, int):
        updates = conformed(updates, [*picks, *dims_of(x)[count:]], "the updates fit the indices")
    return R.scatter_nd(x, indices, updates, chosen(_REDUCTIONS, reduction, "reduction"))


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
