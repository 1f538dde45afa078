"""`R.nn.attention`, with or without a bias."""

from workbench.ir import Call, Expr, TupleGetItem
from workbench.ops.backend import Backend
from workbench.ops.declaration import Operator, operator
from workbench.ops.nn.attention.backward import attention_backward
from workbench.ops.nn.attention.blocks import BlockedAttention
from workbench.ops.nn.attention.costs import forward_flops, forward_scratch
from workbench.ops.nn.attention.masks import CausalMask, whole_spans
from workbench.ops.nn.attention.nests import attention_nest
from workbench.ops.nn.attention.partitions import attention_shard
from workbench.ops.nn.attention.shapes import HEAD, SEQUENCE, Scale, attention_factors, attention_result
from workbench.ops.parameters import Array, MaybeCount, Tensor


def _named_for_its_bias(call: Call) -> Call:
    """Either name takes a bias or none, and TVM keeps the name that fits."""
    fitting = attention_bias if len(call.args) == 4 else attention
    return call if call.op is fitting else Call(fitting, call.args, call.attrs)


def _attention(
    xp: Backend,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor = None,
    scale: Scale = None,
    causal_mask: CausalMask = None,
    window_size: MaybeCount = None,
) -> Array:
    """`softmax(query @ key.T * scale + bias) @ value` for each head. No scale means `features ** -0.5`."""
    spans = whole_spans(xp, query.shape[SEQUENCE], key.shape[SEQUENCE], causal_mask, window_size)
    own = [xp.unrepeated(x, HEAD) for x in (key, value)]  # most models repeat their KV heads themselves
    key, value = own if own[0].shape[HEAD] == own[1].shape[HEAD] else (key, value)
    return BlockedAttention(xp, (query, key, value), bias, scale, spans).output()


def _gradient(call: Call, result: Expr, result_grad: Expr) -> list[Expr | None]:
    """The gradient of the bias is a call of its own, which is dead code if the bias is only a mask."""
    operands = result_grad, result, *call.args
    gradients = attention_backward(*operands, **call.attrs)
    of_bias = [attention_backward(*operands, **call.attrs, by_bias=True) for _ in call.args[3:]]
    return [*(TupleGetItem(gradients, index) for index in range(3)), *of_bias]


def _declare(name: str) -> Operator:
    declared = operator(
        name,
        infer=attention_result,
        factors=attention_factors,
        flops=forward_flops,
        scratch=forward_scratch,
        fusion="product",
        settle=_named_for_its_bias,
    )(_attention)
    declared.as_loop_nest(attention_nest)
    declared.partitioned_by(attention_shard)
    declared.differentiated_by(_gradient)
    return declared


attention, attention_bias = map(_declare, ("nn.attention", "nn.attention_bias"))
