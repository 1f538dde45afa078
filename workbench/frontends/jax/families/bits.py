"""Primitives that work on the bits of integers and floats."""

from collections.abc import Callable
from functools import partial

import numpy as np

from workbench.frontends.common.values import dtype_of, in_dtype, scalar, shape_of
from workbench.frontends.jax.converters import Result, converts, elementwise
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import BITS, float_info, numpy_dtype
from workbench.script import relax as R


def _bitwise(on_integers: Callable[..., Expr], on_bools: Callable[..., Expr], *operands: Expr) -> Expr:
    return (on_bools if dtype_of(operands[0]) == "bool" else on_integers)(*operands)


for _name in ("and", "or", "xor", "not"):
    elementwise(_name)(partial(_bitwise, getattr(R, f"bitwise_{_name}"), getattr(R, f"logical_{_name}")))


def _width(x: Expr) -> int:
    return BITS[dtype_of(x)]


def _unsigned(x: Expr) -> Expr:
    return in_dtype(x, f"uint{_width(x)}")


def _shifted_out(shift: Callable[[Expr, Expr], Expr], x: Expr, count: Expr) -> Expr:
    """A count of the full width or more, or a negative one, leaves no bit. TVM does not define it."""
    count, width = _unsigned(count), _width(x)
    if isinstance(count, Constant) and (count.data < width).all():
        return shift(x, in_dtype(count, dtype_of(x)))
    bounded = in_dtype(R.minimum(count, scalar(width - 1, count)), dtype_of(x))
    return R.where(count < scalar(width, count), shift(x, bounded), scalar(0, x))


elementwise("shift_left")(partial(_shifted_out, R.left_shift))


@elementwise("shift_right_logical")
def shift_right_logical(x: Expr, count: Expr) -> Expr:
    return in_dtype(_shifted_out(R.right_shift, _unsigned(x), count), dtype_of(x))


@elementwise("shift_right_arithmetic")
def shift_right_arithmetic(x: Expr, count: Expr) -> Expr:
    signed, count = f"int{_width(x)}", _unsigned(count)
    bounded = in_dtype(R.minimum(count, scalar(_width(x) - 1, count)), signed)
    return in_dtype(R.right_shift(in_dtype(x, signed), bounded), dtype_of(x))


@elementwise("population_count")
def population_count(x: Expr) -> Expr:
    """Adds neighbouring fields of one bit, then of two, and so on."""
    counts, all_ones = _unsigned(x), 2 ** _width(x) - 1
    for span in _spans(x):
        low_halves = scalar(all_ones // (2**span + 1), counts)
        moved = R.right_shift(counts, scalar(span, counts))
        counts = R.bitwise_and(counts, low_halves) + R.bitwise_and(moved, low_halves)
    return in_dtype(counts, dtype_of(x))


@elementwise("clz")
def count_leading_zeros(x: Expr) -> Expr:
    filled = _unsigned(x)
    for span in _spans(x):
        filled = R.bitwise_or(filled, R.right_shift(filled, scalar(span, filled)))
    return in_dtype(population_count(R.bitwise_not(filled)), dtype_of(x))


def _spans(x: Expr) -> list[int]:
    return [2**step for step in range(_width(x).bit_length() - 1)]


@converts("bitcast_convert_type", ignores="new_dtype")
def bitcast(x: Expr, *, out: Result) -> Expr:
    return x if dtype_of(x) == out.dtype else R.memory.view(x, shape_of(out.dims), out.dtype)


def _bits_of(x: Expr) -> Expr:
    return R.memory.view(x, dtype=f"uint{_width(x)}")


@elementwise("nextafter")
def next_after(x: Expr, target: Expr) -> Expr:
    bits, zero = _bits_of(x), scalar(0, x)
    grows, one = R.equal(x < target, x > zero), scalar(1, bits)
    neighbour = R.memory.view(R.where(grows, bits + one, bits - one), dtype=dtype_of(x))
    tiniest = float(float_info(numpy_dtype(dtype_of(x))).smallest_subnormal)
    from_zero = R.where(target > zero, scalar(tiniest, x), scalar(-tiniest, x))
    moved = R.where(R.equal(x, target), target, R.where(R.equal(x, zero), from_zero, neighbour))
    return R.where(R.logical_or(R.isnan(x), R.isnan(target)), scalar(np.nan, x), moved)


@elementwise("reduce_precision")
def reduce_precision(x: Expr, *, exponent_bits: int, mantissa_bits: int) -> Expr:
    """Rounds to even. What the narrower exponent cannot hold as a normal number becomes infinite or zero."""
    info, result = float_info(numpy_dtype(dtype_of(x))), x
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = _bits_of(x)
        count = scalar(dropped, bits)
        is_odd = R.bitwise_and(R.right_shift(bits, count), scalar(1, bits))
        raised = bits + is_odd + scalar(2 ** (dropped - 1) - 1, bits)
        result = R.memory.view(R.left_shift(R.right_shift(raised, count), count), dtype=dtype_of(x))
        result = R.where(R.isnan(x), x, result)
    if exponent_bits < info.nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, R.abs(result)
        result = R.where(size < scalar(2.0 ** (1 - bias), x), result * scalar(0, x), result)
        result = R.where(size >= scalar(2.0 ** (bias + 1), x), result * scalar(np.inf, x), result)
    return result
