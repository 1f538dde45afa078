"""The block formats of GGUF. A block is a row of bytes, with its scales and its codes at fixed places."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_shape
from workbench.frontends.common.packing import bit_fields, unfolded
from workbench.frontends.common.shapes import reshaped, transposed
from workbench.frontends.common.slicing import part, parts_of
from workbench.frontends.common.values import Array, chosen, dims_of, in_dtype, scalar, shape_of
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import BITS
from workbench.script import relax as R


@dataclass(frozen=True, slots=True)
class _Blocks:
    """Each method reads a field of every block, as a matrix with a row for each."""

    data: Expr

    def number(self, start: int, dtype: str = "float16", count: int = 1) -> Expr:
        field = part(self.data, 1, start, start + count * BITS[dtype] // 8)
        return in_dtype(R.memory.view(field, shape_of([dims_of(field)[0], count]), dtype), "float32")

    def codes(self, start: int, end: int, bits: int, run: int) -> Expr:
        """Each `run` of bytes gives the lowest field of each byte, then the next of each, and so on."""
        blocks = dims_of(self.data)[0]
        runs = reshaped(part(self.data, 1, start, end), [blocks, (end - start) // run, run])
        return reshaped(transposed(bit_fields(runs, bits)), [blocks, (end - start) * 8 // bits]).astype(
            "int32"
        )

    def joined(self, low: tuple[int, int, int, int], high: tuple[int, int, int, int]) -> Expr:
        """Codes whose high bits are stored apart."""
        return self.codes(*low) + self.codes(*high) * R.const(2 ** low[2], "int32")


def _scaled(scales: Expr, codes: Expr, zero: int = 0, minima: Expr | None = None) -> Expr:
    """The codes of a block fall into as many equal parts as it has scales."""
    (blocks, count), size = dims_of(scales), dims_of(codes)[1]
    values = R.expand_dims(scales, 2) * reshaped(_real(codes, zero), [blocks, count, size // count])
    return values if minima is None else values + R.expand_dims(minima, 2)


def _real(codes: Expr, zero: int = 0) -> Expr:
    return in_dtype(codes - scalar(zero, codes) if zero else codes, "float32")


def _looked_up(table: Sequence[float] | Array, codes: Expr) -> Expr:
    return R.take(Constant.of(np.array(table, np.float32)), codes, 0)


_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALVED_E8M0 = [2.0 ** (code - 128) for code in range(256)]
_HALVED_E4M3 = [
    0.0 if code == 127 else (code % 8 + 8 * (code % 128 > 7)) * 2.0 ** (max(code % 128 // 8, 1) - 11)
    for code in range(256)
]


def _q2_k(b: _Blocks) -> Expr:
    scales, minima = parts_of(_real(b.codes(0, 16, 4, 16)), [16, 16], 1)
    return _scaled(b.number(80) * scales, b.codes(16, 80, 2, 32), 0, -b.number(82) * minima)


def _q3_k(b: _Blocks) -> Expr:
    scales = _real(b.joined((96, 104, 4, 8), (104, 108, 2, 4)), 32)
    return _scaled(b.number(108) * scales, b.joined((32, 96, 2, 32), (0, 32, 1, 32)), 4)


def _with_six_bit_scales(b: _Blocks, codes: Expr) -> Expr:
    """Eight scales and eight minima. The last four of each keep their high bits above those of the first."""
    lows = parts_of(b.codes(12, 16, 4, 4), [4, 4], 1)
    scales, minima = (
        _real(R.concat([first % scalar(64, first), low + first // scalar(64, first) * scalar(16, first)], 1))
        for first, low in zip(parts_of(b.codes(4, 12, 8, 8), [4, 4], 1), lows, strict=True)
    )
    return _scaled(b.number(0) * scales, codes, 0, -b.number(2) * minima)


def _iq4_xs(b: _Blocks) -> Expr:
    scales = _real(b.joined((4, 8, 4, 1), (2, 4, 2, 1)), 32)
    return _scaled(b.number(0) * scales, _looked_up(_NONLINEAR, b.codes(8, 136, 4, 16)))


def _tq1_0(b: _Blocks) -> Expr:
    """A byte is a fraction of 256, whose digits in base three are the codes."""
    digits = [
        _looked_up(np.arange(256) * 3**digit % 256 * 3 // 256, b.codes(start, end, 8, 1))
        for start, end, count in ((0, 32, 5), (32, 48, 5), (48, 52, 4))
        for digit in range(count)
    ]
    return _scaled(b.number(52), R.concat(digits, 1), 1)


_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Expr]]] = {
    "q1_0": (128, 18, lambda b: _scaled(b.number(0), _looked_up((-1, 1), b.codes(2, 18, 1, 1)))),
    "q2_0": (64, 18, lambda b: _scaled(b.number(0), b.codes(2, 18, 2, 1), 1)),
    "q4_0": (32, 18, lambda b: _scaled(b.number(0), b.codes(2, 18, 4, 16), 8)),
    "q4_1": (32, 20, lambda b: _scaled(b.number(0), b.codes(4, 20, 4, 16), 0, b.number(2))),
    "q5_0": (32, 22, lambda b: _scaled(b.number(0), b.joined((6, 22, 4, 16), (2, 6, 1, 1)), 16)),
    "q5_1": (32, 24, lambda b: _scaled(b.number(0), b.joined((8, 24, 4, 16), (4, 8, 1, 1)), 0, b.number(2))),
    "q8_0": (32, 34, lambda b: _scaled(b.number(0), b.number(2, "int8", 32))),
    "q8_1": (32, 36, lambda b: _scaled(b.number(0), b.number(4, "int8", 32))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.codes(16, 144, 4, 32))),
    "q5_k": (256, 176, lambda b: _with_six_bit_scales(b, b.joined((48, 176, 4, 32), (16, 48, 1, 32)))),
    "q6_k": (
        256,
        210,
        lambda b: _scaled(
            b.number(208) * b.number(192, "int8", 16), b.joined((0, 128, 4, 64), (128, 192, 2, 32)), 32
        ),
    ),
    "q8_k": (256, 292, lambda b: _scaled(b.number(0, "float32"), b.number(4, "int8", 256))),
    "iq4_nl": (32, 18, lambda b: _scaled(b.number(0), _looked_up(_NONLINEAR, b.codes(2, 18, 4, 16)))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: _scaled(b.number(64), b.codes(0, 64, 2, 32), 1)),
    "mxfp4": (
        32,
        17,
        lambda b: _scaled(
            _looked_up(_HALVED_E8M0, b.codes(0, 1, 8, 1)), _looked_up(_DOUBLED_E2M1, b.codes(1, 17, 4, 16))
        ),
    ),
    "nvfp4": (
        64,
        36,
        lambda b: _scaled(
            _looked_up(_HALVED_E4M3, b.codes(0, 4, 8, 1)), _looked_up(_DOUBLED_E2M1, b.codes(4, 36, 4, 8))
        ),
    ),
}
"""The elements and the bytes of a block, and how to decode it."""


@converts("DequantizePacked")
def dequantize_blocks(x: Tensor, *, format: str, output_dtype: int = 1, shape: list[int]) -> Expr:
    elements, size, decode = chosen(
        {f"gguf:{name}": each for name, each in _FORMATS.items()}, format, "format"
    )
    if shape[-1] % elements:
        raise WorkbenchError(f"a row of {shape[-1]} elements is not whole blocks of {elements}")
    count = math.prod(shape) // elements
    require_shape(x, [count * size], "the bytes are the blocks of the shape")
    return in_dtype(
        reshaped(decode(_Blocks(unfolded(reshaped(x, [count, size])))), shape), dtype_named(output_dtype)
    )
