"""Packing small codes into words. A group of codes is the digits of one number, the lowest first."""

from typing import Literal

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_equal
from workbench.frontends.common.packing import packed, unpacked
from workbench.frontends.common.padding import resized
from workbench.frontends.common.shapes import moved_axis, reshaped
from workbench.frontends.common.values import dims_of, dtype_of, size_tensor, vector
from workbench.frontends.onnx.converters import Dims, Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.ir import Expr
from workbench.ir.dtypes import BITS
from workbench.ops.rules import ceil_div
from workbench.script import relax as R


def _code(bits: int, radix: int, group_size: int) -> tuple[int, int, int]:
    """The radix, the size of a group, and the bits that a group takes."""
    if 1 <= bits <= 8 and not (radix or group_size):
        return 2**bits, 1, bits
    if bits or not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63):
        raise WorkbenchError(
            "it needs either `bits` from 1 to 8, or a `radix` and a `group_size` that fit int64"
        )
    return radix, group_size, (radix**group_size - 1).bit_length()


@converts("Pack")
def pack(
    x: Tensor,
    *,
    axis: int = -1,
    bits: int = 0,
    group_size: int = 0,
    output_type: Literal[2, 12] = 2,
    radix: int = 0,
) -> Expr:
    radix, digits, bits = _code(bits, radix, group_size)

    def rows(codes: Expr) -> Expr:
        if digits > 1:
            *others, count = dims_of(codes)
            groups = ceil_div(count, digits)
            codes = reshaped(resized(codes, groups * digits), [*others, groups, digits]).astype("int64")
            codes = R.sum(codes * vector([radix**at for at in range(digits)]), -1)
        return packed(codes, bits, dtype_named(output_type))

    return moved_axis(rows(moved_axis(x, axis, -1)), -1, axis)


@converts("Unpack")
def unpack(
    x: Tensor, length: Dims, *, axis: int = -1, bits: int = 0, group_size: int = 0, radix: int = 0
) -> Expr:
    (count,), (radix, digits, bits) = length, _code(bits, radix, group_size)

    def rows(words: Expr) -> Expr:
        (*others, size), groups = dims_of(words), ceil_div(count, digits)
        require_equal(size, ceil_div(groups * bits, BITS[dtype_of(words)]), "the words hold the codes")
        if digits == 1:
            return unpacked(words, bits, count)
        numbers = R.expand_dims(unpacked(words, bits, groups, "int64"), -1)
        codes = numbers // vector([radix**at for at in range(digits)]) % size_tensor(radix)
        return resized(reshaped(codes.astype("uint8"), [*others, groups * digits]), count)

    return moved_axis(rows(moved_axis(x, axis, -1)), -1, axis)
