"""Operators that copy a tensor with new values at positions given by other tensors."""

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Annotated, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import is_integer
from workbench.ops.backend import Backend
from workbench.ops.declaration import SHARDED_ALREADY, operator
from workbench.ops.domains import Domain
from workbench.ops.factors import Factors, Labels, aligned
from workbench.ops.gradients import (
    Gradients,
    R,
    broadcast_like,
    cast,
    dims_of,
    expanded,
    fields_of,
    masked,
    rank_of,
    scalar,
    sum_like,
)
from workbench.ops.indexing import (
    check_element_indices,
    checked_index_tensors,
    coordinate_columns,
    coordinate_count,
    coordinates,
    element_index,
    element_labels,
    indexed_labels,
    stacked_coordinates,
)
from workbench.ops.local_indices import ELSEWHERE, localized
from workbench.ops.numerics import along, checked_indices, countable, positions, quotient
from workbench.ops.operands import Operands, TensorArg
from workbench.ops.parameters import Array, Flag, Int, Ints, Operand, Tensor, as_tuple, one_of
from workbench.ops.partitioning import Partition
from workbench.ops.rules import (
    broadcast,
    common_dtype,
    common_rank,
    like_listed_input,
    require_indices,
    require_known_dtype,
    require_known_rank,
    require_provably_same_size,
    require_same_size,
    with_size,
)
from workbench.ops.scatter_gradients import Places, halvings
from workbench.symbolic import Dim, minimum, product, same_size

_REDUCTIONS = ("update", "add", "mul", "min", "max")
BY_INDEX = -1
Reduction: TypeAlias = Annotated[str, one_of(*_REDUCTIONS)]
ElementReduction: TypeAlias = Annotated[str, one_of(*_REDUCTIONS, "mean")]
IndexTensors: TypeAlias = Annotated[
    tuple[Array, ...], Operand("a tuple of tensors", Operands.tensor_list, as_tuple)
]


def _scatter(
    xp: Backend,
    data: Array,
    index: Sequence[Array],
    updates: Array,
    reduction: str,
    where: Array | None = None,
) -> Array:
    return xp.scatter(countable(data), index, countable(updates), reduction, where).astype(data.dtype)


def _flops(data: TensorArg, indices: TensorArg, updates: TensorArg, *, reduction: str) -> Dim:
    return updates.size * {"update": 0, "mean": 2}.get(reduction, 1)


def must_divide(data: TensorArg, labels: Labels, written: Labels) -> dict[Hashable, Dim]:
    """The sizes of those factors that are written along and can only be split evenly.

    The padding of a block keeps its old value, and an old integer may be an index that is out of range.
    """
    pairs = zip(labels, data.dims or (), strict=True) if is_integer(data.dtype or "") else ()
    return {label: size for label, size in pairs if label in written}


def _scattering(
    data: TensorArg, labels: Labels, others: Sequence[Labels], picks: Labels, *, adds: bool
) -> Factors:
    """The factors of a scatter, from the labels of its data and of its other operands.

    A device that holds a block of an indexed axis makes the updates that fall into it. The `picks`, which
    only the indices and the updates have, can be split if the updates are added.
    """
    indexed = [label for label in labels if label in indexed_labels(data.ndim)]
    if not adds:
        others = [[None if label in picks else label for label in each] for each in others]
    sizes, ruled = must_divide(data, labels, indexed), [*indexed, *(picks if adds else ())]
    return Factors([labels, *others], [labels], sizes, "sum" if adds else None, needs_rule=ruled)


def _pick_labels(count: int) -> list[Hashable]:
    return [("pick", number) for number in range(count)]


def _scatter_shard(
    split: Partition,
    data: Expr,
    indices: Sequence[Expr],
    updates: Expr,
    follows: Sequence[int],
    reduction: str,
) -> Expr:
    """One device's part of a scatter that is described as for `scatter_along`."""
    for axis, pick in enumerate(_pick_labels(rank_of(updates))):
        if pick in split.factor_sizes and split.is_split(pick):
            offset = split.offset(pick)  # the data must be counted once
            data = masked(R.equal(offset, scalar(0, offset)), data)
            updates = split.masked(updates, axis, pick)
    local = [localized(split, *each) for each in zip(indices, indexed_labels(len(indices)), strict=True)]
    data, updates = (cast(x, split.result_dtype or "") for x in (data, updates))
    return scatter_along(data, local, updates, follows, reduction, skips=True)


