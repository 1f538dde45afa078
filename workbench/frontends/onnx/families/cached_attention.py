"""ONNX Runtime's grouped-query attention and rotary embedding, which its exports of language models use."""

from typing import Literal

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_equal
from workbench.frontends.common.padding import resized
from workbench.frontends.common.shapes import along, conformed, expanded, positions, reshaped, swapped
from workbench.frontends.common.slicing import parts_of
from workbench.frontends.common.values import (
    as_real,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    shape_of,
    size_tensor,
)
from workbench.frontends.onnx.converters import Dims, Tensor, converts
from workbench.frontends.onnx.families.heads import (
    attention_scores,
    by_head,
    capped_at,
    laid_out_like,
    mixed,
    rotated,
    score_term,
)
from workbench.frontends.onnx.families.indexing import write_to_cache
from workbench.ir import Expr
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.numerics import limits
from workbench.ops.rules import larger, with_size
from workbench.script import relax as R
from workbench.symbolic import Dim, simplify


@converts("com.microsoft.RotaryEmbedding")
def rotary_by_position(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Expr:
    """`position_ids` may be just the first position."""
    if scale != 1:
        raise UnsupportedError("`scale` must be 1")
    width = 2 * dims_of(cos)[1]
    count = num_heads or (dims_of(x)[1] if len(dims_of(x)) == 4 else simplify(dims_of(x)[2] // width))
    if not isinstance(count, int):
        raise UnsupportedError("the number of heads must be known at import")
    heads = by_head(x, count)
    batch, length, _, features = dims_of(heads)
    require_equal(width, rotary_embedding_dim or features, "there is an angle for each pair of features")
    if len(dims_of(position_ids)) < 2:
        at = in_dtype(reshaped(position_ids, []), "int64") + positions(length)
    else:
        at = conformed(position_ids, [batch, length], "each token has a position")
    return laid_out_like(rotated(heads, R.take(cos, at, 0), R.take(sin, at, 0), interleaved), x)


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last_positions: Tensor | None = None,
    longest: Dims | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    score_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    *,
    causal: Literal[1] = 1,
    do_rotary: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0] = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> list[Expr]:
    """Each sequence has its own length. The cache grows to the `longest`, unless it has room already."""
    if (
        last_positions is None
        or longest is None
        or (k is None) != (v is None)
        or (past_key is None) != (past_value is None)
    ):
        raise WorkbenchError("it needs both inputs of lengths, and keys go together with values")
    if key_scale is not None or value_scale is not None:
        raise UnsupportedError("a quantized cache is not supported")
    if k is None or v is None:
        features = dims_of(q)[2] // (num_heads + 2 * kv_num_heads)
        q, k, v = parts_of(q, [heads * features for heads in (num_heads, kv_num_heads, kv_num_heads)], 2)
    query, key, value = by_head(q, num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    (batch, rows, *_), (total,) = dims_of(query), longest
    require_equal(dims_of(key)[1], rows, "each query has a new key")
    query, key = (
        x if weight is None else R.nn.rms_norm(x, weight, [-1], qk_norm_epsilon)
        for x, weight in ((query, query_norm), (key, key_norm))
    )
    # Looking each position up among the valid ones checks it.
    lengths = R.take(R.arange(1, total + 1, 1, "int64"), reshaped(last_positions, [batch, 1]), 0)
    # A prompt that is padded on the right has fewer tokens than rows, and nothing before it.
    starts = R.maximum(lengths - size_tensor(rows), size_tensor(0))
    at = starts + positions(rows)
    if do_rotary:
        if cos is None or sin is None:
            raise WorkbenchError("`do_rotary` needs the cosines and the sines")
        angles = [R.take(table, at if position_ids is None else position_ids, 0) for table in (cos, sin)]
        query, key = (rotated(x, angles[0], angles[1], rotary_interleaved) for x in (query, key))

    presents = [
        _appended(past, swapped(new), starts, total) for past, new in ((past_key, key), (past_value, value))
    ]
    key, value = (swapped(resized(each, total, 2)) for each in presents)
    lag = R.expand_dims(at, [1, 3]) - positions(total)
    is_seen = R.logical_and(lag >= size_tensor(0), positions(total) < R.expand_dims(lengths, [2, 3]))
    if local_window_size >= 0:
        is_seen = R.logical_and(is_seen, lag < size_tensor(local_window_size))
    bias = scalar(0, q) if score_bias is None else score_term(score_bias, query, key)
    # A row of padding may see no key. With an infinity here, its NaNs would reach the next layer's cache.
    bias = R.where(is_seen, bias, scalar(float(limits(numpy_dtype(dtype_of(q)))[0]), q))
    if sinks is None and smooth_softmax == 1:
        sinks = R.zeros(shape_of([num_heads]), dtype_of(q))
    return [laid_out_like(_attended(query, key, value, bias, sinks, scale or None, softcap), q), *presents]


def _attended(
    query: Expr, key: Expr, value: Expr, bias: Expr, sinks: Expr | None, scale: float | None, softcap: float
) -> Expr:
    """A sink is one more score for each head, which has no value."""
    if softcap <= 0 and sinks is None:
        return R.nn.attention(query, key, value, bias, scale)
    scores = capped_at(attention_scores(query, key, scale), softcap) + as_real(bias)
    *others, columns = dims_of(scores)
    if sinks is not None:
        scores = R.concat([scores, expanded(along(as_real(sinks), scores, 1), [*others, 1])], 3)
    return mixed(resized(R.nn.softmax(scores), columns), value, query)


def _appended(past: Expr | None, new: Expr, starts: Expr, total: Dim) -> Expr:
    """The cache with each sequence's new rows after its old ones, and zeros after those."""
    if past is None:
        return write_to_cache(
            R.zeros(shape_of(with_size(dims_of(new), 2, total)), dtype_of(new)), new, starts
        )
    room = larger(dims_of(past)[2], total)
    is_old = R.expand_dims(positions(room) < starts, [1, 3])
    return write_to_cache(R.where(is_old, resized(past, room, 2), scalar(0, past)), new, starts)
