"""Reading and writing a tensor at positions that other tensors give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from workbench.frontends.common.checks import require_shape
from workbench.frontends.common.shapes import along, broadcast_together, permuted
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import axis_of, dims_of, dtype_of, in_dtype, scalar, size_tensor
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import (
    Operand,
    as_operand,
    broadcast_to,
    filled,
    of_rank,
    with_an_axis,
    with_dims,
)
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, same_size


@converts("embedding")
def embedding(weight: Expr, indices: Expr, *_: object) -> Expr:
    """The other arguments concern only the gradient."""
    return R.take(weight, indices, 0)


@converts("index_select")
def index_select(x: Expr, axis: int, indices: Expr, *, out: Result) -> Expr:
    return of_rank(R.take(with_an_axis(x), with_an_axis(indices), axis), out)


@converts("gather")
def gather(x: Expr, axis: int, indices: Expr, *, sparse_grad: bool, out: Result) -> Expr:
    if 0 in out.dims:
        return filled(out.dims, 0, out.dtype)
    return of_rank(R.gather_elements(with_an_axis(x), with_an_axis(indices), axis), out)


@converts("nonzero")
def nonzero(x: Expr) -> Expr:
    found = R.permute_dims(R.nonzero(with_an_axis(x)))
    return found if dims_of(x) else part(found, 1, 0, 0)


def _is_mask(index: Expr | None) -> bool:
    return index is not None and dtype_of(index) in ("bool", "uint8")


@dataclass(frozen=True, slots=True)
class _Subscript:
    """NumPy's advanced indexing, with each mask replaced by the coordinates of its true elements."""

    axes: list[int]
    indices: list[Expr]
    others: list[int]

    @classmethod
    def of(cls, x: Expr, given: Sequence[Expr | None]) -> Self:
        each: list[Expr | None] = []
        for index in given:
            if index is None or not _is_mask(index):
                each.append(index)
                continue
            rank = len(dims_of(index))
            require_shape(index, dims_of(x)[len(each) : len(each) + rank], "the mask fits the tensor")
            coordinates = R.nonzero(index)
            each += [R.take(coordinates, size_tensor(axis), 0) for axis in range(rank)]
        found = {axis: index for axis, index in enumerate(each) if index is not None}
        return cls(
            list(found), list(found.values()), [at for at in range(len(dims_of(x))) if at not in found]
        )

    @property
    def position(self) -> int:
        """Where the indices' own axes stand in the selection: in place if they are neighbours, or first."""
        return self.axes[0] if self.axes[-1] - self.axes[0] == len(self.axes) - 1 else 0


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(x: Expr, indices: Sequence[Expr | None]) -> Expr:
    subscript = _Subscript.of(x, indices)
    if len(subscript.axes) == 1:
        return R.take(x, subscript.indices[0], subscript.axes[0])
    picked = R.index_tensor(permuted(x, subscript.axes + subscript.others), subscript.indices)
    rank = len(dims_of(picked))
    own, before = rank - len(subscript.others), subscript.position
    return permuted(picked, [*range(own, own + before), *range(own), *range(own + before, rank)])


@converts("index_put", "_unsafe_index_put")
def index_put(x: Expr, indices: Sequence[Expr | None], values: Expr, accumulate: bool) -> Expr:
    """It avoids `R.index_put`, which cannot be sharded along the axes that are not indexed."""
    values, (*skipped, last) = in_dtype(values, dtype_of(x)), indices
    is_one_mask = last is not None and _is_mask(last) and all(index is None for index in skipped)
    if last is not None and is_one_mask and not accumulate and all(size == 1 for size in dims_of(values)):
        trailing = len(dims_of(x)) - len(skipped) - len(dims_of(last))
        mask = with_dims(in_dtype(last, "bool"), [*dims_of(last), *[1] * trailing])
        return R.where(mask, with_dims(values, []), x)

    subscript = _Subscript.of(x, indices)
    columns = broadcast_together(*(in_dtype(index, "int64") for index in subscript.indices))
    picks, before = dims_of(columns[0]), subscript.position
    kept = [dims_of(x)[axis] for axis in subscript.others]
    selection = [*kept[:before], *picks, *kept[before:]]
    values = broadcast_to(
        with_dims(values, dims_of(values)[-len(selection) :] if selection else []), selection
    )
    own = range(before, before + len(picks))
    values = permuted(values, [*own, *(axis for axis in range(len(selection)) if axis not in own)])
    order = subscript.axes + subscript.others
    written = R.scatter_nd(
        permuted(x, order), R.stack(columns, -1), values, "add" if accumulate else "update"
    )
    return permuted(written, [order.index(axis) for axis in range(len(order))])


