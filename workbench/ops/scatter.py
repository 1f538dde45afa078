"""Operators that copy a tensor with new values at positions given by other tensors."""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import Domain
from workbench.ops.factors import Factors, labels_except
from workbench.ops.indexing import (
    check_element_indices,
    checked_index_tensors,
    coordinate_count,
    coordinates,
    element_index,
    element_labels,
)
from workbench.ops.numerics import along, countable, quotient
from workbench.ops.operands import Operands, TensorArg
from workbench.ops.parameters import Array, Flag, Int, Operand, Tensor, as_tuple, one_of
from workbench.ops.rules import (
    broadcast,
    common_dtype,
    common_rank,
    like_listed_input,
    require_indices,
    require_known_dtype,
    require_provably_same_size,
    require_same_size,
)
from workbench.symbolic import Dim, minimum, product, same_size

_REDUCTIONS = ("update", "add", "mul", "min", "max")
Reduction: TypeAlias = Annotated[str, one_of(*_REDUCTIONS)]
ElementReduction: TypeAlias = Annotated[str, one_of(*_REDUCTIONS, "mean")]
IndexTensors: TypeAlias = Annotated[
    tuple[Array, ...], Operand("a tuple of tensors", Operands.tensor_list, as_tuple)
]


def _scatter(xp: Backend, data: Array, index: Sequence[Array], updates: Array, reduction: str) -> Array:
    return xp.scatter(countable(data), index, countable(updates), reduction).astype(data.dtype)


def _flops(data: TensorArg, indices: TensorArg, updates: TensorArg, *, reduction: str) -> Dim:
    return updates.size * {"update": 0, "mean": 2}.get(reduction, 1)


def _elements_result(data: TensorArg, indices: TensorArg, updates: TensorArg, *, axis: int) -> StructInfo:
    common_dtype(data, updates)
    check_element_indices(data, indices, axis)
    for at in range(common_rank([data, indices, updates])):
        require_same_size(indices, at, updates, at)
    return like_listed_input(data)


def _elements_factors(data: TensorArg, *_: object, axis: int, tensors: Sequence[TensorArg]) -> Factors:
    labels = element_labels(tensors, data.axis(axis))
    return Factors([labels] * 3, [labels])


@operator(
    "scatter_elements", infer=_elements_result, factors=_elements_factors, flops=_flops, fusion="update"
)
def scatter_elements(
    xp: Backend,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: Int = 0,
    reduction: ElementReduction = "update",
) -> Array:
    """Write each update where `gather_elements` would read, or combine it with what is there."""
    if reduction != "mean":
        return _scatter(xp, data, element_index(xp, data, indices, axis), updates, reduction)
    # TVM averages each update with the value so far, so the order along the axis matters.
    for step in range(indices.shape[axis]):
        layer = slice(step, step + 1)
        index = element_index(xp, data, along(indices, axis, layer), axis)
        total = countable(data[index]) + countable(along(updates, axis, layer))
        data = _scatter(
            xp, data, index, quotient(xp, total, xp.full_like(total, 2)).astype(data.dtype), "update"
        )
    return data


def _nd_result(data: TensorArg, indices: TensorArg, updates: TensorArg) -> StructInfo:
    require_known_dtype(data, updates)
    common_dtype(data, updates)
    require_indices(indices)
    if indices.lists_sizes and indices.dims and not isinstance(indices.dims[-1], int):
        raise WorkbenchError(
            f"the last dimension of {indices.name} counts the coordinates, so it must be a constant, "
            f"not {indices.dims[-1]}"
        )
    if (count := coordinate_count(data, indices)) is not None:
        picks = indices.ndim - 1
        updates.of_rank(picks + data.ndim - count)
        for axis in range(picks):
            require_provably_same_size(indices, axis, updates, axis)
        for axis in range(count - data.ndim, 0):
            require_provably_same_size(data, axis, updates, axis)
    return like_listed_input(data)


def _nd_factors(data: TensorArg, indices: TensorArg, updates: TensorArg) -> Factors:
    picks = indices.ndim - 1
    count = data.ndim - (updates.ndim - picks)
    labels = labels_except(data.ndim, range(count))
    return Factors([labels, [None] * indices.ndim, [*[None] * picks, *labels[count:]]], [labels])


@operator("scatter_nd", infer=_nd_result, factors=_nd_factors, flops=_flops, fusion="update")
def scatter_nd(
    xp: Backend, data: Tensor, indices: Tensor, updates: Tensor, reduction: Reduction = "update"
) -> Array:
    """Write each update where `gather_nd` would read, or combine it with what is there."""
    # The extra leading axis gives the picks their shape even if they hold no coordinates.
    index = [xp.zeros(indices.shape[:-1], int), *coordinates(xp, indices, data.shape)]
    return _scatter(xp, data[None], index, updates, reduction)[0]


def _index_put_result(data: TensorArg, indices: Sequence[TensorArg], values: TensorArg) -> StructInfo:
    common_dtype(data, values)
    for index in indices:
        require_indices(index)
    if data.dims is not None and len(indices) != data.ndim:
        raise WorkbenchError(
            f"{data.name} has rank {data.ndim}, but the tuple of indices has length {len(indices)}"
        )
    picks, written = broadcast(indices), broadcast([*indices, values])
    if picks is None or written is None:
        return like_listed_input(data)
    if len(written) > len(picks) or False in map(same_size, picks, written):
        raise WorkbenchError(f"{values.name} does not broadcast to {tuple(picks)}, the shape of the indices")
    return like_listed_input(data)


def _index_put_flops(data: TensorArg, indices: Sequence[TensorArg], *_: object, accumulate: bool) -> Dim:
    return product(broadcast(indices) or ()) if accumulate else 0


@operator("index_put", infer=_index_put_result, flops=_index_put_flops, fusion="update")
def index_put(
    xp: Backend, data: Tensor, indices: IndexTensors, values: Tensor, accumulate: Flag = False
) -> Array:
    """A copy of the tensor after `data[i, j, ...] = values`, or `+=` if it accumulates."""
    return _scatter(
        xp, data, checked_index_tensors(xp, data, indices), values, "add" if accumulate else "update"
    )


@scatter_elements.takes_values_in
def _elements_domains(data: TensorArg, *_: TensorArg, axis: int, reduction: str) -> dict[str, Domain]:
    return {"indices": _destinations(data.of_rank(data.ndim)[data.axis(axis)], reduction != "update")}


@scatter_nd.takes_values_in
def _nd_domains(data: TensorArg, indices: TensorArg, *_: TensorArg, reduction: str) -> dict[str, Domain]:
    sizes = data.of_rank(data.ndim)[: coordinate_count(data, indices)]
    return {"indices": _destinations(reduce(minimum, sizes), reduction != "update")} if sizes else {}


@index_put.takes_values_in
def _index_put_domains(data: TensorArg, *_: object, accumulate: bool) -> dict[str, list[Domain]]:
    return {"indices": [_destinations(size, accumulate) for size in data.of_rank(data.ndim)]}


def _destinations(size: Dim, combines: bool) -> Domain:
    """Which of two plain updates of one element wins is not defined."""
    return Domain.indices(size) if combines else Domain.indices(size, "distinct")
