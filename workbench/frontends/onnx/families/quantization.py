"""Linear quantization, and products of quantized tensors."""

from collections.abc import Callable
from functools import partial
from typing import Unpack

import onnx

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_broadcasts_to, require_shape
from workbench.frontends.common.padding import resized
from workbench.frontends.common.shapes import along, conformed, positions, reshaped
from workbench.frontends.common.values import as_real, axis_of, dims_of, dtype_of, in_dtype, scalar
from workbench.frontends.common.windows import WindowAttributes
from workbench.frontends.onnx.converters import MaybePacked, Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.frontends.onnx.families.convolution import conv
from workbench.frontends.onnx.families.unary import converted
from workbench.frontends.onnx.narrow import INTEGER_RANGES, Packed, numbers_in
from workbench.ir import Expr
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops.numerics import extremes
from workbench.ops.rules import ceil_div, with_size
from workbench.script import relax as R
from workbench.symbolic import Dim, product


def _apply(
    operator: Callable[..., Expr],
    x: Expr,
    scale: Expr,
    zero: Expr | None,
    axis: int,
    block_size: int,
    dtype: str,
) -> Expr:
    """`R.quantize` or `R.dequantize`, with parameters per tensor, per axis or per block."""
    zero = R.zeros_like(scale, "int8") if zero is None else zero
    zero = in_dtype(zero, "float16") if is_float(dtype_of(zero)) else zero
    if all(size == 1 for size in dims_of(scale)):
        return operator(x, scale, zero, -1, dtype)
    dims, size = dims_of(x), dims_of(x)[axis_of(x, axis)]
    sizes = with_size(dims, axis, ceil_div(size, block_size)) if block_size else [size]
    scale, zero = (conformed(parameter, sizes, "the scale fits the input") for parameter in (scale, zero))
    if not block_size:
        return operator(x, scale, zero, axis, dtype)
    blocks = positions(size) // R.const(block_size, "int64")
    for_each_element = (R.flatten(R.take(parameter, blocks, axis)) for parameter in (scale, zero))
    return reshaped(operator(R.flatten(x), *for_each_element, 0, dtype), dims_of(x))


def dequantized_by_block(codes: Expr, scale: Expr, zero: Expr, axis: int, block_size: Dim) -> Expr:
    """In float32. Each block gets its own axis, so the scales broadcast and the result can be sharded."""
    axis, dims = axis_of(codes, axis), dims_of(codes)
    count = ceil_div(dims[axis], block_size)
    require_broadcasts_to(scale, with_size(dims, axis, count), "the scale fits the input")
    require_broadcasts_to(zero, dims_of(scale), "the zero point fits the scale")
    blocks = reshaped(
        resized(codes, count * block_size, axis), [*dims[:axis], count, block_size, *dims[axis + 1 :]]
    )
    scale, zero = (
        in_dtype(R.expand_dims(x, axis + 1) if dims_of(x) else x, "float32") for x in (scale, zero)
    )
    values = (in_dtype(blocks, "float32") - zero) * scale
    return resized(reshaped(values, with_size(dims, axis, count * block_size)), dims[axis], axis)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: MaybePacked,
    zero: MaybePacked | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr | Packed:
    element = output_dtype or (onnx.TensorProto.UINT8 if zero is None else _element_type(zero))
    if zero is not None and _element_type(zero) != element:
        raise WorkbenchError("`output_dtype` is not the type of the zero point")
    dtype = "int8" if element in INTEGER_RANGES else dtype_named(element)
    scale, zero = numbers_in(scale), None if zero is None else numbers_in(zero)
    working = dtype_named(precision) if precision else dtype_of(scale)
    if not is_float(working):
        raise UnsupportedError(f"it cannot divide in {working}")
    is_in_relax = working in ("float16", "float32") and (saturate or not is_float(dtype))
    operator = R.quantize if is_in_relax else partial(_quantized_by_formula, saturate=saturate)
    codes = _apply(operator, in_dtype(x, working), in_dtype(scale, working), zero, axis, block_size, dtype)
    return Packed.of(R.clip(codes, *INTEGER_RANGES[element]), element) if element in INTEGER_RANGES else codes


