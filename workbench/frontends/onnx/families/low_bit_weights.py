"""ONNX Runtime's operators on weights of a few bits. The module decodes the bytes as it runs."""

from typing import Literal

import onnx

from workbench.frontends.common.packing import unfolded, unpacked
from workbench.frontends.common.padding import resized
from workbench.frontends.common.shapes import along, conformed, reshaped, transposed
from workbench.frontends.common.values import axis_of, dims_of, dtype_of, in_dtype, scalar, size_tensor
from workbench.frontends.onnx.converters import MaybePacked, Tensor, converts
from workbench.frontends.onnx.families.quantization import dequantized_by_block
from workbench.frontends.onnx.narrow import Packed, has_whole_rows, numbers_in
from workbench.ir import Expr
from workbench.ops.rules import ceil_div, with_size
from workbench.script import relax as R


@converts("com.microsoft.MatMulNBits")
def matmul_low_bit(
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: Literal[2, 4, 8] = 4,
    block_size: int,
    weight_prepacked: Literal[0] = 0,
) -> Expr:
    """`accuracy_level` is the least precision that the product may have, and here it has that of `x`."""
    blocks = ceil_div(K, block_size)
    codes = unpacked(unfolded(reshaped(weight, [N, blocks * block_size * bits // 8])), bits, K)
    scales = reshaped(scales, [N, blocks])
    if zeros is None:
        zeros = R.const(2 ** (bits - 1), "uint8")
    elif dtype_of(zeros) == "uint8":
        zeros = unpacked(unfolded(reshaped(zeros, [N, ceil_div(blocks * bits, 8)])), bits, blocks)
    else:
        zeros = reshaped(zeros, [N, blocks])
    if groups is not None:  # each column names its block
        scales, zeros = (
            R.take(each, resized(groups, K), 1) if dims_of(each) else each for each in (scales, zeros)
        )
    matrix = dequantized_by_block(codes, scales, zeros, 1, block_size if groups is None else 1)
    result = R.matmul(x, transposed(in_dtype(matrix, dtype_of(x))))
    return result if bias is None else result + conformed(bias, [N], "the bias fits the weight")


@converts("com.microsoft.GatherBlockQuantized")
def gather_low_bit(
    table: MaybePacked,
    indices: Tensor,
    scales: Tensor,
    zeros: MaybePacked | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    """An index that is out of range gives zeros."""
    is_bytes = not isinstance(table, Packed) and dtype_of(table) == "uint8"
    if is_bytes and not isinstance(table, Packed) and bits < 8:
        *rows, size = dims_of(table)
        table = Packed(
            table,
            [*rows, size * (8 // bits)],
            onnx.TensorProto.UINT4 if bits == 4 else onnx.TensorProto.UINT2,
        )
    if zeros is None:
        zeros = R.const(2 ** (bits - 1) if is_bytes else 0, "uint8")
    elif is_bytes:
        zeros = unpacked(unfolded(numbers_in(zeros)), bits, dims_of(scales)[-1])
    dims = list(table.dims if isinstance(table, Packed) else dims_of(table))
    axis, blocked = axis_of(scales, gather_axis), axis_of(scales, quantize_axis)
    flat, count = in_dtype(R.flatten(indices), "int64"), size_tensor(dims[axis])
    is_inside = R.logical_and(flat >= -count, flat < count)
    flat = R.where(is_inside, flat, size_tensor(0))

    def decoded(codes: Expr, scale: Expr, zero: Expr) -> Expr:
        return dequantized_by_block(codes, scale, zero, blocked, block_size or dims[blocked])

    if axis == blocked:
        picked = R.take(decoded(numbers_in(table), scales, numbers_in(zeros)), flat, axis)
    else:  # only the rows that are asked for are decoded
        picked = decoded(*(_rows(each, flat, axis) for each in (table, scales, zeros)))
    picked = R.where(along(is_inside, picked, axis), picked, scalar(0, picked))
    return reshaped(in_dtype(picked, dtype_of(scales)), [*dims[:axis], *dims_of(indices), *dims[axis + 1 :]])


def _rows(x: Expr | Packed, indices: Expr, axis: int) -> Expr:
    if isinstance(x, Packed) and axis < len(x.dims) - 1 and has_whole_rows(x.dims, x.element):
        dims = with_size(x.dims, axis, dims_of(indices)[0])
        return Packed(R.take(x.data, indices, axis), dims, x.element).numbers()
    numbers = numbers_in(x)
    if not (dims := list(dims_of(numbers))):
        return numbers
    return R.take(
        numbers, R.zeros_like(indices) if dims[axis] == 1 else indices, axis
    )  # one scale may serve all rows
