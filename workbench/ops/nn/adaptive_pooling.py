"""Adaptive average pooling, whose windows are sized to give a result of a chosen size."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from workbench.ir import Call, Expr, StructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.flops import per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    cast_like,
    dims_of,
    dtype_of,
    reshaped,
    size_as_scalar,
    through_matrix,
    widen,
)
from workbench.ops.nn.layouts import Arranged, layout_of
from workbench.ops.nn.pooling import (
    averaged,
    averaged_nest,
    pool_layouts,
    pooled_gradient,
    pooling_operator,
    summable,
)
from workbench.ops.nn.windows import SPATIAL_AXES, per_axis, tap_axes
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Tensor, or_none
from workbench.ops.rules import ceil_div, like_input, with_size
from workbench.ops.te.nests import Index, wide
from workbench.symbolic import Dim, PrimExpr, exact_quotient


def _result(
    data: TensorArg, *, output_size: Sequence[int] | None, layout: str, out_layout: str
) -> StructInfo:
    source, target = pool_layouts(layout, out_layout)
    batch, channels, *sizes = source.sizes(data)
    if data.dims is None and data.shape_variable is not None and not output_size and layout == out_layout:
        return like_input(data)
    return tensor(target.stored_sizes([batch, channels, *(output_size or sizes)]), data.dtype)


def _bin(i: Dim, size: Dim, bins: int) -> tuple[Dim, Dim]:
    """The start and the length of one of `bins` stretches that cover an axis, overlapping if they must."""
    if (length := exact_quotient(size, bins)) is not None:
        return i * length, length
    start = i * size // bins
    return start, ceil_div((i + 1) * size, bins) - start


def _bin_sums(xp: Backend, x: Array, axis: int, bins: int) -> tuple[Array, Array]:
    """The sum and the length of each `_bin` of an axis."""
    size = x.shape[axis]
    starts, lengths = np.transpose([_bin(i, size, bins) for i in range(bins)])
    if size % bins == 0:
        members = x.reshape(*x.shape[:axis], bins, size // bins, *x.shape[axis + 1 :])
    else:
        positions = starts[:, None] + np.arange(np.max(lengths))
        inside = np.expand_dims(positions < (starts + lengths)[:, None], tuple(range(2, x.ndim - axis + 1)))
        members = xp.where(inside, xp.take(x, np.minimum(positions, size - 1), axis=axis), 0)
    return xp.sum(members, axis=axis + 1, dtype=x.dtype), lengths


def _nest(
    data: te.Tensor, *, output_size: Sequence[int] | None, layout: str, out_layout: str, out: te.Tensor
) -> te.Tensor | None:
    source, target = pool_layouts(layout, out_layout)
    if source.blocks or target.blocks:
        return None
    x, result = Arranged(data, source), Arranged(out, target)
    if output_size is None:
        return result.compute("adaptive_pool_avg", x.__getitem__).tensor
    sizes = x.shape[2:]
    is_uneven = [exact_quotient(*axis) is None for axis in zip(sizes, output_size, strict=True)]
    longest = map(ceil_div, sizes, output_size)
    taps = tap_axes([length + int(uneven) for length, uneven in zip(longest, is_uneven, strict=True)])

    def total(at: Index) -> PrimExpr:
        starts, lengths = zip(*map(_bin, at[2:], sizes, output_size), strict=True)
        inside = [
            tap < length for tap, length, uneven in zip(taps, lengths, is_uneven, strict=True) if uneven
        ]
        value = x[[*at[:2], *(start + tap for start, tap in zip(starts, taps, strict=True))]]
        return te.sum(wide(value), taps, where=te.all(*inside) if inside else None)

    def count(at: Index) -> Any:
        return math.prod(length for _, length in map(_bin, at[2:], sizes, output_size))

    return averaged_nest(result.compute("adaptive_pool_sum", total), count, out)


def _spread_over_bins(grad: Expr, x: Expr) -> Expr:
    grad = widen(grad)
    for axis, size in enumerate(dims_of(x)[2:], 2):
        dims = dims_of(grad)
        if (length := exact_quotient(size, dims[axis])) is not None:
            shares = R.expand_dims(grad / size_as_scalar(length, grad), axis + 1)
            members = R.broadcast_to(shares, [*dims[: axis + 1], length, *dims[axis + 1 :]])
            grad = reshaped(members, with_size(dims, axis, size))
        else:
            identity = R.expand_dims(R.eye(size, dtype=dtype_of(grad)), 0)
            grad = through_matrix(grad, axis, R.squeeze(R.nn.adaptive_avg_pool1d(identity, dims[axis]), 0))
    return cast_like(grad, x)


def _gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    source, _ = pool_layouts(call.attrs.layout, None)
    stops = call.attrs.output_size or dims_of(source.unpacked(call.args[0]))[2:]
    return pooled_gradient(call, result_grad, stops, _spread_over_bins)


def _declare(rank: int) -> None:
    plain = "NC" + SPATIAL_AXES[rank]

    @pooling_operator(f"nn.adaptive_avg_pool{rank}d", infer=_result, flops=per_input_element(1))
    def adaptive_avg_pool(
        xp: Backend,
        data: Tensor,
        output_size: Annotated[Sequence[int] | None, or_none(per_axis(rank))] = None,
        layout: Annotated[str, layout_of(plain)] = plain,
        out_layout: Annotated[str | None, or_none(layout_of(plain))] = None,
    ) -> Array:
        """The means of windows that are sized to give `output_size`, by default the size of the data."""
        source, target = pool_layouts(layout, out_layout)
        if output_size is None:
            return target.pack(xp, source.unpack(data))
        total, counts = summable(source.unpack(data)), []
        for axis, bins in enumerate(output_size, 2):
            total, lengths = _bin_sums(xp, total, axis, bins)
            counts.append(lengths)
        return target.pack(xp, averaged(xp, total, counts, data.dtype))

    adaptive_avg_pool.as_loop_nest(_nest)
    adaptive_avg_pool.differentiated_by(_gradient)


for _rank in SPATIAL_AXES:
    _declare(_rank)
