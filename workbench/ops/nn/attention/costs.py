"""What attention and its gradient cost. Only the scores that the mask lets through are counted."""

from workbench.ir.dtypes import BITS
from workbench.ops.flops import SOFTMAX_FLOPS
from workbench.ops.nn.attention.blocks import block_shape
from workbench.ops.nn.attention.masks import Band
from workbench.ops.nn.attention.shapes import BATCH, FEATURE, HEAD, SEQUENCE
from workbench.ops.operands import TensorArg
from workbench.ops.te.nests import provably_equal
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


def forward_scratch(query: TensorArg, key: TensorArg, value: TensorArg, *_: object) -> Dim:
    """A block's scores and its weights. If there is only one block, the weights take the scores' place."""
    lengths = query.of_rank(4)[SEQUENCE], key.of_rank(4)[SEQUENCE]
    return _block_bytes(query, key, value, 1 if provably_equal(block_shape(*lengths), lengths) else 2)


def backward_scratch(
    output_grad: TensorArg, output: TensorArg, *operands: TensorArg, by_bias: bool = False
) -> Dim:
    """The gradients of narrow floats are also summed in float32."""
    rounded = (x for x in (operands[3:] if by_bias else operands[:3]) if x.dtype and BITS[x.dtype] < 32)
    return backward_block_bytes(*operands[:3]) + 4 * sum(x.size for x in rounded)


def backward_block_bytes(query: TensorArg, key: TensorArg, value: TensorArg) -> Dim:
    """A block's weights, and the gradient of its scores."""
    return _block_bytes(query, key, value, 2)


def _block_bytes(query: TensorArg, key: TensorArg, value: TensorArg, copies: int) -> Dim:
    """This many `copies` of a block's scores, and its parts of the operands and of the result."""
    rows, columns = block_shape(query.of_rank(4)[SEQUENCE], key.of_rank(4)[SEQUENCE])
    key_size, value_size = (x.of_rank(4)[FEATURE] for x in (key, value))
    elements = _in_all_heads(query, rows, copies * columns + key_size + value_size)
    elements += _in_all_heads(key, columns, key_size) + _in_all_heads(value, columns, value_size)
    return elements * (8 if query.dtype == "float64" else 4)


def _needed_scores(query: TensorArg, key: TensorArg, causal_mask: str | None, window_size: int | None) -> Dim:
    queries, keys = (x.of_rank(4)[SEQUENCE] for x in (query, key))
    return Band.of(queries, keys, causal_mask, window_size).scores(queries, keys)


def _scoring(query: TensorArg) -> Dim:
    return 2 * query.of_rank(4)[FEATURE] + 1 + SOFTMAX_FLOPS


def _in_all_heads(x: TensorArg, *counts: Dim) -> Dim:
    return product([x.of_rank(4)[BATCH], x.of_rank(4)[HEAD], *counts])
