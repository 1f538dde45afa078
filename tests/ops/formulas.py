"""Neural-network operators written out slowly, for the calls that TVM cannot build or gets wrong."""

import math

import numpy as np


def convolution(x, weight, *, strides=1, padding=0, dilation=1, groups=1, transposed=False):
    """Channel-first data with symmetric padding. Each pair of a pixel and a tap is visited in turn."""
    x, weight = x.astype(np.float64), weight.astype(np.float64)
    sizes, taps = np.array(x.shape[2:]), np.array(weight.shape[2:])
    span = (taps - 1) * dilation + 1
    if transposed:
        outputs, stops = weight.shape[1] * groups, (sizes - 1) * strides + span - 2 * padding
    else:
        outputs, stops = weight.shape[0], (sizes + 2 * padding - span) // strides + 1
    result = np.zeros((len(x), outputs, *stops))
    coarse, fine = (sizes, stops) if transposed else (stops, sizes)
    parts = (np.split(x, groups, 1), np.split(weight, groups), np.split(result, groups, 1))
    for source, kernel, target in zip(*parts, strict=True):
        for stop in np.ndindex(*coarse):
            for tap in np.ndindex(*taps):
                place = np.array(stop) * strides + np.array(tap) * dilation - padding
                if np.any((place < 0) | (place >= fine)):
                    continue
                if transposed:
                    target[..., *place] += source[..., *stop] @ kernel[..., *tap]
                else:
                    target[..., *stop] += source[..., *place] @ kernel[..., *tap].T
    return result


def unblocked(x, axis):
    """`x` with its last dimension, a block, merged back into `axis`."""
    return np.concatenate([np.moveaxis(block, -1, axis) for block in np.moveaxis(x, axis, 0)], axis)


def blocked(x, axis, size):
    """`x` with blocks of `axis` as its last dimension, and zeros to fill the last block."""
    result = np.zeros((*x.shape[:axis], math.ceil(x.shape[axis] / size), *x.shape[axis + 1 :], size))
    for index, line in enumerate(np.moveaxis(x, axis, 0)):
        np.moveaxis(result, axis, 0)[index // size, ..., index % size] = line
    return result


def standardised(x, axes, epsilon=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def attention(query, key, value, bias=None, *, scale=None, sees=lambda row, column: True):
    """One query at a time, over the keys that `sees` admits."""
    batch, rows, heads, features = query.shape
    result = np.zeros((batch, rows, heads, value.shape[-1]))
    for item, row, head in np.ndindex(batch, rows, heads):
        columns = [column for column in range(key.shape[1]) if sees(row, column)]
        keys, values = (x[item, columns, head * x.shape[2] // heads].astype(float) for x in (key, value))
        scores = keys @ query[item, row, head] * (scale or features**-0.5)
        if bias is not None:
            scores += np.broadcast_to(bias, (batch, heads, rows, key.shape[1]))[item, head, row, columns]
        result[item, row, head] = np.average(values, axis=0, weights=np.exp(scores))
    return result


def packed_attention(query, key, value, query_starts, key_starts, **options):
    """Ordinary attention on each sequence."""
    pieces = (
        np.split(x, at[1:-1], 1) for x, at in ((query, query_starts), (key, key_starts), (value, key_starts))
    )
    return np.concatenate([attention(*sequence, **options) for sequence in zip(*pieces, strict=True)], 1)


def attention_gradients(output_grad, output, query, key, value, bias=None, *, sees=lambda row, column: True):
    """One query at a time, with the bias's gradient last. `output` is believed, even if it is made up."""
    batch, rows, heads, features = query.shape
    bias = np.zeros((1, 1, 1, key.shape[1])) if bias is None else bias
    query_grad, key_grad, value_grad, bias_grad = (np.zeros(x.shape) for x in (query, key, value, bias))
    for at in np.ndindex(batch, rows, heads):
        item, row, head = at
        columns = [column for column in range(key.shape[1]) if sees(row, column)]
        in_key, in_value = ((item, columns, head * x.shape[2] // heads) for x in (key, value))
        in_bias = *np.mod((item, head, row), bias.shape[:3]), columns
        weights = np.exp(key[in_key].astype(float) @ query[at] * features**-0.5 + bias[in_bias])
        weights /= weights.sum()
        score_grad = weights * ((value[in_value].astype(float) - output[at]) @ output_grad[at])
        query_grad[at] += score_grad @ key[in_key] * features**-0.5
        key_grad[in_key] += np.outer(score_grad, query[at]) * features**-0.5
        value_grad[in_value] += np.outer(weights, output_grad[at])
        bias_grad[in_bias] += score_grad
    return query_grad, key_grad, value_grad, bias_grad


def _resize(x, size, pixel_weights):
    """Half-pixel interpolation of the last axes in float64, from the pixels that exist."""
    for axis, new in enumerate(size, x.ndim - len(size)):
        places = (np.arange(new) + 0.5) * x.shape[axis] / new - 0.5
        matrix = pixel_weights(abs(places - np.arange(x.shape[axis])[:, None]))
        x = np.moveaxis(np.tensordot(x, matrix / matrix.sum(0), (axis, 0)), -1, axis)
    return x


def linear_resize(x, size):
    return _resize(x, size, lambda distance: np.maximum(1 - distance, 0))


def catmull_rom_resize(x, size):
    near, far = np.poly1d([1.5, -2.5, 0, 1]), np.poly1d([-0.5, 2.5, -4, 2])
    return _resize(x, size, lambda d: np.select([d < 1, d < 2], [near(d), far(d)]))


def pixel_shuffle(x, side):
    result = np.zeros((*x.shape[:-3], x.shape[-3] // side**2, x.shape[-2] * side, x.shape[-1] * side))
    for row, column in np.ndindex(side, side):
        result[..., row::side, column::side] = x[..., row * side + column :: side**2, :, :]
    return result
