"""The partition rules of attention and of its gradient.

Split queries need all the keys, and give their own rows of the result. Split keys stay where they are: each
device attends to its own, and two small all-reduces tell it what share of each softmax it holds. Where a KV
head serves the queries of several devices, each of them picks it from the heads that it holds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.ir import Call, Constant, Expr, Tuple, TupleGetItem
from workbench.ops.collectives import mirror
from workbench.ops.gradients import R, cast_like, dims_of, dtype_of, fields_of, scalar, shape_of, widen
from workbench.ops.nn.attention import blocks
from workbench.ops.nn.attention.per_device import local_attention, local_attention_backward
from workbench.ops.nn.attention.shapes import HEAD, KV_HEADS, SEQUENCE
from workbench.ops.partitioning import Partition
from workbench.symbolic import at_most, exact_quotient, same_size


def attention_shard(call: Call, split: Partition) -> Expr:
    query, key, value, *bias = call.args
    if not (split.factor_axes.get("rows") or split.is_split("keys")):
        return on_own_heads(call, split)
    positions = _Positions(call, split, query, bias)
    found = positions.attention(positions.exchanged(query), *_own_heads(split, key, value))
    if not split.is_split("keys"):
        return positions.exchanged(found)
    return R.multiply(TupleGetItem(found, 0), _share_of_softmax(split, found))


def gradients_shard(call: Call, split: Partition) -> Expr:
    output_grad, output, query, key, value, *bias = call.args
    positions, own = _Positions(call, split, query, bias), _own_heads(split, key, value)
    if split.is_split("keys"):
        # A row's gradients are linear in its weights, which the device scales to a sum of one.
        share = _share_of_softmax(split, positions.attention(query, *own))
        output_grad = R.multiply(cast_like(output_grad, share), share)
    if "rows" in split.factor_sizes:
        output_grad = split.masked(output_grad, SEQUENCE, "rows")
    rows = map(positions.exchanged, (output_grad, output, query))
    gradients = local_attention_backward.call(*rows, *own, *positions.operands, **positions.attributes)
    if call.attrs.by_bias:
        return gradients
    query_grad, *others = fields_of(gradients)
    if positions.zigzag:
        query_grad = positions.exchanged(cast_like(query_grad, query))
    return Tuple((query_grad, *_among_held_heads(split, others, (key, value))))


# Positions


class _Positions:
    """How one call's queries and keys are split, as the operands and attributes of a per-device operator."""

    def __init__(self, call: Call, split: Partition, query: Expr, bias: Sequence[Expr]) -> None:
        self._split, self._axes = split, split.factor_axes.get("rows", ())
        queries, keys = split.factor_sizes.get("rows", dims_of(query)[SEQUENCE]), split.size("keys")
        parts = split.mesh.count_along(self._axes)
        self.zigzag = bool(
            parts > 1
            and not split.is_split("keys")
            and call.attrs.causal_mask
            and not call.attrs.window_size
            and all(dims_of(x)[2] == 1 for x in bias)
            and same_size(queries, keys)
            and exact_quotient(queries, 2 * parts) is not None
            and at_most(blocks.BLOCK * parts, queries)
        )
        """Under a causal mask the last device has twice its share of the scores, and the first almost none.
        So devices from opposite ends exchange half of their queries, if that can save whole blocks."""
        self.operands = queries, keys, *bias
        axes = {"query_axes": self._axes, "key_axes": split.axes("keys")}
        self.attributes = {**call.attrs, **axes, "device_mesh": split.mesh, "zigzag": self.zigzag}

    def attention(self, query: Expr, key: Expr, value: Expr) -> Expr:
        attributes = {name: each for name, each in self.attributes.items() if name != "by_bias"}
        return local_attention.call(query, key, value, *self.operands, **attributes)

    def exchanged(self, x: Expr) -> Expr:
        """A tensor with the queries' positions, from the order of its placement to the zigzag, or back."""
        if not self.zigzag:
            return x
        kept, sent = fields_of(R.split(x, 2, SEQUENCE))
        return R.concat((kept, mirror.call(sent, self._split.mesh, self._axes)), SEQUENCE)


def _share_of_softmax(split: Partition, attended: Expr) -> Expr:
    """For each query, the sum of the weights of this device's keys."""
    _, peak, total = fields_of(attended)
    own = R.multiply(total, R.exp(R.subtract(peak, split.all_reduce(peak, "max", "keys"))))
    return R.divide(own, split.all_reduce(own, "sum", "keys"))


# Heads


def on_own_heads(call: Call, split: Partition) -> Expr:
    """The same call, on the KV heads that serve this device's queries."""
    query, key, value, *others = call.args
    return replace(call, args=(query, *_own_heads(split, key, value), *others))


def gradients_on_own_heads(call: Call, split: Partition) -> Expr:
    held = call.args[3:5]
    own = map(widen, _own_heads(split, *held))
    query_grad, *others = fields_of(replace(call, args=(*call.args[:3], *own, *call.args[5:])))
    return Tuple((query_grad, *_among_held_heads(split, others, held)))


def _own_heads(split: Partition, *held: Expr) -> list[Expr]:
    """The keys and the values, with only the heads that this device needs."""
    picks = (_picked_heads(split, label) for label in KV_HEADS)
    return [x if picked is None else R.take(x, picked, HEAD) for x, picked in zip(held, picks, strict=True)]


def _among_held_heads(split: Partition, gradients: Sequence[Expr], held: Sequence[Expr]) -> list[Expr]:
    """The transpose of `_own_heads`."""

    def spread(gradient: Expr, x: Expr, label: str) -> Expr:
        if (picked := _picked_heads(split, label)) is None:
            return gradient
        return R.grad.take_backward(gradient, R.zeros(shape_of(x), dtype_of(gradient)), picked, HEAD)

    return list(map(spread, gradients, held, KV_HEADS))


def _picked_heads(split: Partition, label: str) -> Expr | None:
    """Which of its KV heads a device needs, each for an equal run of its queries. None for all of them."""
    if (
        label not in split.factor_sizes
        or split.parts(label) == split.parts("heads")
        or split.block(label) == 1
    ):
        return None
    own, run = int(split.block("heads")), int(split.size("heads")) // int(split.size(label))
    offset = split.offset("heads")
    firsts = R.add(offset, Constant.of(np.arange(0, own, math.gcd(own, run), dtype=dtype_of(offset))))
    picked = R.floor_divide(firsts, scalar(run, offset))
    return R.subtract(picked, split.offset(label)) if split.is_split(label) else picked
