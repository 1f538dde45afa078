"""Operators that cut ranges out of a tensor."""

from collections.abc import Sequence
from typing import Any

from workbench.errors import WorkbenchError
from workbench.frontends.common.shapes import on_axes, reshaped
from workbench.frontends.common.slicing import NO_END, parts_of, sliced
from workbench.frontends.common.values import (
    Value,
    as_tensor,
    axis_of,
    dims_of,
    elements_of,
    in_dtype,
    length_of,
    scalar,
    sizes_in,
    vector,
)
from workbench.frontends.onnx.converters import AsItIs, Dims, Moved, converts
from workbench.ir import Constant, Expr
from workbench.ops.rules import ceil_div, larger
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, select, simplify

_TO_THE_END = 2**31 - 1
"""Exporters write this, as well as `NO_END`, for a slice with no end."""


@converts("Slice")
def slice_by_attributes(
    x: Moved, *, starts: list[int], ends: list[int], axes: list[int] | None = None
) -> Expr:
    return _slice(x, axes or range(len(starts)), starts, ends, [1] * len(starts))


@converts("Slice", since=10)
def slice_(
    x: Moved, starts: AsItIs, ends: AsItIs, axes: AsItIs | None = None, steps: AsItIs | None = None
) -> Expr:
    count = length_of(starts)
    axes = vector(range(count)) if axes is None else axes
    steps = vector([1] * count) if steps is None else steps
    bounds_are_known = elements_of(starts) is not None and elements_of(ends) is not None
    if bounds_are_known and isinstance(axes, Constant) and isinstance(steps, Constant):
        return _slice(x, axes.data.tolist(), sizes_in(starts), sizes_in(ends), steps.data.tolist())
    return _slice_on_host(x, axes, starts, ends, steps)


def _slice(
    x: Expr, axes: Sequence[int], starts: Sequence[Dim], ends: Sequence[Dim], steps: Sequence[int]
) -> Expr:
    axes = [axis_of(x, axis) for axis in axes]
    starts = [
        start if step > 0 else _backward_start(start, dims_of(x)[axis])
        for axis, start, step in zip(axes, starts, steps, strict=True)
    ]
    ends = [NO_END if end == _TO_THE_END else end for end in ends]
    return sliced(x, axes, starts, ends, steps)


def _backward_start(start: Dim, size: Dim) -> Dim:
    """From before the front, ONNX walks back over the first element, and Python over none."""
    if at_most(-1, start):
        return start
    clamped = larger(start + size, 0)
    return simplify(clamped if at_most(start, -1) else select(start < 0, clamped, start))


def _slice_on_host(x: Expr, axes: Value, *bounds: Value) -> Expr:
    dims = dims_of(x)
    start, end, step = (
        on_axes(in_dtype(as_tensor(bound), "int64"), axes, [default] * len(dims))
        for bound, default in zip(bounds, (0, NO_END, 1), strict=True)
    )
    start = R.where(step < scalar(0, step), R.maximum(start, -vector(dims)), start)
    result = R.dynamic_strided_slice(x, start, end, step)
    if not isinstance(axes, Constant):
        return result
    cut = {axis_of(x, axis) for axis in axes.data.tolist()}
    return reshaped(result, [dims_of(result)[at] if at in cut else size for at, size in enumerate(dims)])


@converts("Split")
def split_by_attribute(
    x: Moved, *, axis: int = 0, split: list[int] | None = None, context: Any
) -> list[Expr]:
    return split_by_input(x, list(split or ()), axis=axis, context=context)


@converts("Split", since=13)
def split_by_input(
    x: Moved, lengths: Dims | None = None, *, axis: int = 0, num_outputs: int | None = None, context: Any
) -> list[Expr]:
    count, size = context.output_count, dims_of(x)[axis_of(x, axis)]
    if (stated := len(lengths) if lengths else num_outputs or count) != count:
        raise WorkbenchError(f"it makes {stated} parts for {count} outputs")
    if not lengths:
        each = ceil_div(size, count) if num_outputs else simplify(size // count)
        lengths = [each] * (count - 1) + [simplify(size - each * (count - 1)) if num_outputs else each]
    return parts_of(x, lengths, axis)
