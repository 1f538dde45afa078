"""Attention, and rotary position embeddings."""

import math
from functools import reduce
from typing import Any

import onnx

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import (
    require_at_most,
    require_broadcasts_to,
    require_equal,
    require_shape,
)
from workbench.frontends.common.shapes import conformed, positions, reshaped, swapped
from workbench.frontends.common.values import (
    as_real,
    as_tensor,
    dims_of,
    dtype_of,
    in_dtype,
    known,
    scalar,
    shape_of,
    size_tensor,
    vector,
)
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.frontends.onnx.families.heads import (
    attention_scores,
    by_head,
    capped_at,
    laid_out_like,
    mixed,
    rotated,
)
from workbench.frontends.onnx.families.padding import pad
from workbench.ir import Expr
from workbench.ir.dtypes import widened_dtype
from workbench.script import relax as R
from workbench.symbolic import Dim, same_size


@converts("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    context: Any,
) -> list[Expr | None]:
    if (past_key is None) != (past_value is None) or (past_key is not None and key_counts is not None):
        raise WorkbenchError("`past_key` and `past_value` go together, and not with `nonpad_kv_seqlen`")
    if min(left_window_size, right_window_size) < -1 or qk_matmul_output_mode not in range(4):
        raise WorkbenchError("a window size is below -1, or `qk_matmul_output_mode` is not 0 to 3")
    query, key, value = by_head(q, q_num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    batch, rows, heads, _ = dims_of(query)
    require_equal(dims_of(key)[0], batch, "the keys fit the queries")
    require_shape(value, [*dims_of(key)[:3], dims_of(value)[3]], "the values fit the keys")
    if key_counts is not None:
        require_shape(key_counts, [batch], "each sequence has a length")
    past: Dim = 0
    if past_key is not None and past_value is not None:
        past = dims_of(past_key)[2]
        key, value = R.concat([swapped(past_key), key], 1), R.concat([swapped(past_value), value], 1)
    presents = [swapped(x) if context.is_used(at) else None for at, x in ((1, key), (2, value))]

    # `R.nn.attention` works in float32 or wider, and shows no scores.
    precision = dtype_named(softmax_precision)
    is_plain = softcap <= 0 and not context.is_used(3) and precision in ("float32", dtype_of(q))
    behind, ahead = left_window_size, 0 if is_causal else right_window_size
    if is_plain and mask is None and key_counts is None and past == 0 and behind == -1 and ahead <= 0:
        result = R.nn.attention(query, key, value, None, scale, "TopLeft" if ahead == 0 else None)
        return [laid_out_like(result, q), *presents]

    columns = dims_of(key)[1]
    bias = _bias(mask, columns, dtype_of(q), pads=context.graph.opset >= 24)
    require_broadcasts_to(bias, [batch, heads, rows, columns], "the mask fits the scores")
    if conditions := _visibility(rows, columns, past, key_counts, behind, ahead):
        bias = R.where(reduce(R.logical_and, conditions), bias, scalar(-math.inf, bias))
    sees_nothing = R.equal(R.max(bias, -1, True), scalar(-math.inf, bias))
    if is_plain:
        result = R.nn.attention(query, key, value, bias, scale)
        return [laid_out_like(R.where(swapped(sees_nothing), scalar(0, result), result), q), *presents]

    raw = attention_scores(query, key, scale)
    capped = capped_at(raw, softcap)
    biased = capped + as_real(bias)
    weights = R.nn.softmax(biased if precision == "float32" else in_dtype(biased, precision))
    weights = R.where(sees_nothing, scalar(0, raw), in_dtype(weights, dtype_of(raw)))
    shown = in_dtype([raw, capped, biased, weights][qk_matmul_output_mode], dtype_of(q))
    return [laid_out_like(mixed(weights, value, query), q), *presents, shown]


def _bias(mask: Expr | None, columns: Dim, dtype: str, *, pads: bool) -> Expr:
    """What a mask adds to the scores, with rank 4. From opset 24, one that is short hides the last keys."""
    zero, hidden = R.const(0, dtype), R.const(-math.inf, dtype)
    if mask is None:
        return R.zeros(shape_of([1, 1, 1, columns]), dtype)
    bias = R.where(mask, zero, hidden) if dtype_of(mask) == "bool" else in_dtype(mask, dtype)
    *others, given = dims = [1] * (4 - len(dims_of(bias))) + list(dims_of(bias))
    bias = bias if len(dims_of(bias)) == 4 else reshaped(bias, dims)
    if same_size(given, columns):
        return bias
    if pads:
        require_at_most(given, columns, "the mask fits the scores")
        return pad(bias, known([0, columns - given]), hidden, vector([3]))
    return R.broadcast_to(bias, shape_of([*others, columns])) if given == 1 else bias


def _visibility(
    rows: Dim, columns: Dim, past: Dim, key_counts: Expr | None, behind: int, ahead: int
) -> list[Expr]:
    """The conditions on which a query sees a key. `behind` and `ahead` are -1 where there is no bound."""
    counts = None if key_counts is None else R.expand_dims(key_counts, [1, 2, 3])
    conditions = [] if counts is None else [positions(columns) < counts]
    if max(behind, ahead) >= 0:
        first = size_tensor(past) if counts is None else counts - size_tensor(rows)
        lag = positions(rows, 0, 2) + first - positions(columns)
        conditions += [lag <= scalar(behind, lag)] if behind >= 0 else []
        conditions += [lag >= scalar(-ahead, lag)] if ahead >= 0 else []
    return conditions


@converts("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Expr:
    heads = by_head(x, num_heads)
    *others, features = dims_of(heads)
    width = rotary_embedding_dim or features
    if same_size(2 * dims_of(cos)[-1], width) is False:
        raise WorkbenchError(f"{dims_of(cos)[-1]} angles cannot rotate {width} features")
    require_equal(2 * dims_of(cos)[-1], width, "there is an angle for each pair of features")
    cos, sin = (t if position_ids is None else R.take(t, position_ids, 0) for t in (cos, sin))
    require_shape(cos, [*others[:2], dims_of(cos)[-1]], "each position has its angles")
    return laid_out_like(rotated(heads, cos, sin, interleaved), x)


@converts("ai.onnx.preview.FlexAttention")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    prob_mod: onnx.GraphProto | None = None,
    scale: float | None = None,
    score_mod: onnx.GraphProto | None = None,
    softmax_precision: int = 0,
    context: Any,
) -> list[Expr | None]:
    query, key, value = swapped(q), swapped(k), swapped(v)
    require_equal(dims_of(key)[0], dims_of(query)[0], "the keys fit the queries")
    require_shape(value, [*dims_of(key)[:3], dims_of(value)[3]], "the values fit the keys")
    usual = widened_dtype(dtype_of(q))
    precision = dtype_named(softmax_precision) if softmax_precision else usual
    if score_mod is None and prob_mod is None and precision == usual:
        return [swapped(R.nn.attention(query, key, value, None, scale))]

    def modified(x: Expr, graph: onnx.GraphProto | None) -> Expr:
        if graph is None:
            return x
        if (len(graph.input), len(graph.output)) != (1, 1):
            raise WorkbenchError("a modifier must have one input and one output")
        return conformed(as_tensor(*context.subgraph(graph, [x])), dims_of(x), "a modifier keeps the shape")

    scores = modified(in_dtype(attention_scores(query, key, scale), precision), score_mod)
    return [swapped(mixed(as_real(modified(R.nn.softmax(scores), prob_mod)), value, query))]
