"""Operators that read, and make tensors from, shapes."""

from typing import Any

import numpy as np
import onnx

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_one_element, require_shape
from workbench.frontends.common.shapes import positions
from workbench.frontends.common.values import (
    Sizes,
    Value,
    as_tensor,
    dims_of,
    dtype_of,
    elements_of,
    in_dtype,
    known,
    scalar,
    shape_of,
    size_tensor,
    sizes_in,
)
from workbench.frontends.onnx.converters import AsItIs, Dims, Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import is_float
from workbench.ops.rules import larger, new_axis, step_count
from workbench.script import relax as R
from workbench.symbolic import product, simplify


@converts("Shape")
def shape(x: AsItIs, *, start: int = 0, end: int | None = None) -> Value:
    return known(list(dims_of(x)[start:end]))


@converts("Size")
def size(x: AsItIs) -> Value:
    return known(product(dims_of(x)))


@converts("Identity")
def identity(x: AsItIs) -> Value:
    return x


@converts("Constant")
def constant(
    *,
    value: onnx.TensorProto | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    context: Any,
) -> Expr:
    given: list[Expr] = [] if value is None else [context.graph.tensors.constant(value)]
    given += [Constant.of(np.array(x, np.float32)) for x in (value_float, value_floats) if x is not None]
    given += [Constant.of(np.array(x, np.int64)) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise WorkbenchError(f"it must have one value, not {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(sizes: Dims, *, value: onnx.TensorProto | None = None, context: Any) -> Expr:
    if value is None:
        return R.full(shape_of(sizes), R.const(0, "float32"))
    dtype_named(value.data_type)  # refuses the narrow types
    return R.full(shape_of(sizes), Constant.of(context.graph.tensors.array(value).reshape(())))


@converts("Range")
def range_(start: AsItIs, limit: AsItIs, delta: AsItIs, *, stash_type: int = 1) -> Expr:
    dtype = dtype_of(start)
    for bound in start, limit, delta:
        require_one_element(bound, "a bound")
    bounds = [elements.item() for x in (start, limit, delta) if (elements := elements_of(x)) is not None]
    if len(bounds) == 3 and isinstance(bounds[2], int):
        first, last, step = bounds
        if step == 0:
            raise WorkbenchError("the step cannot be zero")
        return R.arange(first, simplify(first + step * larger(step_count(first, last, step), 0)), step, dtype)
    wide = dtype_named(stash_type) if dtype in ("float16", "bfloat16") else dtype
    first, last, step = (in_dtype(as_tensor(x), wide) for x in (start, limit, delta))
    steps = R.ceil((last - first) / step) if is_float(dtype) else -((first - last) // step)
    # The host refuses a negative size, and so a step of zero.
    steps = R.where(R.equal(step, scalar(0, step)), scalar(-1, steps), R.maximum(steps, scalar(0, steps)))
    (count,) = sizes_in(in_dtype(steps, "int64"))
    return in_dtype(first + R.arange(0, count, 1, wide) * step, dtype)


@converts("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Expr:
    return R.eye_like(x, k, None if dtype is None else dtype_named(dtype))


@converts("Trilu")
def triangle(x: Tensor, k: AsItIs | None = None, *, upper: int = 1) -> Expr:
    offset: Any = np.array(0) if k is None else elements_of(k)
    if k is None or offset is not None:
        return (R.triu if upper else R.tril)(x, offset.item())
    require_one_element(k, "the offset")
    *_, rows, columns = dims_of(x)
    diagonals = positions(columns) - positions(rows, 0, 2)
    return R.where((R.greater_equal if upper else R.less_equal)(diagonals, as_tensor(k)), x, scalar(0, x))


@converts("OneHot")
def one_hot(indices: Tensor, depth: AsItIs, values: Tensor, *, axis: int = -1, context: Any) -> Expr:
    indices = in_dtype(indices, "int64")
    (count,) = sizes_in(depth if isinstance(depth, Sizes) else in_dtype(depth, "int64"))
    require_at_most(1, count, "the depth is positive")
    if context.graph.opset >= 11:  # a negative index then counts from the end
        indices = R.where(indices < scalar(0, indices), indices + size_tensor(count), indices)
    require_shape(values, [2], "there are two values")
    rank = len(dims_of(indices)) + 1
    is_on = R.equal(R.expand_dims(indices, axis), positions(count, new_axis(axis, rank), rank))
    off, on = (R.take(values, R.const(at, "int64"), 0) for at in (0, 1))
    return R.where(is_on, on, off)
