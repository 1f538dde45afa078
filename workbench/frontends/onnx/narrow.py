"""Tensors of the element types that Relax lacks, such as INT4. They stay packed until a node reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx
from onnx import TensorProto

from workbench.errors import UnsupportedError
from workbench.frontends.common.packing import packed, unfolded, unpacked
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import Value, as_tensor, dims_of, in_dtype, scalar
from workbench.ir import Constant, Expr
from workbench.ops.rules import ceil_div
from workbench.script import relax as R
from workbench.symbolic import Dim, product

NARROW_BITS: dict[int, int] = {
    **dict.fromkeys((TensorProto.INT2, TensorProto.UINT2), 2),
    **dict.fromkeys((TensorProto.INT4, TensorProto.UINT4, TensorProto.FLOAT4E2M1), 4),
    **dict.fromkeys((TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ, TensorProto.FLOAT8E8M0), 8),
}
INTEGER_RANGES: dict[int, tuple[int, int]] = {
    TensorProto.INT2: (-2, 1),
    TensorProto.UINT2: (0, 3),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
}


def has_whole_rows(dims: Sequence[Dim], element: int) -> bool:
    """ONNX packs all elements in one run, so a row may end inside a byte."""
    return bool(dims) and isinstance(dims[-1], int) and dims[-1] * NARROW_BITS[element] % 8 == 0


def byte_dims(dims: Sequence[Dim], element: int) -> list[Dim]:
    """The other axes are kept where they can be, so that a weight can be sharded along them."""
    *rows, count = dims if has_whole_rows(dims, element) else [product(dims)]
    return [*rows, ceil_div(count * NARROW_BITS[element], 8)]


@dataclass(frozen=True, slots=True)
class Packed:
    data: Expr
    """Of uint8, with the shape that `byte_dims` gives."""
    dims: Sequence[Dim]
    element: int

    @classmethod
    def of(cls, integers: Expr, element: int) -> Self:
        """Of those outside the type's range, the low bits are kept."""
        bits, dims = NARROW_BITS[element], dims_of(integers)
        codes = R.bitwise_and(in_dtype(integers, "uint8"), R.const(2**bits - 1, "uint8"))
        return cls(packed(codes if has_whole_rows(dims, element) else R.flatten(codes), bits), dims, element)

    def numbers(self) -> Expr:
        """As int8, or as float32, which holds every value of the narrow floats."""
        bits, is_whole = NARROW_BITS[self.element], has_whole_rows(self.dims, self.element)
        codes = unpacked(unfolded(self.data), bits, self.dims[-1] if is_whole else product(self.dims))
        codes = codes if is_whole else reshaped(codes, self.dims)
        if self.element not in INTEGER_RANGES:
            table = np.arange(2**bits, dtype=np.uint8).view(
                onnx.helper.tensor_dtype_to_np_dtype(self.element)
            )
            return R.take(Constant.of(table.astype(np.float32)), codes.astype("int32"), 0)
        integers, sign = codes.astype("int8"), -INTEGER_RANGES[self.element][0]
        return R.bitwise_xor(integers, scalar(sign, integers)) - scalar(sign, integers) if sign else integers

    def refusal(self) -> UnsupportedError:
        name = TensorProto.DataType.Name(self.element)
        return UnsupportedError(f"has the element type {name}, which can only be cast or dequantized")


def numbers_in(value: Value | Packed) -> Expr:
    return value.numbers() if isinstance(value, Packed) else as_tensor(value)
