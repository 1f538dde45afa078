"""Operators that make a tensor from a shape and a pattern."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Constant, Expr, PrimStructInfo, StructInfo, as_expr, tensor_of
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, labels_except, pointwise
from workbench.ops.numerics import as_indices, converted, dtype_or, positions
from workbench.ops.operands import TensorArg, tensor, unknown_size
from workbench.ops.parameters import (
    Array,
    DType,
    Int,
    IntPrim,
    MaybeDType,
    MaybeIntPrim,
    Prim,
    ShapeValue,
    Tensor,
    TypedPrim,
)
from workbench.ops.rules import (
    common_dtype,
    like_input,
    new_axis,
    require_held,
    require_indices,
    require_listed_sizes,
    shaped_like,
    step_count,
)
from workbench.symbolic import Dim, PrimExpr, at_most


def _filled_result(shape: Sequence[Dim] | None, *, dtype: str | None) -> StructInfo:
    return tensor(shape, dtype)


def _filled_like_result(x: TensorArg, *, dtype: str | None) -> StructInfo:
    return shaped_like(x, dtype or x.dtype)


def _declare_filled(name: str) -> None:
    def filled(xp: Backend, shape: ShapeValue, dtype: DType) -> Array:
        return getattr(xp, name)(shape, numpy_dtype(dtype))

    def filled_like(xp: Backend, x: Tensor, dtype: MaybeDType = None) -> Array:
        return getattr(xp, name)(x.shape, dtype_or(dtype, x))

    filled.__doc__, filled_like.__doc__ = f"A tensor of {name}.", f"A tensor of {name} with the shape of `x`."
    operator(name, infer=_filled_result, factors=pointwise, result_shape="shape")(filled)
    operator(f"{name}_like", infer=_filled_like_result, factors=pointwise)(filled_like)


_declare_filled("zeros")
_declare_filled("ones")


def _require_scalar(fill_value: TensorArg) -> None:
    if fill_value.ndim != 0:
        raise WorkbenchError(f"{fill_value.name} is the fill value, so it must be known to have rank 0")


def _full_result(shape: Sequence[Dim] | None, fill_value: TensorArg, *, dtype: str | None) -> StructInfo:
    _require_scalar(fill_value)
    return tensor(shape, dtype or fill_value.dtype)


def _settle_full(call: Call) -> Call:
    """A rule sees no data, so a constant is checked here. A value that the run computes is cast."""
    like, fill_value = call.args
    if isinstance(fill_value, Constant):
        dtype = call.attrs["dtype"] or getattr(tensor_of(like.struct_info), "dtype", None)
        require_held(fill_value.data, dtype, "the fill value")
    return call


@operator("full", infer=_full_result, settle=_settle_full, factors=pointwise, result_shape="shape")
def full(xp: Backend, shape: ShapeValue, fill_value: Tensor, dtype: MaybeDType = None) -> Array:
    """A tensor whose every element is one value."""
    return xp.broadcast_to(converted(xp, fill_value, dtype_or(dtype, fill_value)), shape)


def _full_like_result(x: TensorArg, fill_value: TensorArg, *, dtype: str | None) -> StructInfo:
    _require_scalar(fill_value)
    return _filled_like_result(x, dtype=dtype)


@operator("full_like", infer=_full_like_result, settle=_settle_full, factors=pointwise)
def full_like(xp: Backend, x: Tensor, fill_value: Tensor, dtype: MaybeDType = None) -> Array:
    """A tensor with the shape of `x`, whose every element is one value."""
    return xp.broadcast_to(converted(xp, fill_value, dtype_or(dtype, x)), x.shape)


def _is_float_scalar(expr: Expr) -> bool:
    return isinstance(struct_info := expr.struct_info, PrimStructInfo) and is_float(struct_info.dtype)


def _settle_arange(call: Call) -> Call:
    if len(call.args) == 2:  # `end` was left out, so the first operand is the end
        call = replace(call, args=(as_expr(0), *call.args))
    if call.attrs["dtype"] is None:
        dtype = "float32" if any(map(_is_float_scalar, call.args)) else "int64"
        call = replace(call, attrs=call.attrs.updated({"dtype": dtype}))
    return call


def _steps(start: Any, end: Any, step: Any) -> Any:
    """How many steps from `start` stay short of `end`."""
    if step == 0:
        raise WorkbenchError("the step cannot be zero")
    scalars = (start, end, step)
    symbolic = any(isinstance(scalar, PrimExpr) for scalar in scalars)
    if any(is_float(x.dtype) if isinstance(x, PrimExpr) else isinstance(x, float) for x in scalars):
        if not symbolic and not all(map(math.isfinite, scalars)):
            raise WorkbenchError(f"the start, end and step must be finite, not {scalars}")
        return unknown_size() if symbolic else max(math.ceil((end - start) / step), 0)
    count = step_count(start, end, step)
    return max(count, 0) if isinstance(count, int) else count


def _arange_result(start: Any, end: Any, step: Any, *, dtype: str) -> StructInfo:
    count = _steps(start, end, step)
    if isinstance(count, int) and count:
        for position in (0, min(1, count - 1), count - 1):
            require_held(start + step * position, dtype, f"element {position}")
    return tensor([count], dtype)


@operator("arange", infer=_arange_result, settle=_settle_arange)
def arange(xp: Backend, start: Prim, end: Prim = None, step: Prim = 1, dtype: MaybeDType = None) -> Array:
    """Evenly spaced values from `start` up to `end`, or from 0 up to a lone argument."""
    with xp.with_64_bits():
        values = start + step * xp.arange(_steps(start, end, step), dtype=np.int64)
        return xp.opaque(converted(xp, values, dtype_or(dtype, values)))


def _settle_eye(call: Call) -> Call:
    return replace(call, args=(call.args[0], *call.args)) if len(call.args) == 2 else call


def _eye_result(n: Dim, m: Dim, k: Dim, *, dtype: str) -> StructInfo:
    return tensor([n, m], dtype)


def _diagonals(xp: Backend, shape: tuple[int, ...]) -> Array:
    """The diagonal that each element of a matrix is on: 0 for the main one, and positive above it."""
    return positions(xp, shape[-2:], 1) - positions(xp, shape[-2:], 0)


@operator("eye", infer=_eye_result, settle=_settle_eye)
def eye(xp: Backend, n: IntPrim, m: MaybeIntPrim = None, k: IntPrim = 0, dtype: DType = "float32") -> Array:
    """An `n` by `m` matrix, square by default, with ones on diagonal `k` and zeros elsewhere."""
    return converted(xp, _diagonals(xp, (n, m)) == k, numpy_dtype(dtype))


def _eye_like_result(x: TensorArg, k: Dim, *, dtype: str | None) -> StructInfo:
    if x.shape_variable is None:
        require_listed_sizes(x)
    x.of_rank(2)
    return shaped_like(x, dtype or x.dtype)


@operator("eye_like", infer=_eye_like_result)
def eye_like(xp: Backend, x: Tensor, k: IntPrim = 0, dtype: MaybeDType = None) -> Array:
    """`eye` with the shape of the matrix `x`."""
    return converted(xp, _diagonals(xp, x.shape) == k, dtype_or(dtype, x))


def _triangle_result(x: TensorArg, k: Dim) -> StructInfo:
    if 0 <= x.ndim < 2:
        raise WorkbenchError(f"{x.name} must be a matrix or a batch of them, but it has rank {x.ndim}")
    return like_input(x)


def _triangle_factors(x: TensorArg, k: Dim) -> Factors:
    labels = labels_except(x.ndim, range(x.ndim - 2, x.ndim))
    return Factors([labels], [labels])


def _declare_triangle(name: str, side: str, keeps: Callable[[Array, int], Array]) -> None:
    def implementation(xp: Backend, x: Tensor, k: IntPrim = 0) -> Array:
        return xp.where(keeps(_diagonals(xp, x.shape), k), x, xp.zeros((), x.dtype))

    implementation.__doc__ = f"Each matrix with the elements {side} diagonal `k` set to zero."
    operator(name, infer=_triangle_result, factors=_triangle_factors)(implementation)


_declare_triangle("tril", "above", lambda diagonal, k: diagonal <= k)
_declare_triangle("triu", "below", lambda diagonal, k: diagonal >= k)


def _one_hot_result(
    indices: TensorArg, on_value: TensorArg, off_value: TensorArg, *, depth: int, axis: int
) -> StructInfo:
    require_indices(indices)
    dtype = common_dtype(on_value, off_value)
    if depth < 1:
        raise WorkbenchError(f"the depth must be positive, not {depth}")
    if indices.dims is None:
        return tensor(None, dtype)
    axis = new_axis(axis, indices.ndim + 1)
    return tensor([*indices.dims[:axis], depth, *indices.dims[axis:]], dtype)


def _one_hot_factors(indices: TensorArg, *_: object, axis: int) -> Factors:
    labels: list[int | None] = list(range(indices.ndim))
    labels.insert(new_axis(axis, indices.ndim + 1), None)
    return Factors([range(indices.ndim)], [labels])


@operator("one_hot", infer=_one_hot_result, factors=_one_hot_factors)
def one_hot(
    xp: Backend, indices: Tensor, on_value: TypedPrim, off_value: TypedPrim, depth: Int, axis: Int = -1
) -> Array:
    """A new axis of size `depth` that holds `on_value` at each index and `off_value` elsewhere."""
    indices = xp.expand_dims(as_indices(xp, indices), axis)
    classes = xp.moveaxis(xp.arange(depth).reshape((1,) * (indices.ndim - 1) + (depth,)), -1, axis)
    return xp.opaque(xp.where(indices == classes, on_value, off_value))


def _hamming_result(window_size: Dim, periodic: Any, alpha: Any, beta: Any, *, dtype: str) -> StructInfo:
    if not is_float(dtype):
        raise WorkbenchError(f"a window has a float dtype, not {dtype}")
    if at_most(window_size, 0):
        raise WorkbenchError(f"the window's size must be positive, not {window_size}")
    for name, value in {"alpha": alpha, "beta": beta}.items():
        require_held(value, dtype, f"`{name}`")
    return tensor([window_size], dtype)


@operator("hamming_window", infer=_hamming_result)
def hamming_window(
    xp: Backend, window_size: IntPrim, periodic: Prim, alpha: Prim, beta: Prim, dtype: DType
) -> Array:
    """`alpha - beta * cos(angle)` over one turn, which a periodic window stops one step short of."""
    if window_size == 1:
        return xp.ones(1, numpy_dtype(dtype))
    angles = np.linspace(0, 2 * np.pi, window_size, endpoint=not periodic)
    return xp.opaque((alpha - beta * np.cos(angles)).astype(numpy_dtype(dtype)))
