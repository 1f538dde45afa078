"""The loop nests of attention and of its gradient. As TVM's does, they hold the whole matrix of scores."""

import math
from collections.abc import Sequence
from typing import Any

from workbench.ir.dtypes import BITS, float_info, is_float, numpy_dtype
from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.nn.activations import softmax_nest
from workbench.ops.te.nests import (
    Index,
    broadcast_index,
    broadcasts_to,
    fill,
    folded,
    provably_equal,
    rounded,
    wide,
    widening,
)
from workbench.symbolic import Dim, Imm, PrimExpr, exact_quotient, literal, maximum, select


def _has_nest(
    query: te.Tensor, key: te.Tensor, value: te.Tensor, bias: te.Tensor | None, **attributes: Any
) -> bool:
    (batch, queries, heads, features), keys = query.shape, key.shape[1]
    return (
        all(exact_quotient(heads, x.shape[2]) not in (None, 0) for x in (key, value))
        and is_float(query.dtype)
        and all(x is None or x.dtype == query.dtype for x in (key, value, bias))
        and (attributes["window_size"] is None or attributes["causal_mask"] is not None)
        and provably_equal([key.shape[0], key.shape[3], *value.shape[:2]], [batch, features, batch, keys])
        and (bias is None or broadcasts_to(bias.shape, [batch, heads, queries, keys]))
    )


def _run(x: te.Tensor, heads: Dim) -> Dim:
    """How many query heads each head of the keys or values serves."""
    run = exact_quotient(heads, x.shape[2])
    assert run is not None
    return run


