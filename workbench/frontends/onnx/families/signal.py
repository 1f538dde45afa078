"""Fourier transforms, windows and mel filters. A signal's last axis holds the parts of a complex number."""

import math
from collections.abc import Sequence
from typing import Any

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_equal, require_shape
from workbench.frontends.common.fourier import Complex, fft, irfft, rfft
from workbench.frontends.common.loops import cond
from workbench.frontends.common.shapes import moved_axis, positions
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import (
    axis_of,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    size_tensor,
    sizes_in,
)
from workbench.frontends.onnx.converters import Dims, Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.ir import Constant, Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, simplify


@converts("DFT", since=17)
def dft_by_attribute(
    x: Tensor, dft_length: Dims | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Expr:
    if (axis := axis_of(x, axis)) == len(dims_of(x)) - 1:
        raise WorkbenchError("the last axis holds the parts of a number, so it cannot be transformed")
    size = dims_of(x)[axis]
    (length,) = dft_length or [simplify(2 * (size - 1)) if inverse and onesided else size]
    return moved_axis(_transformed(moved_axis(x, axis, -2), length, inverse, onesided), -2, axis)


@converts("DFT", since=20)
def dft(
    x: Tensor,
    dft_length: Dims | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    context: Any,
) -> Expr:
    def along(axis: int) -> Expr:
        return dft_by_attribute(x, dft_length, axis=axis, inverse=inverse, onesided=onesided)

    if axis is None or isinstance(axis, Constant):
        return along(-2 if axis is None else axis.data.item())
    *sizes, _ = dims_of(x)
    chosen = R.where(axis < scalar(0, axis), axis + scalar(len(sizes) + 1, axis), axis)

    def along_one_of(first: int, *others: int) -> list[Expr]:
        if not others:
            require_equal(sizes_in(chosen)[0], first, "the axis can be transformed")
            return [along(first)]
        is_chosen = R.equal(chosen, scalar(first, axis))
        return cond(context.graph.emitter, is_chosen, lambda: [along(first)], lambda: along_one_of(*others))

    too_short = (0, 1) if inverse and onesided else (0,)
    return along_one_of(*(at for at, size in enumerate(sizes) if dft_length or size not in too_short))[0]


@converts("STFT", since=17)
def short_time_transform(
    signal: Tensor,
    frame_step: Dims,
    window: Tensor | None = None,
    frame_length: Dims | None = None,
    *,
    onesided: int = 1,
) -> Expr:
    if len(dims_of(signal)) == 2:  # as PyTorch exports it, and as ONNX Runtime takes it
        signal = R.expand_dims(signal, -1)
    (_, size, _), (step,) = dims_of(signal), frame_step
    (length,) = frame_length or ([size] if window is None else dims_of(window))
    require_at_most(1, step, "the step is positive")
    require_at_most(length, size, "a frame fits the signal")
    starts = positions(simplify((size - length) // step + 1), 0, 2) * size_tensor(step)
    frames = R.take(signal, starts + positions(length), axis=1)
    if window is not None:
        require_shape(window, [length], "the window is as long as a frame")
        frames = frames * R.expand_dims(window, -1)
    return _transformed(frames, length, 0, onesided)


def _transformed(x: Expr, length: Dim, inverse: int, onesided: int) -> Expr:
    """Along the last axis but one.

    Models take a phase as atan(imag / real). In float32 both parts of a silent frequency often cancel to
    exactly 0, and the NaN would spread, so the sums are taken in float64.
    """
    last, dtype, x = len(dims_of(x)) - 1, dtype_of(x), _wide(x)
    if (count := dims_of(x)[last]) not in (1, 2):
        raise UnsupportedError(f"the last axis of a signal must be known to have size 1 or 2, not {count}")
    parts = [R.squeeze(part(x, last, at, at + 1), last) for at in range(int(count))]
    if onesided and not inverse:
        require_equal(count, 1, "the signal of a one-sided transform is real")
        return in_dtype(R.stack(list(rfft(parts[0], length)), last), dtype)
    signal = Complex(*parts) if count == 2 else Complex.of_real(parts[0])
    results = [irfft(signal, length)] if onesided else list(fft(signal, length, inverse=bool(inverse)))
    return in_dtype(R.stack(results, last), dtype)


def _cosine_sum(size: Sequence[Dim], weights: Sequence[float], periodic: int, element_type: int) -> Expr:
    (length,) = size
    period = _wide(size_tensor(length))
    period = period if periodic else period - scalar(1, period)
    angle = _wide(positions(length)) * scalar(math.tau, period) / period
    window = scalar(weights[0], angle)
    for order, weight in enumerate(weights[1:], 1):
        window = window + R.cos(angle * scalar(order, angle)) * scalar(weight, angle)
    return in_dtype(window, dtype_named(element_type))


@converts("HannWindow", since=17)
def hann_window(size: Dims, *, periodic: int = 1, output_datatype: int = 1) -> Expr:
    return _cosine_sum(size, [0.5, -0.5], periodic, output_datatype)


@converts("HammingWindow", since=17)
def exact_hamming_window(size: Dims, *, periodic: int = 1, output_datatype: int = 1) -> Expr:
    return _cosine_sum(size, [25 / 46, -21 / 46], periodic, output_datatype)


@converts("HammingWindow", since=29)
def hamming_window(
    size: Dims, *, alpha: float = 0.54, beta: float = 0.46, periodic: int = 1, output_datatype: int = 1
) -> Expr:
    return _cosine_sum(size, [alpha, -beta], periodic, output_datatype)


@converts("BlackmanWindow", since=17)
def blackman_window(size: Dims, *, periodic: int = 1, output_datatype: int = 1) -> Expr:
    return _cosine_sum(size, [0.42, -0.5, 0.08], periodic, output_datatype)


@converts("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Dims,
    dft_length: Dims,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Expr:
    """Each column is a triangle over three neighbouring edges, which are rounded down to whole bins."""
    (count,), (length,) = num_mel_bins, dft_length
    low, high = _wide(lower_edge_hertz), _wide(upper_edge_hertz)
    zero, one, knee = (scalar(number, low) for number in (0, 1, 700))
    # Even steps in mels are even ratios of 700 + hertz.
    progress = _wide(positions(count + 2)) / _wide(size_tensor(count + 2))
    hertz = (knee + low) * R.power((knee + high) / (knee + low), progress) - knee
    edges = R.floor(hertz * _wide(size_tensor(length + 1)) / _wide(sample_rate))
    left, centre, right = (part(edges, 0, at, count + at) for at in range(3))
    bins = _wide(positions(simplify(length // 2 + 1), 0, 2))
    rising, falling = (
        (bins - left) / R.maximum(centre - left, one),
        (right - bins) / R.maximum(right - centre, one),
    )
    weights = R.where(R.equal(bins, centre), one, R.maximum(R.where(bins < centre, rising, falling), zero))
    return in_dtype(weights, dtype_named(output_datatype))


def _wide(x: Expr) -> Expr:
    return in_dtype(x, "float64")
