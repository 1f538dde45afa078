"""Operators that make a tensor from a shape and a pattern."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Constant, Expr, PrimStructInfo, StructInfo, as_expr, tensor_of
from workbench.ir.dtypes import BITS, is_float, numpy_dtype
from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, labels_around, pointwise
from workbench.ops.flops import elementwise, free
from workbench.ops.gradients import (
    Gradients,
    R,
    cast_like,
    masked,
    rank_of,
    self_adjoint,
    size_as_scalar,
    widen,
    zero_gradient,
)
from workbench.ops.numerics import as_indices, converted, dtype_or, positions
from workbench.ops.operands import Operands, TensorArg, tensor, unknown_size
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
from workbench.ops.partitioning import Partition
from workbench.ops.rules import (
    common_dtype,
    like_input,
    like_input_in_dtype,
    new_axis,
    require_held,
    require_indices,
    require_listed_sizes,
    step_count,
)
from workbench.ops.te.nests import Index, fill, without
from workbench.symbolic import Dim, Imm, PrimExpr, as_dim, at_most, literal, maximum, minimum, select

_filled = partial(operator, factors=pointwise, flops=free, fusion="fill")


def _declare_filled(name: str, value: int) -> None:
    declare, doc = partial(_filled, kernel_name=name), f"A tensor of {name}"

    @declare(name, infer=lambda shape, *, dtype: tensor(shape, dtype), result_shape="shape", doc=f"{doc}.")
    def filled(xp: Backend, shape: ShapeValue, dtype: DType) -> Array:
        return getattr(xp, name)(shape, numpy_dtype(dtype))

    @declare(f"{name}_like", infer=like_input_in_dtype, doc=f"{doc} with the shape of `x`.")
    def filled_like(xp: Backend, x: Tensor, dtype: MaybeDType = None) -> Array:
        return getattr(xp, name)(x.shape, dtype_or(dtype, x))

    for declared in (filled, filled_like):
        declared.as_loop_nest(lambda _, *, out: fill(out, "T_full", lambda at: literal(value, out.dtype)))
        declared.differentiated_by(zero_gradient)


_declare_filled("zeros", 0)
_declare_filled("ones", 1)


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


@_filled("full", infer=_full_result, settle=_settle_full, result_shape="shape")
def full(xp: Backend, shape: ShapeValue, fill_value: Tensor, dtype: MaybeDType = None) -> Array:
    """A tensor whose every element is one value."""
    return xp.broadcast_to(converted(xp, fill_value, dtype_or(dtype, fill_value)), shape)


def _full_like_result(x: TensorArg, fill_value: TensorArg, *, dtype: str | None) -> StructInfo:
    _require_scalar(fill_value)
    return like_input_in_dtype(x, dtype=dtype)


@_filled("full_like", infer=_full_like_result, settle=_settle_full, kernel_name="full")
def full_like(xp: Backend, x: Tensor, fill_value: Tensor, dtype: MaybeDType = None) -> Array:
    """A tensor with the shape of `x`, whose every element is one value."""
    return xp.broadcast_to(converted(xp, fill_value, dtype_or(dtype, x)), x.shape)


@full.as_loop_nest
@full_like.as_loop_nest
def _full_nest(_: object, fill_value: te.Tensor, *, out: te.Tensor) -> te.Tensor:
    return fill(out, "T_full", lambda at: fill_value[()])


@full.differentiated_by
@full_like.differentiated_by
def _full_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [None, cast_like(R.sum(widen(result_grad)), call.args[1])]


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


@operator("arange", infer=_arange_result, flops=free, settle=_settle_arange)
def arange(xp: Backend, start: Prim, end: Prim = None, step: Prim = 1, dtype: MaybeDType = None) -> Array:
    """Evenly spaced values from `start` up to `end`, or from 0 up to a lone argument."""
    with xp.with_64_bits():
        values = start + step * xp.arange(_steps(start, end, step), dtype=np.int64)
        return xp.opaque(converted(xp, values, dtype_or(dtype, values)))


@arange.as_loop_nest
def _arange_nest(start: PrimExpr, end: PrimExpr, step: PrimExpr, *, out: te.Tensor) -> te.Tensor | None:
    dtype = "float64" if is_float(start.dtype) or is_float(step.dtype) else "int64"
    if BITS[out.dtype] < 32 and not all(isinstance(x, Imm) for x in (start, end, step)):
        return None  # only the operator checks that the values fit
    first, stride = (
        literal(x.value, dtype) if isinstance(x, Imm) else x.astype(dtype) for x in (start, step)
    )
    return fill(out, "T_arange", lambda at: first + kernel_scalar(at[0], dtype) * stride)


def _settle_eye(call: Call) -> Call:
    return replace(call, args=(call.args[0], *call.args)) if len(call.args) == 2 else call


def _diagonals(xp: Backend, shape: tuple[int, ...]) -> Array:
    """The diagonal that each element of a matrix is on: 0 for the main one, and positive above it."""
    return positions(xp, shape[-2:], 1) - positions(xp, shape[-2:], 0)


@operator("eye", infer=lambda n, m, k, *, dtype: tensor([n, m], dtype), flops=free, settle=_settle_eye)
def eye(xp: Backend, n: IntPrim, m: MaybeIntPrim = None, k: IntPrim = 0, dtype: DType = "float32") -> Array:
    """An `n` by `m` matrix, square by default, with ones on diagonal `k` and zeros elsewhere."""
    return converted(xp, _diagonals(xp, (n, m)) == k, numpy_dtype(dtype))


def _eye_like_result(x: TensorArg, k: Dim, *, dtype: str | None) -> StructInfo:
    if x.shape_variable is None:
        require_listed_sizes(x)
    x.of_rank(2)
    return like_input_in_dtype(x, dtype=dtype)


def _matrix_factors(x: TensorArg, k: Dim) -> Factors:
    """Which elements are on a diagonal depends on where a device's rows and columns start."""
    labels = range(x.ndim)
    return Factors([labels], [labels], needs_rule=labels[-2:])