def _for_each_query_head(x: te.Tensor, heads: Dim) -> te.Tensor:
    shape, run = [*x.shape[:2], heads, x.shape[3]], _run(x, heads)
    return x if run == 1 else te.compute(shape, lambda b, j, h, d: x[b, j, h // run, d], f"{x.name}_repeated")


def _scaled(x: PrimExpr, features: Dim, scale: Imm | None) -> PrimExpr:
    if scale is None:
        return x / te.intrinsic("sqrt", kernel_scalar(maximum(features, 1), x.dtype))
    return x * float(scale)


def _products(rows: te.Tensor, columns: te.Tensor, name: str) -> te.Tensor:
    """Of each row with each column, as (batch, head, row, column)."""
    batch, length, heads, features = rows.shape
    full, d = _for_each_query_head(columns, heads), te.reduce_axis((0, features), "d")
    grid = [batch, heads, length, columns.shape[1]]
    return te.compute(
        grid, lambda b, h, i, j: te.sum(wide(rows[b, i, h, d]) * wide(full[b, j, h, d]), d), name
    )


def _mixed(weights: te.Tensor, columns: te.Tensor, name: str) -> te.Tensor:
    """For each row, the weighted sum of the columns."""
    batch, heads, length, keys = weights.shape
    full, k = _for_each_query_head(columns, heads), te.reduce_axis((0, keys), "k")
    shape = [batch, length, heads, columns.shape[3]]
    return te.compute(
        shape, lambda b, i, h, d: te.sum(wide(weights[b, h, i, k]) * wide(full[b, k, h, d]), k), name
    )


def _spread(weights: te.Tensor, rows: te.Tensor, like: te.Tensor, name: str) -> te.Tensor:
    """The transpose of `_mixed`: for each column, the weighted sum of the rows of all the heads it serves."""
    run, i = _run(like, rows.shape[2]), te.reduce_axis((0, rows.shape[1]), "i")
    member = te.reduce_axis((0, run), "r")

    def element(b: PrimExpr, j: PrimExpr, group: PrimExpr, d: PrimExpr) -> PrimExpr:
        h, axes = (group, [i]) if run == 1 else (group * run + member, [member, i])
        return te.sum(weights[b, h, i, j] * wide(rows[b, i, h, d]), axes)

    return te.compute(like.shape, element, name)


def _scores(
    query: te.Tensor,
    key: te.Tensor,
    bias: te.Tensor | None,
    *,
    scale: Imm | None,
    causal_mask: str | None,
    window_size: int | None,
) -> te.Tensor:
    products, queries, keys = _products(query, key, "attention_products"), query.shape[1], key.shape[1]

    def score(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
        scaled = _scaled(products[b, h, i, j], query.shape[3], scale)
        if bias is not None:
            scaled += wide(bias[broadcast_index(bias.shape, [b, h, i, j])])
        if causal_mask is None:
            return scaled
        lag = i - j + (maximum(keys - queries, queries - keys) if causal_mask == "BottomRight" else 0)
        is_visible = lag >= 0 if window_size is None else te.all(lag >= 0, lag < window_size)
        return select(is_visible, scaled, literal(-math.inf, scaled.dtype))

    return te.compute(products.shape, score, "attention_scores")


def attention_nest(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    bias: te.Tensor | None = None,
    *,
    out: te.Tensor,
    **attributes: Any,
) -> te.Tensor | None:
    if not _has_nest(query, key, value, bias, **attributes):
        return None
    scores = _scores(query, key, bias, **attributes)
    if BITS[query.dtype] != 16:
        return rounded(_mixed(softmax_nest(scores, axis=-1), value, "attention"), out)
    weights, total = _exponentials(scores, query.dtype)  # as in the operator, rounded first and scaled last
    mixed, has_keys = _mixed(weights, value, "attention"), key.shape[1] > 0
    return fill(
        out, "T_divide", lambda at: mixed[at] / te.if_then_else(has_keys, total[at[0], at[2], at[1]], 1.0)
    )


def _exponentials(scores: te.Tensor, dtype: str) -> tuple[te.Tensor, te.Tensor]:
    """The softmax's numerators, in `dtype`, and its denominators. Both are zero for a query with no key."""
    peak = folded(te.max, "attention_peak", scores.shape, [3], scores.__getitem__)
    lowest = literal(float(float_info(numpy_dtype(scores.dtype)).min), scores.dtype)

    def weight(*at: PrimExpr) -> PrimExpr:
        return kernel_scalar(te.intrinsic("exp", scores[at] - te.max(peak[at[:3]], lowest)), dtype)

    weights = te.compute(scores.shape, weight, "attention_weights")
    return weights, folded(te.sum, "attention_total", scores.shape, [3], widening(weights))


def gradients_nest(
    output_grad: te.Tensor,
    output: te.Tensor,
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    bias: te.Tensor | None = None,
    *,
    by_bias: bool,
    out: Any,
    **attributes: Any,
) -> te.Tensor | Sequence[te.Tensor] | None:
    shape = [*query.shape[:3], value.shape[3]]
    is_like_result = (
        x.dtype == query.dtype and provably_equal(x.shape, shape) for x in (output_grad, output)
    )
    if not (_has_nest(query, key, value, bias, **attributes) and all(is_like_result)):
        return None
    scores = _scores(query, key, bias, **attributes)
    numerators, total = _exponentials(scores, scores.dtype)

    def if_seeing(row: Index, element: PrimExpr) -> PrimExpr:
        """A query that sees no key passes on no gradient."""
        is_blind = total[row] == literal(0, total.dtype)
        return select(is_blind, literal(0, element.dtype), element)

    weights = fill(scores, "attention_softmax", lambda at: if_seeing(at[:3], numerators[at] / total[at[:3]]))
    upstream = fill(
        output, "attention_upstream", lambda at: if_seeing([at[0], at[2], at[1]], output_grad[at])
    )
    mean = folded(te.sum, "attention_mean", shape, [3], lambda at: wide(upstream[at]) * wide(output[at]))
    weight_grad = _products(upstream, value, "attention_weight_grad")
    score_grad = fill(
        scores,
        "attention_score_grad",
        lambda at: if_seeing(at[:3], weights[at] * (weight_grad[at] - mean[at[0], at[2], at[1]])),
    )
    if bias is not None and by_bias:
        axes = [axis for axis in range(3) if bias.shape[axis] == 1]
        if axes:
            score_grad = folded(te.sum, "bias_grad", scores.shape, axes, widening(score_grad), keepdims=True)
        return rounded(score_grad, out)

    def scaled(x: te.Tensor, like: te.Tensor) -> te.Tensor:
        return fill(like, f"{x.name}_scaled", lambda at: _scaled(x[at], query.shape[3], attributes["scale"]))

    return (
        scaled(_mixed(score_grad, key, "query_grad"), out[0]),
        scaled(_spread(score_grad, query, key, "key_grad"), out[1]),
        rounded(_spread(weights, upstream, value, "value_grad"), out[2]),
    )
