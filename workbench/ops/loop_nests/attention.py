"""Attention: the scores, their softmax, and the values mixed by it."""

import math

from workbench.ir.dtypes import BITS, is_float
from workbench.ops import te
from workbench.ops.loop_nests.activations import below_peak, softmax
from workbench.ops.loop_nests.common import (
    broadcast_index,
    broadcasts_to,
    fill,
    folded,
    loop_nest,
    provably_equal,
    rounded,
    size_as,
    wide,
)
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, Imm, PrimExpr, exact_quotient, literal, maximum, select


def _for_each_query_head(x: Tensor, heads: Dim) -> Tensor | None:
    """Keys or values, with each head repeated for the run of query heads that it serves."""
    run = exact_quotient(heads, x.shape[2])
    if run is None or run == 0:
        return None
    shape = [*x.shape[:2], heads, x.shape[3]]
    return x if run == 1 else te.compute(shape, lambda b, j, h, d: x[b, j, h // run, d], f"{x.name}_repeated")


@loop_nest("nn.attention", "nn.attention_bias")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    *,
    scale: Imm | None,
    causal_mask: str | None,
    window_size: int | None,
    out: Tensor,
) -> Tensor | None:
    (batch, queries, heads, features), keys = query.shape, key.shape[1]
    grid = [batch, heads, queries, keys]
    full_key, full_value = (_for_each_query_head(x, heads) for x in (key, value))
    if (
        full_key is None
        or full_value is None
        or not (is_float(query.dtype) and query.dtype == key.dtype == value.dtype)
        or (bias is not None and bias.dtype != query.dtype)
        or (window_size is not None and causal_mask is None)
        or not provably_equal([key.shape[0], key.shape[3], *value.shape[:2]], [batch, features, batch, keys])
        or (bias is not None and not broadcasts_to(bias.shape, grid))
    ):
        return None

    feature = te.reduce_axis((0, features), "d")
    products = te.compute(
        grid,
        lambda b, h, i, j: te.sum(wide(query[b, i, h, feature]) * wide(full_key[b, j, h, feature]), feature),
        "attention_products",
    )

    def score(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
        if scale is None:
            root = te.intrinsic("sqrt", size_as(maximum(features, 1), products.dtype))
            scaled = products[b, h, i, j] / root
        else:
            scaled = products[b, h, i, j] * float(scale)
        if bias is not None:
            scaled += wide(bias[broadcast_index(bias.shape, [b, h, i, j])])
        if causal_mask is None:
            return scaled
        lag = i - j + (maximum(keys - queries, queries - keys) if causal_mask == "BottomRight" else 0)
        is_visible = lag >= 0 if window_size is None else te.all(lag >= 0, lag < window_size)
        return select(is_visible, scaled, literal(-math.inf, scaled.dtype))

    scores, k = te.compute(grid, score, "attention_scores"), te.reduce_axis((0, keys), "k")
    is_16_bit = BITS[query.dtype] == 16
    if is_16_bit:  # as in the operator, the weights are rounded first and scaled last
        shifted = below_peak(scores, 3)
        weights = te.compute(
            grid, lambda *at: te.intrinsic("exp", shifted(at)).astype(query.dtype), "attention_weights"
        )
    else:
        weights = softmax(scores, axis=-1)
    mixed = te.compute(
        out.shape,
        lambda b, i, h, d: te.sum(wide(weights[b, h, i, k]) * wide(full_value[b, k, h, d]), k),
        "attention",
    )
    if not is_16_bit:
        return rounded(mixed, out)
    total = folded(te.sum, "attention_total", grid, [3], lambda at: wide(weights[at]))
    return fill(
        out, "T_divide", lambda at: mixed[at] / te.if_then_else(keys > 0, total[at[0], at[2], at[1]], 1.0)
    )