def _along_result(
    data: TensorArg, indices: Sequence[TensorArg], updates: TensorArg, *, follows: Ints
) -> StructInfo:
    common_dtype(data, updates)
    require_known_rank(data, updates, *indices)
    picks = updates.ndim - data.ndim + len(follows)
    if len(follows) > data.ndim or picks < 0 or not all(BY_INDEX <= axis < picks for axis in follows):
        raise WorkbenchError(
            f"{list(follows)} does not pair axes of {data.name} with those of {updates.name}"
        )
    if follows.count(BY_INDEX) != len(indices) or any(index.ndim > picks for index in indices):
        raise WorkbenchError(f"each {BY_INDEX} in `follows` needs an index, of rank {picks} at most")
    for index in indices:
        require_indices(index)
    for axis in range(len(follows) - data.ndim, 0):
        require_same_size(data, axis, updates, axis)
    return like_listed_input(data)


def _along_factors(
    data: TensorArg, indices: Sequence[TensorArg], updates: TensorArg, *, follows: Ints, reduction: str
) -> Factors:
    window = range(len(follows), data.ndim)
    labels, indexed = _pick_labels(updates.ndim - len(window)), iter(indexed_labels(len(indices)))
    picks = [label for axis, label in enumerate(labels) if axis not in follows]
    for dim, axis in enumerate(follows):
        if axis != BY_INDEX:
            labels[axis] = dim
    sizes = (updates.dims or ())[: len(labels)]
    of_indices = [
        [None if at is None else labels[at] for at in aligned(x.dims or (), sizes)] for x in indices
    ]
    leading = [next(indexed) if axis == BY_INDEX else dim for dim, axis in enumerate(follows)]
    others = [*of_indices, [*labels, *window]]
    return _scattering(data, [*leading, *window], others, picks, adds=reduction == "add")


@operator(
    "dist.scatter_along",
    infer=_along_result,
    factors=_along_factors,
    flops=_flops,
    fusion="update",
)
def scatter_along(
    xp: Backend,
    data: Tensor,
    indices: IndexTensors,
    updates: Tensor,
    follows: Ints,
    reduction: Reduction = "update",
    skips: Flag = False,
) -> Array:
    """The general scatter, which sharding writes. Each leading axis of the data `follows` one of the updates.

    One that follows -1 is addressed by the next of the indices. With `skips`, an index of -1 writes nothing.
    """
    picks, given = updates.shape[: updates.ndim - data.ndim + len(follows)], iter(indices)
    index = [next(given) if axis == BY_INDEX else positions(xp, picks, axis) for axis in follows]
    is_kept = None
    if skips:
        is_kept = reduce(xp.logical_and, (each != ELSEWHERE for each in index), xp.ones(picks, bool))
    else:
        index = [checked_indices(xp, *each) for each in zip(index, data.shape, strict=False)]
    return _scatter(xp, data[None], [xp.zeros(picks, int), *index], updates, reduction, is_kept)[0]


@scatter_along.partitioned_by
def _along_shard(call: Call, split: Partition) -> Expr | None:
    (data, indices, updates), attrs = call.args, call.attrs
    if attrs.skips:
        return None
    return _scatter_shard(split, data, fields_of(indices), updates, attrs.follows, attrs.reduction)


def _elements_result(data: TensorArg, indices: TensorArg, updates: TensorArg, *, axis: int) -> StructInfo:
    common_dtype(data, updates)
    check_element_indices(data, indices, axis)
    for at in range(common_rank([data, indices, updates])):
        require_same_size(indices, at, updates, at)
    return like_listed_input(data)


def _elements_factors(
    data: TensorArg, *_: object, axis: int, reduction: str, tensors: Sequence[TensorArg]
) -> Factors:
    shared = element_labels(tensors, axis := data.axis(axis))
    if reduction == "mean":
        return Factors([shared] * 3, [shared])
    picks = _pick_labels(data.ndim)[axis : axis + 1]
    labels, others = ([*shared[:axis], *own, *shared[axis + 1 :]] for own in (indexed_labels(1), picks))
    return _scattering(data, labels, [others, others], picks, adds=reduction == "add")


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


@scatter_elements.partitioned_by
def _elements_shard(call: Call, split: Partition) -> Expr:
    data, indices, updates = call.args
    follows = with_size(range(rank_of(data)), call.attrs.axis, BY_INDEX)
    return _scatter_shard(split, data, [indices], updates, list(map(int, follows)), call.attrs.reduction)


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


def _nd_factors(data: TensorArg, indices: TensorArg, updates: TensorArg, *, reduction: str) -> Factors:
    picks = _pick_labels(indices.ndim - 1)
    count = data.ndim - (updates.ndim - len(picks))
    window = range(count, data.ndim)
    others = [[*picks, None], [*picks, *window]]
    return _scattering(data, [*indexed_labels(count), *window], others, picks, adds=reduction == "add")