def _diagonals_of_shard(call: Call, split: Partition) -> tuple[Expr, Expr]:
    """The diagonal that each element of a device's matrices is on, and the one that the call names."""
    rows, columns = rank_of(call.args[0]) - 2, rank_of(call.args[0]) - 1
    across = split.positions(columns)
    k = as_dim(Operands().scalar(call.args[1], "`k`"))
    near = minimum(maximum(k, -split.size(rows)), split.size(columns))  # so that it fits their dtype
    return across - cast_like(R.expand_dims(split.positions(rows), 1), across), size_as_scalar(near, across)


@operator(
    "eye_like", infer=_eye_like_result, factors=_matrix_factors, flops=free, fusion="fill", kernel_name="eye"
)
def eye_like(xp: Backend, x: Tensor, k: IntPrim = 0, dtype: MaybeDType = None) -> Array:
    """`eye` with the shape of the matrix `x`."""
    return converted(xp, _diagonals(xp, x.shape) == k, dtype_or(dtype, x))


eye_like.partitioned_by(lambda call, split: R.equal(*_diagonals_of_shard(call, split)))


@eye.as_loop_nest
@eye_like.as_loop_nest
def _eye_nest(*operands: Any, out: te.Tensor) -> te.Tensor:
    return fill(out, "T_eye", lambda at: at[-1] - at[-2] == operands[-1])


def _triangle_result(x: TensorArg, k: Dim) -> StructInfo:
    if 0 <= x.ndim < 2:
        raise WorkbenchError(f"{x.name} must be a matrix or a batch of them, but it has rank {x.ndim}")
    return like_input(x)


def _declare_triangle(name: str, side: str, keeps: Callable[[Any, Any], Any]) -> None:
    doc = f"Each matrix with the elements {side} diagonal `k` set to zero."

    @operator(name, infer=_triangle_result, factors=_matrix_factors, flops=free, doc=doc)
    def declared(xp: Backend, x: Tensor, k: IntPrim = 0) -> Array:
        return xp.where(keeps(_diagonals(xp, x.shape), k), x, xp.zeros((), x.dtype))

    @declared.as_loop_nest
    def nest(x: te.Tensor, k: Dim) -> te.Tensor:
        return fill(x, "trilu", lambda at: select(keeps(at[-1] - at[-2], k), x[at], literal(0, x.dtype)))

    declared.differentiated_by(self_adjoint)
    declared.partitioned_by(
        lambda call, split: masked(keeps(*_diagonals_of_shard(call, split)), call.args[0])
    )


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
    return Factors([range(indices.ndim)], [labels_around(indices.ndim, [axis])])


@operator("one_hot", infer=_one_hot_result, factors=_one_hot_factors, flops=elementwise, fusion="injective")
def one_hot(
    xp: Backend, indices: Tensor, on_value: TypedPrim, off_value: TypedPrim, depth: Int, axis: Int = -1
) -> Array:
    """A new axis of size `depth` that holds `on_value` at each index and `off_value` elsewhere."""
    indices = xp.expand_dims(as_indices(xp, indices), axis)
    classes = positions(xp, (depth,) * indices.ndim, axis)
    return xp.opaque(xp.where(indices == classes, on_value, off_value))


@one_hot.as_loop_nest
def _one_hot_nest(
    indices: te.Tensor, on_value: PrimExpr, off_value: PrimExpr, *, axis: int, out: te.Tensor
) -> te.Tensor:
    def element(at: Index) -> PrimExpr:
        chosen = indices[without(at, [axis % out.ndim])].astype("int64")
        return select(chosen == at[axis], on_value, off_value)

    return fill(out, "T_one_hot", element)


def _hamming_result(window_size: Dim, periodic: Any, alpha: Any, beta: Any, *, dtype: str) -> StructInfo:
    if not is_float(dtype):
        raise WorkbenchError(f"a window has a float dtype, not {dtype}")
    if at_most(window_size, 0):
        raise WorkbenchError(f"the window's size must be positive, not {window_size}")
    for name, value in {"alpha": alpha, "beta": beta}.items():
        require_held(value, dtype, f"`{name}`")
    return tensor([window_size], dtype)


@operator("hamming_window", infer=_hamming_result, flops=elementwise)
def hamming_window(
    xp: Backend, window_size: IntPrim, periodic: Prim, alpha: Prim, beta: Prim, dtype: DType
) -> Array:
    """`alpha - beta * cos(angle)` over one turn, which a periodic window stops one step short of."""
    if window_size == 1:
        return xp.ones(1, numpy_dtype(dtype))
    angles = np.linspace(0, 2 * np.pi, window_size, endpoint=not periodic)
    return xp.opaque((alpha - beta * np.cos(angles)).astype(numpy_dtype(dtype)))


for _pattern in (arange, eye, eye_like, one_hot, hamming_window):
    _pattern.differentiated_by(zero_gradient)
