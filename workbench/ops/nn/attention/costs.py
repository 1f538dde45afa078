"""What attention and its gradient cost. Only the scores that the mask lets through are counted."""

from workbench.ops.flops import SOFTMAX_FLOPS
from workbench.ops.nn.attention.masks import Band
from workbench.ops.nn.attention.shapes import BATCH, FEATURE, HEAD, SEQUENCE
from workbench.ops.operands import TensorArg
from workbench.symbolic import Dim, product


def forward_flops(
    query: TensorArg,
    key: TensorArg,
    value: TensorArg,
    *_: object,
    causal_mask: str | None,
    window_size: int | None,
) -> Dim:
    return forward_flops_of(_needed_scores(query, key, causal_mask, window_size), query, value)


def backward_flops(
    output_grad: TensorArg,
    output: TensorArg,
    query: TensorArg,
    key: TensorArg,
    value: TensorArg,
    *_: object,
    causal_mask: str | None,
    window_size: int | None,
    by_bias: bool = False,
) -> Dim:
    return backward_flops_of(_needed_scores(query, key, causal_mask, window_size), query, value, by_bias)


def forward_flops_of(scores: Dim, query: TensorArg, value: TensorArg) -> Dim:
    """Two products, a scaling and a softmax, for this many scores in each head."""
    return _in_all_heads(query, scores, _scoring(query) + 2 * value.of_rank(4)[FEATURE])


def backward_flops_of(scores: Dim, query: TensorArg, value: TensorArg, by_bias: bool) -> Dim:
    """The scores twice, first for their denominators, and then four products, or for the bias only one."""
    key_product, value_product = (2 * x.of_rank(4)[FEATURE] for x in (query, value))
    score_gradient = 2 * _scoring(query) + value_product + 2
    return _in_all_heads(query, scores, score_gradient + (1 if by_bias else 2 * key_product + value_product))


def _needed_scores(query: TensorArg, key: TensorArg, causal_mask: str | None, window_size: int | None) -> Dim:
    queries, keys = (x.of_rank(4)[SEQUENCE] for x in (query, key))
    return Band.of(queries, keys, causal_mask, window_size).scores(queries, keys)


def _scoring(query: TensorArg) -> Dim:
    return 2 * query.of_rank(4)[FEATURE] + 1 + SOFTMAX_FLOPS


def _in_all_heads(query: TensorArg, *counts: Dim) -> Dim:
    return product([query.of_rank(4)[BATCH], query.of_rank(4)[HEAD], *counts])