@operator("scatter_nd", infer=_nd_result, factors=_nd_factors, flops=_flops, fusion="update")
def scatter_nd(
    xp: Backend, data: Tensor, indices: Tensor, updates: Tensor, reduction: Reduction = "update"
) -> Array:
    """Write each update where `gather_nd` would read, or combine it with what is there."""
    # The extra leading axis gives the picks their shape even if they hold no coordinates.
    index = [xp.zeros(indices.shape[:-1], int), *coordinates(xp, indices, data.shape)]
    return _scatter(xp, data[None], index, updates, reduction)[0]


@scatter_nd.partitioned_by
def _nd_shard(call: Call, split: Partition) -> Expr:
    data, indices, updates = call.args
    columns = coordinate_columns(indices)
    return _scatter_shard(split, data, columns, updates, [BY_INDEX] * len(columns), call.attrs.reduction)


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


def _index_put_factors(
    data: TensorArg, *_: object, accumulate: bool, tensors: Sequence[TensorArg]
) -> Factors:
    sizes = broadcast(tensors[1:]) or ()
    picks = _pick_labels(len(sizes))
    others = [[None if at is None else picks[at] for at in aligned(x.dims or (), sizes)] for x in tensors[1:]]
    return _scattering(data, indexed_labels(data.ndim), others, picks, adds=accumulate)


@operator(
    "index_put", infer=_index_put_result, factors=_index_put_factors, flops=_index_put_flops, fusion="update"
)
def index_put(
    xp: Backend, data: Tensor, indices: IndexTensors, values: Tensor, accumulate: Flag = False
) -> Array:
    """A copy of the tensor after `data[i, j, ...] = values`, or `+=` if it accumulates."""
    return _scatter(
        xp, data, checked_index_tensors(xp, data, indices), values, "add" if accumulate else "update"
    )


@index_put.partitioned_by
def _index_put_shard(call: Call, split: Partition) -> Expr:
    (data, packed, values), reduction = call.args, "add" if call.attrs.accumulate else "update"
    indices = fields_of(packed)
    sizes = broadcast([Operands().tensor(x, "an operand") for x in (*indices, values)])
    values = R.broadcast_to(values, sizes)
    return _scatter_shard(split, data, indices, values, [BY_INDEX] * len(indices), reduction)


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


@scatter_elements.differentiated_by
def _elements_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data, indices, updates), reduction = call.args, call.attrs.reduction
    axis = call.attrs.axis % rank_of(data)
    places = Places(
        lambda x: R.gather_elements(x, indices, axis),
        lambda x, values, combination: scatter_elements(x, indices, values, axis, combination),
    )
    if reduction == "mean":
        half = scalar(0.5, result_grad)
        of_data = places.scatter(result_grad, broadcast_like(half, updates), "mul")
        of_updates = places.gather(result_grad) * half ** halvings(data, indices, axis, half)
    else:
        of_data, of_updates = places.gradients(reduction, data, updates, result, result_grad)
    return [of_data, None, of_updates]


@scatter_nd.differentiated_by
def _nd_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    data, indices, updates = call.args
    places = Places.at_coordinates(data, indices)
    of_data, of_updates = places.gradients(call.attrs.reduction, data, updates, result, result_grad)
    return [of_data, None, of_updates]


@index_put.differentiated_by
def _index_put_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    data, indices, values = call.args
    read = R.index_tensor(result_grad, indices)
    places = Places.at_coordinates(data, stacked_coordinates(fields_of(indices), read))
    reduction = "add" if call.attrs.accumulate else "update"
    of_data, of_values = places.gradients(reduction, data, broadcast_like(values, read), result, result_grad)
    return [of_data, None, sum_like(of_values, values)]


@scatter_along.differentiated_by
def _along_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data, indices, updates), follows = call.args, call.attrs.follows
    if call.attrs.skips:
        raise WorkbenchError(f"there is no gradient rule for it, because {SHARDED_ALREADY}")
    picks, given = (
        dims_of(updates)[: rank_of(updates) - rank_of(data) + len(follows)],
        iter(fields_of(indices)),
    )
    columns = [
        next(given) if axis == BY_INDEX else expanded(R.arange(picks[axis]), range(1, len(picks) - axis))
        for axis in follows
    ]
    packed = stacked_coordinates([R.broadcast_to(each, picks) for each in columns], updates)
    return _nd_gradient(scatter_nd.call(data, packed, updates, call.attrs.reduction), result, result_grad)