def _quantized_by_formula(x: Expr, scale: Expr, zero: Expr, axis: int, dtype: str, *, saturate: int) -> Expr:
    """`R.quantize` always saturates, and divides only in float16 or float32."""
    scale, zero = (
        reshaped(p, []) if product(dims_of(p)) == 1 else along(p, x, axis_of(x, axis)) for p in (scale, zero)
    )
    steps = as_real(x / scale)
    if is_float(dtype):
        return converted(steps + in_dtype(zero, dtype_of(steps)), dtype, saturate)
    low, high = extremes(numpy_dtype(dtype))
    return in_dtype(R.clip(R.round(steps) + in_dtype(zero, dtype_of(steps)), float(low), float(high)), dtype)


def _element_type(x: Expr | Packed) -> int:
    return (
        x.element if isinstance(x, Packed) else onnx.helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype_of(x)))
    )


def _quantized(x: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
    """With one scale for the whole tensor."""
    return _apply(R.quantize, x, scale, zero, 1, 0, "uint8" if zero is None else dtype_of(zero))


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    x: MaybePacked,
    scale: MaybePacked,
    zero: MaybePacked | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    x, scale, zero = numbers_in(x), numbers_in(scale), None if zero is None else numbers_in(zero)
    if block_size and any(size != 1 for size in dims_of(scale)):
        blocks = with_size(dims_of(x), axis, ceil_div(dims_of(x)[axis_of(x, axis)], block_size))
        scale = conformed(scale, blocks, "the scale fits the input")
        zero = scalar(0, x) if zero is None else conformed(zero, blocks, "the scale fits the input")
        result = dequantized_by_block(x, scale, zero, axis, block_size)
    else:
        result = _apply(R.dequantize, x, in_dtype(scale, "float32"), zero, axis, 0, "float32")
    return in_dtype(result, dtype_named(output_dtype) if output_dtype else dtype_of(scale))


@converts("DynamicQuantizeLinear")
def quantize_to_range(x: Tensor) -> list[Expr]:
    zero = scalar(0, x)
    low, high = R.minimum(R.min(x), zero), R.maximum(R.max(x), zero)
    scale = R.where(high > low, (high - low) / scalar(255, x), scalar(1, x))
    zero_point = _quantized(-low, scale)
    return [_quantized(x, scale, zero_point), scale, zero_point]


def _steps(x: Expr, zero: Expr | None) -> Expr:
    """How far each element is from the zero point."""
    if is_float(dtype_of(x)):
        raise UnsupportedError(f"only integers are supported, and not {dtype_of(x)}")
    if zero is None:
        return x.astype("int32")
    require_broadcasts_to(zero, dims_of(x), "the zero point fits its tensor")
    return x.astype("int32") - zero.astype("int32")


def _by_row(parameter: Expr) -> Expr:
    """A vector that goes with the left operand of a product has an element for each row."""
    is_vector = len(dims := dims_of(parameter)) == 1 and dims[0] != 1
    return R.expand_dims(parameter, 1) if is_vector else parameter


def _requantized(total: Expr, factor: Expr, zero: Expr) -> Expr:
    return _quantized(total.astype("float32") * factor, scalar(1, factor), zero)


@converts("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Expr:
    return R.matmul(_steps(a, None if a_zero is None else _by_row(a_zero)), _steps(b, b_zero))


@converts("QLinearMatMul")
def matmul_quantized(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Expr:
    if any(size != 1 for size in dims_of(scale)):
        raise UnsupportedError("the result must have a single scale")
    require_broadcasts_to(_by_row(a_scale), dims_of(a), "the scale fits its tensor")
    require_broadcasts_to(b_scale, dims_of(b), "the scale fits its tensor")
    left, right, result = (in_dtype(each, "float32") for each in (_by_row(a_scale), b_scale, scale))
    return _requantized(matmul_integer(a, b, a_zero, b_zero), left * right / result, zero)


@converts("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    x = _steps(x, x_zero)
    weight = _steps(weight, None if weight_zero is None else along(weight_zero, weight, 0))
    return conv(x, weight, group=group, kernel_shape=kernel_shape, **sliding)


@converts("QLinearConv")
def conv_quantized(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    total = conv_integer(x, weight, x_zero, weight_zero, group=group, kernel_shape=kernel_shape, **sliding)
    if bias is not None:
        require_shape(bias, dims_of(total)[1:2], "the bias fits the channels")
        total = total + along(bias, total, 1)
    factor = reshaped(x_scale, []) * along(weight_scale, total, 1) / reshaped(scale, [])
    return _requantized(total, factor, zero)
