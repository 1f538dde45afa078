"""The gradient of `R.nn.attention`, as one operator that holds a block of scores at a time."""

from typing import Any

from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.nn.attention.blocks import BlockedAttention
from workbench.ops.nn.attention.costs import backward_flops, backward_scratch
from workbench.ops.nn.attention.masks import CausalMask, whole_spans
from workbench.ops.nn.attention.nests import gradients_nest
from workbench.ops.nn.attention.partitions import gradients_shard
from workbench.ops.nn.attention.shapes import SEQUENCE, Scale, gradients_factors, gradients_result
from workbench.ops.parameters import Flag, MaybeCount, Tensor


@operator(
    "grad.attention_backward",
    infer=gradients_result,
    factors=gradients_factors,
    flops=backward_flops,
    scratch=backward_scratch,
    fusion="product",
)
def attention_backward(
    xp: Backend,
    output_grad: Tensor,
    output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor = None,
    scale: Scale = None,
    causal_mask: CausalMask = None,
    window_size: MaybeCount = None,
    by_bias: Flag = False,
) -> Any:
    """The gradients of `R.nn.attention` by its query, key and value, or `by_bias`, given its `output`."""
    spans = whole_spans(xp, query.shape[SEQUENCE], key.shape[SEQUENCE], causal_mask, window_size)
    operands = query, key, value
    found = BlockedAttention(xp, operands, bias, scale, spans).gradients(output_grad, output, by_bias=by_bias)
    if by_bias:
        return found[0].astype(bias.dtype)
    return tuple(gradient.astype(x.dtype) for gradient, x in zip(found, operands, strict=True))


attention_backward.as_loop_nest(gradients_nest)
attention_backward.partitioned_by(gradients_shard)


attention_backward.not_differentiable("attention has only its first derivative")
