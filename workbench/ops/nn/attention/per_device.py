"""Attention between the queries and the keys that one device holds, under the mask of the whole sequence."""

from dataclasses import dataclass
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh, StructInfo, TupleStructInfo
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.placement import block_size
from workbench.ir.relations import map_leaves, sizes_of
from workbench.ops.backend import Backend
from workbench.ops.collectives import group_size
from workbench.ops.declaration import operator
from workbench.ops.nn.attention.blocks import BlockedAttention, working_dtype
from workbench.ops.nn.attention.costs import (
    backward_block_bytes,
    backward_flops_of,
    forward_flops_of,
    forward_scratch,
)
from workbench.ops.nn.attention.masks import Band, CausalMask, hides_keys, visible_spans
from workbench.ops.nn.attention.shapes import SEQUENCE, Scale, attention_result, gradients_result
from workbench.ops.numerics import positions
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Flag, IntPrim, Ints, MaybeCount, Tensor
from workbench.ops.partitioning import block_start
from workbench.ops.placement import Mesh
from workbench.symbolic import Dim, Imm, exact_quotient, same_size


@dataclass(frozen=True, slots=True)
class _Share:
    """The lengths of the whole sequence, and the attributes of a call. It tells what a device holds."""

    queries: Any
    keys: Any
    device_mesh: DeviceMesh
    query_axes: Ints
    key_axes: Ints
    scale: Imm | None
    causal_mask: str | None
    window_size: int | None
    zigzag: bool

    @property
    def rows(self) -> Any:
        return block_size(self.queries, self.device_mesh.count_along(self.query_axes))

    @property
    def columns(self) -> Any:
        return block_size(self.keys, self.device_mesh.count_along(self.key_axes))

    def check(self, query: TensorArg, key: TensorArg) -> None:
        group_size(self.device_mesh, (*self.query_axes, *self.key_axes))
        for x, size, whole in (query, self.rows, self.queries), (key, self.columns, self.keys):
            if same_size(held := x.of_rank(4)[SEQUENCE], size) is False:
                raise WorkbenchError(f"{x.name} has {held} positions, but a device holds {size} of {whole}")
        halves = 2 * self.device_mesh.count_along(self.query_axes)
        if self.zigzag and isinstance(self.queries, int) and exact_quotient(self.queries, halves) is None:
            raise WorkbenchError(f"`zigzag` cannot cut {self.queries} queries into {halves} equal parts")

    def most_scores(self) -> Dim:
        """In each head, on the busiest device."""
        band = Band.of(self.queries, self.keys, self.causal_mask, self.window_size)
        if self.zigzag:
            half = self.rows // 2
            return sum(band.most_scores(half, self.columns, start) for start in (0, self.queries - half))
        last = self.device_mesh.count_along(self.query_axes) - 1
        return band.most_scores(self.rows, self.columns, last * self.rows)

    def attention(self, xp: Backend, query: Array, key: Array, value: Array, bias: Array) -> BlockedAttention:
        first_key = block_start(xp, self.keys, self.device_mesh, self.key_axes)
        is_padded = self.columns * self.device_mesh.count_along(self.key_axes) > self.keys
        if is_padded:  # a weight of zero would make NaN of an infinity's copy
            is_real = positions(xp, value.shape, SEQUENCE) + first_key < self.keys
            value = xp.where(is_real, value, xp.zeros((), value.dtype))
        at = xp.minimum(self.query_positions(xp), self.queries - 1)  # padding repeats the last query
        mask = self.queries, self.keys, self.causal_mask, self.window_size
        spans = visible_spans(xp, at, *mask).shifted(-first_key)
        needed = spans if is_padded or hides_keys(*mask) else None
        return BlockedAttention(xp, (query, key, value), bias, self.scale, needed)

    def query_positions(self, xp: Backend) -> Array:
        start, own = block_start(xp, self.queries, self.device_mesh, self.query_axes), xp.arange(self.rows)
        if self.zigzag:
            start = xp.where(own < self.rows // 2, start, self.queries - self.rows - start)
        return start + own


def _unrounded(result: StructInfo, *operands: TensorArg) -> StructInfo:
    """`result` in the dtype that the operands are worked on in."""
    known = [numpy_dtype(x.dtype) for x in operands if x.dtype]
    dtype = working_dtype(*known).name if len(known) == len(operands) else None
    return map_leaves(result, lambda x: tensor(sizes_of(x), dtype, 4))


def _result(
    query: TensorArg,
    key: TensorArg,
    value: TensorArg,
    queries: Dim,
    keys: Dim,
    *bias: TensorArg,
    **share: Any,
) -> StructInfo:
    _Share(queries, keys, **share).check(query, key)
    result = attention_result(query, key, value, *bias)
    if not share["key_axes"]:
        return result
    for_each_row = tensor([*query.of_rank(4)[:3], 1], None)
    return _unrounded(TupleStructInfo([result, for_each_row, for_each_row]), query, key, value, *bias)


def _flops(
    query: TensorArg, key: TensorArg, value: TensorArg, queries: Dim, keys: Dim, *_: TensorArg, **share: Any
) -> Dim:
    return forward_flops_of(_Share(queries, keys, **share).most_scores(), query, value)


@operator(
    "dist.attention", infer=_result, flops=_flops, scratch=forward_scratch, fusion="product", per_device=True
)
def local_attention(
    xp: Backend,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: IntPrim,
    keys: IntPrim,
    bias: Tensor = None,
    *,
    device_mesh: Mesh,
    query_axes: Ints,
    key_axes: Ints,
    scale: Scale = None,
    causal_mask: CausalMask = None,
    window_size: MaybeCount = None,
    zigzag: Flag = False,
) -> Any:
    """`R.nn.attention` on a device's blocks of this many `queries` and `keys`. Nothing is sent.

    With `key_axes` it gives the unrounded result over the device's keys, each query's largest score, and its
    sum of exponentials below that. With `zigzag`, the second half of the queries is that of the device that
    `R.dist.mirror` exchanges with.
    """
    share = _Share(queries, keys, device_mesh, query_axes, key_axes, scale, causal_mask, window_size, zigzag)
    attention = share.attention(xp, query, key, value, bias)
    return attention.partial_output() if key_axes else attention.output()


def _gradients_result(*operands: Any, by_bias: bool, **share: Any) -> StructInfo:
    output_grad, output, query, key, value, queries, keys, *bias = operands
    _Share(queries, keys, **share).check(query, key)
    result = gradients_result(output_grad, output, query, key, value, *bias, by_bias=by_bias)
    return _unrounded(result, query, key, value, *bias)


def _gradients_flops(*operands: Any, by_bias: bool, **share: Any) -> Dim:
    query, _, value, queries, keys = operands[2:7]
    return backward_flops_of(_Share(queries, keys, **share).most_scores(), query, value, by_bias)


def _gradients_scratch(*operands: Any) -> Dim:
    """Its results are the unrounded sums."""
    return backward_block_bytes(*operands[2:5])


@operator(
    "dist.attention_backward",
    infer=_gradients_result,
    flops=_gradients_flops,
    scratch=_gradients_scratch,
    fusion="product",
    per_device=True,
)
def local_attention_backward(
    xp: Backend,
    output_grad: Tensor,
    output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: IntPrim,
    keys: IntPrim,
    bias: Tensor = None,
    *,
    device_mesh: Mesh,
    query_axes: Ints,
    key_axes: Ints,
    scale: Scale = None,
    causal_mask: CausalMask = None,
    window_size: MaybeCount = None,
    zigzag: Flag = False,
    by_bias: Flag = False,
) -> Any:
    """`R.grad.attention_backward`, unrounded, on the blocks that `R.dist.attention` takes."""
    share = _Share(queries, keys, device_mesh, query_axes, key_axes, scale, causal_mask, window_size, zigzag)
    attention = share.attention(xp, query, key, value, bias)
    gradients = attention.gradients(output_grad, output, by_bias=by_bias)
    return gradients[0] if by_bias else gradients
