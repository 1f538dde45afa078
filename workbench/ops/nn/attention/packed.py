"""Attention within each of several sequences that are packed end to end, and its gradient."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo, TupleGetItem, tensor_of
from workbench.ir.dtypes import is_integer
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import Domain
from workbench.ops.factors import Factors
from workbench.ops.nn.attention.blocks import BlockedAttention
from workbench.ops.nn.attention.costs import backward_flops, backward_scratch, forward_flops, forward_scratch
from workbench.ops.nn.attention.masks import CausalMask, Spans, visible_spans
from workbench.ops.nn.attention.partitions import gradients_on_own_heads, on_own_heads
from workbench.ops.nn.attention.shapes import (
    SEQUENCE,
    Scale,
    attention_factors,
    attention_result,
    gradients_factors,
    gradients_result,
    without_factors,
)
from workbench.ops.numerics import as_indices
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, MaybeCount, Tensor
from workbench.ops.rules import require_dtype, require_same_size


def _is_vector(operand: Expr) -> bool:
    return getattr(tensor_of(operand.struct_info), "ndim", None) == 1


def _with_key_bounds(call: Call) -> Call:
    """`call` with all four bounds, in the order of the parameters. The keys' default to the queries'."""
    starts, longest, *rest = call.args[3:]
    if len(rest) == 2:
        # TVM prints both lists of starts before both lengths, which is not the order that it takes them in.
        if not _is_vector(longest) or _is_vector(rest[0]):
            return call
        bounds = (starts, rest[0], longest, rest[1])
    elif rest and _is_vector(rest[0]):
        bounds = (starts, longest, rest[0], longest)
    else:
        bounds = (starts, longest, starts, rest[0] if rest else longest)
    return Call(call.op, (*call.args[:3], *bounds), call.attrs)


def _check_bounds(bounds: Sequence[TensorArg]) -> None:
    for x in bounds:
        require_dtype(x, is_integer, "an integer tensor")
    for starts in bounds[::2]:
        starts.of_rank(1)
    require_same_size(bounds[0], 0, bounds[2], 0)


def _result(*operands: TensorArg) -> StructInfo:
    _check_bounds(operands[3:])
    return attention_result(*operands[:3])


def _gradients_result(*operands: TensorArg) -> StructInfo:
    _check_bounds(operands[5:])
    return gradients_result(*operands[:5])


def _factors(*operands: TensorArg) -> Factors:
    return _beside_bounds(attention_factors(*operands[:3], causal_mask=None), operands[3:])


def _gradients_factors(*operands: TensorArg) -> Factors:
    return _beside_bounds(gradients_factors(*operands[:5]), operands[5:])


def _beside_bounds(factors: Factors, bounds: Sequence[TensorArg]) -> Factors:
    """The bounds count all the tokens, so positions are not split."""
    factors = replace(factors, operands=[*factors.operands, *([None] * x.ndim for x in bounds)])
    return without_factors(factors, {"rows", "keys"})


def _checked_starts(xp: Backend, total: int, starts: Array, longest: Array) -> Array:
    starts = as_indices(xp, starts)
    if starts.size == 0:
        raise WorkbenchError("the starts of the sequences must begin with 0, so they cannot be empty")
    lengths = xp.diff(starts)
    xp.require(
        (starts[0] == 0) & (starts[-1] == total) & xp.all(lengths >= 0),
        f"the starts of the sequences must rise from 0 to the number of tokens, {total}",
    )
    xp.require(lengths <= xp.max(longest), "a sequence is longer than its stated maximum")
    return starts


def _packed_spans(xp: Backend, queries: Array, keys: Array, bounds: Sequence[Array], *mask: Any) -> Spans:
    rows, columns = (
        _checked_starts(xp, x.shape[SEQUENCE], *bounds[at : at + 2]) for x, at in ((queries, 0), (keys, 2))
    )
    positions = xp.arange(queries.shape[SEQUENCE])
    sequence = xp.searchsorted(rows, positions, side="right") - 1
    counts = xp.diff(rows)[sequence], xp.diff(columns)[sequence]
    return visible_spans(xp, positions - rows[sequence], *counts, *mask).shifted(columns[sequence])


@operator(
    "nn.attention_var_len",
    infer=_result,
    factors=_factors,
    flops=forward_flops,
    scratch=forward_scratch,
    fusion="product",
    settle=_with_key_bounds,
)
def attention_var_len(
    xp: Backend,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    seqstart_q: Tensor,
    max_seqlen_q: Tensor,
    seqstart_k: Tensor = None,
    max_seqlen_k: Tensor = None,
    scale: Scale = None,
    causal_mask: CausalMask = None,
    window_size: MaybeCount = None,
) -> Array:
    """Attention within each of several sequences that are packed end to end."""
    bounds = seqstart_q, max_seqlen_q, seqstart_k, max_seqlen_k
    spans = _packed_spans(xp, queries, keys, bounds, causal_mask, window_size)
    return BlockedAttention(xp, (queries, keys, values), None, scale, spans).output()


@attention_var_len.takes_values_in
def _domains(queries: TensorArg, keys: TensorArg, *_: TensorArg) -> dict[str, Domain]:
    domains: dict[str, Domain] = {}
    for side, operand in ("q", queries), ("k", keys):
        length = operand.of_rank(4)[SEQUENCE]
        domains |= {f"seqstart_{side}": Domain.offsets(length), f"max_seqlen_{side}": Domain(length, length)}
    return domains


@attention_var_len.differentiated_by
def _gradient(call: Call, result: Expr, result_grad: Expr) -> list[Expr | None]:
    gradients = attention_var_len_backward(result_grad, result, *call.args, **call.attrs)
    return [TupleGetItem(gradients, index) if index < 3 else None for index in range(len(call.args))]


@operator(
    "grad.attention_var_len_backward",
    infer=_gradients_result,
    factors=_gradients_factors,
    flops=backward_flops,
    scratch=backward_scratch,
    fusion="product",
)
def attention_var_len_backward(
    xp: Backend,
    output_grad: Tensor,
    output: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    seqstart_q: Tensor,
    max_seqlen_q: Tensor,
    seqstart_k: Tensor,
    max_seqlen_k: Tensor,
    scale: Scale = None,
    causal_mask: CausalMask = None,
    window_size: MaybeCount = None,
) -> tuple[Array, ...]:
    """The gradients of `R.nn.attention_var_len` by its queries, keys and values, given its `output`."""
    bounds = seqstart_q, max_seqlen_q, seqstart_k, max_seqlen_k
    spans, operands = (
        _packed_spans(xp, queries, keys, bounds, causal_mask, window_size),
        (queries, keys, values),
    )
    gradients = BlockedAttention(xp, operands, None, scale, spans).gradients(output_grad, output)
    return tuple(gradient.astype(x.dtype) for gradient, x in zip(gradients, operands, strict=True))


@attention_var_len_backward.takes_values_in
def _gradient_domains(output_grad: TensorArg, output: TensorArg, *operands: TensorArg) -> dict[str, Domain]:
    return _domains(*operands)


attention_var_len.partitioned_by(on_own_heads)
attention_var_len_backward.partitioned_by(gradients_on_own_heads)


attention_var_len_backward.not_differentiable("attention has only its first derivative")
