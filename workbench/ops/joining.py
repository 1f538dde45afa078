"""Operators that join tensors into one, or cut one into several."""

import operator as python_operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, combinations, pairwise
from typing import Annotated, Any, TypeAlias

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo, Tuple, TupleStructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, labels_around, whole_along_axis
from workbench.ops.flops import free
from workbench.ops.gradients import Gradients, R, dims_of, fields_of, sliced, summed, total_of, zeros_of
from workbench.ops.numerics import along
from workbench.ops.operands import Shapes, TensorArg, tensor, unknown_size
from workbench.ops.parameters import Array, Attribute, Int, MaybeInt, Tensor, Tensors, integers, one_of
from workbench.ops.rules import (
    ceil_div,
    common_dtype,
    common_rank,
    larger,
    new_axis,
    require_known_rank,
    require_same_size,
    require_some,
    shaped_like,
    smaller,
    with_size,
)
from workbench.ops.te.nests import Index, fill, without
from workbench.symbolic import Dim, PrimExpr, same_size, simplify


def _shared_sizes(tensors: Sequence[TensorArg], except_axis: int | None = None) -> list[Dim] | None:
    """The sizes that all the tensors must have, as far as they are known."""
    require_some(tensors)
    if (rank := common_rank(tensors)) < 0:
        return None
    shared: list[Dim] = []
    for axis, sizes in enumerate(zip(*(x.of_rank(rank) for x in tensors), strict=True)):
        # Comparing one tensor for each distinct size keeps a long list of tensors cheap.
        distinct = dict(zip(sizes, tensors, strict=True))
        for left, right in combinations(distinct.values(), 2) if axis != except_axis else ():
            require_same_size(left, axis, right, axis)
        shared.append(sizes[0] if all(same_size(sizes[0], size) for size in distinct) else unknown_size())
    return shared


def _offsets(sizes: Iterable[Dim]) -> list[Dim]:
    """Where each part starts when parts of these sizes are joined, and then where the last one ends."""
    return list(accumulate([0, *sizes], lambda start, size: simplify(start + size)))


def _concat_result(tensors: Sequence[TensorArg], *, axis: int | None) -> StructInfo:
    require_some(tensors)
    dtype, rank = common_dtype(*tensors), 1 if axis is None else common_rank(tensors)
    if rank < 0:
        return shaped_like(tensors[0], dtype) if len(tensors) == 1 else tensor(None, dtype)
    shapes = [x.of_rank(rank) for x in tensors]
    axis = new_axis(axis or 0, rank)
    total = _offsets(dims[axis] for dims in shapes)[-1]
    return tensor(with_size(_shared_sizes(tensors, axis) or shapes[0], axis, total), dtype)


def _concat_factors(tensors: Sequence[TensorArg], *, axis: int | None, out: Shapes) -> Factors:
    return whole_along_axis(axis=axis or 0, tensors=tensors, out=out)


@operator("concat", infer=_concat_result, factors=_concat_factors, flops=free, kernel_name="concatenate")
def concat(xp: Backend, tensors: Tensors, axis: MaybeInt = 0) -> Array:
    """The tensors end to end along an axis that they already have."""
    return xp.concatenate(tensors, axis or 0)