@converts("index_copy")
def index_copy(x: Expr, axis: int, indices: Expr, source: Expr, *, out: Result) -> Expr:
    """This is how a static cache is written, so it must not transpose `x`, which would copy the cache."""
    x, indices, source = map(with_an_axis, (x, indices, source))
    if not (axis := axis_of(x, axis)):
        return of_rank(index_put(x, [indices], source, False), out)
    return R.scatter_elements(x, broadcast_to(along(indices, x, axis), dims_of(source)), source, axis)


@converts("masked_scatter")
def masked_scatter(x: Expr, mask: Expr, source: Expr, *, out: Result) -> Expr:
    """Each true element reads the source at the count of those before it, so no size depends on data."""
    mask = R.flatten(broadcast_to(in_dtype(mask, "bool"), out.dims))
    counts = R.cumsum(in_dtype(mask, "int64"), 0)
    # The false elements read an extra one in front, so that the source may be empty.
    supply = R.concat([filled([1], 0, out.dtype), R.flatten(source)])
    values = R.take(supply, R.where(mask, counts, scalar(0, counts)), 0)
    return R.where(with_dims(mask, out.dims), with_dims(values, out.dims), x)


def _updates(source: Operand, dims: Sequence[Dim], dtype: str) -> Expr:
    """A source may be larger than the indices, and then only its leading corner is used."""
    if not isinstance(source, Expr) or not dims_of(source):
        return filled(dims, source, dtype)
    for axis, size in enumerate(dims):
        source = source if same_size(dims_of(source)[axis], size) else part(source, axis, 0, size)
    return in_dtype(source, dtype)


_REDUCTIONS = {None: "update", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}
"""All the others add."""


@converts("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", "scatter_reduce.two")
def scatter(
    x: Expr,
    axis: int,
    indices: Expr,
    source: Operand,
    reduce: str | None = None,
    *,
    include_self: bool = True,
    out: Result,
) -> Expr:
    if 0 in dims_of(indices):
        return x
    x, indices, reduction = with_an_axis(x), with_an_axis(indices), _REDUCTIONS.get(reduce, "add")
    updates = _updates(source, dims_of(indices), out.dtype)
    if not include_self:
        # Any one of its updates is as good a start for an extreme as the reduction's identity.
        start = {"add": 0, "mul": 1}.get(reduction)
        starts = updates if start is None else filled(dims_of(indices), start, out.dtype)
        x = R.scatter_elements(x, indices, starts, axis)
    result = R.scatter_elements(x, indices, updates, axis, reduction)
    if reduce == "mean":
        ones = filled(dims_of(indices), 1, "int64")
        counts = R.scatter_elements(filled(dims_of(x), include_self, "int64"), indices, ones, axis, "add")
        divisor = as_operand(R.maximum(counts, scalar(1, counts)), out.dtype)
        result = result / divisor if "float" in out.dtype else R.floor_divide(result, divisor)
    return of_rank(result, out)


@converts("scatter_add")
def scatter_add(x: Expr, axis: int, indices: Expr, source: Expr, *, out: Result) -> Expr:
    return scatter(x, axis, indices, source, "sum", out=out)


@converts("index_reduce")
def index_reduce(
    x: Expr, axis: int, indices: Expr, source: Expr, reduce: str, *, include_self: bool, out: Result
) -> Expr:
    source = with_an_axis(source)
    spread = broadcast_to(along(indices, source, axis_of(source, axis)), dims_of(source))
    return scatter(x, axis, spread, source, reduce, include_self=include_self, out=out)


@converts("put")
def put(x: Expr, indices: Expr, source: Expr, accumulate: bool) -> Expr:
    return with_dims(index_put(R.flatten(x), [R.flatten(indices)], R.flatten(source), accumulate), dims_of(x))
