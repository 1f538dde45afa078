"""Codes of a few bits each, which follow each other along the last axis from the lowest bit of a word up."""

import math

import numpy as np

from workbench.frontends.common.checks import in_dataflow
from workbench.frontends.common.padding import resized
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import dims_of, dtype_of, in_dtype, scalar
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import BITS
from workbench.ops.rules import ceil_div
from workbench.script import relax as R
from workbench.symbolic import Dim


def unfolded(weight: Expr) -> Expr:
    """A constant as a variable, so that it is decoded when the program runs and stays small in the module."""
    return in_dataflow().emit(weight) if isinstance(weight, Constant) else weight


def unpacked(words: Expr, bits: int, count: Dim, dtype: str = "uint8") -> Expr:
    """The first `count` codes of each row of unsigned words."""
    return _regrouped(words, BITS[dtype_of(words)], bits, count, dtype)


def packed(codes: Expr, bits: int, dtype: str = "uint8") -> Expr:
    """Each row starts a new word, and its last word is filled up with zeros."""
    return _regrouped(codes, bits, BITS[dtype], ceil_div(dims_of(codes)[-1] * bits, BITS[dtype]), dtype)


def _regrouped(x: Expr, old_bits: int, new_bits: int, count: Dim, dtype: str) -> Expr:
    """The same stream of bits in `count` fields of another width, by way of pieces that divide both."""
    *rows, size = dims_of(x)
    bits = math.gcd(old_bits, new_bits)
    pieces = (
        x if bits == old_bits else reshaped(bit_fields(x, bits, old_bits), [*rows, size * (old_bits // bits)])
    )
    pieces = in_dtype(resized(pieces, count * (new_bits // bits)), dtype)
    if bits == new_bits:
        return pieces
    return R.sum(
        R.left_shift(reshaped(pieces, [*rows, count, new_bits // bits]), _shifts(bits, new_bits, dtype)), -1
    )


def bit_fields(x: Expr, bits: int, total: int = 8) -> Expr:
    """The lowest `total` bits of each element in fields of `bits`, along a new last axis."""
    shifted = R.right_shift(R.expand_dims(x, -1), _shifts(bits, total, dtype_of(x)))
    return R.bitwise_and(shifted, scalar(2**bits - 1, x))


def _shifts(bits: int, total: int, dtype: str) -> Expr:
    return Constant.of(np.arange(0, total, bits, dtype=dtype))
