"""The arithmetic of the paged cache. Tensors are (token, head, feature), and narrow floats work in float32.

An attention gives the base-2 logarithm of each softmax's denominator too, by which two can be merged.
"""

import math

import numpy as np

from workbench.ops.numerics import widened
from workbench.runtime.builtins.declaration import NDArray

_NO_KEYS = -5e4
"""The logarithm that TVM's kernels give a query that sees no key."""


def attend(q: NDArray, kv: NDArray, visible: NDArray, scale: float) -> tuple[NDArray, NDArray]:
    """`kv` is (token, key or value, head, feature), and `visible` is (query, key)."""
    (queries, heads, size), kv_heads = q.shape, kv.shape[2]
    grouped = widened(q).reshape(queries, kv_heads, heads // kv_heads, size).transpose(1, 2, 0, 3)
    keys, values = widened(kv).transpose(1, 2, 0, 3)[:, :, None]
    scores = np.where(visible, grouped @ keys.swapaxes(-1, -2) * (scale / math.log(2)), -np.inf)
    largest = scores.max(-1, keepdims=True, initial=_NO_KEYS)
    weights = np.exp2(scores - largest)
    total = weights.sum(-1, keepdims=True) + np.exp2(_NO_KEYS - largest)
    output, lse = weights @ values / total, largest + np.log2(total)
    return output.transpose(2, 0, 1, 3).reshape(q.shape), lse.transpose(2, 0, 1, 3).reshape(queries, heads)


def merge(output: NDArray, lse: NDArray, other: NDArray, other_lse: NDArray) -> tuple[NDArray, NDArray]:
    """The attention over the keys of two attentions."""
    total = np.logaddexp2(lse, other_lse)
    shares = np.exp2(lse - total)[..., None], np.exp2(other_lse - total)[..., None]
    return widened(output) * shares[0] + widened(other) * shares[1], total