def _piecewise(i: Dim, starts: Sequence[Dim], piece: Callable[[int], PrimExpr], among: range) -> PrimExpr:
    """The piece that holds position `i`, found by halving so that many pieces make a shallow expression."""
    if len(among) == 1:
        return piece(among[0])
    lower, upper = among[: len(among) // 2], among[len(among) // 2 :]
    return te.if_then_else(
        i < starts[upper[0]], *(_piecewise(i, starts, piece, half) for half in (lower, upper))
    )


@concat.as_loop_nest
def _concat_nest(tensors: Sequence[te.Tensor], *, axis: int | None, out: te.Tensor) -> te.Tensor:
    along = axis or 0
    parts = [x for x in tensors if x.shape[along] != 0] or tensors[:1]
    starts = _offsets(x.shape[along] for x in parts)

    def element(at: Index) -> PrimExpr:
        def piece(n: int) -> PrimExpr:
            return parts[n][with_size(at, along, at[along] - starts[n])]

        return _piecewise(at[along], starts, piece, range(len(parts)))

    return fill(out, "T_concat", element)


@concat.differentiated_by
def _concat_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    axis = call.attrs.axis or 0
    lengths = [dims_of(x)[axis] for x in fields_of(call.args[0])]
    return [Tuple(tuple(map(partial(sliced, result_grad, axis), _offsets(lengths), lengths)))]


def _stack_result(tensors: Sequence[TensorArg], *, axis: int | None) -> StructInfo:
    dims = _shared_sizes(tensors)
    require_known_rank(tensors[0])
    if dims is not None:
        dims.insert(new_axis(axis or 0, len(dims) + 1), len(tensors))
    return tensor(dims, common_dtype(*tensors))


def _stack_factors(tensors: Sequence[TensorArg], *, axis: int | None) -> Factors:
    rank = tensors[0].ndim
    return Factors([range(rank)] * len(tensors), [labels_around(rank, [axis or 0])])


@operator("stack", infer=_stack_result, factors=_stack_factors, flops=free)
def stack(xp: Backend, tensors: Tensors, axis: MaybeInt = 0) -> Array:
    """Tensors of one shape side by side along a new axis."""
    return xp.stack(tensors, axis or 0)


@stack.as_loop_nest
def _stack_nest(tensors: Sequence[te.Tensor], *, axis: int | None, out: te.Tensor) -> te.Tensor:
    along, layers = (axis or 0) % out.ndim, range(len(tensors))
    return fill(
        out,
        "T_stack",
        lambda at: _piecewise(at[along], layers, lambda n: tensors[n][without(at, [along])], layers),
    )


@stack.differentiated_by
def _stack_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    axis, layers = call.attrs.axis or 0, range(len(fields_of(call.args[0])))
    return [Tuple(tuple(R.squeeze(sliced(result_grad, axis, layer, 1), axis) for layer in layers))]


def _as_cuts(value: Any) -> int | tuple[int, ...]:
    return integers(value) if isinstance(value, Iterable) else python_operator.index(value)


Cuts: TypeAlias = Annotated[int | tuple[int, ...], Attribute("a count, or a list of positions", _as_cuts)]


def _pieces(size: Any, cuts: int | Sequence[int]) -> list[tuple[Any, Any]]:
    """Where each piece of an axis starts and ends."""
    if isinstance(cuts, int):
        inner = [ceil_div(size, cuts) * piece for piece in range(1, cuts)]
    else:
        inner = [smaller(max(cut, 0), size) for cut in cuts]
    return list(pairwise([0, *inner, size]))


def _split_result(x: TensorArg, *, indices_or_sections: int | Sequence[int], axis: int) -> StructInfo:
    cuts = indices_or_sections
    if isinstance(cuts, int) and cuts < 1:
        raise WorkbenchError(f"cannot split {x.name} into {cuts} sections")
    limits.SPLIT_PARTS.check(count := cuts if isinstance(cuts, int) else len(cuts) + 1)
    if x.dims is None:
        parts = [shaped_like(x, x.dtype) if count == 1 else tensor(None, x.dtype)] * count
    else:
        size = x.dims[x.axis(axis)]
        lengths = [simplify(end - start) for start, end in _pieces(size, cuts)]
        if not isinstance(cuts, int):
            lengths = [larger(length, 0) for length in lengths]
        elif isinstance(lengths[-1], int) and lengths[-1] < 0:
            raise WorkbenchError(
                f"dimension {x.axis(axis)} of {x.name} is {size}, which sections of {lengths[0]} "
                f"use up before the last of {cuts}"
            )
        parts = [tensor(with_size(x.dims, axis, length), x.dtype) for length in lengths]
    return parts[0] if len(parts) == 1 else TupleStructInfo(parts)


@operator("split", infer=_split_result, factors=whole_along_axis, flops=free)
def split(xp: Backend, x: Tensor, indices_or_sections: Cuts, axis: Int = 0) -> Array:
    """Cut an axis at some positions, or into equal sections of which the last may be short."""
    parts = tuple(along(x, axis, slice(*piece)) for piece in _pieces(x.shape[axis], indices_or_sections))
    return parts[0] if len(parts) == 1 else parts


@split.as_loop_nest
def _split_nest(
    x: te.Tensor, *, indices_or_sections: int | Sequence[int], axis: int, out: te.Tensor | Sequence[te.Tensor]
) -> list[te.Tensor]:
    parts = [out] if isinstance(out, te.Tensor) else out
    starts: list[Dim]
    if isinstance(indices_or_sections, int):
        starts = [simplify(parts[0].shape[axis] * n) for n in range(len(parts))]
    else:
        starts = [0, *(max(cut, 0) for cut in indices_or_sections)]

    def cut(part: te.Tensor, start: Dim) -> te.Tensor:
        return fill(part, "T_split", lambda at: x[with_size(at, axis, at[axis] + start)])

    return list(map(cut, parts, starts))


@split.differentiated_by
def _split_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (x,), parts, axis = call.args, fields_of(result_grad), call.attrs.axis
    cuts = call.attrs.indices_or_sections
    if isinstance(cuts, int) or list(cuts) == sorted(cuts):
        return [concat(parts, axis) if len(parts) > 1 else result_grad]
    pieces = zip(parts, _pieces(dims_of(x)[axis], cuts), strict=True)  # which overlap
    return [total_of([R.slice_scatter(zeros_of(x), part, *piece, 1, axis) for part, piece in pieces])]


Indexing: TypeAlias = Annotated[str | None, one_of("ij", "xy", None)]


def _grid_axes(count: int, indexing: str | None) -> list[int]:
    """The vector that runs along each axis of the grid."""
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else list(range(count))


def _meshgrid_result(tensors: Sequence[TensorArg], *, indexing: str | None) -> StructInfo:
    require_some(tensors)
    require_known_rank(*tensors)
    dims = [tensors[vector].of_rank(1)[0] for vector in _grid_axes(len(tensors), indexing)]
    typed = [x for x in tensors if x.dtype is not None]
    # TVM gives no sizes once a dtype is unknown.
    sizes = dims if len(typed) == len(tensors) else None
    grid = tensor(sizes, common_dtype(*typed) if typed else None, len(dims))
    return TupleStructInfo([grid] * len(tensors))


def _meshgrid_factors(tensors: Sequence[TensorArg], *, indexing: str | None) -> Factors:
    count = len(tensors)
    return Factors([[vector] for vector in range(count)], [_grid_axes(count, indexing)] * count)


@operator("meshgrid", infer=_meshgrid_result, factors=_meshgrid_factors, flops=free)
def meshgrid(xp: Backend, tensors: Tensors, indexing: Indexing = "ij") -> tuple[Array, ...]:
    """Each vector broadcast over the grid that they span together. "xy" swaps the first two axes."""
    return tuple(xp.meshgrid(*tensors, indexing=indexing or "ij"))


@meshgrid.as_loop_nest
def _meshgrid_nest(
    tensors: Sequence[te.Tensor], *, indexing: str | None, out: Sequence[te.Tensor]
) -> list[te.Tensor]:
    def spread(x: te.Tensor, axis: int) -> te.Tensor:
        return fill(out[0], "T_meshgrid", lambda at: x[at[axis]])

    return list(map(spread, tensors, _grid_axes(len(tensors), indexing)))


@meshgrid.differentiated_by
def _meshgrid_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    grids = fields_of(result_grad)
    axes = _grid_axes(len(grids), call.attrs.indexing)
    totals = (
        summed(grid, without(range(len(grids)), [axis])) for grid, axis in zip(grids, axes, strict=True)
    )
    return [Tuple(tuple(totals))]
